"""What a plugin is set to, as plain JSON for a key.

LiveKit has no public way to ask a plugin for its voice or its temperature. Its plugins keep them
in `_opts`. Where that is absent, nothing is guessed.
"""

from collections.abc import Callable, Mapping
from typing import Any

from livekit.agents import NotGiven, llm, tokenize, tts

from voicecache.runtimes._attributes import Unreadable, options_of, outline, plain
from voicecache.runtimes.livekit._internals import held_options, socket_url

Options = Callable[[], Mapping[str, object]]

_OPERATIONAL = {
    "conn_options",
    "metadata",
    "prompt_cache_key",
    "safety_identifier",
    "service_tier",
    "store",
    "user",
}
#: By plugin: attributes that are named after its parameters, and do not shape its output. Google's
#: makes its client on first use.
_UNKEYED = {
    "livekit.plugins.google.tts.TTS": {
        "_client",
        "_credentials",
        "_credentials_file",
        "_credentials_info",
    }
}


def describe(plugin: tts.TTS[Any] | llm.LLM[Any], options: Options | None) -> dict[str, Any]:
    """The plugin and its options as they are now."""
    held = held_options(plugin) if options is None else options()
    fields = None if held is None else strictly_plain(held)
    if not isinstance(fields, dict):
        raise Unreadable("its options cannot be read; pass options=, a function that returns them")
    names = [plugin.label, plugin.provider, plugin.model]
    if options is not None:
        return {"plugin": names, "options": fields}
    fields = {name: it for name, it in fields.items() if name not in _OPERATIONAL}
    unkeyed = {"_opts", *_OPERATIONAL, *(f"_{it}" for it in _OPERATIONAL)}
    kinds = (f"{kind.__module__}.{kind.__name__}" for kind in type(plugin).__mro__)
    beside = options_of(plugin, but=unkeyed.union(*(_UNKEYED.get(it, ()) for it in kinds)))
    described = {"plugin": names, "options": fields, "beside": beside}
    if isinstance(plugin, llm.LLM) and (url := socket_url(plugin)):
        described["socket"] = url
    return described


def strictly_plain(value: object) -> object:
    return plain(value, _refuse)


def _refuse(value: object) -> object:
    if isinstance(value, NotGiven | tokenize.SentenceTokenizer | tokenize.WordTokenizer):
        return outline(value)
    kind: Any = type(value)
    if type(kind).__module__ == "proto.message":  # Google's
        return strictly_plain(kind.to_dict(value))
    # Its type alone could leave out what makes two voices differ.
    raise Unreadable(
        f"one of its options is a {type(value).__name__}; "
        "pass options=, a function that returns them as plain data"
    )
