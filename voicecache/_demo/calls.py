"""The demo's calls, played in real time through the real controller on one SQLite store."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable
from dataclasses import dataclass
from pathlib import Path

from voicecache._cache.voice_cache import VoiceCache
from voicecache._conversation.conversation import Conversation
from voicecache._conversation.turn import Turn, TurnResult
from voicecache._demo.shop import GREETING, Backend, ScriptedResponder, caller, shop_agent
from voicecache._model.authority import LeasedAuthority
from voicecache._model.context import Context
from voicecache._model.events import Event
from voicecache._model.outcomes import Sharing
from voicecache._model.settings import Settings
from voicecache._timeline.marks import Timeline
from voicecache._timeline.recorder import Recorder
from voicecache._virtual.sink import VirtualSink
from voicecache.ports import AudioFormat, Responder, Synthesizer

FORMAT = AudioFormat(22050)
#: Modelled: how long an endpoint takes to acknowledge.
TRANSIT_SECONDS = 0.03
BARGE_IN_SECONDS = 1.5
#: Modelled: until a caller's transcript is final, and from then until the turn is declared over.
SPEAKING_SECONDS, TURN_END_SECONDS = 1.25, 0.25
HOURS, POINTS = "when are you open", "how many points"


@dataclass(frozen=True, slots=True)
class PlayedCall:
    name: str
    turns: list[tuple[str, TurnResult]]
    timeline: Timeline


class _DemoCall:
    """One call in progress, with its turns recorded."""

    def __init__(
        self, instruments: "_Instruments", conversation: Conversation, sink: VirtualSink
    ) -> None:
        self.instruments = instruments
        self.conversation = conversation
        self.sink = sink
        self.turns: list[tuple[str, TurnResult]] = []

    async def greet(self) -> None:
        await self._record("(greeting)", self.conversation.say(GREETING, sharing=Sharing.TENANT))

    async def ask(self, text: str, *, standalone: bool = False) -> None:
        await self._record(text, self.conversation.ask(text, standalone=standalone))

    async def _record(self, label: str, turn: Turn) -> None:
        self.turns.append((label, await self.instruments.recorder.turn(label, turn)))


class _Instruments:
    def __init__(self) -> None:
        self.recorder = Recorder(audio=True)
        self.authority = LeasedAuthority(_everyone)
        self.during_lookup: Callable[[], None] | None = None

    def on_event(self, event: Event) -> None:
        self.recorder.on_event(event)
        if event.name == "lookup" and (act := self.during_lookup):
            self.during_lookup = None
            act()


async def _everyone(context: Context, action: str) -> bool:
    return True


async def _hours(call: _DemoCall) -> None:
    await call.greet()
    await call.ask(HOURS, standalone=True)


async def _barge_in(call: _DemoCall) -> None:
    menu = asyncio.create_task(call.ask("what is on the menu"))
    while not (menu.done() or call.sink.played):  # noqa: ASYNC110
        await asyncio.sleep(0.02)
    await asyncio.wait([menu], timeout=BARGE_IN_SECONDS)
    call.instruments.recorder.note("barge-in")
    await call.ask(HOURS, standalone=True)
    await menu


async def _revocation(call: _DemoCall) -> None:
    instruments, context = call.instruments, call.conversation.context

    def revoke() -> None:
        instruments.recorder.note("revoked")
        instruments.authority.revoke(context.tenant, context.subject)

    instruments.during_lookup = revoke
    await call.ask(HOURS, standalone=True)
    instruments.authority.restore(context.tenant, context.subject)


async def _write(call: _DemoCall) -> None:
    for text in (POINTS, POINTS, "order a latte", POINTS):
        await call.ask(text)


async def _ahead(call: _DemoCall) -> None:
    greeting = asyncio.create_task(call.greet())
    await asyncio.sleep(0)  # what is expected follows the greeting, so that must have begun
    call.instruments.recorder.note(f"expect: {POINTS}", "plain")
    call.conversation.expect(POINTS)
    await greeting
    await asyncio.sleep(SPEAKING_SECONDS)
    call.instruments.recorder.note(f"final transcript: {POINTS}", "plain")
    call.conversation.hear(POINTS, final=True)
    await asyncio.sleep(TURN_END_SECONDS)
    await call.ask(POINTS)


_Script = Callable[[_DemoCall], Awaitable[None]]
_FIRST, _SECOND = caller("shop-a", "caller-1"), caller("shop-a", "caller-2")
_FOREIGN = caller("shop-b", "caller-1")
CALLS: tuple[tuple[str, Context, str, _Script], ...] = (
    ("cold", _FIRST, "Nothing is stored yet, so the caller waits for everything.", _hours),
    ("warm", _FIRST, "The same caller rings again, and no provider is called.", _hours),
    ("other-tenant", _FOREIGN, "The same words in another tenant share nothing.", _hours),
    ("barge-in", _FIRST, "The stored answer waits until the clear is acknowledged.", _barge_in),
    ("revocation", _FIRST, "The lookup hits, but the gate lets nothing out.", _revocation),
    ("write", _FIRST, "An order invalidates the stored read of the points.", _write),
    ("ahead", _SECOND, "A new caller's own answer is prepared during the greeting.", _ahead),
)


async def play(
    folder: Path, synthesizer: Synthesizer, responder: Responder | None
) -> AsyncGenerator[PlayedCall]:
    """Make each call in turn, on a new store in `folder`."""
    instruments = _Instruments()
    recorder = instruments.recorder
    async with VoiceCache(
        f"sqlite:///{folder / 'demo.db'}", settings=Settings(ahead=1), on_event=instruments.on_event
    ) as cache:
        model = recorder.responder(responder or ScriptedResponder())
        voice, backend = recorder.synthesizer(synthesizer), Backend(recorder.provider)
        agent = shop_agent(cache, voice, instruments.authority, backend, model)
        for name, context, lesson, script in CALLS:
            sink = VirtualSink(FORMAT, ack_delay=TRANSIT_SECONDS)
            async with agent.conversation(context, recorder.begin(context, sink)) as conversation:
                await script(call := _DemoCall(instruments, conversation, sink))
            await cache.flush()
            yield PlayedCall(name, call.turns, recorder.finish(name, lesson))
