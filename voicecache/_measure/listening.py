"""Pairs of WAV files for judging joins by ear: a sentence rendered whole, and as the cache says it.

The joined one comes from the real speech cache, in virtual time and with a stated latency, so that
the load on the machine does not change where a seam falls.
"""

import asyncio
import json
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Literal

from voicecache._cache.voice_cache import VoiceCache
from voicecache._io.outputs import Folder
from voicecache._measure.transcripts import RecordedCall
from voicecache._model.context import Context
from voicecache._model.outcomes import Sharing, Source
from voicecache._model.settings import Settings
from voicecache._speech.audio import joins, samples
from voicecache._speech.head_start import HeadStart
from voicecache._speech.policy import next_run
from voicecache._speech.text.normalisation import fold
from voicecache._speech.text.opening import openings
from voicecache._speech.text.segmenter import segment
from voicecache._virtual.loop import run_virtual, virtual_clock
from voicecache.ports import Audio, AudioFormat, Done, SpeechRequest, Synthesizer, Word

FORMAT = AudioFormat(22050)
#: Modelled seconds from the start of a piece to its live audio.
LATENCY = 0.35
#: Longer sentences add listening, and no more joins.
MAX_CHARACTERS = 120
#: So that a few stock phrases do not make up the whole selection.
_USES_OF_A_PHRASE = 3
#: Renderings differ, and not each can be cut. In service, a later caller's then fills the cache.
_RENDERINGS_OF_A_DONOR = 5

JoinKind = Literal["clause", "head-start"]


@dataclass(frozen=True, slots=True)
class Pair:
    kind: JoinKind
    text: str
    #: The earlier sentence whose audio the cache reuses.
    donor: str


EXAMPLES = (
    Pair("clause", "I'm sorry, that size is sold out.", "I'm sorry, could you say that again?"),
    Pair("clause", "Your card has been replaced, thank you.", "I have noted it, thank you."),
    Pair("clause", "Good morning, the shop opens at nine.", "Good morning, how can I help?"),
    Pair("head-start", "Your parcel will arrive on Tuesday.", "Your parcel will be sent today."),
    Pair("head-start", "Would you like me to book a table?", "Would you like a receipt?"),
    Pair("head-start", "I can see two payments this month.", "I can see your booking now."),
)


def chosen(calls: Iterable[RecordedCall], locale: str, limit: int) -> list[Pair]:
    """The first sentences of each kind that would have been joined, had the calls been cached."""
    enough = Settings().share_after
    subjects: defaultdict[tuple[JoinKind, str], set[str]] = defaultdict(set)
    donors: dict[tuple[JoinKind, str], str] = {}
    uses: Counter[object] = Counter()
    pairs: dict[str, Pair] = {}
    for subject, text in _sentences(calls):
        clauses = [fold(clause.text, locale) for clause in segment(text)]
        phrases: list[tuple[JoinKind, str]] = [("clause", clause) for clause in clauses]
        if phrases[0] not in donors:
            phrases += [("head-start", opening) for opening in openings(clauses[0])[:1]]
        phrase = next((phrase for phrase in phrases if phrase in donors), None)
        if phrase and _joins(phrase[0], clauses, donors[phrase], locale) and text not in pairs:
            if uses[phrase] < _USES_OF_A_PHRASE and uses[phrase[0]] < limit:
                uses.update([phrase, phrase[0]])
                pairs[text] = Pair(phrase[0], text, donors[phrase])
            if len(pairs) == 2 * limit:
                break
        for phrase in phrases:
            if phrase not in donors:
                subjects[phrase].add(subject)
                if len(subjects[phrase]) == enough:
                    donors[phrase] = text
    return list(pairs.values())


def _sentences(calls: Iterable[RecordedCall]) -> Iterator[tuple[str, str]]:
    for call in calls:
        for reply in call.replies:
            for sentence in segment(reply, clauses=False):
                if 0 < len(sentence.text) <= MAX_CHARACTERS:
                    yield call.subject, sentence.text


