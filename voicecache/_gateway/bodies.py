"""Request bodies: bounded, parsed, and written again so that the upstream sees what is keyed."""

import asyncio
import hashlib
import json
from collections.abc import Collection, Mapping
from typing import Any

from aiohttp import web
from pydantic import BaseModel, ConfigDict, ValidationError
from pydantic_core import from_json

from voicecache._gateway.problems import Problem
from voicecache._model.outcomes import Sharing

READ_TIMEOUT = 30.0
#: Fields in which a client names its end user.
END_USER = frozenset({"user", "safety_identifier"})
#: Fields that say how to log or bill, and cannot change an answer.
OPERATIONAL = frozenset({"metadata", "store", "service_tier"})

_encoder = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False, allow_nan=False)


class Shape(BaseModel):
    """The fields that the gateway checks. All others are the upstream's business."""

    model_config = ConfigDict(strict=True, extra="ignore")


async def read_fields(request: web.Request, limit: int, shape: type[Shape]) -> dict[str, Any]:
    try:
        fields = from_json(await _read(request, limit), allow_inf_nan=False)
    except ValueError as error:
        raise Problem(400, "invalid_json", f"the body is not valid JSON: {error}") from None
    if not isinstance(fields, dict):
        raise Problem(400, "invalid_json", "the body must be a JSON object")
    try:
        shape.model_validate(fields)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = ".".join(map(str, first["loc"]))
        raise Problem(400, "invalid_field", f"{place}: {first['msg']}", place) from None
    return fields


def to_json(value: object) -> bytes:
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
        if name not in OPERATIONAL
        and (name not in END_USER or (private and fields[name] is not None))
        and name not in also_operational
        and not name.startswith("prompt_cache_")
    ]
    return hashlib.sha256(to_json(keyed)).hexdigest()


async def _read(request: web.Request, limit: int) -> bytearray:
    body = bytearray()
    if (request.content_length or 0) <= limit:
        try:
            async with asyncio.timeout(READ_TIMEOUT):
                while len(body) <= limit:
                    if not (data := await request.content.readany()):
                        return body
                    body += data
        except TimeoutError:
            raise Problem(408, "request_timeout", "the body took too long to arrive") from None
        except web.RequestPayloadError:
            raise Problem(400, "invalid_request", "the body's encoding is broken") from None
    raise Problem(413, "request_too_large", f"the body is larger than {limit} bytes")
