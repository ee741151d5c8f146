"""What the controller assumes of a `Sink` and a `Synthesizer`, as checks to run against one."""

import asyncio
import inspect
import random
from collections.abc import Awaitable, Callable

from voicecache._speech.audio.aligner import Aligner
from voicecache._speech.audio.converter import Converter
from voicecache._speech.pieces import frame_bytes
from voicecache.ports import Audio, AudioFormat, Done, Sink, SpeechRequest, Synthesizer, Word

Played = Callable[[], bytes | Awaitable[bytes]]

_TEXT = "Thank you for calling, we open at nine."
_NEIGHBOUR = "This sentence is given only for prosody, and it must never be spoken aloud. " * 4


def require(holds: object, rule: str) -> None:
    if not holds:
        raise AssertionError(f"broken contract: {rule}")


async def check_sink(sink: Sink, played: Played, *, timeout: float = 5.0) -> None:
    """Raise `AssertionError`, naming the rule, if a fresh sink breaks its contract.

    `played()`, which may be async, gives all the audio that the endpoint behind the sink has
    played so far. The endpoint must play at the speed of speech. The check takes about a second.
    """
    require(isinstance(sink.format, AudioFormat), "format is an AudioFormat")
    probe = _Probe(sink, played, timeout)
    sink.attach(probe)
    await probe.plays_through()

    before = await probe.heard()
    queued = probe.flood()
    await probe.clear()
    after = await probe.heard()
    require(
        queued.startswith(after[len(before) :]), "the endpoint plays the frames given, in order"
    )
    require(
        len(after) - len(before) < len(queued) or len(queued) < sink.format.bytes_per_second,
        "a clear drops what has not played, and does not wait for it",
    )
    await asyncio.sleep(0.2)
    require(await probe.heard() == after, "nothing plays once a clear is acknowledged")
    await probe.plays_through()

    await probe.clear()  # of an endpoint that is silent
    probe.flood()
    await probe.clear(times=2)
    await probe.plays_through()


