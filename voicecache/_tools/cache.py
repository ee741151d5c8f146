"""The tool cache. An entry is one successful result of a read-only tool, as JSON."""

import asyncio
import json
import math
import uuid
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Collection,
    Generator,
)
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic_core import to_jsonable_python

from voicecache._fills.core import Core, checked_sharing
from voicecache._fills.fills import Admission, Reader
from voicecache._fills.requests import access_parts
from voicecache._fills.slot import Slot
from voicecache._fills.traces import Request
from voicecache._model.context import Context, checked_context, checked_name, checked_names
from voicecache._model.errors import InputError, ProviderError, StoreError, WriteRejected
from voicecache._model.keys import encode
from voicecache._model.outcomes import Lookup, Sharing, Source, WriteOutcome
from voicecache._storage.vault import Codec, Entry
from voicecache._tools.arguments import keyed_arguments
from voicecache._tools.epochs import Epochs
from voicecache._tools.errors import is_error
from voicecache.ports import Done, Key

MAX_RESULT = 2**20
#: A result is reused only while this long is left to write and speak a reply, or half its `ttl`.
REPLY_SECONDS = 30.0
RESULT: Codec[bytes] = Codec(bytes, bytes)


@dataclass(frozen=True, slots=True, kw_only=True)
class ReadResult:
    """`value` is the caller's own copy. It must not be spoken of from `expires`, a Unix time."""

    value: Any = field(repr=False)
    source: Source
    #: What the store said, or None if it was bypassed.
    lookup: Lookup | None
    expires: float


@dataclass(frozen=True, slots=True, kw_only=True)
class WriteResult:
    """`value` is what an applied write returned, or the message of a rejection."""

    name: str
    outcome: WriteOutcome
    idempotency_key: str
    value: Any = field(default=None, repr=False)
    #: What the tool raised, or the `Refused` that kept it from starting.
    error: BaseException | None = field(default=None, repr=False)
    #: False if the store has not yet taken the invalidation, so that other processes may still
    #: use older results. It is retried for as long as the cache is open.
    invalidated: bool = True


@dataclass(frozen=True, slots=True)
class Unstorable:
    """A read's result that is for this call alone."""

    value: object


class Write:
    """A write that the cache is seeing through. Await it; cancelling that wait does not stop it."""

    def __init__(self, task: asyncio.Task[WriteResult]) -> None:
        self._task = task

    @property
    def result(self) -> WriteResult | None:
        """None until it has ended."""
        return self._task.result() if self._task.done() and not self._task.cancelled() else None

    def __await__(self) -> Generator[Any, None, WriteResult]:
        return asyncio.shield(self._task).__await__()


