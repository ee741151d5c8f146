"""LiveKit's speech handles as turns, and the last gate, in front of the session's audio output."""

import asyncio
import math
import weakref
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, ClassVar

from livekit import rtc
from livekit.agents import (
    AgentSession,
    APIError,
    APIStatusError,
    SpeechCreatedEvent,
    io,
)
from livekit.agents.voice import SpeechHandle

from voicecache import Outcome, Refused, VoiceCacheError
from voicecache.runtimes._call import Call, Turn

#: Seconds between checks while audio that was handed over is still playing.
RECHECK = 0.1
NO_GATE = "add call.gate(session) before session.start"

# LiveKit announces a speech just before it starts the speech's task, which so inherits this.
_speech: ContextVar[SpeechHandle | None] = ContextVar("voicecache speech", default=None)


class Floor:
    """One call's view of its session."""

    _of_sessions: ClassVar[dict[AgentSession[Any], "Floor"]] = {}

    def __init__(self, call: Call) -> None:
        self.call = call
        self._session: AgentSession[Any] | None = None
        self._turns: weakref.WeakKeyDictionary[SpeechHandle, Turn] = weakref.WeakKeyDictionary()

    @classmethod
    def of(cls, session: AgentSession[Any]) -> "Floor":
        if session not in cls._of_sessions:
            raise VoiceCacheError(f"this tool's session has no call: {NO_GATE}")
        return cls._of_sessions[session]

    def attach(self, session: AgentSession[Any]) -> None:
        if self._session is not None or session in self._of_sessions:
            raise VoiceCacheError("a call has one session, and a session one call")
        if session.agent_state != "initializing":
            raise VoiceCacheError("call.gate(session) must come before session.start")
        self._session = session
        self._of_sessions[session] = self
        session.on("speech_created", self._speech_created)
        session.once("close", self._closed)

    def detach(self) -> None:
        if self._session is not None:
            self._of_sessions.pop(self._session, None)

    def turn(self, speech: SpeechHandle | None) -> Turn:
        if speech is None:
            return self.call._turn()
        if speech not in self._turns:
            held = weakref.ref(speech)
            self._turns[speech] = self.call._turn(lambda: not getattr(held(), "interrupted", True))
        return self._turns[speech]

    def running_speech(self) -> SpeechHandle | None:
        """The speech that the running task works for, if any."""
        if self._session is None:
            self.call._warn(f"a denial cannot interrupt the agent: {NO_GATE}")
        speech = _speech.get()
        return (
            speech if speech is not None and speech in self._turns and not speech.done() else None
        )

    def playing_speech(self) -> SpeechHandle | None:
        return None if self._session is None else self._session.current_speech

    def interrupt(self) -> None:
        if self._session is not None:
            with suppress(RuntimeError):  # before the start, or between two agents
                self._session.interrupt(force=True)
        for speech in list(self._turns):
            speech.interrupt(force=True)

    def refused(self, speech: SpeechHandle | None, turn: Turn, refusal: Refused) -> APIError:
        """Act on a refusal, and give the error that ends a LiveKit stream for it."""
        if refusal.outcome is not Outcome.OVERLOADED:
            turn.refused(refusal)
            if speech is not None:
                speech.interrupt(force=True)
                return APIStatusError(str(refusal), status_code=499)  # LiveKit's quiet end
        return APIError(str(refusal), retryable=False)

    def _speech_created(self, event: SpeechCreatedEvent) -> None:
        speech = event.speech_handle
        self.turn(speech)
        _speech.set(speech)
        if event.source == "generate_reply":
            speech.add_done_callback(self._reply_done)
        # Only now is a room's output sure to exist, and the speech has not yet taken hold of it.
        assert self._session is not None
        output = link = self._session.output.audio
        while link is not None and not isinstance(link, _GatedOutput):
            link = link.next_in_chain
        if output is not None and link is None:
            self._session.output.audio = _GatedOutput(self, output)

    def _reply_done(self, speech: SpeechHandle) -> None:
        turn = self.turn(speech)
        if not (speech.interrupted or turn.standalone) and speech.exception() is None:
            self.call._unreported.reported(turn.writes)

    def _closed(self, event: object) -> None:
        self.call._close()


class _GatedOutput(io.AudioOutput):
    """Checks before each frame. A room buffers a whole reply, so it also checks during playout."""

    def __init__(self, floor: Floor, output: io.AudioOutput) -> None:
        super().__init__(
            label="voicecache",
            capabilities=io.AudioOutputCapabilities(pause=True),
            next_in_chain=output,
        )
        assert self.next_in_chain is not None
        self._next = self.next_in_chain
        self._floor = floor
        self._watch: tuple[SpeechHandle | None, asyncio.Task[None]] | None = None
        self.on("playback_finished", self._stop_watching)

    @property
    def sample_rate(self) -> int | None:
        return self._next.sample_rate

    async def capture_frame(self, frame: rtc.AudioFrame) -> None:
        speech = self._floor.playing_speech()
        turn = self._floor.turn(speech)
        opening = self._watch is None or self._watch[0] is not speech
        try:
            await turn.gate.admit(expires=turn.expires if opening else math.inf)
        except Refused as refusal:
            self._floor.refused(speech, turn, refusal)
            return
        if opening and speech is not None:
            self._stop_watching()
            self._watch = speech, asyncio.create_task(self._recheck(speech, turn))
        # The base class only counts the segment, so nothing runs between the check and the frame.
        await super().capture_frame(frame)
        await self._next.capture_frame(frame)

    def flush(self) -> None:
        super().flush()
        self._next.flush()

    def clear_buffer(self) -> None:
        self._next.clear_buffer()

    async def _recheck(self, speech: SpeechHandle, turn: Turn) -> None:
        try:
            while not speech.done():
                await turn.gate.admit()
                await asyncio.sleep(RECHECK)
        except Refused as refusal:
            self._floor.refused(speech, turn, refusal)

    def _stop_watching(self, event: object = None) -> None:
        if self._watch is not None:
            self._watch[1].cancel()
            self._watch = None
