"""The scripted model's replies, such as "One moment. [balance] You have {balance}."."""

import re
import zlib
from collections.abc import Collection, Mapping, Sequence

from voicecache._speech.text.normalisation import normalise
from voicecache.ports import Message

__all__ = ["normalise"]

CALL = re.compile(r"\[(\w+)\]")
FIELD = re.compile(r"\{(\w+)\}")
OF_REPLIES = ("history", "locale", "model")
OF_RESULTS = ("tenant", "subject", "locale", "writes")
#: What the model says in place of a result that it does not have.
NO_RESULT = "unavailable"


def by_question(replies: Mapping[str, str]) -> dict[str, str]:
    return {normalise(question): reply for question, reply in replies.items()}


def steps(reply: str, offered: Collection[str]) -> list[tuple[str, str | None]]:
    """Each model step's text, and the tool that it then proposes. Others are passed over."""
    parts = CALL.split(CALL.sub(lambda call: call[0] if call[1] in offered else "", reply))
    return list(zip(map(normalise, parts[::2]), [*parts[1::2], None], strict=True))


def filled(template: str, values: Mapping[str, str]) -> str:
    return FIELD.sub(lambda field: values.get(field[1], NO_RESULT), template)


def history_word(earlier: Sequence[Message]) -> str:
    """A word that changes with what was said before, so that a wrong reuse can be heard."""
    spoken = [(it.role, it.content) for it in earlier if it.content and it.role != "tool"]
    return f"h{zlib.crc32(repr(spoken).encode()) % 10_000}"
