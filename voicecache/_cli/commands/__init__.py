"""One module per command. Heavy and optional imports wait until a command runs."""
