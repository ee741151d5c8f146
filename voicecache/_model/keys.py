"""Keys: keyed digests of exactly what a provider receives, plus scope and revisions.

Equal keys mean "eligible for reuse, subject to the live checks" and nothing more.
"""

import hmac
import json
from functools import lru_cache

from voicecache._model.context import Context, checked_context
from voicecache._model.errors import InputError
from voicecache._model.outcomes import Sharing
from voicecache.ports import AudioFormat, Key

#: Raised when the meaning of a key changes, not with each release.
SCHEMA = 1
MAX_KEYED_BYTES = 8 * 2**20
#: The owner of a tenant-shared entry, and the topic of an entry that has none.
BLANK = "-"
_NOT_ALPHANUMERIC = bytes(code for code in range(128) if not chr(code).isalnum())

# Object members keep their order, because a model sees a schema's properties in order.
_encoder = json.JSONEncoder(separators=(",", ":"), allow_nan=False)


def encode(value: object) -> bytes:
    """Compact JSON, so that no two different structures have the same bytes."""
    try:
        encoded = _encoder.encode(value).encode()
    except (TypeError, ValueError, RecursionError):
        raise InputError("a cached request or result must be plain JSON, without NaN") from None
    if len(encoded) > MAX_KEYED_BYTES:
        raise InputError(f"a cached request or result is larger than {MAX_KEYED_BYTES} bytes")
    return encoded


def derive(secret: bytes, purpose: str) -> bytes:
    """A key for one purpose, so that no two uses of the deployment secret meet."""
    return hmac.digest(secret, f"voicecache {purpose}".encode(), "sha256")


class Keys:
    """Builds the keys of one deployment."""

    def __init__(self, secret: bytes) -> None:
        self._secret = derive(secret, "keys")
        self._label = lru_cache(maxsize=4096)(lambda *parts: self.digest(parts)[:32])

    def digest(self, value: object) -> str:
        return hmac.digest(self._secret, encode(value), "sha256").hex()

    def tenant(self, tenant: str) -> str:
        return self._label("tenant", tenant)

    def owner(self, tenant: str, subject: str) -> str:
        return self._label("subject", tenant, subject)

    def tool_topic(self, tenant: str, name: str) -> str:
        return self._label("tool", tenant, name)

    def text_topic(self, tenant: str, text: str) -> str:
        """Coarser than any key: the same for every spelling of a text."""
        if text.isascii():  # the same letters, without a call for each
            letters = text.encode().lower().translate(None, _NOT_ALPHANUMERIC).decode()
        else:
            letters = "".join(filter(str.isalnum, text.casefold()))
        return self.digest(("text", tenant, letters))[:32]

    def contributor(self, shared: Key, subject: str) -> str:
        """Stands for a subject in one shared entry and its count, and links them to no other."""
        return self.digest(("audience", shared.digest, subject))[:32]

    def salt(self, tenant: str) -> str:
        return self.digest(("provider salt", tenant))

    def scoped(
        self, context: Context, kind: str, sharing: Sharing, topic: str, content: object
    ) -> Key:
        """What every key holds: schema, kind, tenant, sharing scope and policy revision."""
        tenant = checked_context(context).tenant
        subject = None if sharing is Sharing.TENANT else context.subject
        owner = BLANK if subject is None else self.owner(tenant, subject)
        scope = (subject, context.call) if subject is not None and context.anonymous else subject
        digest = self.digest((SCHEMA, kind, tenant, scope, context.policy_revision, content))
        return Key(self.tenant(tenant), kind, owner, topic, digest)

    def response(
        self,
        context: Context,
        sharing: Sharing,
        *,
        revision: str,
        request: object,
        question: str | None = None,
    ) -> Key:
        """One complete model step."""
        if not request and not question:
            raise InputError("a model request must not be empty")
        content = (*_access(context), revision, request, question)
        topic = BLANK if question is None else self.text_topic(context.tenant, question)
        key = self.scoped(context, "response", sharing, topic, content)
        # A store may shard by topic, so steps without a question must not all have the same one.
        return key._replace(topic=key.digest[:32]) if question is None else key

    def speech(
        self,
        context: Context,
        sharing: Sharing,
        *,
        revision: str,
        text: str,
        format: AudioFormat,
        kind: str = "speech",
    ) -> Key:
        """One complete piece of speech."""
        if not text:
            raise InputError("the text of speech must not be empty")
        voice = (checked_context(context).locale, context.voice, context.voice_settings)
        content = (*voice, revision, format.rate, format.encoding, text)
        return self.scoped(context, kind, sharing, self.text_topic(context.tenant, text), content)

    def tool(
        self,
        context: Context,
        sharing: Sharing,
        *,
        name: str,
        revision: str,
        arguments: object,
        epoch: str,
    ) -> Key:
        """One successful result of a read-only tool, since the last write that affects it."""
        content = (*_access(context), name, revision, arguments, epoch)
        return self.scoped(context, "tool", sharing, self.tool_topic(context.tenant, name), content)


def _access(context: Context) -> tuple[object, ...]:
    return sorted(checked_context(context).permissions), context.locale, context.source_revision
