"""Pipecat's function handlers and direct functions, as cached reads and authorized writes."""

import asyncio
import dataclasses
import functools
import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar, cast

from pipecat.adapters.llm.schemas.direct_function import tool_options
from pipecat.frames.frames import FunctionCallResultProperties
from pipecat.services.llm_service import FunctionCallParams, LLMService
from pipecat.utils.errors import ErrorCategory

from voicecache import InputError, Outcome, Refused, WriteOutcome
from voicecache.runtimes._call import Turn
from voicecache.runtimes._tools import Reading, Writing, problem
from voicecache.runtimes.pipecat._pipeline import Member, PipelineCall, Replying, SteadyTurn

Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])

_DECLARED = "_voicecache_declared"


class _Unstorable(Exception):
    """Carries a result past the cache."""


class Run:
    """One run of a handler, which reports through a callback rather than by returning."""

    def __init__(
        self,
        handler: Callable[..., Awaitable[Any]],
        params: FunctionCallParams,
        arguments: Mapping[str, Any],
    ) -> None:
        self._report = params.result_callback
        self._start = functools.partial(
            handler, dataclasses.replace(params, result_callback=self._take), **arguments
        )
        self._reported = asyncio.Event()
        self.value: Any = None
        self.properties: FunctionCallResultProperties | None = None

    async def result(self) -> Any:
        await self._start()
        await self._reported.wait()
        return self.value

    async def storable_result(self) -> Any:
        value = await self.result()
        failed = isinstance(value, Mapping) and value.get("error")
        # Properties are instructions to the pipeline, which a hit would not repeat.
        if failed or self.properties not in (None, FunctionCallResultProperties()):
            raise _Unstorable
        return value

    async def _take(
        self, result: Any, *, properties: FunctionCallResultProperties | None = None
    ) -> None:
        if properties is not None and not properties.is_final:
            await self._report(result, properties=properties)
        elif not self._reported.is_set():
            self.value, self.properties = result, properties
            self._reported.set()


def reading(call: PipelineCall, declared: Reading, handler: Handler) -> Handler:
    async def read(params: FunctionCallParams, **arguments: Any) -> None:
        # Pipecat cancels a read on a barge-in, unless the application has asked it not to.
        reply, turn = _reply(call, params.llm), SteadyTurn(call)
        name, run = params.function_name, Run(handler, params, arguments)
        try:
            try:
                value = await declared.run(
                    turn, name, handler.__qualname__, params.arguments, run.storable_result
                )
            except _Unstorable:
                value = run.value
                await turn.gate.admit(f"tool:{name}")
        except Refused as refusal:
            await _refuse(turn, params, refusal)
        else:
            reply.expires = min(reply.expires, turn.expires)
            await params.result_callback(value, properties=run.properties)

    return _in_place_of(handler, read, declared)


def writing(call: PipelineCall, declared: Writing, handler: Handler) -> Handler:
    # Cancelled, a write that had its effect would stand in history as "CANCELLED".
    @tool_options(cancel_on_interruption=False)  # type: ignore[untyped-decorator]
    async def write(params: FunctionCallParams, **arguments: Any) -> None:
        turn, run = _reply(call, params.llm), Run(handler, params, arguments)
        try:
            result = await declared.run(
                turn,
                params.function_name,
                params.arguments,
                run.result,
                params.context.get_messages,
            )
        except Refused as refusal:
            await _refuse(turn, params, refusal)
            return
        if result.outcome is WriteOutcome.APPLIED:
            await params.result_callback(result.value, properties=run.properties)
            return
        if result.outcome is WriteOutcome.INDETERMINATE:
            cause = result.error if isinstance(result.error, Exception) else None
            await params.llm.push_error(
                f"the outcome of {params.function_name} is unknown",
                exception=cause,
                category=ErrorCategory.APPLICATION,
            )
        await params.result_callback({"error": problem(result)})

    return _in_place_of(handler, write, declared)


def declaration(llm: LLMService[Any], name: str) -> Reading | Writing | None:
    """What was declared of the handler that will answer to this name."""
    table = getattr(llm, "_functions", None)
    if not isinstance(table, Mapping):  # a tool that is not known counts as a write
        why = "this release of Pipecat has changed its table of functions: upgrade voicecache"
        cast(Member, llm)._cached_call._pass_through("a proposal to call a tool", why)
        return None
    handler = getattr(table.get(name) or table.get(None), "handler", None)
    return getattr(getattr(handler, "function", handler), _DECLARED, None)


def _in_place_of(handler: Handler, wrapper: Any, declared: Reading | Writing) -> Handler:
    if not inspect.iscoroutinefunction(handler):
        raise InputError("a tool must be an async function")
    if hasattr(handler, _DECLARED):
        raise InputError("this tool is already declared: decorate it once, inside each call")
    functools.update_wrapper(wrapper, handler)
    setattr(wrapper, _DECLARED, declared)
    return cast(Handler, wrapper)


def _reply(call: PipelineCall, llm: LLMService[Any]) -> Turn:
    """The turn that proposed a tool call."""
    if not isinstance(llm, Member):  # only tools are cached, and the call must see interruptions
        call._members.append(call._enlist(llm, Replying))
    elif llm._cached_call is not call:
        raise InputError("this tool belongs to another call: decorate it inside each call")
    return call._reply if hasattr(llm, "_cached_model") else call._turn()


async def _refuse(turn: Turn, params: FunctionCallParams, refusal: Refused) -> None:
    """Settle the call in history, without a further model step, and only then interrupt."""
    why = "not permitted" if refusal.outcome is Outcome.DENIED else refusal.outcome.value
    quietly = FunctionCallResultProperties(run_llm=False)
    await params.result_callback({"error": f"not done: {why}"}, properties=quietly)
    turn.refused(refusal)
