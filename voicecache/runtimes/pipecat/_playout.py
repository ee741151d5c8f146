"""When the caller will hear each word, which is when Pipecat adds it to history."""

import asyncio
import re

from voicecache.caches import Piece

_TAG = re.compile(r"<[^<>]*>")


class Playout:
    """Follows a transport that plays audio as it comes, and falls silent when it has none.

    Pipecat counts word times from the start of a context, as if its audio had no gaps. A cached
    clause followed by a wait for the model is such a gap, so the times given here include it.
    """

    def __init__(self) -> None:
        self._busy_until = 0.0
        self._last_word = 0.0
        self._origin: tuple[str, float] | None = None
        self._seconds = 0.0
        self._given = 0

    def clear(self) -> None:
        self._busy_until = self._last_word = 0.0
        self._origin = None

    def end_context(self, context_id: str) -> None:
        if self._origin is not None and self._origin[0] == context_id:
            self._origin = None

    def begin_piece(self) -> None:
        self._seconds, self._given = 0.0, 0

    def add_audio(self, context_id: str, seconds: float) -> None:
        now = asyncio.get_running_loop().time()
        if self._origin is None or self._origin[0] != context_id:
            self._origin = context_id, max(now, self._last_word)  # as Pipecat chooses it
        self._busy_until = max(now, self._busy_until) + seconds
        self._seconds += seconds

    def words_begun(self, piece: Piece) -> list[tuple[str, float]]:
        """The piece's words whose audio has begun since this was last asked, with their times."""
        words = [word for word in piece.words[self._given :] if word.start < self._seconds]
        self._given += len(words)
        return [it for word in words for it in self._timed(word.text, word.start)]

    def words_left(self, piece: Piece) -> list[tuple[str, float]]:
        """The rest, at the piece's end. Pipecat would add untimed words before they are heard."""
        words, end = self.words_begun(piece), 0
        for word in piece.words[: self._given]:
            end = piece.text.index(word.text, end) + len(word.text)
        return words + self._timed(piece.text[end:], self._seconds)

    def _timed(self, text: str, start: float) -> list[tuple[str, float]]:
        words = _TAG.sub(" ", text).split()
        if self._origin is None or not words:
            return []
        self._last_word = max(self._last_word, self._busy_until - self._seconds + start)
        return [(word, max(0.0, self._last_word - self._origin[1])) for word in words]
