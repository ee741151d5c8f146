"""A whole call on aiohttp: the handshake, the caller's words, and reports on each turn."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Collection
from dataclasses import asdict, dataclass
from typing import Any, Self, cast

from aiohttp import WSCloseCode, web

from voicecache import Agent, AudioFormat, Context, Conversation, Sharing, Turn
from voicecache._model.events import log_failure
from voicecache.runtimes._sockets.link import Allowance, Link
from voicecache.runtimes.websocket._sink import WebSocketSink

PROTOCOL = "voicecache.v1"
DEFAULT_RATE = 24000
MAX_QUESTION = 4096
QUESTIONS_PER_SECOND = 5
QUESTION_BURST = 30
#: Past these, transcripts are dropped: the next one holds the same words.
TRANSCRIPTS_PER_SECOND = 20
TRANSCRIPT_BURST = 60


@dataclass(slots=True, eq=False)
class _Report:
    number: int
    turn: Turn
    parts_sent: int = 0


class _CaptionedSink(WebSocketSink):
    """Announces a part only along with audio of its turn, so its text has passed the same gate."""

    before_audio: Callable[[], None]

    def _begin_batch(self, frame: int, audio: bytes) -> None:
        self.before_audio()
        super()._begin_batch(frame, audio)


class WebSocketCall:
    """One connected caller, as `handle` gives it to you. Iterate over it for what the caller says.

    The iteration ends with the call. `say` and `ask` are the conversation's own, and also report
    the turn to the client. Set `on_hear` to `conversation.hear` to work ahead from the client's
    partial transcripts. They are dropped otherwise, as you may screen words before you `ask`.
    """

    def __init__(
        self, _link: Link[str | None], _sink: _CaptionedSink, _conversation: Conversation
    ) -> None:
        self.conversation = _conversation
        self.on_hear: Callable[..., None] | None = None
        self._link = _link
        self._sink = _sink
        self._questions = Allowance(QUESTIONS_PER_SECOND, QUESTION_BURST)
        self._transcripts = Allowance(TRANSCRIPTS_PER_SECOND, TRANSCRIPT_BURST)
        self._reports: dict[_Report, asyncio.Task[None]] = {}
        self._turns = 0
        #: The idempotency keys of the writes that the client has been told of.
        self._written: set[str] = set()
        _sink.before_audio = self._announce_parts
        _link.on_end = _conversation.interrupt

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> str:
        while (text := await self._link.next()) is None:
            self.conversation.interrupt()
        return text

    def say(self, text: str, *, sharing: Sharing = Sharing.SUBJECT) -> Turn:
        return self._follow("say", self.conversation.say(text, sharing=sharing))

    def ask(
        self,
        text: str,
        *,
        standalone: bool = False,
        dialogue_state: str | None = None,
        store: bool = True,
    ) -> Turn:
        turn = self.conversation.ask(
            text, standalone=standalone, dialogue_state=dialogue_state, store=store
        )
        return self._follow("ask", turn)

    async def wait_idle(self) -> None:
        """Return once every turn has ended and has been reported."""
        while self._reports:
            await asyncio.wait(self._reports.values())

    def hang_up(self, code: int = 1000, reason: str = "") -> None:
        """Stop the speech now, and close with this WebSocket close code."""
        self._link.end(code, reason)

    def _take(self, message: dict[str, Any]) -> None:
        if self._sink.receive(message):
            return
        kind, text = message.get("type"), message.get("text")
        if kind == "interrupt":
            self.conversation.interrupt()
            if self._link.unread:  # it is also meant for the answers that have yet to begin
                self._link.deliver(None)
        elif kind == "hear":
            self._hear(text, message.get("final", False))
        elif kind != "ask":
            expected = "expected ask, hear, interrupt, or played or cleared by number"
            self._tell("error", message=expected)
        elif not isinstance(text, str) or not text.strip() or len(text) > MAX_QUESTION:
            self._tell("error", message=f"text must have 1 to {MAX_QUESTION} characters")
        elif not self._questions.take():
            self.hang_up(WSCloseCode.POLICY_VIOLATION, "too many questions")
        else:
            self._link.deliver(text)

    def _hear(self, text: object, final: object) -> None:
        if not (isinstance(text, str) and len(text) <= MAX_QUESTION and isinstance(final, bool)):
            expected = f"hear takes text of up to {MAX_QUESTION} characters, and final as a boolean"
            self._tell("error", message=expected)
        elif self.on_hear is not None and self._transcripts.take():
            try:
                self.on_hear(text, final=final)
            except Exception as error:  # the turn will be answered without it
                log_failure("taking a partial transcript", error)

    def _follow(self, kind: str, turn: Turn) -> Turn:
        if self._link.ended:  # a turn that nobody can hear must not reach a model or a tool
            self.conversation.interrupt()
        self._turns += 1
        report = _Report(self._turns, turn)
        self._tell("begin", turn=report.number, kind=kind)
        self._reports[report] = asyncio.create_task(self._report_end(report))
        return turn

    async def _report_end(self, report: _Report) -> None:
        try:
            result = await report.turn
        finally:
            del self._reports[report]
        writes = []
        for write in result.writes:
            key = write.idempotency_key
            writes.append({"outcome": write.outcome, "repeat": key in self._written})
            self._written.add(key)
        # Text that was generated but not played stays here: it may be what was denied.
        self._tell(
            "end",
            turn=report.number,
            outcome=result.outcome,
            reason=result.reason,
            played_text=result.played_text,
            writes=writes,
            first_audio=result.first_audio,
            ahead=asdict(result.ahead) | {"wasted": result.ahead.wasted},
        )

    def _announce_parts(self) -> None:
        # Turns that are queued behind the one that plays have no speech yet.
        for report in reversed(self._reports):
            parts = report.turn.parts
            if parts and len(parts) == report.parts_sent:
                return
            if any(part.kind == "speech" for part in parts):
                for part in () if report.turn.done else parts[report.parts_sent :]:
                    text = part.text if part.kind == "speech" else ""
                    self._tell(
                        "part", turn=report.number, kind=part.kind, source=part.source, text=text
                    )
                report.parts_sent = len(parts)
                return

    def _tell(self, type: str, **fields: object) -> None:
        self._sink._post(json.dumps({"type": type, **fields}))


async def answer_everything(call: WebSocketCall) -> None:
    call.on_hear = call.conversation.hear
    async for text in call:
        call.ask(text)


async def handle(
    request: web.Request,
    agent: Agent,
    context: Context,
    converse: Callable[[WebSocketCall], Awaitable[None]] = answer_everything,
    *,
    origins: Collection[str] = (),
) -> web.StreamResponse:
    """Serve one call to a caller whom you have authenticated. Return this from your handler.

    The call lasts until `converse` returns. A page may connect from this server's own origin and
    from `origins`. A bad handshake raises one of aiohttp's HTTP errors.
    """
    _check_handshake(request, [origins] if isinstance(origins, str) else origins)
    link: Link[str | None] = Link(request, [PROTOCOL])
    sink = _CaptionedSink(link.send, _wanted_format(request))
    conversation = agent.conversation(context, sink)
    call = WebSocketCall(link, sink, conversation)
    await link.socket.prepare(request)
    async with sink, conversation:
        call._tell("ready", rate=sink.format.rate, encoding=sink.format.encoding)
        await link.run(sink, call._take, lambda: converse(call))
    await call.wait_idle()
    return link.socket


def presented_key(request: web.Request) -> str:
    """The bearer key from `Authorization`, or from a browser's subprotocols. Empty if none."""
    scheme, _, key = request.headers.get("Authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return key.strip()
    offered = (each for each in _offered_protocols(request) if each.startswith("bearer."))
    return next(offered, "").removeprefix("bearer.")


def _offered_protocols(request: web.Request) -> list[str]:
    offered = request.headers.get("Sec-WebSocket-Protocol")
    return [] if offered is None else [each.strip() for each in offered.split(",")]


def _check_handshake(request: web.Request, origins: Collection[str]) -> None:
    origin = request.headers.get("Origin")
    if origin not in (None, f"http://{request.host}", f"https://{request.host}", *origins):
        raise web.HTTPForbidden(text="pages from this origin may not connect")
    # Refused here, because aiohttp would log the offered subprotocols, and the key among them.
    offered = _offered_protocols(request)
    if offered and PROTOCOL not in offered:
        raise web.HTTPBadRequest(text=f"offer the subprotocol {PROTOCOL}, or none")


def _wanted_format(request: web.Request) -> AudioFormat:
    encoding = request.query.get("encoding", "pcm16")
    try:
        rate = int(request.query.get("rate", 8000 if encoding == "mulaw" else DEFAULT_RATE))
        return AudioFormat(rate, cast(Any, encoding))
    except ValueError:
        raise web.HTTPBadRequest(
            text="ask for encoding=pcm16 at a rate of 8000 to 48000, or for mulaw at 8000"
        ) from None
