"""Pipecat's handlers, direct functions and Flows functions, as declared reads and writes."""

import asyncio
import dataclasses
import functools
import inspect
import json
from collections.abc import Awaitable, Callable
from typing import Any, Protocol, TypeVar, cast

from pipecat.adapters.llm.schemas.direct_function import tool_options
from pipecat.flows import NO_RESPONSE
from pipecat.frames.frames import FunctionCallResultProperties
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.services.llm_service import FunctionCallParams, LLMService
from pipecat.utils.errors import ErrorCategory

from voicecache import Context, InputError, Outcome, Refused, WriteOutcome
from voicecache._call.dispatch import dispatch
from voicecache._call.tools import Function, Reading, ToolUse, Writing
from voicecache._tools.cache import Unstorable
from voicecache.ports import ToolCall
from voicecache.runtimes._arguments import Validate, by_schema, by_signature
from voicecache.runtimes.pipecat._internals import tool_form, tool_functions
from voicecache.runtimes.pipecat._pipeline import Member, PipelineHost, Replying, processors_in

ToolFunction = Callable[..., Awaitable[Any]]
Handler = TypeVar("Handler", bound=ToolFunction)

_DECLARED = "_voicecache_declared"


class Convention(Protocol):
    """How one run of a function takes its arguments and gives its result."""

    llm: LLMService[Any]
    call: ToolCall
    #: It takes its arguments as parameters of its own.
    direct: bool

    @property
    def instructs(self) -> bool:
        """It gave the pipeline an instruction beside its result, which a hit would not repeat."""

    async def run(self, arguments: dict[str, Any]) -> Any: ...

    async def report(self, value: Any, *, quietly: bool) -> Any:
        """`quietly` starts no model step. Gives what the function must return to Pipecat."""


class Callback:
    """A handler or a direct function, which reports through `params.result_callback`."""

    def __init__(self, tool: ToolFunction, params: FunctionCallParams, direct: bool) -> None:
        self.llm, self.direct = params.llm, direct
        given = json.dumps(params.arguments)
        self.call = ToolCall(name=params.function_name, arguments=given, id=params.tool_call_id)
        self._tool, self._params = tool, params
        self._properties = FunctionCallResultProperties()

    @property
    def instructs(self) -> bool:
        return self._properties != FunctionCallResultProperties()

    async def run(self, arguments: dict[str, Any]) -> Any:
        reported = asyncio.get_running_loop().create_future()

        async def take(result: Any, *, properties: Any = None) -> None:
            if properties is not None and not properties.is_final:
                await self._params.result_callback(result, properties=properties)
            elif not reported.done():
                self._properties = properties or self._properties
                reported.set_result(result)

        params = dataclasses.replace(self._params, arguments=arguments, result_callback=take)
        await self._tool(params, **arguments if self.direct else {})
        return await reported

    async def report(self, value: Any, *, quietly: bool) -> None:
        properties = self._properties
        if quietly:
            properties = dataclasses.replace(properties, run_llm=False)
        await self._params.result_callback(value, properties=properties)


class Flows:
    """A function of Pipecat Flows, which returns its result and the next node."""

    def __init__(
        self,
        host: PipelineHost,
        tool: ToolFunction,
        wrapper: ToolFunction,
        *given: Any,
        **named: Any,
    ):
        self.direct = "flow_manager" in named
        if not self.direct and len(given) != 2:
            raise InputError("a declared Flows handler must take (args, flow_manager)")
        self._manager = named.pop("flow_manager") if self.direct else given[1]
        arguments = json.dumps(named if self.direct else given[0])
        pipeline = processors_in(self._manager.worker.pipeline)
        self.llm, name = next(
            (llm, name or "")
            for llm in pipeline
            if isinstance(llm, LLMService)
            for name, function in tool_functions(llm).items()
            if function is wrapper
        )
        ids = (it.tool_call_id for it in host.proposals if it.function_name == name)
        self.call = ToolCall(name=name, arguments=arguments, id=next(ids, ""))
        self._tool = tool
        self._next_node: object = None

    @property
    def instructs(self) -> bool:
        return self._next_node is not None

    async def run(self, arguments: dict[str, Any]) -> Any:
        if self.direct:
            returned = await self._tool(self._manager, **arguments)
        else:
            returned = await self._tool(arguments, self._manager)
        value, self._next_node = returned if isinstance(returned, tuple) else (returned, None)
        return value

    async def report(self, value: Any, *, quietly: bool) -> Any:
        return value, self._next_node or (NO_RESPONSE if quietly else None)


