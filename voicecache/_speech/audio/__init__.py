"""Audio formats, word times and joins. No I/O."""
