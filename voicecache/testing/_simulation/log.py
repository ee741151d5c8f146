"""What the fakes saw and what the director did. The oracle reads nothing else."""

import itertools
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from voicecache._conversation.turn import TurnResult
from voicecache._model.context import Context
from voicecache._model.events import Event
from voicecache._model.outcomes import Sharing, Verdict
from voicecache._model.settings import Settings
from voicecache.ports import AudioFormat, Message
from voicecache.testing._simulation import replies, signal
from voicecache.testing._simulation.scenario import Scenario, ScenarioStep, ToolSpec


class Moment(NamedTuple):
    """Moments compare by `order`, which tells apart what happens at one virtual time."""

    order: float
    time: float


NEVER = Moment(math.inf, math.inf)


@dataclass(frozen=True, slots=True)
class Release:
    """What is deployed when a call begins."""

    model: str
    instructions: str
    voice: str
    tools: dict[str, ToolSpec]

    def offered(self, context: Context, *, standalone: bool = False) -> dict[str, ToolSpec]:
        return {
            name: tool
            for name, tool in self.tools.items()
            if tool.permission in (None, *context.permissions)
            and not (standalone and (tool.kind, tool.sharing) != ("read", Sharing.TENANT))
        }


@dataclass(slots=True, eq=False)
class Frame:
    number: int
    turn: "TurnLog | None"
    audio: bytes
    format: AudioFormat
    submitted: Moment
    #: When it played at the endpoint, or would have.
    start: float
    end: float
    dropped: bool = False
    acknowledged: Moment = NEVER


@dataclass(slots=True, eq=False)
class Clear:
    number: int
    sent: Moment
    acknowledged: Moment = NEVER


@dataclass(slots=True, eq=False)
class CallLog:
    caller: str
    process: int
    release: Release
    format: AudioFormat
    #: Each context that it has had, and since when.
    contexts: list[tuple[Moment, Context]]
    #: What its events carry as `call`.
    id: str = ""
    hung_up: Moment = NEVER
    #: The words that it was told the caller is saying, or may say.
    hinted: list[str] = field(default_factory=list)
    turns: "list[TurnLog]" = field(default_factory=list)
    frames: list[Frame] = field(default_factory=list)
    clears: list[Clear] = field(default_factory=list)
    #: The turns that the history should now be made of.
    remembered: "list[TurnLog]" = field(default_factory=list)
    #: The history as the conversation gave it, each time with those turns.
    histories: "list[tuple[tuple[Message, ...], list[TurnLog]]]" = field(default_factory=list)

    def context_at(self, moment: Moment) -> Context | None:
        """None before and after the call."""
        had = (context for since, context in reversed(self.contexts) if since < moment)
        return next(had, None) if moment < self.hung_up else None


@dataclass(slots=True, eq=False)
class TurnLog:
    number: int
    step: ScenarioStep
    text: str
    call: CallLog
    context: Context
    #: As the application declared it, for the turn's speech.
    sharing: Sharing
    began: Moment
    earlier: tuple[Message, ...] = ()
    superseded: Moment = NEVER
    ended: Moment = NEVER
    result: TurnResult | None = None
    history: tuple[Message, ...] = ()
    frames: list[Frame] = field(default_factory=list)

    @property
    def stopped(self) -> Moment:
        return min(self.superseded, self.ended)

    @property
    def owner(self) -> tuple[str, CallLog | None]:
        """Whose private entries it may use. An anonymous caller's belong to the call."""
        return self.context.subject, self.call if self.context.anonymous else None

    def __str__(self) -> str:
        return f"turn {self.number} ({self.call.caller}: {self.step.do} {self.text!r})"


@dataclass(slots=True, eq=False)
class RequestLog:
    """A call of the model, the voice or a tool. Each call has fakes of its own."""

    kind: str
    call: CallLog
    #: The question, the text to speak or the tool's name.
    about: str
    began: Moment
    #: What the provider was told that its output depends on.
    told: tuple[object, ...] = ()
    #: The turn whose context variables it ran under, which only a write may do.
    turn: TurnLog | None = None
    value: str = ""
    ended: Moment = NEVER
    complete: bool = False
    fault: str = ""
    idempotency_key: str = ""
    applied: Moment = NEVER
    #: For a tool: the context that it saw, and the value of its arguments.
    context: Context | None = None
    argument: str = ""
    #: For the model: the tools whose results it found in earlier turns.
    recalled: tuple[str, ...] = ()