def declare(host: PipelineHost, declared: Reading | Writing, tool: Handler) -> Handler:
    if not inspect.iscoroutinefunction(tool):
        raise InputError("a tool must be an async function")
    if hasattr(tool, _DECLARED):
        raise InputError("this tool is already declared: decorate it once, inside each call")

    async def wrapper(*given: Any, **named: Any) -> Any:
        convention: Convention
        if "params" in named:
            convention = Callback(tool, named["params"], direct=True)
        elif given and isinstance(given[0], FunctionCallParams):
            convention = Callback(tool, given[0], direct=False)
        else:
            convention = Flows(host, tool, wrapper, *given, **named)
        return await _use(host, declared, tool, convention)

    if isinstance(declared, Reading):
        host.call.know_reads([tool.__name__])
    else:  # cancelled, a write that had its effect would stand in history as "CANCELLED"
        tool_options(cancel_on_interruption=False)(wrapper)
    functools.update_wrapper(wrapper, tool)
    setattr(wrapper, _DECLARED, declared)
    return cast(Handler, wrapper)


def declaration(llm: LLMService[Any], name: str) -> Reading | Writing | None:
    """What was declared of the function that will answer to this name."""
    functions = tool_functions(llm)
    return getattr(functions.get(name) or functions.get(None), _DECLARED, None)


def read_names(llm: LLMService[Any]) -> list[str]:
    declared = {name: getattr(it, _DECLARED, None) for name, it in tool_functions(llm).items()}
    return [name for name, it in declared.items() if name and isinstance(it, Reading)]


async def _use(
    host: PipelineHost, declared: Reading | Writing, tool: ToolFunction, convention: Convention
) -> Any:
    llm, use, context = convention.llm, ToolUse(convention.call), host.history.context
    if not isinstance(llm, Member):  # only tools are cached, and the call must follow the model
        host.join(host.enlist(llm, Replying))
        host.reply, context = host.call.begin(), host.history.context
    elif llm._cache_host is not host:
        raise InputError("this tool belongs to another call: decorate it inside each call")
    reply = host.reply

    function = _function(tool, declared, convention, context)
    if isinstance(declared, Writing):
        host.call.know_reads(read_names(llm))
        host.history.expect(use)
    try:
        await dispatch(reply, use, function, host.history.messages)
    except Refused as refusal:
        why = "not permitted" if refusal.outcome is Outcome.DENIED else refusal.outcome.value
        # Settled in history first, and only then interrupted.
        returned = await convention.report({"error": f"not done: {why}"}, quietly=True)
        reply.refused(refusal)
        return returned
    result = use.write.result if use.write else None
    if result is not None and result.outcome is WriteOutcome.INDETERMINATE:
        await llm.push_error(
            f"the outcome of {use.call.name} is unknown",
            exception=result.error if isinstance(result.error, Exception) else None,
            category=ErrorCategory.APPLICATION,
        )
    value, problem = use.report()
    quietly = reply.broke_off(use.call) or (result is not None and host.history.step_waiting)
    return await convention.report({"error": problem} if problem else value, quietly=quietly)


def outside_a_turn(llm: LLMService[Any], context: LLMContext, name: str) -> Function | None:
    """A declared handler or direct function. Those of Flows belong to a node's turn."""
    wrapper, form = tool_functions(llm).get(name), tool_form(llm, name)
    if (declared := getattr(wrapper, _DECLARED, None)) is None or form == "flows":
        return None

    async def unheard(result: Any, *, properties: Any = None) -> None:
        """Progress that a read reports has no turn to go to."""

    worker = llm.pipeline_worker
    params = FunctionCallParams(
        function_name=name,
        tool_call_id="",
        arguments={},
        llm=llm,
        pipeline_worker=worker,
        context=context,
        result_callback=unheard,
        app_resources=worker.app_resources,
        worker_runner=worker.worker_runner,
    )
    tool = cast(Any, wrapper).__wrapped__
    return _function(tool, declared, Callback(tool, params, direct=form == "direct"), context)


def _function(
    tool: ToolFunction,
    declared: Reading | Writing,
    convention: Convention,
    context: LLMContext | None,
) -> Function:
    async def run(_: Context, arguments: dict[str, Any]) -> Any:
        value = await convention.run(arguments)
        alone = convention.instructs and isinstance(declared, Reading)
        return Unstorable(value) if alone else value

    validate = _validator(tool, declared, convention, context)
    return Function(declared=declared, identity=tool.__qualname__, validate=validate, run=run)


def _validator(
    tool: ToolFunction,
    declared: Reading | Writing,
    convention: Convention,
    context: LLMContext | None,
) -> Validate:
    if convention.direct:
        return by_signature(tool, skip=1)
    offered = getattr(context and context.tools, "standard_tools", ())
    schema = next((it for it in offered if it.name == convention.call.name), None)
    parameters = {} if schema is None else schema.to_default_dict()["parameters"]
    return by_schema(parameters, writes=isinstance(declared, Writing))
