"""The conversation controller: the only part that speaks or acts."""
