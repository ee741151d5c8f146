"""Phone calls over Twilio Media Streams.

`TwilioHandler` serves whole calls on aiohttp, and needs the extra `twilio`. `TwilioSink` is the
outbound half, for any other server.
"""

from voicecache.runtimes.twilio._handler import KeyPress, TwilioCall, TwilioHandler
from voicecache.runtimes.twilio._sink import TwilioSink

__all__ = ["KeyPress", "TwilioCall", "TwilioHandler", "TwilioSink"]
