"""`VoiceCache`: the three caches on one store, and erasure across them."""
