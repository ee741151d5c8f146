"""What you implement to plug in a model, a voice, an authority, an output or a store.

Each port is a protocol, so there is nothing to inherit. `voicecache.testing` has contract checks.
"""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol, runtime_checkable

from voicecache._model.context import Context, Scalar
from voicecache._model.errors import InputError
from voicecache._model.outcomes import Verdict

__all__ = [
    "Audio",
    "AudioFormat",
    "Authority",
    "Done",
    "Key",
    "Message",
    "ModelRequest",
    "Receipts",
    "Responder",
    "Scannable",
    "Selector",
    "Sink",
    "SpeechRequest",
    "Store",
    "StreamingSynthesizer",
    "Synthesizer",
    "ToolCall",
    "ToolContract",
    "Usage",
    "Word",
]


@dataclass(frozen=True, slots=True, kw_only=True)
class Done:
    """A provider's last item. A stream that ends without it has failed.

    `truncated` marks a reply cut by a token limit or a filter: it is spoken but not stored.
    `storable=False` marks one that is whole, and is acted on, but is unfit to serve again.
    `tokens` is what the step cost, if known, and is counted as saved on each reuse.
    """

    truncated: bool = False
    storable: bool = True
    tokens: int = 0
    #: What a truncated reply had begun to propose. The model is told that it did not run.
    dropped: tuple["ToolCall", ...] = field(default=(), compare=False, repr=False)


# Speech


@dataclass(frozen=True, slots=True)
class AudioFormat:
    """Mono audio: 16-bit little-endian PCM at 8 to 48 kHz, or mu-law at 8 kHz."""

    rate: int
    encoding: Literal["pcm16", "mulaw"] = "pcm16"

    def __post_init__(self) -> None:
        if self.encoding not in ("pcm16", "mulaw"):
            raise InputError("encoding must be 'pcm16' or 'mulaw'")
        if not isinstance(self.rate, int) or not 8000 <= self.rate <= 48000:
            raise InputError("rate must be a whole number from 8000 to 48000")
        if self.encoding == "mulaw" and self.rate != 8000:
            raise InputError("mu-law audio must have a rate of 8000")

    @property
    def sample_bytes(self) -> int:
        return 2 if self.encoding == "pcm16" else 1

    @property
    def bytes_per_second(self) -> int:
        return self.rate * self.sample_bytes


@dataclass(frozen=True, slots=True)
class Audio:
    """A chunk of any size. A stream may be a file, such as WAV, which then overrides `format`."""

    data: bytes = field(repr=False)
    format: AudioFormat


@dataclass(frozen=True, slots=True)
class Word:
    """One or more words of the request's text, with seconds from the start of its audio."""

    text: str = field(repr=False)
    start: float
    end: float


@dataclass(frozen=True, slots=True, kw_only=True)
class SpeechRequest:
    """Text to speak. `format` is a wish: other audio is converted.

    `before` and `after` are neighbouring text for prosody. They must never be spoken.
    """

    text: str = field(repr=False)
    locale: str
    voice: str
    format: AudioFormat
    settings: Mapping[str, Scalar] = field(default_factory=dict, repr=False)
    before: str = field(default="", repr=False)
    after: str = field(default="", repr=False)


class Synthesizer(Protocol):
    """Text to speech."""

    @property
    def revision(self) -> str:
        """Changes whenever the same request could sound different."""

    @property
    def word_times(self) -> bool:
        """Whether `synthesize` yields a `Word` for all of the text."""

    def synthesize(self, request: SpeechRequest) -> AsyncIterator[Audio | Word | Done]: ...


class StreamingSynthesizer(Synthesizer, Protocol):
    """A voice that takes text as it is written, in one context, as those on a WebSocket do.

    It is given one context for a reply, with everything from the first miss on.
    """

    def synthesize_stream(
        self, request: SpeechRequest, text: AsyncIterator[str]
    ) -> AsyncIterator[Audio | Word | Done]:
        """Say all of `text`. `request.text` is empty, and word times run on through the context."""


# Models


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolCall:
    """A model's proposal to call a tool, with its arguments as JSON text. It permits nothing.

    `extra_content` is JSON text that the model wants back with the call, such as a signature.
    """

    name: str
    arguments: str = field(repr=False)
    id: str = ""
    extra_content: str = field(default="", repr=False)


@dataclass(frozen=True, slots=True, kw_only=True)
class Message:
    role: Literal["system", "user", "assistant", "tool"]
    content: str = field(default="", repr=False)
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class ToolContract:
    """A tool as the model sees it. `parameters` is a JSON Schema."""

    name: str
    description: str
    parameters: Mapping[str, Any]


