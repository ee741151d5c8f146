"""Request bodies: bounded, parsed, and written again so that the upstream sees what is keyed."""

import asyncio
import hashlib
import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import pydantic_core
from aiohttp import web
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import from_json

from voicecache._gateway.admission import Reservation
from voicecache._gateway.problems import Problem
from voicecache._model.outcomes import Sharing
from voicecache._openai.requests import END_USER, is_operational

READ_TIMEOUT = 30.0
#: A call of 2,000 messages with 128 large tool schemas has about 40,000.
MAX_VALUES = 100_000
MAX_DIGITS = 100_000
MAX_FIELDS = 256
SCAN_BYTES = 64 * 1024
#: One of these comes before each value in an array or an object.
_OPENERS = b",[{"

_encoder = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, allow_nan=False)


class Shape(BaseModel):
    """The fields that the gateway checks. All others are the upstream's business."""

    model_config = ConfigDict(strict=True, extra="ignore")


async def read_body(request: web.Request, limit: int, reservation: Reservation | None) -> bytes:
    """A declared length is reserved at once, so that many uploads do not all fail half way."""
    if (request.content_length or 0) > limit:
        raise _too_large(f"{limit} bytes")
    if reservation:
        reservation.hold(request.content_length or 0)
    chunks, size = [], 0
    try:
        async with asyncio.timeout(READ_TIMEOUT):
            async for data in request.content.iter_any():
                chunks.append(data)
                size += len(data)
                if size > limit:
                    raise _too_large(f"{limit} bytes")
                if reservation and size > reservation.memory.size:
                    reservation.hold(size - reservation.memory.size)
    except TimeoutError:
        raise Problem(408, "request_timeout", "the body took too long to arrive") from None
    except web.RequestPayloadError:
        raise Problem(400, "invalid_request", "the body's encoding is broken") from None
    return b"".join(chunks)


def is_large(body: bytes) -> bool:
    """Whether parsing and keying it may take more than a few milliseconds."""
    return len(body) > 128 * 1024 or _count(body, _OPENERS) > 5000


def count_values(body: bytes, step: int = SCAN_BYTES) -> Iterator[int]:
    """Count the values in JSON without building them, and refuse too many.

    A parsed `{}` is twenty times its size, and a number costs time by its digits. The running
    count is yielded after each `step` bytes, where the caller may pause.
    """
    values = digits = 0
    in_string, escape = False, b""
    for at in range(0, len(body), step):
        piece = escape + body[at : at + step]
        if b"\\" in piece:
            piece = piece.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        escape = b"\\" if piece.endswith(b"\\") else b""
        # With the escaped quotes gone, the parts are inside and outside of strings by turns.
        parts = piece.split(b'"')
        syntax = b"".join(parts[in_string::2])
        in_string ^= len(parts) % 2 == 0
        values += _count(syntax, _OPENERS)
        digits += _count(syntax, b"0123456789")
        if values > MAX_VALUES:
            raise _too_large(f"{MAX_VALUES} JSON values")
        if digits > MAX_DIGITS:
            raise _too_large(f"{MAX_DIGITS} digits in its numbers")
        yield values


def parse_fields(body: bytes, shape: type[Shape]) -> dict[str, Any]:
    try:
        fields = from_json(body, allow_inf_nan=False)
    except ValueError as error:
        raise Problem(400, "invalid_json", f"the body is not valid JSON: {error}") from None
    if not isinstance(fields, dict):
        raise Problem(400, "invalid_json", "the body must be a JSON object")
    if len(fields) > MAX_FIELDS:
        raise _too_large(f"{MAX_FIELDS} fields")
    try:
        shape.model_validate(fields)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(map(str, first["loc"]))
        raise Problem(400, "invalid_field", f"{place}: {first['msg']}", place) from None
    return fields


def to_json(value: object) -> bytes:
    # Ten times as fast as `_exact_json` on long text, but it would write 1e999 as Infinity.
    encoded = pydantic_core.to_json(value, inf_nan_mode="constants")
    return _exact_json(value) if b"Infinity" in encoded else encoded


def _exact_json(value: object) -> bytes:
    """Stored keys depend on how this spells each number."""
    try:
        return _encoder.encode(value).encode()
    except ValueError:
        raise Problem(400, "invalid_json", "a number in the body is out of range") from None


def fingerprint(
    fields: Mapping[str, Any], sharing: Sharing, also_operational: Collection[str] = ()
) -> str:
    """A digest of all that can change the answer. Only the order of the top level is ignored.

    An end user divides a subject's private entries, but never becomes a subject: any client can
    write any name into a body.
    """
    private = sharing is not Sharing.TENANT
    keyed = [
        (name, fields[name])
        for name in sorted(fields)
        if not is_operational(name)
        and (name not in END_USER or (private and fields[name] is not None))
        and name not in also_operational
    ]
    return hashlib.sha256(_exact_json(keyed)).hexdigest()


def _too_large(limit: str) -> Problem:
    return Problem(413, "request_too_large", f"the body has more than {limit}")


def _count(data: bytes, wanted: bytes) -> int:
    return len(data) - len(data.translate(None, wanted))
