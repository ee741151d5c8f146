"""The decorator that turns a LiveKit function tool into a cached read or an authorized write."""

import functools
import inspect
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, cast, get_type_hints

from livekit.agents import Agent, RunContext, StopResponse, ToolError, ToolResult, llm
from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from voicecache import Context, InputError, Refused, VoiceCacheError
from voicecache._call.dispatch import dispatch
from voicecache._call.tools import Function, Reading, ToolUse, Writing
from voicecache._tools.cache import Unstorable
from voicecache.ports import ToolCall
from voicecache.runtimes._arguments import by_schema
from voicecache.runtimes.livekit._history import as_messages
from voicecache.runtimes.livekit._session import SessionHost

ToolBody = Callable[..., Awaitable[Any]]
FunctionTool = llm.FunctionTool[..., Any] | llm.RawFunctionTool[..., Any]
F = TypeVar("F", bound=ToolBody)

_DECLARATION = "_voicecache_declaration"
#: A parameter added to each tool. LiveKit fills it in, and leaves it out of the model's schema.
_RUN = "voicecache_run"
#: In its place, for a read that the core is running ahead.
_NO_TURN: Any = object()
#: The names of this process's read tools. A write may name one of an agent that is still to come.
declared_reads: set[str] = set()


def declaration(tool: object) -> Reading | Writing | None:
    return getattr(tool, _DECLARATION, None)


def declare(declared: Reading | Writing, tool: F) -> F:
    """Works above `@function_tool` or below it, on a function or on a method."""
    is_tool = isinstance(tool, llm.FunctionTool | llm.RawFunctionTool)
    if not (is_tool or inspect.iscoroutinefunction(tool)):
        raise InputError("a tool must be an async function")
    if declaration(tool) is not None:
        raise InputError(f"{tool.__name__} is already declared: a tool reads or writes")
    if isinstance(declared, Reading):
        declared_reads.add(cast(Any, tool).info.name if is_tool else tool.__name__)
    signature = inspect.signature(tool)

    @functools.wraps(tool, updated=())
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        run: RunContext[Any] | None = kwargs.pop(_RUN, None)
        if run is _NO_TURN:
            return await tool(*args, **kwargs)
        if run is None:
            raise VoiceCacheError(f"only a session may run the tool {tool.__name__}")
        return await _use(declared, tool, signature.bind(*args, **kwargs), run)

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


def outside_a_turn(tool: FunctionTool) -> Function | None:
    """A declared read, unless it takes a `RunContext`, which only a turn has."""
    declared, hints = declaration(tool), get_type_hints(tool)
    needs_turn = any(name != _RUN and llm.utils.is_context_type(it) for name, it in hints.items())
    if not isinstance(declared, Reading) or needs_turn:
        return None

    async def run(_: Context, arguments: dict[str, Any]) -> object:
        return _read_result(await tool(**arguments, **{_RUN: _NO_TURN}))

    wrapper: ToolBody = tool  # LiveKit copies the function's names onto it
    validate = functools.partial(_validated, tool, declared)
    return Function(declared=declared, identity=wrapper.__qualname__, validate=validate, run=run)


def _hands_off(value: object) -> bool:
    output = value.output if isinstance(value, ToolResult) else value
    parts = output if isinstance(output, list | tuple | set | frozenset) else [output]
    return any(isinstance(it, Agent) for it in parts)


def _read_result(value: object) -> tuple[object, bool] | Unstorable:
    """As it is stored: the output, and whether the model is to reply to it."""
    if _hands_off(value):
        return Unstorable((None, False))
    return (value.output, value.reply_required) if isinstance(value, ToolResult) else (value, True)


async def _use(
    declared: Reading | Writing,
    tool: ToolBody,
    bound: inspect.BoundArguments,
    given: RunContext[Any],
) -> Any:
    host, proposed = SessionHost.of(given.session), given.function_call
    reply = host.reply(given.speech_handle)
    use = ToolUse(ToolCall(name=proposed.name, arguments=proposed.arguments, id=proposed.call_id))
    offered = llm.ToolContext([*given.session.tools, *given.session.current_agent.tools])
    # LiveKit gets what a write returned, such as a handoff. A retry gets it as plain data.
    returned: list[object] = []

    def validate(sent: dict[str, Any]) -> dict[str, Any]:
        if (known := offered.get_function_tool(proposed.name)) is not None:
            return _validated(known, declared, sent)
        checked = bound.arguments.items()  # a tool of this reply alone, which LiveKit has checked
        return {
            name: it for name, it in checked if name != "self" and not isinstance(it, RunContext)
        }

    async def run(_: Context, arguments: dict[str, Any]) -> object:
        bound.arguments.update(arguments)
        try:
            value = await tool(*bound.args, **bound.kwargs)
        except StopResponse:
            value = ToolResult(None, reply_required=False)
        returned.append(value)
        if isinstance(declared, Reading):
            return _read_result(value)
        output = value.output if isinstance(value, ToolResult) else value
        return to_jsonable_python(output, fallback=lambda it: type(it).__name__, bytes_mode="hex")

    function = Function(declared=declared, identity=tool.__qualname__, validate=validate, run=run)
    if isinstance(declared, Writing):
        tools = offered.function_tools.items()
        reads = (name for name, it in tools if isinstance(declaration(it), Reading))
        reply.call.know_reads([*declared_reads, *reads])
        host.history.expect(proposed, use)
    try:
        await dispatch(reply, use, function, lambda: as_messages(given.session.history))
    except Refused as refusal:
        host.refused(given.speech_handle, reply, refusal)
        raise ToolError(f"not started: {refusal.outcome}") from None
    value, problem = use.report()
    if reply.broke_off(use.call):
        return ToolResult(problem, reply_required=False)
    if problem:
        cause = use.write.result.error if use.write and use.write.result else None
        raise cause if isinstance(cause, ToolError) else ToolError(problem) from cause
    if not use.read or any(map(_hands_off, returned)):
        return returned[0] if returned else value
    output, reply_required = value
    return output if reply_required else ToolResult(output, reply_required=False)


def _validated(
    tool: FunctionTool,
    declared: Reading | Writing,
    sent: dict[str, Any],
) -> dict[str, Any]:
    """LiveKit checks nothing of a raw tool's arguments, and drops a function's unknown ones."""
    if isinstance(tool, llm.RawFunctionTool):
        schema = tool.info.raw_schema.get("parameters") or {}
        return {"raw_arguments": by_schema(schema, writes=isinstance(declared, Writing))(sent)}
    try:
        llm.utils.function_arguments_to_pydantic_model(tool).model_validate(sent, extra="forbid")
    except ValidationError as error:
        # Not the others: LiveKit takes a null for a default.
        if any(each["type"] == "extra_forbidden" for each in error.errors()):
            raise
    return llm.utils.validated_arguments(tool, sent)
