"""Virtual time and fakes, for testing an agent or an adapter without waiting."""

from voicecache.testing._fakes import FakeResponder, FakeSink, FakeSynthesizer, heard_words
from voicecache.testing._time import run_virtual, virtual_clock

__all__ = [
    "FakeResponder",
    "FakeSink",
    "FakeSynthesizer",
    "heard_words",
    "run_virtual",
    "virtual_clock",
]
