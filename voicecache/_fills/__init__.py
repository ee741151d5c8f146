"""Lookup, fill and commit; provider capacity; who has heard what."""
