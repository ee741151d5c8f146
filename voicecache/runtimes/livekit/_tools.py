"""The decorator that turns a LiveKit function tool into a cached read or an authorized write."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar, cast

from livekit.agents import RunContext, StopResponse, ToolError, ToolResult, llm
from pydantic_core import to_jsonable_python

from voicecache import InputError, Refused, VoiceCacheError, WriteOutcome
from voicecache.runtimes._call import Turn
from voicecache.runtimes._tools import Reading, Writing, problem
from voicecache.runtimes.livekit._floor import Floor

F = TypeVar("F", bound=Callable[..., Awaitable[Any]])
Body = Callable[[], Awaitable[Any]]

_DECLARATION = "_voicecache_declaration"
#: A parameter added to each tool. LiveKit fills it in, and leaves it out of the model's schema.
_RUN = "voicecache_run"


def declaration(tool: object) -> Reading | Writing | None:
    return getattr(tool, _DECLARATION, None)


def declare(declared: Reading | Writing, tool: F) -> F:
    """Works above `@function_tool` or below it, on a function or on a method."""
    is_tool = isinstance(tool, llm.FunctionTool | llm.RawFunctionTool)
    if not (is_tool or inspect.iscoroutinefunction(tool)):
        raise InputError("a tool must be an async function")
    if declaration(tool) is not None:
        raise InputError(f"{tool.__name__} is already declared: a tool reads or writes")
    signature = inspect.signature(tool)

    @functools.wraps(tool, updated=())
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        run: RunContext[Any] | None = kwargs.pop(_RUN, None)
        if run is None:
            raise VoiceCacheError(f"only a session may run the tool {tool.__name__}")
        arguments = {
            name: value
            for name, value in signature.bind(*args, **kwargs).arguments.items()
            if name != "self" and not isinstance(value, RunContext)
        }
        floor, name = Floor.of(run.session), run.function_call.name
        turn, body = floor.turn(run.speech_handle), functools.partial(tool, *args, **kwargs)
        try:
            if isinstance(declared, Writing):
                return await _write(declared, turn, name, arguments, body, run)
            return await _read(declared, turn, name, tool.__qualname__, arguments, body)
        except Refused as refusal:
            floor.refused(run.speech_handle, turn, refusal)
            raise ToolError(f"not started: {refusal.outcome}") from None

    added = inspect.Parameter(
        _RUN, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=RunContext
    )
    parameters = [*signature.parameters.values(), added]
    vars(wrapper).update(
        {"__signature__": signature.replace(parameters=parameters), _DECLARATION: declared}
    )
    wrapper.__annotations__ = {**tool.__annotations__, _RUN: RunContext}
    if isinstance(tool, llm.FunctionTool):
        return cast(F, llm.FunctionTool(wrapper, tool.info))
    if isinstance(tool, llm.RawFunctionTool):
        return cast(F, llm.RawFunctionTool(wrapper, tool.info))
    return cast(F, wrapper)


async def _read(
    declared: Reading,
    turn: Turn,
    name: str,
    function: str,
    arguments: Mapping[str, Any],
    body: Body,
) -> Any:
    async def run() -> tuple[object, bool]:
        value = await body()
        if isinstance(value, ToolResult):
            return value.output, value.reply_required
        return value, True

    output, reply_required = await declared.run(turn, name, function, arguments, run)
    return output if reply_required else ToolResult(output, reply_required=False)


async def _write(
    declared: Writing,
    turn: Turn,
    name: str,
    arguments: Mapping[str, Any],
    body: Body,
    given: RunContext[Any],
) -> Any:
    # LiveKit gets what the tool returned, such as a handoff. A retry gets it as plain data.
    returned: list[object] = []

    async def run() -> object:
        try:
            value = await body()
        except StopResponse:
            value = ToolResult(None, reply_required=False)
        returned.append(value)
        output = value.output if isinstance(value, ToolResult) else value
        return to_jsonable_python(output, fallback=lambda it: type(it).__name__, bytes_mode="hex")

    def history() -> list[dict[str, Any]]:
        return given.session.history.to_provider_format("openai")[0]

    result = await declared.run(turn, name, arguments, run, history)
    if result.outcome is WriteOutcome.APPLIED:
        return returned[0] if returned else result.value
    if isinstance(result.error, ToolError):
        raise result.error
    raise ToolError(problem(result)) from result.error
