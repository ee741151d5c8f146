"""Timelines of calls: what is on one, recording one in real time, and its HTML page."""
