"""What a scenario can say. Files, seeds and the sweep all come down to these records."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from voicecache._model.context import Context, Scalar
from voicecache._model.outcomes import Lookup, Outcome, Sharing, Source, WriteOutcome
from voicecache.ports import AudioFormat

ScenarioSeconds = Annotated[float, Field(ge=0, le=400 * 86400, strict=True)]
Positive = Annotated[float, Field(gt=0, le=400 * 86400, strict=True)]
ScenarioCount = Annotated[int, Field(ge=0, strict=True)]
Text = Annotated[str, Field(pattern=r"\S", max_length=4000)]
Name = Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_]{0,39}$")]
Encoding = Literal["pcm16", "mulaw"]
CacheKind = Literal["response", "speech", "tool"]
Point = Literal[
    "store read",
    "store write",
    "store purge",
    "model request",
    "model stream",
    "speech request",
    "speech stream",
    "tool read",
    "confirmation",
    "tool write",
    "authority check",
    "clear",
    "full sink",
]

#: From a word's true time to the one that a voice reports, both counted in words.
WARPS: dict[str, Callable[[float], float]] = {
    "late times": lambda time: time + 1,
    "early times": lambda time: max(0, time - 1),
    "slow clock": lambda time: time / 2,
    "fast clock": lambda time: time * 2,
    "stopped clock": lambda time: min(time, 3),
    "restarted clock": lambda time: time % 3,
}
#: How each part of the world can go wrong.
FAULTS = {
    "store": ("slow", "fails", "corrupts", "forgets", "evicts", "rolls back"),
    "model": ("slow", "stalls", "fails", "stops", "truncates", "ignores cancellation"),
    "voice": (
        "slow",
        "stalls",
        "fails",
        "stops",
        "silent",
        "half a sample",
        *WARPS,
        "ignores cancellation",
    ),
    "tool": ("slow", "fails", "rejects", "ignores cancellation"),
    "confirmation": ("slow", "declines"),
    "authority": ("slow", "fails"),
    "sink": ("slow", "full", "fails", "acknowledges dropped audio"),
    "frame acknowledgement": ("lost", "late", "repeated"),
    "clear acknowledgement": ("lost", "late", "repeated"),
}
#: The fields that each event needs, and those that it may have.
EVENTS = {
    "ask": (("text",), ("standalone", "store", "repeat")),
    "say": (("text",), ("sharing", "repeat")),
    "hear": (("text",), ("final",)),
    "expect": (("utterances",), ()),
    "prepare": ((), ("text", "tool")),
    "interrupt": ((), ()),
    "hang_up": ((), ()),
    "switch": (("context",), ()),
    "revoke": ((), ("pushed", "tool")),
    "restore": ((), ()),
    "change_policy": (("revision",), ()),
    "purge": ((), ("subject", "tool", "text")),
    "stop_sharing": ((), ()),
    "deploy": (("part", "revision"), ("tool", "requires", "description")),
    "fault": (("part", "fault"), ("seconds", "times")),
    "heal": ((), ()),
    "wait": ((), ()),
}
#: The events that tell a call what may be worth preparing.
HINTS = ("hear", "expect", "prepare")
#: The fields of a caller that belong to its line, and not to its context.
_OF_THE_LINE = {"process", "encoding", "rate"}
TIMING = ("at", "after", "during", "on_hearing")
_COMMON = {"do", "caller", "expect", "whose", *TIMING}


class _StrictModel(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class Caller(_StrictModel):
    tenant: str = "acme"
    #: Unset, the caller's name.
    subject: str | None = None
    permissions: list[str] = ["account"]
    locale: str = "en-US"
    voice: str = "ada"
    voice_settings: dict[str, Scalar] = {}
    policy_revision: str = "p1"
    source_revision: str = "s1"
    anonymous: bool = False
    process: Annotated[int, Field(ge=1, le=16)] = 1
    #: Unset, the world's.
    encoding: Encoding | None = None
    rate: Literal[8000, 16000] = 8000

    def context(self, name: str) -> Context:
        subject = name if self.subject is None else self.subject
        return Context(subject=subject, **self.model_dump(exclude={"subject", *_OF_THE_LINE}))

    def format(self, world: "World") -> AudioFormat:
        return AudioFormat(self.rate, self.encoding or world.encoding)


class ToolSpec(_StrictModel):
    kind: Literal["read", "write"] = "read"
    returns: Text
    ttl: Positive = 60
    sharing: Sharing = Sharing.SUBJECT
    invalidates: list[Name] = []
    permission: Text | None = None
    revision: Text = "1"
    requires: list[Name] = []
    description: str = ""
    ahead: bool = False


class World(_StrictModel):
    """How long things take, in seconds, when nothing is wrong."""

    store: ScenarioSeconds = 0.01
    model: ScenarioSeconds = 0.3
    token: ScenarioSeconds = 0.01
    voice: ScenarioSeconds = 0.2
    chunk: ScenarioSeconds = 0.02
    tool: ScenarioSeconds = 0.2
    confirmation: ScenarioSeconds = 0.02
    authority: ScenarioSeconds = 0.01
    transit: ScenarioSeconds = 0.005
    lease: Annotated[float, Field(ge=0.05, le=86400)] = 5.0
    word: Annotated[float, Field(ge=0.04, le=0.16)] = 0.1
    word_times: bool = True
    encoding: Encoding = "pcm16"


class Totals(_StrictModel):
    """What a step, or the whole scenario, should cause."""

    heard: str | None = None
    model_calls: ScenarioCount | None = None
    speech_calls: ScenarioCount | None = None
    tool_calls: ScenarioCount | None = None
    clears: ScenarioCount | None = None
    store_reads: ScenarioCount | None = None
    stored: list[CacheKind] | None = None
    lookups: list[Lookup] | None = None
    store_bytes_at_most: ScenarioCount | None = None

    @model_validator(mode="after")
    def _expects_something(self) -> Self:
        if not self.model_fields_set:
            raise ValueError("it expects nothing")
        return self


class Expectation(Totals):
    outcome: Outcome | None = None
    reason: str | None = None
    played_text: str | None = None
    played_seconds: ScenarioSeconds | None = None
    first_audio_within: ScenarioSeconds | None = None
    speech: list[Source] | None = None
    writes: list[WriteOutcome] | None = None
    history: list[str] | None = None
    prepared: ScenarioCount | None = None
    used: ScenarioCount | None = None
    saved: ScenarioSeconds | None = None
    error: str | None = None


OF_TURNS = Expectation.model_fields.keys() - Totals.model_fields.keys() - {"error"} | {"heard"}


class ScenarioStep(_StrictModel):
    do: str
    caller: str | None = None
    at: ScenarioSeconds | None = None
    after: ScenarioSeconds | None = None
    during: Point | None = None
    whose: str | None = None
    on_hearing: Text | None = None
    text: Text | None = None
    final: bool = False
    utterances: list[Text] = Field(default_factory=list)
    standalone: bool = False
    store: bool = True
    sharing: Sharing = Sharing.SUBJECT
    repeat: Annotated[int, Field(ge=1, le=5000)] = 1
    context: dict[str, Any] = Field(default_factory=dict)
    pushed: bool = True
    tool: Name | None = None
    subject: Text | None = None
    revision: Text = "1"
    requires: list[Name] = Field(default_factory=list)
    description: str = ""
    part: str = ""
    fault: str = ""
    seconds: ScenarioSeconds = 1.0
    times: Annotated[int, Field(ge=1)] | None = None
    expect: Expectation | None = None

    @model_validator(mode="after")
    def _fits_its_event(self) -> Self:
        _require_choice("do", self.do, EVENTS)
        needed, optional = EVENTS[self.do]
        given = self.model_fields_set
        if missing := [name for name in needed if name not in given]:
            raise ValueError(f"{self.do} needs {' and '.join(missing)}")
        if extra := sorted(given - _COMMON - {*needed, *optional}):
            raise ValueError(f"{extra[0]} does not go with {self.do}")
        if len(timing := [name for name in TIMING if name in given]) > 1:
            raise ValueError(f"give {timing[0]} or {timing[1]}, not both")
        if self.whose and not (self.during or self.on_hearing):
            raise ValueError("whose goes with during or on_hearing")
        if self.do == "fault":
            _require_choice("part", self.part, FAULTS)
            _require_choice("fault", self.fault, FAULTS[self.part])
        if self.do == "deploy":
            _require_choice("part", self.part, ("model", "instructions", "voice", "tool"))
            if (self.part == "tool") != (self.tool is not None):
                raise ValueError('tool and part = "tool" go together')
        if self.do == "purge" and self.tool and self.text:
            raise ValueError("give tool or text, not both")
        if self.do == "revoke" and self.tool and self.pushed:
            raise ValueError("only a revocation with pushed = false can name a tool")
        if unknown := sorted(self.context.keys() - (Caller.model_fields.keys() - _OF_THE_LINE)):
            raise ValueError(f"context has no field {unknown[0]}")
        if self.expect and self.do not in ("ask", "say"):
            for name in sorted(self.expect.model_fields_set & OF_TURNS):
                raise ValueError(f"expect.{name} goes only with ask or say")
        return self


class Scenario(_StrictModel):
    title: Text
    why: str = ""
    callers: Annotated[dict[Text, Caller], Field(min_length=1, max_length=100)] = Field(
        default_factory=lambda: {"ann": Caller()}
    )
    replies: dict[Text, Text] = {}
    tools: dict[Name, ToolSpec] = {}
    world: World = Field(default_factory=World)
    settings: dict[str, Any] = {}
    step: Annotated[list[ScenarioStep], Field(min_length=1, max_length=1000)]
    expect: Totals | None = None


def _require_choice(field: str, value: str, choices: Any) -> None:
    if value not in choices:
        raise ValueError(f"{field} is {value[:40]!r}, but must be one of: {', '.join(choices)}")
