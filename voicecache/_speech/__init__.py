"""Text and audio, without I/O: segmenting, formats, word times and joins."""
