"""What a benchmark replays, and under which stated conditions."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice

from voicecache._measure.transcripts import RecordedCall
from voicecache._model.context import Context
from voicecache._model.errors import InputError
from voicecache._model.settings import Settings
from voicecache._speech.text.normalisation import normalise, speakable
from voicecache._speech.text.segmenter import segment
from voicecache.ports import AudioFormat, Message

#: What Pipecat and LiveKit send by default.
FORMAT = AudioFormat(24000)
FIRST_TOKEN_SECONDS = 0.35
#: From the end of a reply to the caller's next question.
PAUSE_SECONDS = 3.0
BURST_SECONDS = 20.0
WARM_CALLS = 300
CALLS = 30


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Plan:
    warm: tuple[RecordedCall, ...]
    measured: tuple[RecordedCall, ...]
    voice: str
    locale: str
    head_start: bool = False
    token_rate: float
    #: Calls that arrive together in the runs of disruptions, or 0 for no such runs.
    burst: int = 0

    def settings(self, **more: object) -> Settings:
        return Settings(head_start=self.head_start, **more)

    def context(self, tenant: str, call: RecordedCall) -> Context:
        return Context(
            tenant=tenant,
            subject=call.subject,
            permissions=(),
            locale=self.locale,
            voice=self.voice,
            policy_revision="1",
            source_revision="1",
        )


def locale_of(voice: str) -> str:
    """Piper's voices are named for their locale. Any other is of an undetermined language."""
    named = re.match(r"[a-z]{2,3}_[A-Z]{2}\b", voice)
    return named[0] if named else "und"


def divide(
    calls: Iterable[RecordedCall], warm: int | None, measured: int | None
) -> tuple[tuple[RecordedCall, ...], tuple[RecordedCall, ...]]:
    """The first calls and those right after them. A number that is not given suits the file."""
    wanted = (WARM_CALLS if warm is None else warm) + (CALLS if measured is None else measured)
    taken = tuple(islice(calls, wanted))
    if measured is None:
        measured = max(1, min(CALLS, len(taken) // 4 if warm is None else len(taken) - warm))
    if warm is None:
        warm = max(0, len(taken) - measured)
    if warm + measured > len(taken):
        raise InputError(
            f"there are {len(taken):,} calls, too few to warm on {warm:,} and measure "
            f"{measured:,} more; lower --warm-calls or --calls"
        )
    if not any(call.replies for call in taken[warm : warm + measured]):
        raise InputError("the agent says nothing in the calls to be measured; raise --calls")
    return taken[:warm], taken[warm : warm + measured]


def shortened(call: RecordedCall, sentences: int) -> RecordedCall:
    """The call with each reply cut after so many sentences."""

    def cut(message: Message) -> Message:
        if message.role != "assistant":
            return message
        clauses = segment(message.content, clauses=False)[:sentences]
        return replace(message, content="\n".join(clause.text for clause in clauses))

    return replace(call, messages=tuple(map(cut, call.messages)))


def first_clause(reply: str) -> str:
    return next((clause.text for clause in segment(reply) if speakable(clause.text)), "")


def exchanges(call: RecordedCall) -> Iterator[tuple[str, str]]:
    """Each reply with what the caller last said. Tool calls have no recorded times to replay."""
    question = ""
    for message in call.messages:
        if message.role == "user":
            question = message.content
        elif message.role == "assistant" and message.content:
            yield normalise(question[:4096]) or "(silence)", message.content
            question = ""
