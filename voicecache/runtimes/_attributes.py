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
from collections.abc import Callable, Collection, Mapping

from pydantic import BaseModel

_CREDENTIALS = {"api_key", "api_secret", "api_token", "access_token", "auth_token", "password"}
_MAX_DEPTH = 16


def outline(value: object) -> object:
    """All that is keyed of an object that is not data, such as a client or a loaded model."""
    return {"type": type(value).__name__, "endpoint": str(getattr(value, "base_url", ""))}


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
        return {name: inner(it) for name, it in named if name.lstrip("_") not in _CREDENTIALS}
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
