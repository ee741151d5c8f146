"""Which text of a turn its frames carry, so that history can be cut where the caller cut in."""

from dataclasses import dataclass

from voicecache._speech.pieces import Piece
from voicecache._speech.text.normalisation import visible_length


@dataclass(slots=True)
class Span:
    """The frames of one piece. All but the last are of full length."""

    piece: Piece
    first: int = 0
    frames: int = 0
    seconds: float = 0.0
    complete: bool = False


class Ledger:
    def __init__(self, frame_seconds: float) -> None:
        self.spans: list[Span] = []
        self._frame_seconds = frame_seconds

    def open(self, piece: Piece) -> Span:
        self.spans.append(Span(piece))
        return self.spans[-1]

    def up_to(self, frame: int) -> tuple[int, float]:
        """The visible characters and the seconds that end by this frame.

        A word counts once all of it is in. Without word times, a piece counts whole or not at all.
        """
        characters, seconds = 0, 0.0
        for span in self.spans:
            frames = max(0, min(span.frames, frame - span.first + 1))
            if span.complete and frames == span.frames:
                characters += visible_length(span.piece.text)
                seconds += span.seconds
                continue
            part = min(span.seconds, frames * self._frame_seconds)
            # Word times are stored as 32-bit floats, hence the allowance.
            words = [word for word in span.piece.words if part and word.end <= part + 1e-4]
            return characters + sum(visible_length(word.text) for word in words), seconds + part
        return characters, seconds
