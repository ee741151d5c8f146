"""The server behind `voicecache serve`. Its routes are public; these modules are not."""
