"""Recorded calls, from the files that platforms, model APIs and spreadsheets export.

`reader` walks files and finds the calls in them, each module of `shapes` reads one vendor's
messages, and `Transcript` puts those in the order of a chat. Fields that are not needed are
ignored, as exports carry many. No error repeats what was said: it names the place.
"""

from voicecache._measure.transcripts.reader import of_one_tenant, read_calls
from voicecache._measure.transcripts.transcript import RecordedCall

__all__ = ["RecordedCall", "of_one_tenant", "read_calls"]
