"""The speech cache: what is played from the store, and what goes to the voice."""
