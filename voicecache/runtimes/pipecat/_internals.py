"""Every use of Pipecat's protected members. The extra caps Pipecat at the versions tested."""

import asyncio
import inspect
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from types import SimpleNamespace
from typing import Any, Literal

from pipecat.frames.frames import Frame, FunctionCallFromLLM
from pipecat.metrics.metrics import LLMTokenUsage
from pipecat.processors.aggregators.llm_context import LLMContext
from pipecat.processors.frame_processor import FrameDirection
from pipecat.services.llm_service import LLMService
from pipecat.services.tts_service import TextAggregationMode, TTSService
from pipecat.utils.text.base_text_aggregator import BaseTextAggregator

from voicecache import ProviderError
from voicecache._call.prompt import NotPreparable
from voicecache.runtimes._attributes import outline, plain
from voicecache.runtimes.pipecat._model_apis import ModelApi, is_pipecats
from voicecache.runtimes.pipecat._model_run import ModelRun, WatchedStream


def tool_functions(llm: LLMService[Any]) -> dict[str | None, Any]:
    """The application's function behind each registered name. None stands for any other name."""
    return {name: _unwrapped(item.handler) for name, item in llm._functions.items()}


def tool_form(llm: LLMService[Any], name: str) -> Literal["handler", "direct", "flows"]:
    handler = getattr(llm._functions.get(name), "handler", None)
    return (
        "flows" if _is_flows(handler) else "direct" if hasattr(handler, "function") else "handler"
    )


def _is_flows(handler: object) -> bool:
    return getattr(handler, "__qualname__", "").endswith("<locals>.transition_func")


def _unwrapped(handler: Any) -> Any:
    if _is_flows(handler):
        handler = inspect.getclosurevars(inspect.unwrap(handler)).nonlocals["handler"]
    return getattr(handler, "function", handler)  # a direct function's wrapper


def register_tools(llm: LLMService[Any], context: LLMContext) -> None:
    """As the service does before each step. It can add to the system instruction."""
    llm._sync_registered_tool_handlers(context.tools)


def model_endpoint(llm: LLMService[Any]) -> list[object]:
    """Where a model's requests go, and what its constructor adds to each, as plain JSON."""
    held = vars(llm)
    beside = {
        "socket": held.get("_ws_url"),
        "region": held.get("_aws_params", {}).get("region_name"),
        "session": held.get("_aws_session"),
        "tool_config": held.get("_tool_config"),
    }
    return [outline(held.get("_client")), *(plain(it) for it in beside.items() if it[1])]


def has_own_tools(llm: LLMService[Any]) -> bool:
    """Gemini's service can be built with tools in the vendor's format."""
    return bool(vars(llm).get("_tools"))


def request_override(llm: LLMService[Any], api: ModelApi) -> str | None:
    """A member of the application's subclass that may put into a request what is not keyed."""
    kinds = type(llm).__mro__
    vendor = next(filter(is_pipecats, kinds))
    for name in (name for kind in kinds[: kinds.index(vendor)] for name in vars(kind)):
        if api.is_chat:  # its request is keyed as it is built
            shapes_request = name in ("_process_context", "get_chat_completions")
        else:
            vendors_own = hasattr(vendor, name) and not hasattr(LLMService, name)
            adapts = name in ("adapter_class", "get_llm_adapter")
            shapes_request = adapts or (vendors_own and name.startswith("_"))
        if shapes_request:
            return name
    return None


