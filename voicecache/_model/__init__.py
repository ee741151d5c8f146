"""Values, rules and live checks that need no I/O."""