@dataclass(frozen=True, slots=True, kw_only=True)
class ModelRequest:
    """One model step. `cache_salt` is a per-tenant secret for the provider's own prefix cache."""

    messages: tuple[Message, ...]
    locale: str
    tools: tuple[ToolContract, ...] = ()
    cache_salt: str = field(default="", repr=False)
    #: Nobody is waiting for it yet, so do not retry it: a failure pauses such requests.
    ahead: bool = False


class Responder(Protocol):
    """One step of a model. It proposes tool calls and never runs them."""

    @property
    def revision(self) -> str:
        """Changes with the model and with every setting that can change a reply."""

    def respond(self, request: ModelRequest) -> AsyncIterator[str | ToolCall | Done]: ...


# Authorization


class Authority(Protocol):
    """Decides whether a context may act now. An action is "speak" or "tool:NAME"."""

    def check(self, context: Context, action: str) -> Verdict:
        """Answer from memory. This runs before every frame."""

    async def refresh(self, context: Context, action: str) -> None:
        """Find out, after `check` said `UNKNOWN`. A second `UNKNOWN` is a denial."""

    def watch(self, context: Context, changed: Callable[[], None]) -> Callable[[], None]:
        """Call `changed` when a verdict on `context` may have changed. Return how to stop."""


# Output


class Receipts(Protocol):
    """Where a sink reports back. Late, repeated and unknown numbers are ignored."""

    def played(self, frame: int) -> None:
        """The endpoint has played every frame up to this one."""

    def cleared(self, clear: int) -> None:
        """The endpoint has dropped all audio that was submitted before this clear."""


class Sink(Protocol):
    """The way to the caller's ear. Frames and clears must reach it in the order given."""

    @property
    def format(self) -> AudioFormat: ...

    @property
    def writable(self) -> bool:
        """Whether there is room for another frame."""

    def attach(self, receipts: Receipts) -> None:
        """Called once, before anything is submitted."""

    def submit(self, frame: int, audio: bytes) -> None:
        """Queue at most 20 ms of audio without waiting. Frames count from 1 through the call."""

    def clear(self, clear: int) -> None:
        """Drop all audio that has not played. Clears count from 1 through the call."""

    async def wait_writable(self) -> None: ...


# Storage


class Key(NamedTuple):
    """An entry's address. Apart from `kind`, each part is a keyed digest in hex, or "-".

    `owner` stands for the subject, and `topic` for the text or the tool.
    """

    tenant: str
    kind: str
    owner: str
    topic: str
    digest: str


class Selector(NamedTuple):
    """The keys of one tenant that have the given parts."""

    tenant: str
    kind: str | None = None
    owner: str | None = None
    topic: str | None = None

    def matches(self, key: Key) -> bool:
        return all(part is None or part == other for part, other in zip(self, key, strict=False))


class Usage(NamedTuple):
    entries: int
    bytes: int


class Store(Protocol):
    """Sealed bytes under keys, with expiry and a purge fence.

    A fence is a random token that every purge of the tenant replaces. A store may keep several
    per tenant, as long as keys with the same tenant and topic have the same one.
    """

    async def get(self, keys: Sequence[Key]) -> tuple[Sequence[bytes | None], bytes]:
        """The values of keys that share a tenant and a topic, and their fence."""

    async def touch(self, key: Key) -> bytes:
        """The key's fence. Counts as a use of the entry, without reading it."""

    async def put(self, key: Key, value: bytes, *, ttl: float, fence: bytes | None) -> bool:
        """Store atomically unless the fence has changed. With `None`, store in any case."""

    async def purge(self, *selectors: Selector, dry_run: bool = False) -> int:
        """Replace the fences of the selectors' one tenant, delete what matches any, count it."""

    async def usage(self) -> Mapping[str, Usage]:
        """What is held, by kind."""

    async def aclose(self) -> None: ...


@runtime_checkable
class Scannable(Protocol):
    """What a `Store` may add, so that a purge by subject or by text deletes no more than it must.

    Without it, such a purge deletes every entry of the tenant that it might concern.
    """

    def scan(self, selector: Selector) -> AsyncIterator[Sequence[tuple[Key, bytes]]]:
        """The entries that match, in small batches.

        One that is there throughout comes at least once, even if others are deleted meanwhile.
        """

    async def delete(self, keys: Sequence[Key]) -> None:
        """Delete these entries. A purge follows, to replace the fence."""
