"""The gateway's fields, which stand at the top level of the configuration."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Self

from pydantic import (
    AfterValidator,
    Field,
    SecretStr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from voicecache._config.providers import ForwardedSection
from voicecache._config.section import ConfigName, Located, Section
from voicecache._model.context import MAX_ITEMS, Context, canonical_locale


def split_address(listen: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([^\]\s]+)\]|([^:/\s]+)):([0-9]{1,5})", listen)
    if match is None or int(match[3]) > 65535:
        raise ValueError("must be HOST:PORT, such as 127.0.0.1:8400")
    return match[1] or match[2], int(match[3])


def _shaped(pattern: str, wanted: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"must be {wanted}")
        return text

    return AfterValidator(check)


def _require_distinct(values: Iterable[str], field: str) -> None:
    places: dict[str, int] = {}
    for place, value in enumerate(values):
        if places.setdefault(value, place) != place:
            raise ValueError(f"entries {places[value]} and {place} have the same {field}")


Reference = Annotated[str, _shaped(r"\w+(\.\w+)*:\w+(\.\w+)*", "module:function")]
AccountSid = Annotated[str, _shaped(r"AC[0-9a-fA-F]{32}", "AC and 32 hex digits")]
Secret = Annotated[SecretStr, Field(min_length=1)]
BrowserOrigin = Annotated[
    str,
    _shaped(r"https?://[^/*\s]+/?", "an origin, such as https://app.example.com"),
    AfterValidator(lambda origin: origin.lower().removesuffix("/")),
]
KeyDigest = Annotated[
    str,
    _shaped(r"[0-9a-fA-F]{64}", "64 hex digits; `voicecache key` makes a key and its digest"),
    AfterValidator(str.lower),
    Field(repr=False),
]


class Party(Section):
    """What a context is made from."""

    tenant: Annotated[ConfigName, Field(repr=False)]
    permissions: Annotated[tuple[ConfigName, ...], Field(max_length=MAX_ITEMS)] = ()
    locale: Annotated[str, AfterValidator(canonical_locale)] = "en-US"
    voice: ConfigName | None = None
    policy_revision: ConfigName = "1"
    source_revision: ConfigName = "1"

    def context(self, subject: str, voice: str, *, anonymous: bool = False) -> Context:
        return Context(
            tenant=self.tenant,
            subject=subject,
            permissions=self.permissions,
            locale=self.locale,
            voice=self.voice or voice,
            policy_revision=self.policy_revision,
            source_revision=self.source_revision,
            anonymous=anonymous,
        )


class PrincipalSection(Party):
    key_sha256: KeyDigest
    subject: Annotated[ConfigName, Field(repr=False)]
    may_name_subject: bool = False
    may_share: bool = False
    #: Unset, it may if the gateway has no other tenant, whose traffic the totals would show.
    may_read_metrics: bool | None = None
    #: The tools that change nothing, so that a reply which only calls these may be stored.
    read_tools: Annotated[frozenset[ConfigName], Field(max_length=MAX_ITEMS)] = frozenset()
    #: Misses and calls that may be open at once. As many hits may be too.
    concurrency: Annotated[int, Field(ge=1)] = 512


class AdminSection(Section):
    """A key for its tenants' phrases and savings, and for nothing else."""

    key_sha256: KeyDigest
    tenants: Annotated[tuple[ConfigName, ...], Field(min_length=1, repr=False)]


class ConversationSection(Section):
    agent: Reference
    voice: ConfigName
    #: Where the modules that references name are looked for first.
    folder: Located = Field(default=Path(), validate_default=True)
    greeting: Annotated[str, Field(pattern=r"\S", max_length=4096)] | None = None
    converse: Reference | None = None
    origins: tuple[BrowserOrigin, ...] = ()


class VapiSection(Section):
    #: For a request that names no voice, under a key that names none.
    voice: ConfigName
    #: Takes the place of `[speech]`.
    synthesizer: Reference | None = None
    folder: Located = Field(default=Path(), validate_default=True)


class PhoneNumber(Party):
    number: Annotated[
        str, _shaped(r"\+[0-9]{3,15}", "a + and digits, such as +15555550100"), Field(repr=False)
    ]
    #: The subaccount that owns it.
    account_sid: AccountSid | None = None


class _TwilioAccount(Section):
    auth_token: Secret
    shared_keys: tuple[Secret, ...] = ()

    @property
    def secrets(self) -> list[str]:
        return [each.get_secret_value() for each in (self.auth_token, *self.shared_keys)]


class Subaccount(_TwilioAccount):
    account_sid: AccountSid


class TwilioSection(_TwilioAccount):
    url: Annotated[str, _shaped(r"https://[^?#@\s]+", "an https URL without a query")]
    converse: Reference
    numbers: tuple[PhoneNumber, ...] = ()
    subaccounts: tuple[Subaccount, ...] = ()

    @field_validator("numbers")
    @classmethod
    def _distinct(cls, numbers: tuple[PhoneNumber, ...]) -> tuple[PhoneNumber, ...]:
        _require_distinct((each.number for each in numbers), "number")
        return numbers

    @model_validator(mode="after")
    def _subaccounts_are_known(self) -> Self:
        sids = [each.account_sid for each in self.subaccounts]
        _require_distinct(sids, "account_sid")
        if not {each.account_sid for each in self.numbers} <= {None, *sids}:
            raise ValueError("a number's account_sid must be that of one of the subaccounts")
        return self


class GatewayFields(Section):
    listen: str = "127.0.0.1:8400"
    principals: tuple[PrincipalSection, ...] = ()
    admins: tuple[AdminSection, ...] = ()
    conversation: ConversationSection | None = None
    twilio: TwilioSection | None = None
    vapi: VapiSection | None = None
    transcription: ForwardedSection | None = None
    embeddings: ForwardedSection | None = None
    max_body: Annotated[int, Field(ge=1024, le=64 * 2**20)] = 4 * 2**20
    #: Bytes held for each of three uses: waiting misses, answers to be stored, and all else.
    max_buffered: Annotated[int, Field(ge=2**20)] = 64 * 2**20
    #: Misses and calls that may be open at once, over all principals. As many hits may be too.
    concurrency: Annotated[int, Field(ge=1)] = 4096
    drain_timeout: Annotated[float, Field(ge=0)] = 25.0

    @property
    def tenants(self) -> set[str]:
        numbers = self.twilio.numbers if self.twilio else ()
        return {party.tenant for party in (*self.principals, *numbers)}

    @field_validator("listen")
    @classmethod
    def _is_an_address(cls, listen: str) -> str:
        split_address(listen)
        return listen

    @field_validator("principals")
    @classmethod
    def _distinct(cls, principals: tuple[PrincipalSection, ...]) -> tuple[PrincipalSection, ...]:
        _require_distinct((each.key_sha256 for each in principals), "key_sha256")
        return principals

    @field_validator("admins")
    @classmethod
    def _keys_of_their_own(
        cls, admins: tuple[AdminSection, ...], info: ValidationInfo
    ) -> tuple[AdminSection, ...]:
        _require_distinct((each.key_sha256 for each in admins), "key_sha256")
        callers = {each.key_sha256 for each in info.data.get("principals", ())}
        if any(each.key_sha256 in callers for each in admins):
            raise ValueError("a principal's key cannot be an admin key too")
        return admins

    @model_validator(mode="after")
    def _calls_have_an_agent(self) -> Self:
        if self.twilio is not None and self.conversation is None:
            raise ValueError("[twilio] needs a [conversation] table, which names the agent")
        return self
