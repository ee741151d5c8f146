"""Virtual time, fakes and contract checks, for testing an agent or an adapter."""

from voicecache._virtual.loop import run_virtual, virtual_clock
from voicecache.testing._contracts import check_sink, check_synthesizer
from voicecache.testing._fakes import FakeResponder, FakeSink, FakeSynthesizer, heard_words
from voicecache.testing._store_contract import check_store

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
