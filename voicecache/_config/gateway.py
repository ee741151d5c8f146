"""The gateway's fields, which stand at the top level of the configuration."""

from typing import Annotated

from pydantic import Field

from voicecache._config.section import Name, Section


class Principal(Section):
    key_sha256: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{64}$", repr=False)]
    tenant: Annotated[Name, Field(repr=False)]
    subject: Annotated[Name, Field(repr=False)]


class GatewayFields(Section):
    listen: str = "127.0.0.1:8400"
    principals: tuple[Principal, ...] = ()
