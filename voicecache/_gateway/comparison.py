"""A proxied request in the parts that the cause of a miss can name."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from voicecache._fills.causes import Describe
from voicecache._fills.requests import model_parts, speech_parts
from voicecache._fills.traces import Request
from voicecache._gateway.exchange import Exchange
from voicecache._model.context import Context
from voicecache._openai.events import parsed
from voicecache._openai.requests import END_USER, FORM, is_operational, without_call_ids
from voicecache._openai.responses import input_items

#: A body is parsed again on the event loop, and held until then.
MAX_COMPARED = 2**17
_FORMAT = ("response_format", "sample_rate", "stream_format")


def describer(context: Context, exchange: Exchange) -> Describe:
    if not exchange.keys or len(exchange.body) > MAX_COMPARED:
        return lambda: None
    upstream = exchange.upstream.identity
    if exchange.kind == "speech":
        return partial(_speech, context, upstream, exchange.body)
    return lambda: model_parts(context, upstream, as_chat(parsed(exchange.body)), exchange.text)


def as_chat(fields: Mapping[str, Any]) -> dict[str, Any]:
    """A request for either of a model's routes, with `messages`, and only what is keyed."""
    keyed = {name: it for name, it in _keyed(fields).items() if name not in (*FORM, "input")}
    if "messages" in fields:
        return keyed | {"messages": without_call_ids(fields["messages"])}
    return keyed | {"messages": without_call_ids(input_items(fields), ("id", "call_id"))}


def _speech(context: Context, upstream: object, body: bytes) -> Request:
    fields = _keyed(parsed(body))
    text, model = fields.pop("input"), fields.pop("model")
    rate = [fields.pop(name, None) for name in _FORMAT]
    settings = {name: it for name, it in fields.items() if name not in ("voice", "language")}
    return speech_parts(
        context, text, fields, rate=rate, revision=[upstream, model], voice_settings=settings
    )


def _keyed(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {it: fields[it] for it in sorted(fields) if not (is_operational(it) or it in END_USER)}
