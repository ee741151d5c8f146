"""The scripted model's replies, such as "One moment. [balance] You have {balance}."."""

import re
import zlib
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from voicecache._speech.text.normalisation import normalise
from voicecache.ports import Message

__all__ = ["normalise"]

CALL = re.compile(r"\[(\w+)(?: (\w+))?\]")
FIELD = re.compile(r"\{(\w+)\}")
_NOT_LETTERS = re.compile(r"[\W_]+")
OF_REPLIES = ("history", "locale", "model")
OF_RESULTS = ("tenant", "subject", "locale", "writes", "argument")
#: What the model says in place of a result that it does not have.
NO_RESULT = "unavailable"
#: The value of each argument of a call that names none.
ARGUMENT = "given"
#: The reply to words that the script does not have, such as half a sentence.
_PARDON = "Pardon me?"
#: As much of the rule for the same words as scripts use. It shares no code with the product's.
PLAIN = {"yes": "yes", "yeah": "yes", "yes please": "yes", "no": "no", "nope": "no"}


class ModelStep(NamedTuple):
    text: str
    #: The tool that the step then proposes, if any.
    tool: str | None
    argument: str


def letters(*texts: str) -> str:
    return _NOT_LETTERS.sub("", "".join(texts)).casefold()


def gist(text: str) -> str:
    """Equal for transcripts that count as the same words."""
    words = (word.rstrip(",.!") for word in normalise(text).lower().split())
    said = " ".join(word for word in words if word != "um")
    return PLAIN.get(said, said)


class ReplyScript:
    def __init__(self, replies: Mapping[str, str]) -> None:
        self._exact = {normalise(question): reply for question, reply in replies.items()}
        self._by_gist = {gist(question): reply for question, reply in replies.items()}

    def knows(self, question: str) -> bool:
        return gist(question) in self._by_gist

    def reply(self, question: str) -> str:
        return self._exact.get(question) or self._by_gist.get(gist(question), _PARDON)

    def calls(self, question: str, tool: str) -> bool:
        return any(call[1] == tool for call in CALL.finditer(self.reply(question)))

    def steps(self, question: str, offered: Collection[str]) -> list[ModelStep]:
        """A call of a tool that is not offered is passed over."""
        reply = CALL.sub(lambda call: call[0] if call[1] in offered else "", self.reply(question))
        parts = [*CALL.split(reply), None, None]
        return [
            ModelStep(normalise(parts[at] or ""), parts[at + 1], parts[at + 2] or ARGUMENT)
            for at in range(0, len(parts), 3)
        ]


def filled(template: str, values: Mapping[str, str]) -> str:
    return FIELD.sub(lambda field: values.get(field[1], NO_RESULT), template)


def history_word(earlier: Sequence[Message]) -> str:
    """A word that changes with what was said before, so that a wrong reuse can be heard."""
    spoken = [(it.role, it.content) for it in earlier if it.role in ("user", "assistant")]
    return f"h{zlib.crc32(repr([it for it in spoken if it[1]]).encode()) % 10_000}"
