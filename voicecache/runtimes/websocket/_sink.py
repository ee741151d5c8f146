"""The audio half of the protocol: audio, marks and clears out, acknowledgements back."""

from collections.abc import Awaitable, Callable, Iterable, Mapping

from voicecache import AudioFormat
from voicecache.runtimes._sockets.outbox import Outbox


class WebSocketSink(Outbox):
    """A sink on any WebSocket. Use it in `async with`, and show it each message that arrives.

    `send` sends a `str` as a text message and `bytes` as a binary one.
    """

    def __init__(
        self, send: Callable[[str | bytes], Awaitable[object]], format: AudioFormat
    ) -> None:
        super().__init__(send, format)

    def receive(self, message: Mapping[str, object]) -> bool:
        """Take a parsed message from the client, and say whether it was an acknowledgement."""
        kind = message.get("type")
        number = message.get("frame" if kind == "played" else "clear")
        if kind not in ("played", "cleared") or type(number) is not int:
            return False
        if self._receipts is not None:
            (self._receipts.played if kind == "played" else self._receipts.cleared)(number)
        return True

    def _audio_messages(self, frame: int, audio: bytes) -> Iterable[str | bytes]:
        return audio, f'{{"type":"mark","frame":{frame}}}'

    def _clear_messages(self, clear: int) -> Iterable[str]:
        return (f'{{"type":"clear","clear":{clear}}}',)
