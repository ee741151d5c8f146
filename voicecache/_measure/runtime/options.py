"""The benchmark's choices, with their defaults."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum

from voicecache._model.errors import InputError


class Runtime(StrEnum):
    CONTROLLER = "controller"
    PIPECAT = "pipecat"
    LIVEKIT = "livekit"

    def variants(self, chosen: "Collection[Variant] | None") -> "list[Variant]":
        """The chosen ones in their usual order, or else the usual ones."""
        if not chosen:
            preemptive = [Variant.PREEMPTIVE] if self is Runtime.LIVEKIT else []
            return [Variant.UNCACHED, *preemptive, Variant.CACHED]
        if self is not Runtime.LIVEKIT and any(it.preemptive for it in chosen):
            raise InputError("only --runtime livekit has preemptive variants")
        return [it for it in Variant if it in chosen]


class Variant(StrEnum):
    """The two preemptive ones are LiveKit's, with its preemptive model and speech both on."""

    UNCACHED = "uncached"
    PREEMPTIVE = "preemptive"
    CACHED = "cached"
    CACHED_PREEMPTIVE = "cached_preemptive"

    @property
    def cached(self) -> bool:
        return self in (Variant.CACHED, Variant.CACHED_PREEMPTIVE)

    @property
    def preemptive(self) -> bool:
        return self in (Variant.PREEMPTIVE, Variant.CACHED_PREEMPTIVE)


class ClockMode(StrEnum):
    """Whether idle waits are skipped, and whether work takes time if they are."""

    CPU = "cpu"
    VIRTUAL = "virtual"
    REAL = "real"


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelledTimes:
    words_per_second: float = 3
    #: From the end of a word to its transcript.
    transcript_ms: float = 250
    #: From the end of the caller's speech to the end of the turn.
    turn_end_ms: float = 500
    #: From the end of a reply to the caller's next word.
    pause_ms: float = 500
    #: From a request to its first token.
    model_ms: float = 450
    tokens_per_second: float = 60
    #: From a text to its first audio.
    voice_ms: float = 200
    #: Seconds of audio rendered in a second.
    voice_speed: float = 5
    tool_ms: float = 300

    def __post_init__(self) -> None:
        if self.turn_end_ms < self.transcript_ms:
            raise InputError("--turn-end-ms cannot be less than --transcript-ms")