class ModelSeam(LLMService[Any]):
    """The seam that all text models share. Inside a `ModelRun`, their output goes to the run.

    Outside one, and for a method that a vendor's service lacks, nothing changes.
    """

    _cached_api: ModelApi
    _cached_turn: asyncio.Lock

    async def _cached_step(self, context: LLMContext) -> None:
        """Stands in for the service's own step."""
        raise NotImplementedError

    async def _uncached_step(self, context: LLMContext) -> None:
        if (run := ModelRun.inside(self)) and run.side.ahead:
            if self._cached_api.one_at_a_time:
                raise NotPreparable("its model takes one request at a time")
            # Past Pipecat's tracing, which would open a span and replace `push_frame` meanwhile.
            await inspect.unwrap(self._vendor._process_context.__func__)(self, context)
            return
        if not self._cached_api.one_at_a_time:
            await self._vendor._process_context(context)
            return
        async with self._cached_turn:
            try:
                await self._vendor._process_context(context)
            except asyncio.CancelledError:
                # The Responses socket does this only when its own task is cancelled. Without
                # it, the next step would read the rest of this one as its answer.
                if lane := vars(self).get("_current_response_lane"):
                    vars(self)["_draining_lanes"].add(lane)
                    self._current_response_lane = None
                raise

    async def _cached_text(self, text: str) -> None:
        await self._push_llm_text(text)

    @property
    def _vendor(self) -> Any:
        return super()

    async def _process_context(self, context: LLMContext) -> None:
        await self._cached_step(context)

    # The step's output

    async def _push_llm_text(self, text: str) -> None:
        if run := ModelRun.inside(self):
            run.say(text)
        else:
            await super()._push_llm_text(text)

    async def run_function_calls(self, function_calls: Sequence[FunctionCallFromLLM]) -> None:
        if run := ModelRun.inside(self):
            run.proposals = function_calls
        else:
            await super().run_function_calls(function_calls)

    # Side output

    async def push_frame(
        self, frame: Frame, direction: FrameDirection = FrameDirection.DOWNSTREAM
    ) -> None:
        run = ModelRun.inside(self)
        if run is None:
            await super().push_frame(frame, direction)
        elif not run.takes(frame):
            await self._aside(super().push_frame, frame, direction)

    async def push_error_frame(self, *args: Any, **options: Any) -> None:
        if run := ModelRun.inside(self):
            run.failed = run.side.reported = True
        await self._aside(super().push_error_frame, *args, **options)

    async def _call_event_handler(self, *args: Any, **options: Any) -> None:
        await self._aside(super()._call_event_handler, *args, **options)

    async def stop_ttfb_metrics(self, **options: Any) -> None:
        await self._aside(super().stop_ttfb_metrics, **options)

    async def stop_ttfat_metrics(self, **options: Any) -> None:
        await self._aside(super().stop_ttfat_metrics, **options)

    async def start_llm_usage_metrics(self, tokens: LLMTokenUsage) -> None:
        report = partial(super().start_llm_usage_metrics, tokens)
        if run := ModelRun.inside(self):
            run.tokens = tokens.total_tokens
            await run.outside(run.side.usage, report)
        else:
            await report()

    async def _aside(self, act: Callable[..., Awaitable[None]], *args: Any, **options: Any) -> None:
        if run := ModelRun.inside(self):
            await run.outside(run.side.frames, partial(act, *args, **options))
        else:
            await act(*args, **options)

    # Timers that the cached step keeps itself, since they include the lookup

    async def start_ttfb_metrics(self, **options: Any) -> None:
        if not ModelRun.inside(self):
            await super().start_ttfb_metrics(**options)

    async def start_processing_metrics(self, **options: Any) -> None:
        if not ModelRun.inside(self):
            await super().start_processing_metrics(**options)

    async def stop_processing_metrics(self, **options: Any) -> None:
        if not ModelRun.inside(self):
            await super().stop_processing_metrics(**options)

    # Each vendor's stream

    def build_chat_completion_params(self, params_from_context: Any) -> Any:
        run = ModelRun.inside(self)
        if run is None or run.request is None:
            return self._vendor.build_chat_completion_params(params_from_context)
        return run.request

    async def get_chat_completions(self, context: LLMContext) -> Any:
        return self._watched(await self._vendor.get_chat_completions(context))

    async def _create_message_stream(self, *args: Any) -> Any:  # Anthropic
        return self._watched(await self._vendor._create_message_stream(*args))

    async def _stream_content(self, *args: Any) -> Any:  # Gemini
        return self._watched(await self._vendor._stream_content(*args))

    async def _create_converse_stream(self, *args: Any) -> Any:  # Bedrock
        response = await self._vendor._create_converse_stream(*args)
        return response | {"stream": self._watched(response["stream"])}

    async def _create_stream(self, *args: Any) -> Any:  # Responses over HTTP
        return self._watched(await self._vendor._create_stream(*args))

    async def _ws_send(self, message: Any) -> None:  # Responses over a WebSocket
        if run := ModelRun.inside(self):
            run.sent_on(message.get("stream_id"))
        await self._vendor._ws_send(message)

    async def _ws_recv(self) -> Any:
        event, run = await self._vendor._ws_recv(), ModelRun.inside(self)
        if run and event.get("stream_id") in (None, run.lane):
            run.saw(event)
        return event

    def _watched(self, stream: Any) -> Any:
        run = ModelRun.inside(self)
        return stream if run is None else WatchedStream(stream, run)


# Speech

#: What every TTS service must have.
TTS_MEMBERS = (
    "_expression_formatter",
    "_push_text_frames",
    "_refresh_audio_context",
    "_reuse_context_id_within_turn",
    "_skip_text_types",
    "_stop_frame_timeout_s",
    "_text_aggregation_mode",
    "_text_aggregator",
    "_text_filters",
    "_text_transforms",
    "_turn_context_id",
)
#: Where Pipecat's services keep the format that they ask for, and their names for 16-bit PCM.
_FORMAT_MEMBERS = re.compile(r"_(output_)?(audio_)?(codec|container|encoding|format|precision)")
_PCM = {"", "linear16", "pcm", "pcm_16", "pcm_linear", "pcm_s16le", "raw"}
_ERROR_LINE = re.compile(rb'^\s*\{\s*"error"', re.MULTILINE)
#: How long Azure's SDK is given to report the end of a request that it has stopped, in seconds.
_AZURE_STOP = 0.25


