"""When a caller has been told of a write, judged from frames that do not say what is playing."""

from voicecache._conversation.effects import Unreported
from voicecache.caches import Write


class Telling:
    """Speech tells of the writes that the model knew of, and had begun to answer, when it started.

    A filler such as "One moment" may start just after the model has. So speech that has stopped
    counts only once the caller takes the floor, with no more of it having started.
    """

    def __init__(self, unreported: Unreported) -> None:
        self._unreported = unreported
        self._known: list[Write] = []
        self._worded: list[Write] = []
        self._playing: list[Write] = []
        self._heard: list[Write] = []

    def model_asked(self) -> None:
        self._unreported.reported(self._heard)
        self._known, self._worded = self._unreported.ended(), []

    def model_answered(self) -> None:
        self._worded = self._known

    def speech_started(self) -> None:
        self._playing, self._heard = self._worded, []

    def speech_stopped(self) -> None:
        self._heard = self._playing

    def interrupted(self) -> None:
        self._unreported.reported(self._heard)
        self._known = self._worded = self._playing = []
