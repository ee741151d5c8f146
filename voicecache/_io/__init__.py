"""Users' files, model downloads and terminal output."""
