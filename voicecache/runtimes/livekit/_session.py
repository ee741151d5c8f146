"""A LiveKit session as the host of a call: its speeches as replies, and the last gate."""

import asyncio
import weakref
from collections.abc import AsyncIterable, AsyncIterator, Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, ClassVar

from livekit import rtc
from livekit.agents import (
    AgentSession,
    APIError,
    APIStatusError,
    ConversationItemAddedEvent,
    SpeechCreatedEvent,
    UserInputTranscribedEvent,
    UserStateChangedEvent,
    io,
)
from livekit.agents.voice import SpeechHandle
from livekit.agents.voice.transcription.text_transforms import TextTransforms

from voicecache import Outcome, Refused, VoiceCacheError
from voicecache._call.ahead.preparation import speaks_too_early
from voicecache._call.ahead.work import WorkAhead
from voicecache._call.call import Call
from voicecache._call.reply import Reply
from voicecache.runtimes.livekit._history import SessionHistory, as_messages
from voicecache.runtimes.livekit._internals import finalized, may_edit_requests
from voicecache.runtimes.livekit._pauses import release_in_pauses

#: Seconds between checks while audio that was handed over is still playing.
RECHECK = 0.1
NO_GATE = "add call.gate(session) before session.start"

# LiveKit announces a speech just before it starts the speech's task, which so inherits this.
_speech: ContextVar[SpeechHandle | None] = ContextVar("voicecache speech", default=None)


class SessionHost:
    call: Call
    idle = False

    _of_sessions: ClassVar[dict[AgentSession[Any], "SessionHost"]] = {}

    def __init__(self) -> None:
        self.history = SessionHistory()
        #: What the application has the session do to text before its voice.
        self.transforms: Sequence[TextTransforms] = ()
        self._started = asyncio.Event()
        self._session: AgentSession[Any] | None = None
        self._replies: weakref.WeakKeyDictionary[SpeechHandle, Reply] = weakref.WeakKeyDictionary()

    def bind(self, call: Call, end: Callable[[], object]) -> None:
        self.call, self._end = call, end

    async def started(self) -> AgentSession[Any]:
        await self._started.wait()
        assert self._session is not None
        return self._session

    @classmethod
    def of(cls, session: AgentSession[Any]) -> "SessionHost":
        if session not in cls._of_sessions:
            raise VoiceCacheError(f"this tool's session has no call: {NO_GATE}")
        return cls._of_sessions[session]

    def attach(self, session: AgentSession[Any]) -> None:
        if self._session is not None or session in self._of_sessions:
            raise VoiceCacheError("a call has one session, and a session one call")
        if session.agent_state != "initializing":
            raise VoiceCacheError("call.gate(session) must come before session.start")
        self._session = self.history.session = session
        self._of_sessions[session] = self
        session.on("speech_created", self._speech_created)
        session.once("agent_state_changed", lambda event: self._started.set())
        if (ahead := self.call.ahead) is not None:
            session.on("user_state_changed", partial(self._user_changed, ahead, session))
            session.on("user_input_transcribed", partial(self._transcribed, ahead, session))
            session.on("conversation_item_added", partial(self._item_added, ahead))
        session.on("function_tools_executed", self._step_begins)
        session.once("close", self._closed)
        self.transforms = session.options.tts_text_transforms or ()
        release_in_pauses(session, lambda: self.call.context.locale)
        options = session.options
        options.tts_text_transforms = [self._note_text, *(options.tts_text_transforms or ())]

    def detach(self) -> None:
        if self._session is not None:
            self._of_sessions.pop(self._session, None)

    def reply(self, speech: SpeechHandle | None) -> Reply:
        if speech is None:
            reply = self.call.begin()
            reply.aside = True
            return reply
        if speech not in self._replies:
            held = weakref.ref(speech)
            self._replies[speech] = self.call.begin(
                lambda: not getattr(held(), "interrupted", True)
            )
        return self._replies[speech]

    def running_speech(self) -> SpeechHandle | None:
        """The speech that the running task works for, if any."""
        if self._session is None:
            self.call.warn(f"a denial cannot interrupt the agent: {NO_GATE}")
        speech = _speech.get()
        return (
            speech if speech is not None and speech in self._replies and not speech.done() else None
        )

    def playing_speech(self) -> SpeechHandle | None:
        return None if self._session is None else self._session.current_speech

    def withholds(self, session: AgentSession[Any]) -> bool:
        """Whether the agent may keep something from its model. A prepared request would not."""
        if edits := may_edit_requests(session):
            agent = type(session.current_agent).__name__
            self.call.warn(f"no reply is prepared for {agent}: it may edit its model's requests")
        return edits

    def forget_history(self) -> None:
        self.history.forget_all()

    def forget_reads(self) -> None:
        self.history.forget_reads()

    def interrupt(self, outcome: Outcome, reason: str) -> None:
        if self._session is not None:
            with suppress(RuntimeError):  # before the start, or between two agents
                self._session.interrupt(force=True)
        for speech in list(self._replies):
            speech.interrupt(force=True)

    def refused(self, speech: SpeechHandle | None, reply: Reply, refusal: Refused) -> APIError:
        """Act on a refusal, and give the error that ends a LiveKit stream for it."""
        if refusal.outcome is not Outcome.OVERLOADED:
            reply.refused(refusal)
            if speech is not None:
                speech.interrupt(force=True)
                return APIStatusError(str(refusal), status_code=499)  # LiveKit's quiet end
        return APIError(str(refusal), retryable=False)

    async def _note_text(self, text: AsyncIterable[str]) -> AsyncIterator[str]:
        """Goes before the session's transforms and the agent's `tts_node`, and changes nothing."""
        reply, written = self.reply(self.running_speech()), ""
        async for delta in text:
            reply.written_as(written := written + delta)
            yield delta

    def _speech_created(self, event: SpeechCreatedEvent) -> None:
        speech = event.speech_handle
        self.reply(speech)
        _speech.set(speech)
        speech.add_done_callback(self._speech_done)
        if speaks_too_early():
            speech.interrupt(force=True)
        elif event.source == "generate_reply":
            self._step_begins()
            if (ahead := self.call.ahead) is not None:
                # LiveKit will have scheduled it by then, unless it is a preemptive one.
                soon = asyncio.get_running_loop().call_soon
                soon(lambda: ahead.speculating(not speech.scheduled))
        # Only now is a room's output sure to exist, and the speech has not yet taken hold of it.
        assert self._session is not None
        output = link = self._session.output.audio
        while link is not None and not isinstance(link, _GatedOutput):
            link = link.next_in_chain
        if output is not None and link is None:
            self._session.output.audio = _GatedOutput(self, output)

    def _step_begins(self, event: object = None) -> None:
        """All that is known of the steps of a model that is not wrapped."""
        self.reply(self.running_speech()).step_begins()

    def _speech_done(self, speech: SpeechHandle) -> None:
        self.history.prune()
        reply, session = self.reply(speech), self._session
        assert session is not None
        # By time: words that came before a tool's result are added once they have played.
        last = max(speech.chat_items, key=lambda it: it.created_at, default=None)
        said = last if last and last.type == "message" else None
        # LiveKit also marks a message as interrupted when its voice has failed.
        if not (speech.interrupted or speech.exception() or (said and said.interrupted)):
            text = (said and said.text_content) or ""
            reply.uncached_step(text, lambda: as_messages(session.current_agent.chat_ctx))
            reply.played()
        self._draft_if_idle()

    def _draft_if_idle(self) -> None:
        if self.call.ahead is not None and all(each.done() for each in self._replies):
            self.call.ahead.history_changed()

    def _user_changed(
        self, ahead: WorkAhead, session: AgentSession[Any], event: UserStateChangedEvent
    ) -> None:
        """Since the last reply, a turn may have been ignored or the agent changed, unannounced."""
        if event.new_state == "speaking":
            if not finalized(session):
                ahead.hear("", final=False)
            self._draft_if_idle()

    def _transcribed(
        self, ahead: WorkAhead, session: AgentSession[Any], event: UserInputTranscribedEvent
    ) -> None:
        if event.transcript.strip() and not self.withholds(session):
            ahead.hear(f"{finalized(session)} {event.transcript}", final=event.is_final)

    def _item_added(self, ahead: WorkAhead, event: ConversationItemAddedEvent) -> None:
        if event.item.type == "message" and event.item.role == "user":
            ahead.turn_ended()

    def _closed(self, event: object) -> None:
        self._end()


