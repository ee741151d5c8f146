"""Virtual time, fakes and contract checks, for testing an agent or an adapter."""

from voicecache.testing._contracts import check_sink, check_synthesizer
from voicecache.testing._fakes import FakeResponder, FakeSink, FakeSynthesizer, heard_words
from voicecache.testing._store_contract import check_store
from voicecache.testing._time import run_virtual, virtual_clock

__all__ = [
    "FakeResponder",
    "FakeSink",
    "FakeSynthesizer",
    "check_sink",
    "check_store",
    "check_synthesizer",
    "heard_words",
    "run_virtual",
    "virtual_clock",
]
