"""Acting on a model's proposal. Stored or live, it is validated and authorized afresh."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from voicecache._call.tools import (
    Function,
    InvalidArguments,
    Offer,
    Reading,
    ToolUse,
    Writing,
    current_key,
    validated,
)
from voicecache._call.writes import write_identity
from voicecache._model.context import Context
from voicecache._model.errors import Refused
from voicecache._model.outcomes import Sharing, WriteOutcome
from voicecache._tools.arguments import Validated
from voicecache.ports import Message

if TYPE_CHECKING:
    from voicecache._call.reply import Reply

HistorySource = Callable[[], Sequence[Message]]

NOT_CONFIRMED = "not started: it was not confirmed"
CUT_SHORT = "not started: the reply that proposed it was cut short"
NO_SUCH_TOOL = "there is no such tool"


async def dispatch(
    reply: "Reply", use: ToolUse, function: Function, history: HistorySource
) -> None:
    """Fill in `use`. Raises `Refused`, or what a read raised. Cancelling it stops no write."""
    if refusal := reply.objection_to(use.call):
        use.refusal = refusal
        return
    try:
        arguments = validated(function, use.call.arguments)
    except InvalidArguments as why:
        use.refusal = f"invalid arguments: {why}"
        return
    if isinstance(function.declared, Reading):
        await _read(reply, use, function, function.declared, arguments)
    else:
        reply.call.check_tools([Offer(use.call.name, None, function.declared)])
        await _write(reply, use, function, function.declared, arguments, history)


def seen_by_read(context: Context, sharing: Sharing) -> Context:
    """A read sees nothing that its key leaves out."""
    seen = context.replace(voice="-", voice_settings=())
    return seen.replace(subject="-", anonymous=True) if sharing is Sharing.TENANT else seen


async def _read(
    reply: "Reply", use: ToolUse, function: Function, declared: Reading, arguments: Any
) -> None:
    call, cache = reply.call, await reply.call.cache.get()
    context = reply.context

    async def run() -> object:
        seen = seen_by_read(context, declared.sharing)
        with call.running_tool(seen, may_switch=False):
            return await function.run(seen, arguments)

    result = await cache.tools.read(
        context,
        run,
        name=use.call.name,
        revision=declared.revision,
        arguments=(function.identity, Validated(arguments)),
        ttl=declared.ttl,
        sharing=Sharing.NONE if reply.sharing is Sharing.NONE else declared.sharing,
        gate=reply.work_gate,
        timeout=declared.timeout,
        per_call=call.hosted,
    )
    reply.made_from("tool", result.source, result.expires, use.call.name)
    use.read, use.value = True, result.value


async def _write(
    reply: "Reply",
    use: ToolUse,
    function: Function,
    declared: Writing,
    arguments: Any,
    history: HistorySource,
) -> None:
    call, cache, name = reply.call, await reply.call.cache.get(), use.call.name
    context, gate, action = reply.context, reply.gate, f"tool:{name}"
    identity = write_identity(context, name, arguments)

    async def run(key: str) -> object:
        current_key.set(key)
        try:
            with call.running_tool(context, may_switch=True):
                return await function.run(context, arguments)
        finally:
            if cache is not call.cache.wanted:
                call.cache.invalidate_later(context, declared.invalidates)

    await gate.admit(action)
    if earlier := call.writes.earlier(identity):
        await earlier
        await gate.admit(action)
    if call.writes.earlier(identity) is None:
        async with asyncio.timeout(declared.timeout):
            confirmed = await declared.confirm(context, arguments, history())
        await gate.admit(action, expires=reply.deadline())
        if confirmed is not True:
            use.refusal = NOT_CONFIRMED
            return
    # Asked again: a runtime runs one step's calls side by side, and a twin may have started.
    write = call.writes.earlier(identity)
    use.repeat = write is not None
    if write is None:
        write = cache.tools.write(
            context,
            run,
            name=name,
            invalidates=declared.invalidates,
            scope=declared.scope,
            gate=gate,
            timeout=declared.timeout,
        )
        call.writes.add(identity, write)
        call.drop_prepared()
    use.write = write
    reply.writes.append(write)
    result = await write
    if result.outcome is WriteOutcome.NOT_STARTED and isinstance(result.error, Refused):
        raise result.error
