"""Audio to a bidirectional stream, with marks as its acknowledgements.

Twilio does not acknowledge a clear. It returns the marks of the dropped audio, which look just
like played ones, and it returns a mark at once when nothing is buffered. So a clear voids the
marks before it and is followed by a mark of its own, whose return is the barrier.
"""

import base64
import json
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping

from voicecache import AudioFormat
from voicecache.runtimes._sockets.outbox import Outbox

FORMAT = AudioFormat(8000, "mulaw")
_MARK = re.compile(r"voicecache-(frame|clear)-([0-9]{1,18})")


class TwilioSink(Outbox):
    """A sink on one stream. Use it in `async with`, and show it each message that arrives.

    `send` sends a text message, and `stream_sid` is the `streamSid` of Twilio's `start` message.
    """

    def __init__(self, send: Callable[[str], Awaitable[object]], stream_sid: str) -> None:
        super().__init__(send, FORMAT)
        self._opening = f'{{"streamSid":{json.dumps(stream_sid)},"event":'
        self._marked = 0
        self._void_up_to = 0

    def receive(self, message: Mapping[str, object]) -> bool:
        """Take a parsed message from Twilio, and say whether it was one of this sink's marks."""
        mark = message.get("mark") if message.get("event") == "mark" else None
        name = mark.get("name") if isinstance(mark, Mapping) else None
        match = _MARK.fullmatch(name) if isinstance(name, str) else None
        if match is None or self._receipts is None:
            return False
        number = int(match[2])
        if match[1] == "clear":
            self._receipts.cleared(number)
        elif number > self._void_up_to:
            self._receipts.played(number)
        return True

    def _audio_messages(self, frame: int, audio: bytes) -> Iterable[str]:
        self._marked = frame
        payload = base64.b64encode(audio).decode()
        media = f'{self._opening}"media","media":{{"payload":"{payload}"}}}}'
        return media, self._mark("frame", frame)

    def _clear_messages(self, clear: int) -> Iterable[str]:
        self._void_up_to = self._marked
        return f'{self._opening}"clear"}}', self._mark("clear", clear)

    def _mark(self, kind: str, number: int) -> str:
        return f'{self._opening}"mark","mark":{{"name":"voicecache-{kind}-{number}"}}}}'
