"""The emulated model and voice of one call, and their record of what they were asked."""

import asyncio
import json
import re
import zlib
from collections.abc import AsyncIterator, Sequence
from dataclasses import asdict, dataclass, field

from aiohttp import web

from voicecache._emulators import cartesia, chat
from voicecache._emulators.wire import Json
from voicecache._guesses.words import Wording, Words
from voicecache._measure.runtime.dialogue import RecordedTurn
from voicecache._measure.runtime.experiment import LOCALE, Experiment
from voicecache._measure.runtime.voice import hummed

#: A token is a mark, or a word of up to six letters. In JSON it is about four characters.
_TOKEN = re.compile(r"\s*(?:\w{1,6}|\S)")
_WORDING = Wording(LOCALE, {}, {})


@dataclass(slots=True)
class VendorLog:
    """Times are those of the event loop."""

    model_requests: int = 0
    #: Requests for words that the caller did not go on to say.
    wrong_guesses: int = 0
    characters: int = 0
    #: When each of the voice's contexts began to render, and when it ended.
    contexts: dict[str, list[float]] = field(default_factory=dict)


def meaning(words: str) -> Words:
    """The emulated model answers "Yes." and "yeah" alike, as working ahead takes a model to."""
    return _WORDING.same_as(_WORDING.split(words))


class ReplayedVendors:
    """Answers the recorded words with the recorded reply, and others with another turn's."""

    def __init__(self, experiment: Experiment, number: int) -> None:
        self.log = VendorLog()
        self._experiment = experiment
        self._number = number
        self._times = experiment.times
        self._turns = experiment.dialogues[number].turns

    def answer(self, body: Json) -> Sequence[str | chat.FunctionCall]:
        self.log.model_requests += 1
        messages = body["messages"]
        asked = [at for at, it in enumerate(messages) if it["role"] == "user" and _is_caller(it)]
        turn = self._turn(len(asked) - 1, _text(messages[asked[-1]]) if asked else "")
        results = sum(it["role"] == "tool" for it in messages[asked[-1] if asked else 0 :])
        for step in turn.steps:
            results -= len(step.calls)
            if results < 0:
                break
        return [step.text, *step.calls]

    def _turn(self, index: int, words: str) -> RecordedTurn:
        said = meaning(words)
        if 0 <= index < len(self._turns) and meaning(self._turns[index].words) == said:
            return self._turns[index]
        self.log.wrong_guesses += 1
        others = self._experiment.other_turns
        return others[zlib.crc32(f"{self._number} {index} {said}".encode()) % len(others)]

    async def tokens(self, text: str, calls: Sequence[chat.FunctionCall]) -> AsyncIterator[str]:
        due = _now() + self._times.model_ms / 1000
        for token in _TOKEN.findall(text):
            await asyncio.sleep(due - _now())
            yield token
            due += 1 / self._times.tokens_per_second
        proposed = sum(len(call.name + json.dumps(call.arguments)) / 4 for call in calls)
        await asyncio.sleep(due + proposed / self._times.tokens_per_second - _now())

    async def say(self, speech: cartesia.Speech) -> AsyncIterator[tuple[str, bytes]]:
        self.log.characters += len(speech.text)
        self.log.contexts.setdefault(speech.context, [_now()])
        due = _now() + self._times.voice_ms / 1000
        for word, audio in hummed(speech.text, speech.rate):
            await asyncio.sleep(due - _now())
            yield word, audio
            due += len(audio) / 2 / speech.rate / self._times.voice_speed

    def context_cancelled(self, context: str) -> None:
        self.context_ended(context)

    def context_ended(self, context: str) -> None:
        if context in self.log.contexts:
            self.log.contexts[context][1:] = [_now()]


def routes(experiment: Experiment) -> list[web.RouteDef]:
    """A call's API key is its number. `GET /log/NUMBER` gives its log, and forgets the call."""
    calls: dict[str, ReplayedVendors] = {}

    def vendors(key: str) -> ReplayedVendors:
        if key not in calls:
            calls[key] = ReplayedVendors(experiment, int(key))
        return calls[key]

    async def log(request: web.Request) -> web.Response:
        ended = calls.pop(request.match_info["key"], None)
        return web.json_response(asdict(ended.log if ended else VendorLog()))

    return [*chat.routes(vendors), *cartesia.routes(vendors), web.get("/log/{key}", log)]


def _now() -> float:
    return asyncio.get_running_loop().time()


def _text(message: Json) -> str:
    content = message["content"]
    return content if isinstance(content, str) else " ".join(it["text"] for it in content)


def _is_caller(message: Json) -> bool:
    """Pipecat can pass on a tool's late result as a user's message."""
    return not _text(message).startswith('{"type": "async_tool"')
