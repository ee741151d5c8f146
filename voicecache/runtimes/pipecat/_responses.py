"""An LLM service whose steps come from the core, stored or live, and are pushed as its own."""

import asyncio
import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any

from pipecat.frames.frames import (
    FunctionCallFromLLM,
    LLMFullResponseEndFrame,
    LLMFullResponseStartFrame,
    LLMMessagesAppendFrame,
)
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.services.llm_service import LLMService

from voicecache import ProviderError, Refused
from voicecache._call.prompt import Model
from voicecache._call.reply import Reply
from voicecache.ports import ToolCall
from voicecache.runtimes._attributes import Unreadable
from voicecache.runtimes.pipecat._internals import ModelSeam, request_override
from voicecache.runtimes.pipecat._model_apis import api_of
from voicecache.runtimes.pipecat._model_prompt import prompt_for
from voicecache.runtimes.pipecat._model_run import SideOutput, signature_message
from voicecache.runtimes.pipecat._pipeline import PipelineHost, Replying
from voicecache.runtimes.pipecat._tools import read_names


class CachedLLM(ModelSeam, Replying):
    _cached_model: Model

    async def _cached_step(self, context: LLMContext) -> None:
        reply, side = self._cache_host.reply, SideOutput(frames=True, usage=True, ahead=False)
        try:
            prompt = await prompt_for(self, context, side)
        except Unreadable as why:
            reply.call.pass_through("response", f"a step of {type(self).__name__}", str(why))
            await self._uncached_step(context)
            return
        reply.call.know_reads(read_names(self))
        reply.call.check_tools(prompt.tools)
        try:
            if self._cached_api.frames_response:
                await self.push_frame(LLMFullResponseStartFrame())
                await self.start_processing_metrics()
            await _push_step(self, reply, reply.step(self._cached_model, prompt), context)
        except Refused as refusal:
            reply.refused(refusal)
        except ProviderError:
            if not side.reported:
                raise
        finally:
            side.frames = False
            if self._cached_api.frames_response:
                await self.stop_processing_metrics()
                await self.push_frame(LLMFullResponseEndFrame())


async def _push_step(
    llm: CachedLLM, reply: Reply, step: AsyncGenerator[str | ToolCall], context: LLMContext
) -> None:
    proposals: list[FunctionCallFromLLM] = []
    await llm.start_ttfb_metrics()
    try:
        async with aclosing(step):
            async for item in step:
                if item:
                    await llm.stop_ttfb_metrics()
                    await reply.gate.admit()
                if isinstance(item, ToolCall):
                    proposals.append(await _propose(llm, item, context))
                elif item:
                    await llm._cached_text(item)
    except Refused:
        raise
    except Exception:
        await llm.run_function_calls(proposals)  # the core refuses these, and tells the model why
        raise
    await llm.run_function_calls(proposals)


async def _propose(llm: CachedLLM, call: ToolCall, context: LLMContext) -> FunctionCallFromLLM:
    await llm.stop_ttfat_metrics()
    if call.extra_content:
        await llm.push_frame(LLMMessagesAppendFrame([signature_message(llm, call)]))
    arguments = json.loads(call.arguments.strip() or "{}")
    return FunctionCallFromLLM(
        function_name=call.name, tool_call_id=call.id, arguments=arguments, context=context
    )


def cache_steps(host: PipelineHost, service: LLMService[Any], model: Model) -> None:
    """Have the service join the call, with its steps cached if they safely can be."""
    api = api_of(service)
    if api is None:
        why = "it is not a text model whose stream is known"
    elif name := request_override(service, api):
        why = f"it overrides {name}, so its request is not known"
        why += ": change the request in build_chat_completion_params" if api.is_chat else ""
    else:
        llm = host.enlist(service, CachedLLM)
        llm._cached_model, llm._cached_api, llm._cached_turn = model, api, asyncio.Lock()
        return
    host.call.pass_through("response", type(service).__name__, why)
    host.enlist(service, Replying)
