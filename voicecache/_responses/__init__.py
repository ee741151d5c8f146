"""The response cache and its semantic tier."""
