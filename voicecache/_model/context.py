"""Who is calling and under which rules: the snapshot that every key and gate starts from."""

import dataclasses
import math
import re
import secrets
from collections.abc import Iterable, Mapping
from typing import Any, Self

from voicecache._model.errors import InputError

Scalar = str | int | float | bool

MAX_NAME = 512
MAX_ITEMS = 1024

_LOCALE = re.compile(
    r"([a-z]{2,3}(?:-[a-z]{3})?)(-[a-z]{4})?(-(?:[a-z]{2}|[0-9]{3}))?((?:-[a-z0-9]{1,8})*)"
)


@dataclasses.dataclass(frozen=True, slots=True, init=False, repr=False)
class Context:
    """An immutable snapshot of a caller, built from your server's own authentication.

    `permissions` may be empty but must be given. An `anonymous` caller hears shared speech but does
    not count toward sharing, and its private entries belong to its `call`, whatever the subject.
    Each anonymous context is a call of its own unless `call` is given.
    """

    tenant: str
    subject: str
    permissions: frozenset[str]
    locale: str
    voice: str
    policy_revision: str
    source_revision: str
    voice_settings: tuple[tuple[str, Scalar], ...]
    anonymous: bool
    #: Empty for a known subject. An authority need not tell calls apart, so it is not compared.
    call: str = dataclasses.field(compare=False)

    def __init__(
        self,
        *,
        tenant: str,
        subject: str,
        permissions: Iterable[str],
        locale: str,
        voice: str,
        policy_revision: str,
        source_revision: str,
        voice_settings: Mapping[str, Scalar] | Iterable[tuple[str, Scalar]] = (),
        anonymous: bool = False,
        call: str = "",
    ) -> None:
        if not isinstance(anonymous, bool):
            raise InputError("anonymous must be True or False")
        fields = {
            "tenant": checked_name("tenant", tenant),
            "subject": checked_name("subject", subject),
            "permissions": frozenset(checked_names("permissions", permissions)),
            "locale": canonical_locale(locale),
            "voice": checked_name("voice", voice),
            "policy_revision": checked_name("policy_revision", policy_revision),
            "source_revision": checked_name("source_revision", source_revision),
            "voice_settings": _checked_settings(voice_settings),
            "anonymous": anonymous,
            "call": checked_name("call", call or new_call()) if anonymous else "",
        }
        for name, value in fields.items():
            object.__setattr__(self, name, value)

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed, and validated. It does not inherit `call`."""
        return dataclasses.replace(self, **{"call": "", **changes})

    def __hash__(self) -> int:
        # A lease is found by its context before every frame, and two fields tell callers apart.
        return hash(self.subject) ^ hash(self.tenant)

    def __repr__(self) -> str:
        return f"Context(locale={self.locale!r}, policy_revision={self.policy_revision!r}, ...)"


def new_call() -> str:
    return secrets.token_hex(16)


def in_call(context: object, call: str) -> Context:
    """The context as a host uses it. An application may give the same one to many calls."""
    context = checked_context(context)
    return context.replace(call=call) if context.anonymous else context


def checked_context(context: object) -> Context:
    if not isinstance(context, Context):
        raise InputError(f"context must be a Context, not {type(context).__name__}")
    return context


def checked_name(field: str, value: object) -> str:
    """An identifier or a revision. It is compared exactly, so it is never trimmed or folded."""
    if not isinstance(value, str):
        raise InputError(f"{field} must be a string, not {type(value).__name__}")
    if not value.strip():
        raise InputError(f"{field} must not be empty")
    if len(value) > MAX_NAME:
        raise InputError(f"{field} is longer than {MAX_NAME} characters")
    return str.__str__(value)


def checked_names(field: str, values: object) -> tuple[str, ...]:
    # A mapping is refused because {"admin": False} would iterate as a grant of "admin".
    if isinstance(values, str | bytes | Mapping) or not isinstance(values, Iterable):
        raise InputError(f"{field} must be a list or set of strings, not {type(values).__name__}")
    names: list[str] = []
    for value in values:
        if len(names) == MAX_ITEMS:
            raise InputError(f"{field} has more than {MAX_ITEMS} items")
        names.append(checked_name(f"each of {field}", value))
    return tuple(names)


def canonical_locale(locale: object) -> str:
    """Fix the separator and letter case of a language tag, and keep every subtag."""
    match = _LOCALE.fullmatch(checked_name("locale", locale).replace("_", "-").lower())
    if match is None:
        raise InputError("locale must be a language tag such as en-US or zh-Hant-TW")
    language, script, region, rest = match.groups("")
    return language + script.title() + region.upper() + rest


def _checked_settings(settings: Any) -> tuple[tuple[str, Scalar], ...]:
    try:
        copied = dict(settings)
    except (TypeError, ValueError):
        raise InputError("voice_settings must be a mapping") from None
    checked_names("voice_settings", list(copied))
    for name, value in copied.items():
        if not isinstance(value, Scalar) or (isinstance(value, float) and not math.isfinite(value)):
            raise InputError(f"voice_settings[{name!r}] must be a string, a number or a boolean")
    return tuple(sorted(copied.items()))