class ToolCache:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._epochs = Epochs(core)

    async def read(
        self,
        context: Context,
        run: Callable[[], Awaitable[object]],
        *,
        name: str,
        revision: str,
        arguments: object,
        ttl: float,
        sharing: Sharing = Sharing.SUBJECT,
        gate: Admission | None = None,
        timeout: float | None = None,
        per_call: bool = False,
    ) -> ReadResult:
        """A stored result, or what `run` returns. If `run` raises, so does this.

        `per_call` says that `run` belongs to this call: it keeps the caller's context variables,
        and a call that joins it carries on alone if it fails.
        """
        core, action = self._core, f"tool:{checked_name('name', name)}"
        checked_context(context)
        checked_name("revision", revision)
        checked_seconds("ttl", ttl)
        declared, sharing = checked_sharing(sharing), core.effective(sharing)
        slot = Slot(core, context, gate, RESULT)
        if sharing is not Sharing.NONE:
            keyed = keyed_arguments(arguments)
            if gate is not None:
                await gate.admit(action)
            # Switching sharing off does not make the data private: anyone's write may change it.
            epoch = await self._epochs.current(context, name, declared)
            if epoch is not None:
                key = core.keys.tool(
                    context, sharing, name=name, revision=revision, arguments=keyed, epoch=epoch
                )
                await slot.look_up([key], action)
        if entry := slot.entry:
            fresh = _expiry(entry, ttl) - core.clock() > min(ttl / 2, REPLY_SECONDS)
            if fresh and not is_error(json.loads(entry.value)):  # format 1 stored errors too
                return _result(slot, entry, ttl, Source.HIT)
            slot.reject(Lookup.EXPIRED)
        if slot.key is not None:
            slot.describe = lambda: Request(
                [name, keyed], access_parts(context, revision) | {"epoch": epoch}
            )
            slot.missed(text=name)

        async def produce() -> AsyncIterator[Entry[bytes] | Done]:
            started = core.clock()  # the fact is as old as the question, not as the answer
            returned = await run()
            value = plain(returned.value if isinstance(returned, Unstorable) else returned)
            yield Entry(encode(value), started, started + ttl)
            yield Done(storable=not (isinstance(returned, Unstorable) or is_error(value)))

        async def commit(items: list[Entry[bytes]], done: Done) -> None:
            if slot.key is not None:
                await slot.store(
                    core.vault.entry(slot.key, items[0].value, ttl, items[0].created), ""
                )

        job = slot.job(
            kind="tool",
            provider=name,
            produce=produce,
            commit=commit,
            size=lambda entry: len(entry.value),
            max_size=MAX_RESULT,
            max_age=ttl - min(ttl / 2, REPLY_SECONDS),
            action=action,
            cost=1,
            per_call=per_call,
            timeout=timeout,
        )
        reader = await _read_all(core.fills.open(job, gate))
        # What could not be stored, such as an error, is for the run that it came from.
        borrowed = reader.source is Source.PREPARED or (per_call and reader.source is Source.JOINED)
        if borrowed and reader.fill.done != Done():
            reader = await _read_all(core.fills.open(replace(job, identity=None, slot=None), gate))
        if gate is not None:
            await gate.admit(action)
        return _result(slot, reader.fill.items[0], ttl, reader.source)

    def write(
        self,
        context: Context,
        run: Callable[[str], Awaitable[object]],
        *,
        name: str,
        invalidates: Collection[str],
        gate: Admission,
        scope: Sharing = Sharing.TENANT,
        timeout: float = 30.0,
    ) -> Write:
        """Call `run(idempotency_key)` at most once, straight after the gate has passed.

        The reads named in `invalidates` bypass the cache meanwhile and miss afterwards, whatever
        the outcome: in the whole tenant, or with `scope=SUBJECT` for this subject alone.
        """
        checked_name("name", name)
        checked_seconds("timeout", timeout)
        if checked_sharing(scope) is Sharing.NONE:
            raise InputError("scope must be 'subject' or 'tenant'")
        tools = checked_names("invalidates", invalidates)
        epochs = self._epochs.affected(checked_context(context), tools, Sharing(scope))
        work = self._write(name, run, epochs, gate, timeout)
        return Write(self._core.background.start(work, inherit=True))

    async def invalidate(self, context: Context, *names: str) -> None:
        """Make the tenant's stored results of these tools miss, after a change made elsewhere.

        Raises `StoreError` if the store cannot be told.
        """
        tools = checked_names("names", names)
        epochs = self._epochs.affected(checked_context(context), tools, Sharing.TENANT)
        self._epochs.hold(epochs)
        if not await self._epochs.replace_surely(epochs):
            raise StoreError("the store could not be told, so other processes may use old results")

    async def _write(
        self,
        name: str,
        run: Callable[[str], Awaitable[object]],
        epochs: list[Key],
        gate: Admission,
        timeout: float,
    ) -> WriteResult:
        loop, action = asyncio.get_running_loop(), f"tool:{name}"
        started, key = loop.time(), uuid.uuid4().hex
        outcome, value, held = WriteOutcome.NOT_STARTED, None, False
        problem: BaseException | None = None
        try:
            await gate.admit(action)
            self._epochs.hold(epochs)
            held = True
            await self._epochs.announce(epochs, 2 * timeout)
            await gate.admit(action)
            outcome = WriteOutcome.INDETERMINATE
            async with asyncio.timeout(timeout):
                returned = await run(key)
            outcome = WriteOutcome.APPLIED
            value = plain(returned)
        except WriteRejected as rejection:
            outcome, value, problem = WriteOutcome.REJECTED, str(rejection), rejection
        except (Exception, asyncio.CancelledError) as error:
            # Cancelled too: the caller is owed an outcome, and the reads their invalidation.
            problem = error
        invalidated = not held or await self._epochs.replace(epochs)
        gate._events.emit("write", kind="tool", outcome=outcome, seconds=loop.time() - started)
        return WriteResult(
            name=name,
            outcome=outcome,
            idempotency_key=key,
            value=value,
            error=problem,
            invalidated=invalidated,
        )


def _result(slot: Slot[bytes], entry: Entry[bytes], ttl: float, source: Source) -> ReadResult:
    slot.core.events_for(slot.context, slot.gate).used("tool", source, 1)
    value, expires = json.loads(entry.value), _expiry(entry, ttl)
    return ReadResult(value=value, source=source, lookup=slot.outcome, expires=expires)


async def _read_all(reader: Reader[Entry[bytes]]) -> Reader[Entry[bytes]]:
    try:
        while await reader.next() is not None:
            pass
    finally:
        reader.close()
    return reader


def _expiry(entry: Entry[bytes], ttl: float) -> float:
    return min(entry.expires, entry.created + ttl)


def checked_seconds(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 < value < math.inf:
        raise InputError(f"{name} must be a positive number of seconds")
    return value


def plain(value: object) -> Any:
    """A tool's result as JSON data."""
    try:
        return to_jsonable_python(value, inf_nan_mode="null")
    except ValueError:
        raise ProviderError(f"a tool returned {type(value).__name__}, which is not JSON") from None
