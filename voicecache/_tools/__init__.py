"""The tool cache: reads, writes and invalidation."""
