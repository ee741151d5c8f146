"""Plays a scenario's steps against the real controller and caches."""

import asyncio
import dataclasses
import gc
from collections.abc import Coroutine, Sequence
from contextlib import AsyncExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

from voicecache._cache.voice_cache import VoiceCache
from voicecache._conversation.agent import Agent
from voicecache._conversation.conversation import Conversation
from voicecache._conversation.turn import TurnResult
from voicecache._model.context import Context
from voicecache._model.errors import InputError, StoreError, VoiceCacheError
from voicecache._model.outcomes import Sharing
from voicecache._virtual.loop import Stuck
from voicecache.testing._simulation import replies, windows
from voicecache.testing._simulation.backend import Permissions, Records
from voicecache.testing._simulation.endpoint import SimulatedEndpoint
from voicecache.testing._simulation.log import NEVER, CallLog, Purge, Release, RunLog, TurnLog
from voicecache.testing._simulation.providers import SimulatedModel, SimulatedVoice
from voicecache.testing._simulation.scenario import HINTS, ScenarioStep
from voicecache.testing._simulation.stage import TURN, Injected, Stage
from voicecache.testing._simulation.store import SECRET, SimulatedConnection, SimulatedServer

#: The virtual seconds that a step waits for its cue, or for the turns before it.
PATIENCE = 600.0

Pending = list[asyncio.Future[Any]]


@dataclass(frozen=True, slots=True)
class _Line:
    conversation: Conversation
    endpoint: SimulatedEndpoint
    log: CallLog


