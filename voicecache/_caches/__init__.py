"""The three caches and what they stand on. They return inert candidates and never speak."""
