"""Acting on a model's proposals. A proposal, stored or live, is validated and authorized afresh."""

from collections.abc import Callable, Mapping, Sequence

from pydantic import BaseModel, ValidationError

from voicecache._conversation.effects import Unreported, seen_by_read
from voicecache._conversation.history import Exchange, to_output
from voicecache._conversation.tool import Reading, Tool, Writing
from voicecache._conversation.turn import Part, Run
from voicecache._model.errors import Refused
from voicecache._model.events import log_failure
from voicecache._model.outcomes import Sharing, WriteOutcome
from voicecache._model.settings import describe
from voicecache._tools.cache import ToolCache
from voicecache.ports import Message


class Dispatcher:
    """The tool calls of one conversation."""

    def __init__(self, cache: ToolCache, history: Callable[[], Sequence[Message]]) -> None:
        self._cache = cache
        self._history = history
        self._unreported = Unreported()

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
        await self._unreported.settle()

    def reported(self) -> None:
        """A reply has played to its end, so the same proposal is now a new request."""
        self._unreported.reported(self._unreported.ended())

    async def _read(self, run: Run, tool: Tool, effect: Reading, arguments: BaseModel) -> str:
        seen = seen_by_read(run.context, effect.sharing)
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
            log_failure(f"the tool {tool.name}", error)
            return to_output({"error": "the tool failed"})
        run.expires = min(run.expires, result.expires)
        run.parts.append(Part(kind="tool", source=result.source, text=tool.name))
        return to_output(result.value)

    async def _write(
        self, run: Run, tool: Tool, effect: Writing, arguments: BaseModel, exchange: Exchange
    ) -> None:
        context = run.context
        write, exchange.repeat = await self._unreported.once(
            context,
            tool.name,
            arguments,
            gate=run.gate,
            expires=run.expires,
            confirm=lambda: effect.confirm(context, arguments, self._history()),
            timeout=tool._timeout,
            start=lambda: self._cache.write(
                context,
                lambda key: tool._run(context, arguments, key),
                name=tool.name,
                invalidates=effect.invalidates,
                scope=effect.scope,
                gate=run.gate,
                timeout=tool._timeout,
            ),
        )
        if write is None:
            exchange.output = to_output({"status": "not_started", "error": "not confirmed"})
            return
        exchange.write = write
        run.writes.append(write)
        result = await write
        if result.outcome is WriteOutcome.NOT_STARTED and isinstance(result.error, Refused):
            raise result.error