class _GatedOutput(io.AudioOutput):
    """Checks before each frame. A room buffers a whole reply, so it also checks during playout."""

    def __init__(self, host: SessionHost, output: io.AudioOutput) -> None:
        super().__init__(
            label="voicecache",
            capabilities=io.AudioOutputCapabilities(pause=True),
            next_in_chain=output,
        )
        assert self.next_in_chain is not None
        self._next = self.next_in_chain
        self._host = host
        self._watch: tuple[SpeechHandle | None, asyncio.Task[None]] | None = None
        self.on("playback_finished", self._stop_watching)

    @property
    def sample_rate(self) -> int | None:
        return self._next.sample_rate

    async def capture_frame(self, frame: rtc.AudioFrame) -> None:
        speech = self._host.playing_speech()
        reply = self._host.reply(speech)
        opening = self._watch is None or self._watch[0] is not speech
        try:
            await reply.admit()
        except Refused as refusal:
            self._host.refused(speech, reply, refusal)
            return
        if opening and speech is not None:
            self._stop_watching()
            self._watch = speech, asyncio.create_task(self._recheck(speech, reply))
        # The base class only counts the segment, so nothing runs between the check and the frame.
        await super().capture_frame(frame)
        await self._next.capture_frame(frame)

    def flush(self) -> None:
        super().flush()
        self._next.flush()

    def clear_buffer(self) -> None:
        self._next.clear_buffer()

    async def _recheck(self, speech: SpeechHandle, reply: Reply) -> None:
        try:
            while not speech.done():
                await reply.gate.admit()
                await asyncio.sleep(RECHECK)
        except Refused as refusal:
            self._host.refused(speech, reply, refusal)

    def _stop_watching(self, event: object = None) -> None:
        if self._watch is not None:
            self._watch[1].cancel()
            self._watch = None