class VoiceSeam(TTSService):
    def _disconnected(self) -> bool:
        """The socket is being closed or was lost. False keeps the pipeline's contexts open."""
        raise NotImplementedError

    async def _close_connection_contexts(self) -> None:
        if self._disconnected():
            await super()._close_connection_contexts()  # type: ignore[misc]


def aggregator(tts: TTSService) -> BaseTextAggregator:
    return tts._text_aggregator


def set_aggregator(tts: Any, aggregator: BaseTextAggregator) -> None:
    tts._text_aggregator = aggregator


def words_enter_history(tts: TTSService) -> bool:
    """Otherwise Pipecat adds each sentence whole."""
    return not tts._push_text_frames


def patience(tts: TTSService) -> float:
    """How long a context may be silent before Pipecat would give up on it."""
    return float(tts._stop_frame_timeout_s)


def keep_alive(tts: TTSService, context_id: str) -> None:
    tts._refresh_audio_context(context_id)


def sends_tokens(tts: TTSService) -> bool:
    return tts._text_aggregation_mode == TextAggregationMode.TOKEN


def gives_raw_pcm(tts: TTSService) -> bool:
    vendor = next(filter(is_pipecats, type(tts).__mro__))
    if vendor is TTSService:  # the application's own, where these names may mean anything
        return True
    asked = {name: it for name, it in vars(tts).items() if _FORMAT_MEMBERS.fullmatch(name)}
    if asked.get("_output_format") == "wav":  # Groq's and Resemble's services give no header
        del asked["_output_format"]
    return all(it.lower() in _PCM for it in asked.values() if isinstance(it, str))


def turn_context(tts: TTSService) -> str | None:
    """The context that the turn's further sentences will go to, if they share one."""
    return tts._turn_context_id if tts._reuse_context_id_within_turn else None


def speaks_text_unchanged(tts: TTSService) -> bool:
    changes = tts._text_filters, tts._text_transforms, tts._skip_text_types
    return not (any(changes) or tts._expression_formatter)


def has_own_rate(tts: TTSService) -> bool:
    return bool(tts._init_sample_rate)


def set_previous_text(tts: Any, text: str) -> None:
    """ElevenLabs over HTTP keeps a word clock and the text so far, and a hit advances neither."""
    tts._reset_state()
    tts._previous_text = text


async def close_context(tts: Any, context_id: str) -> None:
    await tts._close_context(context_id)


def close_only_requests(tts: Any) -> None:
    """A change of settings closes the turn's context, of which the vendor never heard."""
    close = tts._close_context

    async def close_if_opened(context_id: str) -> None:
        if context_id not in tts.get_audio_contexts():
            await close(context_id)

    tts._close_context = close_if_opened


def connection(tts: TTSService) -> object:
    """The WebSocket or SageMaker stream in use. None while Pipecat replaces one that was lost."""
    held = vars(tts)
    if held.get("_reconnect_in_progress"):
        return None
    return held.get("_websocket") or held.get("_client") or held.get("_speech_synthesizer")


async def reconnect(tts: Any) -> None:
    await tts._disconnect()
    await tts._connect()


def reconnect_on_update(tts: Any) -> None:
    """Deepgram on SageMaker takes a new voice only when it connects, which would be at a reset."""
    update = tts._update_settings

    async def applied(delta: object) -> Any:
        if changed := await update(delta):
            await reconnect(tts)
        return changed

    tts._update_settings = applied


async def stop_azure(tts: Any) -> None:
    """Its SDK puts the audio of all requests in one queue, with something else after each."""
    await asyncio.to_thread(tts._speech_synthesizer.stop_speaking_async().get)
    with suppress(TimeoutError):  # an interruption has emptied the queue already
        async with asyncio.timeout(_AZURE_STOP):
            while isinstance(await tts._audio_queue.get(), bytes):
                pass
    tts._reset_state()


def has_inline_options(tts: Any) -> bool:
    """Rime's `INLINE_SPEED` and `PRONOUNCE` leave them for the next message."""
    return bool(tts._extra_msg_fields)


def raise_error_lines(tts: Any) -> None:
    """Inworld over HTTP would skip an error in its stream, and end as if the audio were whole."""
    process = tts._process_streaming_response

    def checked(response: Any, context_id: str) -> Any:
        async def chunks() -> AsyncIterator[bytes]:
            line = b""
            async for chunk in response.content.iter_any():
                yield chunk
                if _ERROR_LINE.search(line := line + chunk):
                    raise ProviderError("Inworld reported an error in the middle of its audio")
                line = line.rpartition(b"\n")[2]

        return process(SimpleNamespace(content=SimpleNamespace(iter_any=chunks)), context_id)

    tts._process_streaming_response = checked
