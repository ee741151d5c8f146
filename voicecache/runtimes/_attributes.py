"""What a runtime's service was built with, as plain JSON for a key.

Neither runtime can be asked for all that shapes a service's output, so its attributes are read.
"""

import dataclasses
import enum
import functools
import hashlib
import inspect
import json
import os
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from pydantic import BaseModel

from voicecache._model.errors import InputError

_CREDENTIAL = re.compile(
    r"(api[-_]?(key|secret|token)|(access|auth|session|security)[-_]token"
    r"|(access|secret|subscription)[-_]key(_id)?|^password)$",
    re.IGNORECASE,
)
#: Headers that name the account, the SDK or a trace. Any other may choose a route or a model.
_OPERATIONAL_HEADER = re.compile(
    r"(authorization|-auth|cookie|(trace|request)-id)$|^x-stainless-"
    r"|^(accept(-encoding)?|connection|content-type|user-agent|x-goog-api-client|traceparent"
    r"|openai-(organization|project))$",
    re.IGNORECASE,
)
_MAX_DEPTH = 16


class Unreadable(InputError):
    """A service's options or request cannot be put into a key."""


def outline(value: object) -> object:
    """All that is keyed of an object that is not data, such as a client or a loaded model."""
    details = {name: it for name, it in _details(value).items() if it}
    return {"type": type(value).__name__, "endpoint": str(getattr(value, "base_url", ""))} | details


def _details(value: Any) -> dict[str, object]:
    """What else decides the answers of the clients and engines that the runtimes use."""
    if hasattr(value, "default_query"):  # OpenAI's SDK, and others from the same generator
        own = getattr(getattr(value, "_client", None), "headers", {})
        query = {name: it for name, it in value.default_query.items() if isinstance(it, str | int)}
        return {"headers": _headers({**own, **value.default_headers}), "query": plain(query)}
    if hasattr(value, "_api_client") and hasattr(value, "vertexai"):  # Google's
        api = value._api_client
        options = api._http_options
        place = [options.base_url, options.api_version, api.project, api.location]
        return {"place": place, "headers": _headers(options.headers), "body": options.extra_body}
    if hasattr(value, "get_config_variable"):  # an AWS session
        urls = sorted(it for it in os.environ.items() if it[0].startswith("AWS_ENDPOINT_URL"))
        return {"region": value.get_config_variable("region"), "urls": urls}
    if hasattr(getattr(value, "config", None), "voices_path"):  # Kokoro
        config = value.config
        return {"files": [_file_digest(config.model_path), _file_digest(config.voices_path)]}
    return {}


def _headers(headers: Mapping[str, object] | None) -> dict[str, str]:
    return {
        name.lower(): it
        for name, it in sorted((headers or {}).items())
        if isinstance(it, str)
        and not (_CREDENTIAL.search(name) or _OPERATIONAL_HEADER.search(name))
    }


def _file_digest(path: str) -> str:
    status = os.stat(path)
    return _read_digest(path, status.st_size, status.st_mtime_ns)


@functools.lru_cache(maxsize=16)
def _read_digest(path: str, *version: int) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def plain(value: object, opaque: Callable[[object], object] = outline, depth: int = 0) -> object:
    """Without credentials, so that a rotated key is no reason for a miss."""
    inner = functools.partial(plain, opaque=opaque, depth=depth + 1)
    if isinstance(value, enum.Enum):
        return inner(value.value)
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float | os.PathLike):
        return repr(value)
    if depth > _MAX_DEPTH:
        return opaque(value)
    if isinstance(value, bytes | bytearray):  # a voice's sample
        return {"sha256": hashlib.sha256(value).hexdigest()}
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    if isinstance(value, set | frozenset):
        return sorted(map(inner, value), key=json.dumps)
    if hasattr(value, "__array_interface__"):  # a voice's embedding
        return inner(value.tobytes())  # type: ignore[attr-defined]
    if isinstance(value, BaseModel):
        value = dict(value)
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = {each.name: getattr(value, each.name, None) for each in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        named = ((str(name), item) for name, item in value.items())
        return {
            name: _headers(it) if name.endswith("headers") and isinstance(it, dict) else inner(it)
            for name, it in named
            if not _CREDENTIAL.search(name.lstrip("_"))
        }
    return opaque(value)


def options_of(service: object, but: Collection[str] = ()) -> object:
    """Its client, and the attributes that are named after parameters of its constructors."""
    names = _parameters(type(service))  # type: ignore[arg-type]
    held = vars(service).items()
    return plain({name: it for name, it in held if name.lstrip("_") in names and name not in but})


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


@functools.lru_cache(maxsize=256)
def _parameters(kind: type) -> frozenset[str]:
    constructors = (vars(each).get("__init__") for each in kind.__mro__)
    signatures = (inspect.signature(it) for it in constructors if inspect.isfunction(it))
    return frozenset({"client", *(name.lstrip("_") for it in signatures for name in it.parameters)})
