"""A tool's arguments as plain JSON, for its key."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import MAX_PREC, Decimal
from decimal import Context as Precision
from functools import partial

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from voicecache._model.errors import InputError
from voicecache._model.keys import encode


@dataclass(frozen=True, slots=True)
class Validated:
    """Arguments whose types are settled, so that a default of 30 and a given 30.0 are equal."""

    arguments: object


def keyed_arguments(arguments: object) -> object:
    """Names may come in any order. Inside a value, such as a sort order, order may matter."""
    if isinstance(arguments, Mapping):
        arguments = dict(sorted(arguments.items(), key=lambda pair: str(pair[0])))
    return keyable(arguments, keep_order=True)


def keyable(value: object, *, keep_order: bool = False, validated: bool = False) -> object:
    """All that the tool sees. `model_dump` would mask secrets and drop excluded fields."""
    inner = partial(keyable, keep_order=keep_order, validated=validated)
    if isinstance(value, Validated):
        return inner(value.arguments, validated=True)
    if validated and isinstance(value, float) and value.is_integer():
        return int(value)
    if validated and isinstance(value, Decimal):
        return str(value.normalize(Precision(prec=MAX_PREC)))
    if isinstance(value, BaseModel):
        return {"type": type(value).__name__, "fields": inner(dict(value))}
    if dataclasses.is_dataclass(value):
        fields = {each.name: getattr(value, each.name) for each in dataclasses.fields(value)}
        return {"type": type(value).__name__, "fields": inner(fields)}
    if isinstance(value, Iterator):
        raise InputError("tool arguments hold an iterator, which keying would use up: use a list")
    if reveal := getattr(value, "get_secret_value", None):
        value = reveal()
    if isinstance(value, Mapping):
        pairs = [(inner(name), inner(item)) for name, item in value.items()]
        return {"map": pairs if keep_order else sorted(pairs, key=lambda pair: encode(pair[0]))}
    if isinstance(value, set | frozenset):
        return {"set": sorted(map(inner, value), key=encode)}
    if isinstance(value, list | tuple):
        return [inner(item) for item in value]
    try:
        return to_jsonable_python(value, bytes_mode="base64")
    except ValueError:
        raise InputError(f"tool arguments hold {type(value).__name__}, which is not JSON") from None
