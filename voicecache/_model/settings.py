"""Every tunable of the caches and of playback, with its default."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, field_validator
from pydantic_core import ErrorDetails

from voicecache._model.errors import InputError

Seconds = Annotated[float, Field(gt=0, le=10 * 365 * 86400)]
Count = Annotated[int, Field(ge=1)]
Price = Annotated[float, Field(ge=0, lt=1e12)]


def describe(error: ValidationError) -> str:
    """Name each wrong field and why, without the value: pydantic's own text echoes input."""
    return "; ".join(map(_described, error.errors(include_input=False)[:5]))


def _described(item: ErrorDetails) -> str:
    place = ".".join(map(str, item["loc"]))
    cause = item.get("ctx", {}).get("error")
    if isinstance(cause, _WrongSettings):
        return "; ".join(f"{place}.{each}" for each in str(cause).split("; "))
    why = "unknown field" if item["type"] == "extra_forbidden" else cause or item["msg"]
    return f"{place or 'value'}: {why}"


class _WrongSettings(InputError):
    """Its message already names the fields."""


class Settings(BaseModel):
    """Lifetimes, limits and deadlines. Times are in seconds."""

    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    response_ttl: Seconds = 3600
    speech_ttl: Seconds = 7 * 86400
    #: Distinct subjects who must be told a generated piece before the tenant shares it.
    #: 0 never shares generated speech.
    share_after: Annotated[int, Field(ge=0, le=100)] = 3
    #: False keeps every entry with its subject, whatever the application declares.
    sharing: bool = True
    #: False reuses whole sentences only.
    clauses: bool = True
    head_start: bool = True

    #: The extra model requests allowed for each real one, to prepare replies before their turns.
    ahead: Annotated[float, Field(ge=0, le=10)] = 0
    #: By language, the plain ways to say yes and no that replace the built-in lists.
    plain_yes: dict[str, tuple[str, ...]] = {}
    plain_no: dict[str, tuple[str, ...]] = {}

    #: False neither looks for the causes of misses nor keeps the records that show them.
    causes: bool = True
    #: False counts no savings.
    savings: bool = True
    #: For a million characters of speech, and a million tokens into and out of the model.
    speech_price: Price | None = None
    input_price: Price | None = None
    output_price: Price | None = None

    #: The cap of a memory or SQLite store.
    store_bytes: Count = 512 * 2**20
    #: The cap of the entries that each process holds ready to play.
    memory_bytes: Annotated[int, Field(ge=0)] = 64 * 2**20
    #: The longest that a process serves from memory without hearing from the store.
    purge_bound: Seconds = 1.0
    #: The deadline of one store read. Unset, it suits the store.
    lookup_timeout: Seconds | None = None

    provider_concurrency: Count = 256
    #: The fraction of a provider's slots and queue that one tenant may take.
    tenant_share: Annotated[float, Field(gt=0, le=1)] = 0.75
    queue_length: Annotated[int, Field(ge=0)] = 1024
    queue_timeout: Seconds = 2.0
    #: The longest that a provider may stay silent.
    provider_timeout: Seconds = 30.0

    #: Pieces of speech prepared beyond the one that is playing.
    look_ahead: Count = 3
    #: Audio submitted ahead of the caller's ear.
    lead: Annotated[float, Field(ge=0.04)] = 0.2
    #: The longest wait for a sink: for room, for a clear, or for the end of playout.
    sink_timeout: Seconds = 3.0

    @field_validator("*", mode="before")
    @classmethod
    def _no_flag_for_a_number(cls, value: object, info: ValidationInfo) -> object:
        # `share_after = true` would mean 1, and share what a single caller was told.
        if (
            isinstance(value, bool)
            and cls.model_fields[str(info.field_name)].annotation is not bool
        ):
            raise ValueError("must be a number")
        return value

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise _WrongSettings(describe(error)) from None
