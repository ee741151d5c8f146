"""Text for speech: normalisation, markup and segmenting. No I/O."""