class Director:
    """Use it in `async with`. Leaving hangs up every call, and logs what is left behind."""

    def __init__(self, log: RunLog) -> None:
        scenario = log.scenario
        self.log = log
        self.stage = Stage(log)
        self.permissions = Permissions(self.stage)
        self.contexts = {name: caller.context(name) for name, caller in scenario.callers.items()}
        #: The turns, purges and hang-ups that have not ended.
        self.pending: Pending = []
        self._records = Records(self.stage)
        self._server = SimulatedServer(self.stage)
        self._release = Release("1", "", "1", scenario.tools)
        self._lines: dict[str, _Line] = {}
        self._caches: dict[int, VoiceCache] = {}
        self._stack = AsyncExitStack()

    async def __aenter__(self) -> "Director":
        log = self.log
        for process in sorted({caller.process for caller in log.scenario.callers.values()}):
            cache = VoiceCache(
                SimulatedConnection(self.stage, self._server, process),
                secret=SECRET,
                settings=log.settings,
                on_event=lambda event: log.events.append((event, log.now())),
                clock=self.stage.wall_clock,
            )
            self._caches[process] = await self._stack.enter_async_context(cache)
        self._server.started = True
        return self

    async def __aexit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None:
            return
        await self.settle("the end")
        await asyncio.sleep(2 * self.stage.world.transit + 0.001)  # for a clear that is on its way
        for caller in list(self._lines):
            self.pending.append(self._spawn(self._hang_up(self._lines.pop(caller))))
        await self.settle("the last hang-up")
        log, usage = self.log, await self._server.entries.usage()
        log.store_bytes = sum(each.bytes for each in usage.values())
        await asyncio.sleep(2.5)  # for the authority's last questions, which have 2 s
        gc.collect(0)
        log.leaks += ["a fill's buffer outlived every call"] * bool(self.stage.completions)
        log.leaks += ["a watcher of the authority was left"] * bool(self.permissions.watching)
        await self._stack.aclose()
        for task in asyncio.all_tasks() - self._server.arriving - {asyncio.current_task()}:
            log.leaks.append(f"a task outlived the cache: {task.get_coro().__qualname__}")  # type: ignore[union-attr]

    async def play(self, steps: Sequence[ScenarioStep]) -> None:
        """One after the other. A step with no timing waits until everything has come to rest."""
        for number, step in enumerate(steps, 1):
            if step.during or step.on_hearing:
                if not await self.await_cue(step, 0.5, PATIENCE):
                    cue = f"during: no {step.during}" if step.during else "on_hearing: no such word"
                    raise Stuck(f"step {number}, {cue} came, so the scenario would never end")
            elif step.at is not None:
                if step.at < self.stage.loop.time() - 1e-9:
                    now = self.stage.loop.time()
                    raise Stuck(f"step {number}, at: the step before it came later, at {now:.3f}")
                await asyncio.sleep(step.at - self.stage.loop.time())
            elif step.after is not None:
                await asyncio.sleep(step.after)
            else:
                await self.settle(f"step {number}")
            for repetition in range(step.repeat):
                if repetition:
                    await self.settle(f"step {number}")
                await self.perform(step, repetition + 1)

    async def await_cue(self, step: ScenarioStep, fraction: float, patience: float) -> bool:
        cue = self.stage.cue(step, fraction)
        try:
            async with asyncio.timeout(patience):
                await cue.due
        except TimeoutError:
            self.stage.cues = [each for each in self.stage.cues if each is not cue]
            return False
        return True

    async def settle(self, before: str) -> None:
        await self.await_all(self.pending, before, flush=True)

    async def await_all(self, pending: Pending, before: str, *, flush: bool = False) -> None:
        try:
            async with asyncio.timeout(PATIENCE):
                while pending:
                    await asyncio.shield(pending.pop())
                for cache in self._caches.values() if flush else ():
                    await cache.flush()
        except TimeoutError:
            raise Stuck(f"{before}: what came before had not ended after {PATIENCE:g} s") from None

    async def perform(self, step: ScenarioStep, repetition: int = 1) -> None:
        """It never suspends. What takes time is added to `pending`."""
        caller = step.caller or next(iter(self.contexts))
        if step.do in ("ask", "say", *HINTS) and caller not in self._lines:
            self._lines[caller] = line = self._connect(caller)
            await line.conversation.__aenter__()
        self.act(step, repetition)

    def act(self, step: ScenarioStep, repetition: int = 1) -> None:
        """`perform`, for a caller whose line is open or not needed."""
        log, caller = self.log, step.caller or next(iter(self.contexts))
        context, line = self.contexts[caller], self._lines.get(caller)
        log.steps.append((step, caller, log.now()))
        windows.count_step(self.stage, step, caller, line.log if line else None)
        match step.do:
            case "ask" | "say":
                self._begin_turn(self._lines[caller], step, repetition)
            case "hear" | "expect" | "prepare":
                self._hint(self._lines[caller], step)
            case "interrupt" if line:
                self._supersede(line)
                line.conversation.interrupt()
            case "hang_up" if line:
                self.pending.append(self._spawn(self._hang_up(self._lines.pop(caller))))
            case "switch":
                self._switch(caller, step)
            case "revoke":
                self.permissions.withdraw(context, step)
            case "restore":
                self.permissions.grant(context.tenant, context.subject)
            case "change_policy":
                self.permissions.policies[context.tenant] = step.revision
            case "purge":
                self.pending.append(self._spawn(self._purge(caller, step)))
            case "stop_sharing":
                self.pending.append(self._spawn(self._stop_sharing(caller, step)))
            case "deploy":
                self._deploy(step)
            case "fault":
                self.stage.add_fault(step)
            case "heal":
                self.stage.heal()

    def _connect(self, caller: str) -> _Line:
        cast, contexts = (
            self.log.scenario.callers[caller],
            [(self.log.now(), self.contexts[caller])],
        )
        call = CallLog(caller, cast.process, self._release, cast.format(self.stage.world), contexts)
        self.log.calls.append(call)
        agent = Agent(
            self._caches[call.process],
            responder=SimulatedModel(self.stage, call),
            synthesizer=SimulatedVoice(self.stage, call),
            instructions=call.release.instructions,
            tools=self._records.tools(call),
            authority=self.permissions,
        )
        endpoint = SimulatedEndpoint(self.stage, call)
        self._introduce(caller, self.contexts[caller])
        conversation = agent.conversation(self.contexts[caller], endpoint)
        call.id = conversation.id
        return _Line(conversation, endpoint, call)

    def _introduce(self, caller: str, context: Context) -> None:
        who, known = (context.tenant, context.subject), self.permissions.callers
        known[who] = tuple(dict.fromkeys((*known.get(who, ()), caller)))

    def _hint(self, line: _Line, step: ScenarioStep) -> None:
        conversation, text = line.conversation, step.text or ""
        line.log.hinted += [text, *step.utterances]
        if step.do == "hear":
            conversation.hear(text, final=step.final)
        elif step.do == "expect":
            conversation.expect(*step.utterances)
        else:
            tools = {step.tool: line.log.release.tools[step.tool]} if step.tool else {}
            reads = {it: dict.fromkeys(tools[it].requires, replies.ARGUMENT) for it in tools}
            conversation.prepare(ask=text, reads=reads)

    def _begin_turn(self, line: _Line, step: ScenarioStep, repetition: int) -> None:
        log, call, conversation = self.log, line.log, line.conversation
        text = replies.normalise(step.text or "")
        if step.do == "ask":
            self._supersede(line)
        else:
            text = text.replace("{n}", str(repetition))
        sharing = step.sharing if step.store else Sharing.NONE
        context = self.contexts[call.caller]
        record = TurnLog(len(log.turns) + 1, step, text, call, context, sharing, log.now())
        log.turns.append(record)
        call.turns.append(record)
        token = TURN.set(record)
        if step.do == "ask":
            turn = conversation.ask(text, standalone=step.standalone, store=step.store)
            record.earlier = conversation.history[:-1]
            call.histories.append((record.earlier, list(call.remembered)))
        else:
            turn = conversation.say(text, sharing=sharing)
        TURN.reset(token)
        call.remembered.append(record)
        turn._result.add_done_callback(partial(self._turn_ended, line, record))
        self.pending.append(turn._result)

    def _turn_ended(self, line: _Line, turn: TurnLog, result: asyncio.Future[TurnResult]) -> None:
        # Without the errors, whose tracebacks would keep the buffers alive that leaks are found by.
        error = result.result().error
        if not isinstance(error, Injected | VoiceCacheError | TimeoutError | None):
            self.log.leaks.append(f"{turn} failed with an unexpected {error!r}")
        writes = tuple(dataclasses.replace(it, error=None) for it in result.result().writes)
        turn.result = dataclasses.replace(result.result(), error=None, writes=writes)
        turn.ended = self.log.now()
        if turn.step.expect is not None and turn.step.expect.history is not None:
            turn.history = line.conversation.history

    def _supersede(self, line: _Line) -> None:
        now = self.log.now()
        for turn in line.log.turns:
            if turn.stopped == NEVER:
                turn.superseded = now

    async def _hang_up(self, line: _Line) -> None:
        self._supersede(line)
        line.log.hung_up = self.log.now()
        await line.conversation.__aexit__(None, None, None)
        line.endpoint.detach()
        line.log.histories.append((line.conversation.history, line.log.remembered))

    def _switch(self, caller: str, step: ScenarioStep) -> None:
        old, line = self.contexts[caller], self._lines.get(caller)
        try:
            new = old.replace(**step.context)
            if new.tenant != old.tenant:
                raise InputError("a caller cannot change its tenant")
        except InputError as error:
            self.log.errors.append((step, str(error)))
            return
        self.contexts[caller] = new
        self._introduce(caller, new)
        if line is not None:
            line.log.contexts.append((self.log.now(), new))
            sound = {it: getattr(old, it) for it in ("locale", "voice", "voice_settings")}
            if old != new.replace(**sound):
                self._supersede(line)
            if new.subject != old.subject and not old.anonymous:
                line.log.remembered = []
            line.conversation.switch(new)

    async def _purge(self, caller: str, step: ScenarioStep) -> None:
        log, process = self.log, self.log.scenario.callers[caller].process
        log.purges.append(record := Purge(step, self.contexts[caller].tenant, process, log.now()))
        try:
            await self._caches[process].purge(
                record.tenant, subject=step.subject, tool=step.tool, text=step.text
            )
            record.ended = log.now()
        except (Injected, InputError, StoreError) as error:
            log.errors.append((step, str(error)))

    async def _stop_sharing(self, caller: str, step: ScenarioStep) -> None:
        process = self.log.scenario.callers[caller].process
        try:
            await self._caches[process].set_sharing(False)
            self.log.sharing_stops.append((process, self.log.now()))
        except StoreError as error:
            self.log.errors.append((step, str(error)))

    def _deploy(self, step: ScenarioStep) -> None:
        release = self._release
        if step.tool is None:
            changes: dict[str, Any] = {step.part: step.revision}
        else:
            given = step.model_fields_set & {"revision", "requires", "description"}
            update = step.model_dump(include=given)
            tool = release.tools[step.tool].model_copy(update=update)
            changes = {"tools": release.tools | {step.tool: tool}}
        self._release = dataclasses.replace(release, **changes)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        return self.stage.loop.create_task(work)
