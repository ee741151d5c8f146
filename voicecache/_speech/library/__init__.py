"""The phrase library: a catalog of shared speech, and what operators pin and replace."""