class _Probe:
    """Drives a sink as a conversation does, and is its `Receipts`."""

    def __init__(self, sink: Sink, played: Played, timeout: float) -> None:
        self._sink = sink
        self._played = played
        self._timeout = timeout
        self._size = frame_bytes(sink.format)
        self._noise = random.Random(0)
        self._frames = self._clears = 0
        self._acknowledged = self._cleared = 0
        self._changed = asyncio.Event()

    def played(self, frame: int) -> None:
        self._acknowledged = max(self._acknowledged, frame)
        self._changed.set()

    def cleared(self, clear: int) -> None:
        self._cleared = max(self._cleared, clear)
        self._changed.set()

    async def heard(self) -> bytes:
        audio = self._played()
        return bytes(await audio if inspect.isawaitable(audio) else audio)

    async def plays_through(self) -> None:
        """Seven frames, of which the last is short, so that no batch comes out even."""
        start, first, frames = len(await self.heard()), self._frames, []
        for size in [self._size] * 6 + [self._size // 4 * 2]:
            if not self._sink.writable:
                await self._within(self._sink.wait_writable(), "wait_writable returns given room")
            frames.append(self._submit(size))
        while (count := self._acknowledged - first) < len(frames):
            self._changed.clear()
            await self._require_heard(start, frames[: max(0, count)])
            await self._within(self._changed.wait(), "the last frame is acknowledged")
        require(count == len(frames), "only frames that were submitted are acknowledged")
        await self._require_heard(start, frames)

    def flood(self) -> bytes:
        """Submit three seconds of audio, or as much as the sink takes."""
        frames: list[bytes] = []
        while len(frames) < 150 and self._sink.writable:
            frames.append(self._submit(self._size))
        return b"".join(frames)

    async def clear(self, times: int = 1) -> None:
        for _ in range(times):
            self._clears += 1
            self._sink.clear(self._clears)
        while self._cleared < self._clears:
            self._changed.clear()
            await self._within(self._changed.wait(), "the latest clear is acknowledged by number")
        require(self._cleared == self._clears, "only clears that were sent are acknowledged")

    def _submit(self, size: int) -> bytes:
        self._frames += 1
        audio = self._noise.randbytes(size)
        result = self._sink.submit(self._frames, audio)  # type: ignore[func-returns-value]
        if inspect.iscoroutine(result):
            result.close()
            require(False, "submit is not async")
        return audio

    async def _require_heard(self, start: int, frames: list[bytes]) -> None:
        heard, wanted = (await self.heard())[start:], b"".join(frames)
        require(len(heard) >= len(wanted), "a frame is acknowledged only after it has played")
        require(heard.startswith(wanted), "the endpoint plays the frames given, in order")

    async def _within(self, wait: Awaitable[object], rule: str) -> None:
        try:
            async with asyncio.timeout(self._timeout):
                await wait
        except TimeoutError:
            raise AssertionError(f"broken contract: {rule} (waited {self._timeout:g} s)") from None


async def check_synthesizer(
    synthesizer: Synthesizer,
    *,
    voice: str,
    locale: str = "en-US",
    text: str = _TEXT,
    timeout: float = 60.0,
) -> None:
    """Raise `AssertionError`, naming the rule, if the synthesizer breaks its contract.

    It makes five short requests, of which it abandons one.
    """
    revision = synthesizer.revision
    require(isinstance(revision, str) and revision.strip(), "revision is a non-empty string")

    def request(format: AudioFormat, neighbour: str = "") -> SpeechRequest:
        return SpeechRequest(
            text=text, locale=locale, voice=voice, format=format, before=neighbour, after=neighbour
        )

    wide, narrow = AudioFormat(24000), AudioFormat(8000, "mulaw")
    try:
        async with asyncio.timeout(timeout):
            seconds = await _seconds(synthesizer, request(wide))
            stream = synthesizer.synthesize(request(wide))
            await anext(stream)
            if aclose := getattr(stream, "aclose", None):
                await aclose()
            # Together, and straight after an abandoned request, as they come in real calls.
            other, framed = await asyncio.gather(
                _seconds(synthesizer, request(narrow)),
                _seconds(synthesizer, request(wide, _NEIGHBOUR)),
            )
            last = await _seconds(synthesizer, request(wide))
    except TimeoutError:
        raise AssertionError(f"broken contract: a stream ends (waited {timeout:g} s)") from None
    require(framed < 2 * seconds + 1, "the text in before and after is not spoken")
    require(0.6 < last / seconds < 1.6, "one request's audio does not reach another")
    require(0.6 < other / seconds < 1.6, "each chunk states the format that it really has")
    require(synthesizer.revision == revision, "revision does not change between requests")


async def _seconds(synthesizer: Synthesizer, request: SpeechRequest) -> float:
    """Check one stream, and give the length of its audio."""
    items = [item async for item in synthesizer.synthesize(request)]
    require(
        all(isinstance(item, Audio | Word | Done) for item in items),
        "a stream holds only Audio, Word and Done",
    )
    ends = [place for place, item in enumerate(items) if isinstance(item, Done)]
    require(ends == [len(items) - 1], "a stream ends with exactly one Done")
    require(not any(isinstance(it, Done) and it.truncated for it in items), "the audio is whole")
    converter = Converter(request.format)
    size = sum(len(converter.feed(item)) for item in items if isinstance(item, Audio))
    seconds = (size + len(converter.finish())) / request.format.bytes_per_second
    require(seconds > 0, "a stream holds audio")
    if synthesizer.word_times:
        aligner = Aligner(request.text)
        marks = [mark for it in items if isinstance(it, Word) for mark in aligner.place(it)]
        require(
            marks and not any(map(str.isalnum, request.text[marks[-1].offset :])),
            "with word_times, the Words spell all of the text, in order and with rising times",
        )
        require(
            seconds / 3 < marks[-1].end < seconds + 0.1,
            "word times are seconds from the start of the request's audio",
        )
    return seconds
