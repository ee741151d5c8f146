"""Loopback emulators of speech and model vendors, for the runtimes' real clients.

    async with Vendors() as vendors:
        ...  # point a client at vendors.url, vendors.ws_url, or vendors.url + "/v1"
        assert vendors.heard(pcm, 8000) == words("Hello there.")
        assert vendors.spoken == ["Hello there."]

They follow what the Pipecat and LiveKit clients send and parse. They are not the vendors.
"""

from tests.vendors.server import Vendors
from tests.vendors.tones import words
from voicecache._emulators.chat import Broken, Truncated
from voicecache._emulators.chat import FunctionCall as Call

__all__ = ["Broken", "Call", "Truncated", "Vendors", "words"]
