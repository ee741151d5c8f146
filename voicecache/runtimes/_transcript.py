"""The caller's turn so far, from a recognizer that finalizes it a segment at a time."""

from voicecache._call.call import Call
from voicecache._speech.text.normalisation import MAX_TEXT


class TurnTranscript:
    def __init__(self, call: Call) -> None:
        self._call = call
        self._finals = ""

    def add(self, segment: str, *, final: bool) -> None:
        text = f"{self._finals} {segment.strip()}".strip()
        if self._call.ahead is not None and segment.strip() and len(text) <= MAX_TEXT:
            self._finals = text if final else self._finals
            self._call.ahead.hear(text, final=final)

    def committed(self) -> None:
        """The turn has entered history."""
        self._finals = ""
