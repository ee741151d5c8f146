"""The words for what happened. The API, the command line and the metrics all use these."""

from enum import StrEnum


class Sharing(StrEnum):
    """Who may reuse an entry. Nothing is ever shared between tenants."""

    NONE = "none"
    SUBJECT = "subject"
    TENANT = "tenant"


class Lookup(StrEnum):
    """What a store read found."""

    HIT = "hit"
    MISSING = "missing"
    EXPIRED = "expired"
    INCOMPATIBLE = "incompatible"
    CORRUPT = "corrupt"
    UNAVAILABLE = "unavailable"


class Cause(StrEnum):
    """Why a value had to come from its provider."""

    NEW = "new"
    HEARD = "heard"
    VOICE = "voice"
    RATE = "rate"
    LOCALE = "locale"
    REVISION = "revision"
    REQUEST = "request"
    INVALIDATED = "invalidated"
    EXPIRED = "expired"
    EVICTED = "evicted"
    PURGED = "purged"
    NOT_STORED = "not_stored"
    SHARING_OFF = "sharing_off"
    PASS_THROUGH = "pass_through"
    UNAVAILABLE = "unavailable"
    UNREADABLE = "unreadable"
    UNKNOWN = "unknown"


class Source(StrEnum):
    """Where a value came from."""

    HIT = "hit"
    JOINED = "joined"
    COMPUTED = "computed"
    PREPARED = "prepared"
    HEAD_START = "head_start"
    SIMILAR = "similar"
    APPROVED = "approved"


class Verdict(StrEnum):
    """What an authority says about a context right now."""

    ALLOWED = "allowed"
    REVOKED = "revoked"
    INCOMPATIBLE = "incompatible"
    UNKNOWN = "unknown"


class Outcome(StrEnum):
    """How a turn ended."""

    COMPLETED = "completed"
    INTERRUPTED = "interrupted"
    DENIED = "denied"
    EXPIRED = "expired"
    OVERLOADED = "overloaded"
    FAILED = "failed"


class WriteOutcome(StrEnum):
    """What became of a write. After `INDETERMINATE` only the backend knows."""

    NOT_STARTED = "not_started"
    APPLIED = "applied"
    REJECTED = "rejected"
    INDETERMINATE = "indeterminate"
