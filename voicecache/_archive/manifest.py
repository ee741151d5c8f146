"""The lines of an archive's manifest. None depends on the secret, or names a subject."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, TypeAdapter, model_validator

from voicecache._guesses.phrases import MAX_COUNT, MAX_KNOWN
from voicecache._model.context import MAX_ITEMS, MAX_NAME, canonical_locale
from voicecache._speech.text.normalisation import MAX_TEXT
from voicecache.ports import AudioFormat

FORMAT = 1

Name = Annotated[str, Field(max_length=MAX_NAME, pattern=r"\S")]
Text = Annotated[str, Field(max_length=MAX_TEXT, pattern=r"\S")]
Locale = Annotated[str, AfterValidator(canonical_locale)]
UnixTime = Annotated[float, Field(ge=0, le=2**35)]
Seconds = Annotated[float, Field(ge=-86400, le=86400)]


class _Line(BaseModel):
    model_config = ConfigDict(
        frozen=True, extra="forbid", strict=True, allow_inf_nan=False, hide_input_in_errors=True
    )


class File(_Line):
    name: Annotated[str, Field(pattern=r"^[a-z]{1,16}/[0-9]{1,9}\.[a-z0-9]{1,4}$")]
    sha256: Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class Version(_Line, extra="ignore"):
    """What the first line has in every format."""

    voicecache: int


class Header(Version, extra="forbid"):
    tenant: Name
    exported: Annotated[str, Field(max_length=64)]


class ClipLine(_Line):
    """A clip of shared speech, with all that its key is made from."""

    kind: Literal["clip"] = "clip"
    text: Text
    voice: Name
    locale: Locale
    #: Keys tell 1, 1.0 and true apart, and so does JSON.
    voice_settings: Annotated[dict[Name, str | bool | int | float], Field(max_length=MAX_ITEMS)]
    policy_revision: Name
    revision: Name
    rate: int
    encoding: Literal["pcm16", "mulaw"]
    pinned: bool
    uses: Annotated[int, Field(ge=0, lt=2**53)]
    last_used: UnixTime | None = None
    #: It was spoken for other words, which may be private and so are not here.
    rewritten: bool = False
    #: For each timed word: the offset of its end in the text, and when it starts and ends.
    words: list[tuple[Annotated[int, Field(ge=0)], Seconds, Seconds]]
    file: File

    @property
    def format(self) -> AudioFormat:
        return AudioFormat(self.rate, self.encoding)

    @model_validator(mode="after")
    def _words_fit_the_text(self) -> Self:
        offsets = [*(word[0] for word in self.words), len(self.text)]
        if offsets != sorted(offsets):
            raise ValueError("the word times do not follow the text")
        return self


class PinLine(_Line):
    """A pin without a voice or a locale is for every one."""

    kind: Literal["pin"] = "pin"
    text: Text
    voice: Name | None = None
    locale: Locale | None = None
    say: Annotated[str, Field(max_length=MAX_TEXT)] = ""
    recording: File | None = None


class AnswersLine(_Line):
    kind: Literal["answers"] = "answers"
    locale: Locale
    dialogue_state: Name
    file: File


class WithdrawalLine(_Line):
    kind: Literal["withdrawal"] = "withdrawal"
    fingerprint: Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
    until: UnixTime


class GuessesLine(_Line):
    kind: Literal["guesses"] = "guesses"
    locale: Locale
    stride: Annotated[float, Field(gt=0, le=MAX_TEXT)]
    #: With their counts. A leading space marks a whole utterance, and the rest are endings.
    phrases: Annotated[
        dict[
            Annotated[str, Field(max_length=1024, pattern=r"^ ?[^ ]+( [^ ]+){0,15}$")],
            Annotated[float, Field(gt=0, le=2 * MAX_COUNT)],
        ],
        Field(max_length=MAX_KNOWN),
    ]
    #: `Guesser.model`, little-endian.
    model: File


Record = ClipLine | PinLine | AnswersLine | WithdrawalLine | GuessesLine
RECORD: TypeAdapter[Record] = TypeAdapter(Annotated[Record, Field(discriminator="kind")])
