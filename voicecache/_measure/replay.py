"""Replays calls through the real controller, and notes what each turn was like for the caller."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from voicecache._cache.voice_cache import VoiceCache
from voicecache._call.reply import Part
from voicecache._conversation.agent import Agent
from voicecache._conversation.turn import TurnResult
from voicecache._measure.plan import FORMAT, PAUSE_SECONDS, exchanges, first_clause
from voicecache._measure.timed_ports import RecordedModel, TimedPorts, TurnTimes, Work, tokens
from voicecache._measure.transcripts import RecordedCall
from voicecache._model.authority import AllowAll
from voicecache._model.context import Context
from voicecache._model.events import Event
from voicecache._model.outcomes import Lookup, Outcome, Sharing, Source
from voicecache._speech.text.normalisation import fold, speakable, visible_length
from voicecache._speech.text.opening import openings
from voicecache._speech.text.segmenter import Segmenter, segment
from voicecache.ports import Synthesizer


@dataclass(frozen=True, slots=True, kw_only=True)
class Sample:
    """One turn. Times are seconds before its first frame, or None if it had none."""

    outcome: Outcome
    first_audio: float | None
    speech_delay: float | None
    #: From when the text of the first piece was known to be complete.
    after_text: float | None
    provider_seconds: float | None
    phases: Mapping[str, float]
    gaps: tuple[tuple[float, float], ...]
    #: Where the first sound came from, and whether that was the subject's own repeat.
    start: Source | None
    own_start: bool
    sources: tuple[tuple[str, Source], ...]
    characters: int
    shared_characters: int
    own_characters: int


@dataclass(slots=True, repr=False)
class ReplayLog:
    """Everything that one run did."""

    samples: list[Sample] = field(default_factory=list)
    work: Work = field(default_factory=Work)
    lookups: Counter[tuple[str, str]] = field(default_factory=Counter)
    refusals: Counter[str] = field(default_factory=Counter)
    hit_entries: set[str] = field(default_factory=set)
    calls_at_once: int = 0
    _calls: int = 0

    def on_event(self, event: Event) -> None:
        if event.name == "lookup":
            self.lookups[event.kind, event.outcome] += 1
            if event.outcome == Lookup.HIT:
                self.hit_entries.add(event.entry)
        elif event.name == "refusal":
            self.refusals[event.reason] += 1


@dataclass(frozen=True, slots=True, kw_only=True, repr=False)
class Replay:
    """One run. Unless it is `cached`, its turns neither read nor fill the cache."""

    cache: VoiceCache
    synthesizer: Synthesizer
    token_rate: float
    cached: bool
    log: ReplayLog

    async def call(self, call: RecordedCall, context: Context) -> None:
        log, loop = self.log, asyncio.get_running_loop()
        ports = TimedPorts(self.synthesizer, log.work)
        model = RecordedModel(ports, self.token_rate, log.work)
        agent = Agent(self.cache, responder=model, synthesizer=ports, authority=AllowAll())
        log._calls += 1
        log.calls_at_once = max(log.calls_at_once, log._calls)
        async with agent.conversation(context, ports) as conversation:
            for question, reply in exchanges(call):
                await asyncio.sleep(PAUSE_SECONDS)
                ports.times, asked = TurnTimes(reply), loop.time()
                with ports.times.hold:
                    result = await conversation.ask(question, store=self.cached)
                log.samples.append(self._sample(context, asked, ports.times, result))
        log._calls -= 1

    def _sample(
        self, context: Context, asked: float, times: TurnTimes, result: TurnResult
    ) -> Sample:
        frame = times.first_frame
        pieces = [it for it in result.parts if it.kind == "speech" and speakable(it.text)]
        hits = [it.text for it in _whole_runs(pieces, times.reply) if it.source is Source.HIT]
        shared = [text for text in hits if self._is_shared(context, text)]
        first = pieces[0] if pieces and frame is not None else None
        complete = _completion(times, first.text) if first else None
        first_token = times.token_times[0] if times.token_times else asked
        return Sample(
            outcome=result.outcome,
            first_audio=None if frame is None else frame - asked,
            speech_delay=None if frame is None else frame - first_token,
            after_text=None if frame is None or complete is None else frame - complete,
            provider_seconds=times.provider_seconds,
            phases=result.phases,
            gaps=tuple(times.gaps),
            start=first.source if first else None,
            own_start=first is not None and first.text in hits and first.text not in shared,
            sources=tuple((it.kind, it.source) for it in result.parts),
            characters=sum(len(it.text) for it in segment(result.generated_text)),
            shared_characters=sum(map(len, shared)),
            own_characters=sum(map(len, hits)) - sum(map(len, shared)),
        )

    def _is_shared(self, context: Context, text: str) -> bool:
        key = self.cache._core.keys.speech(
            context,
            Sharing.TENANT,
            revision=self.synthesizer.revision,
            text=fold(text, context.locale),
            format=FORMAT,
        )
        return key.digest[:12] in self.log.hit_entries


def _whole_runs(pieces: list[Part], reply: str) -> list[Part]:
    """An opening that began before its clause was complete is a piece apart. Put it back."""
    if len(pieces) < 2 or pieces[0].source is not Source.HEAD_START:
        return pieces
    opening, rest, *others = pieces
    if opening.text not in openings(first_clause(reply)):
        return pieces
    return [replace(rest, text=f"{opening.text} {rest.text}"), *others]


def _completion(times: TurnTimes, piece: str) -> float | None:
    """When the token came that showed the first piece to be complete: "3." may yet be "3.5"."""
    segmenter, missing = Segmenter(), visible_length(piece)
    for token, sent in zip(tokens(times.reply), times.token_times, strict=False):
        missing -= sum(visible_length(clause.text) for clause in segmenter.feed(token))
        if missing <= 0:
            return sent
    return times.token_times[-1] if times.token_times else None