def _joins(kind: JoinKind, clauses: Sequence[str], donor: str, locale: str) -> bool:
    """Whether the donor leaves some of the sentence to be synthesized."""
    stored = {fold(clause.text, locale) for clause in segment(donor)}
    if kind != "clause":
        return clauses[0] not in stored
    run = next_run(clauses, [it in stored for it in clauses], None, one_context=False)
    return not stored.issuperset(clauses) and run is not None and run.clauses < len(clauses)


class _Repeatable:
    """Renders a text once, in no virtual time, and gives it after the modelled latency."""

    word_times = True

    def __init__(self, synthesizer: Synthesizer) -> None:
        self.revision = synthesizer.revision
        self.renderings: dict[str, list[Audio | Word | Done]] = {}
        self._synthesizer = synthesizer

    async def synthesize(self, request: SpeechRequest) -> AsyncIterator[Audio | Word | Done]:
        async def render() -> list[Audio | Word | Done]:
            return [item async for item in self._synthesizer.synthesize(request)]

        if request.text not in self.renderings:
            with ThreadPoolExecutor(1) as thread:
                self.renderings[request.text] = thread.submit(asyncio.run, render()).result()
        await asyncio.sleep(LATENCY)
        for item in self.renderings[request.text]:
            yield item


def write(
    pairs: Sequence[Pair],
    synthesizer: Synthesizer,
    context: Context,
    folder: Folder,
    advance: Callable[[], object],
) -> list[dict[str, Any]]:
    """Write the pairs that come out joined, and `pairs.json`, which lists them."""
    voice, donors, listed = _Repeatable(synthesizer), {pair.donor for pair in pairs}, []
    for number, pair in enumerate(pairs, 1):
        for _ in range(_RENDERINGS_OF_A_DONOR):
            if heard := run_virtual(_both(pair, voice, context)):
                break
            voice.renderings.pop(pair.donor, None)
        if heard:
            files = {name: f"{number:03}-{pair.kind}-{name}.wav" for name in heard[0]}
            for name, audio in heard[0].items():
                folder.write(files[name], samples.to_wav(audio, FORMAT))
            listed.append({"kind": pair.kind, "text": pair.text, **files, **heard[1]})
        voice.renderings = {text: it for text, it in voice.renderings.items() if text in donors}
        advance()
    folder.write("pairs.json", json.dumps(listed, indent=2).encode())
    return listed


async def _both(
    pair: Pair, voice: _Repeatable, context: Context
) -> tuple[dict[str, bytes], dict[str, float]] | None:
    settings = Settings(share_after=1, head_start=pair.kind == "head-start")
    async with VoiceCache("memory://", settings=settings, clock=virtual_clock) as cache:
        await _heard(cache, voice, context.replace(subject="earlier"), pair.donor)
        await cache.flush()
        joined, sources, seam = await _heard(cache, voice, context, pair.text)
        if set(sources) == {Source.COMPUTED}:  # the donor's word times allowed no cut
            return None
        whole, _, _ = await _heard(cache, voice, context, pair.text, Sharing.NONE)
    return {"whole": whole, "joined": joined}, seam


async def _heard(
    cache: VoiceCache,
    voice: _Repeatable,
    context: Context,
    text: str,
    sharing: Sharing = Sharing.SUBJECT,
) -> tuple[bytes, list[Source], dict[str, float]]:
    """What a caller would hear from the first sound on, with any wait as silence."""
    now, started = asyncio.get_running_loop().time, None
    audio, sources, seam = bytearray(), [], {}
    async with cache.speech.speak(context, voice, text, format=FORMAT, sharing=sharing) as pieces:
        async for piece in pieces:
            sources.append(piece.source)
            sound = piece._recording
            async for frame in piece:
                started = now() if started is None else started
                audio += joins.silence(samples.size(now() - started, FORMAT) - len(audio), FORMAT)
                audio += frame
            if isinstance(sound, HeadStart) and sound._seam is not None:
                at, shift = sound._seam
                seam = {"seam_in_joined": round(at, 4), "seam_in_whole": round(at - shift, 4)}
    return bytes(audio), sources, seam
