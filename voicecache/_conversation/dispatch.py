"""Acting on a model's proposals. A proposal, stored or live, is validated and authorized afresh."""

import asyncio
from collections.abc import Callable, Mapping, Sequence

from pydantic import BaseModel, ValidationError

from voicecache._caches.tool_results import ToolCache, Write, keyable
from voicecache._conversation.history import Exchange, to_output
from voicecache._conversation.tool import Reading, Tool, Writing
from voicecache._conversation.turn import Part, Run
from voicecache._errors import Refused
from voicecache._events import logger
from voicecache._keys import encode
from voicecache._outcomes import Sharing, WriteOutcome
from voicecache._settings import describe
from voicecache.ports import Message


class Dispatcher:
    """The tool calls of one conversation."""

    def __init__(self, cache: ToolCache, history: Callable[[], Sequence[Message]]) -> None:
        self._cache = cache
        self._history = history
        # Writes that the caller has not been told about. Proposing one again is a retry.
        self._unreported: dict[bytes, Write] = {}

    async def dispatch(self, run: Run, offered: Mapping[str, Tool], exchange: Exchange) -> None:
        """Give the exchange its output, or raise `Refused`."""
        tool = offered.get(exchange.call.name)
        if tool is None:
            exchange.output = to_output({"error": "there is no such tool"})
            return
        try:
            given = exchange.call.arguments.strip() or "{}"
            arguments = tool._arguments.model_validate_json(given, extra="forbid")
        except ValidationError as error:
            exchange.output = to_output({"error": f"invalid arguments: {describe(error)}"})
            return
        if isinstance(tool._effect, Reading):
            exchange.output = await self._read(run, tool, tool._effect, arguments)
        else:
            await self._write(run, tool, tool._effect, arguments, exchange)

    async def settle(self) -> None:
        """Wait for the writes that outlived their turns, so that history holds their results."""
        for write in list(self._unreported.values()):
            if write.result is None:
                await write

    def reported(self) -> None:
        """A reply has played to its end, so the same proposal is now a new request.

        A write with an unknown outcome is never run again in this conversation.
        """
        self._unreported = {
            identity: write
            for identity, write in self._unreported.items()
            if write.result is None or write.result.outcome is WriteOutcome.INDETERMINATE
        }

    async def _read(self, run: Run, tool: Tool, effect: Reading, arguments: BaseModel) -> str:
        # The tool sees nothing that its key leaves out.
        seen = run.context.replace(voice="-", voice_settings=())
        if effect.sharing is Sharing.TENANT:
            seen = seen.replace(subject="-", anonymous=True)
        try:
            result = await self._cache.read(
                run.context,
                lambda: tool._run(seen, arguments),
                name=tool.name,
                revision=tool.revision,
                arguments=(tool._schema, arguments),
                ttl=effect.ttl,
                sharing=Sharing.NONE if run.sharing is Sharing.NONE else effect.sharing,
                gate=run.gate,
                timeout=tool._timeout,
            )
        except Refused:
            raise
        except Exception as error:
            logger.warning("the tool %s raised %s", tool.name, type(error).__name__)
            return to_output({"error": "the tool failed"})
        run.expires = min(run.expires, result.expires)
        run.parts.append(Part(kind="tool", source=result.source, text=tool.name))
        return to_output(result.value)

    async def _write(
        self, run: Run, tool: Tool, effect: Writing, arguments: BaseModel, exchange: Exchange
    ) -> None:
        context, action = run.context, f"tool:{tool.name}"
        identity = encode((context.subject, tool.name, keyable(arguments)))
        await run.gate.admit(action)
        write = self._unreported.get(identity)
        if write is not None and (await write).outcome is not WriteOutcome.NOT_STARTED:
            await run.gate.admit(action)
            exchange.repeat = True
        else:
            async with asyncio.timeout(tool._timeout):
                confirmed = await effect.confirm(context, arguments, self._history())
            await run.gate.admit(action, expires=run.expires)
            if confirmed is not True:
                exchange.output = to_output({"status": "not_started", "error": "not confirmed"})
                return
            write = self._unreported[identity] = self._cache.write(
                context,
                lambda key: tool._run(context, arguments, key),
                name=tool.name,
                invalidates=effect.invalidates,
                scope=effect.scope,
                gate=run.gate,
                timeout=tool._timeout,
            )
        exchange.write = write
        run.writes.append(write)
        result = await write
        if result.outcome is WriteOutcome.NOT_STARTED and isinstance(result.error, Refused):
            raise result.error
