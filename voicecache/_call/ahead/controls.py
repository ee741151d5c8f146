"""What an application may say about the turns to come, in every host."""

from collections.abc import Mapping

from voicecache._call.ahead.work import WorkAhead
from voicecache._call.call import Call
from voicecache._model.context import checked_names
from voicecache._model.errors import VoiceCacheError
from voicecache._speech.text.normalisation import checked_text, normalise
from voicecache.ports import Message


class AheadControls:
    _core: Call

    def expect(self, *utterances: str) -> None:
        """Prepare the replies to what the caller will likely say next, as the budget allows."""
        texts = [normalise(checked_text(text)) for text in utterances]
        if ahead := self._working_ahead():
            ahead.expect(texts)

    def prepare(
        self,
        say: str = "",
        *,
        ask: str = "",
        instructions: str = "",
        reads: Mapping[str, Mapping[str, object]] | None = None,
    ) -> None:
        """Prepare the greeting while the phone rings.

        `say` is a fixed or personal line that the agent will say next. With no argument, it is the
        model's step on the history as it stands. `ask` adds a caller's message to that, and
        `instructions` a system message. `reads` gives tools that may run ahead, with their
        arguments. Given alone, only they run.
        """
        checked_names("reads", list(reads or ()))
        line = say if say == "" else checked_text(say)
        first = [Message(role="user", content=normalise(checked_text(ask)))] if ask else []
        if instructions:
            first.append(Message(role="system", content=checked_text(instructions)))
        if ahead := self._working_ahead():
            if line:
                ahead.will_say(line)
            ahead.greet(first if first or not (reads or line) else None, reads or {})

    def _working_ahead(self) -> WorkAhead | None:
        if self._core.closed:
            raise VoiceCacheError("this call is not open")
        if self._core.ahead is None:
            self._core.warn("nothing is prepared: working ahead needs Settings(ahead=...) above 0")
        return self._core.ahead