class Heard(NamedTuple):
    """A word, or a part of one, in a turn's frames."""

    text: str
    request: RequestLog
    ticks: list[int]
    first: Frame
    last: Frame


@dataclass(slots=True, eq=False)
class AuthorityAnswer:
    """What the authority's backend said, and when."""

    verdict: Verdict
    asked: Moment
    given: Moment


@dataclass(slots=True, eq=False)
class Revocation:
    """A pushed one. It ends with `restore`."""

    tenant: str
    subject: str
    began: Moment
    ended: Moment = NEVER


@dataclass(slots=True, eq=False)
class Purge:
    step: ScenarioStep
    tenant: str
    process: int
    began: Moment
    #: Stays `NEVER` if the purge reported a failure.
    ended: Moment = NEVER


class Operation(NamedTuple):
    """One that the store was asked for, or for "stored", one that it carried out."""

    name: str
    kind: str
    at: Moment


class RunLog:
    def __init__(self, scenario: Scenario, clock: Callable[[], float]) -> None:
        self._clock = clock
        self.scenario = scenario
        self.settings = Settings(**scenario.settings)
        self.script = replies.ReplyScript(scenario.replies)
        self.ticks = signal.ticks_in(scenario.world.word)
        self.steps: list[tuple[ScenarioStep, str, Moment]] = []
        self.calls: list[CallLog] = []
        self.turns: list[TurnLog] = []
        self.requests: list[RequestLog] = []
        #: By serial number.
        self.words: list[tuple[str, RequestLog]] = []
        self.answers: dict[tuple[Context, str], list[AuthorityAnswer]] = {}
        self.revocations: list[Revocation] = []
        self.confirmations: list[tuple[TurnLog | None, str, Moment]] = []
        self.purges: list[Purge] = []
        #: When a process had told the store to stop all sharing.
        self.sharing_stops: list[tuple[int, Moment]] = []
        self.operations: list[Operation] = []
        #: When the store let a process down, or with 0 all of them.
        self.outages: list[tuple[int, Moment]] = []
        #: When the store lost or evicted control records, or went back in time.
        self.losses: list[Moment] = []
        self.store_bytes = 0
        #: For expectations and timelines. The oracle does not believe them.
        self.events: list[tuple[Event, Moment]] = []
        self.errors: list[tuple[ScenarioStep, str]] = []
        self.leaks: list[str] = []
        #: Why the scenario could not be played to its end.
        self.stuck = ""
        #: Every turn that begins later must complete.
        self.calm = NEVER
        self.windows: Counter[str] = Counter()
        self._decoded: dict[TurnLog, list[Heard]] = {}
        self._order = itertools.count()

    def now(self) -> Moment:
        return Moment(next(self._order), self._clock())

    def decode(self, frames: list[Frame]) -> list[Heard]:
        runs: list[tuple[int, list[int], list[Frame]]] = []
        remaining, offset = iter(frames), 0
        audio = b"".join([it.audio for it in frames])
        for serial, tick, end in signal.read(audio, frames[0].format) if frames else ():
            if serial >= len(self.words):
                continue  # noise, such as audio in another format
            while offset < end:
                frame = next(remaining)
                offset += len(frame.audio)
            if not runs or runs[-1][0] != serial or tick == 0:
                runs.append((serial, [], []))
            runs[-1][1].append(tick)
            runs[-1][2].append(frame)
        return [Heard(*self.words[it], ticks, among[0], among[-1]) for it, ticks, among in runs]

    def words_of(self, turn: TurnLog) -> list[Heard]:
        """What the turn submitted. Ask only once the run is over."""
        if turn not in self._decoded:
            self._decoded[turn] = self.decode(turn.frames)
        return self._decoded[turn]

    def heard(self, frames: list[Frame]) -> list[str]:
        """The words of which the endpoint played all."""
        words = self.decode([frame for frame in frames if not frame.dropped])
        return [word.text for word in words if len(word.ticks) == self.ticks]
