"""Stand-ins for time and for a caller's ear, which the tests, the demo and the benchmarks share."""
