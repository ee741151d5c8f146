"""What caching does for a set of recorded calls: `voicecache bench` and `voicecache estimate`."""
