"""Who is asking. Identity comes from the key and the configuration, never from a body."""

import hashlib
from collections.abc import Callable, Iterable

from aiohttp import web

from voicecache._config.gateway import AdminSection, GatewayFields, PrincipalSection
from voicecache._gateway.problems import Problem
from voicecache._model.context import Context, checked_name
from voicecache._model.outcomes import Sharing, Verdict
from voicecache.runtimes.websocket import presented_key

SUBJECT = "VoiceCache-Subject"
SHARING = "VoiceCache-Sharing"


def key_digest(key: str) -> str:
    return hashlib.sha256(key.encode(errors="surrogateescape")).hexdigest()


class Principal:
    """The holder of one key. It is also the `Authority` for everything done with that key."""

    def __init__(self, section: PrincipalSection) -> None:
        self.section = section
        self._revoked = False
        self._watchers: dict[object, Callable[[], None]] = {}

    def context(self, request: web.Request, voice: str = "-") -> Context:
        section = self.section
        subject = single_header(request, SUBJECT)
        if subject is not None and not section.may_name_subject:
            raise Problem(403, "permission_denied", f"this key may not send {SUBJECT}")
        named = section.subject if subject is None else checked_name(SUBJECT, subject)
        return section.context(named, voice)

    def sharing(self, request: web.Request) -> Sharing:
        wanted = single_header(request, SHARING)
        if wanted is None or wanted.lower() == Sharing.SUBJECT:
            return Sharing.SUBJECT
        if wanted.lower() != Sharing.TENANT:
            raise Problem(400, "invalid_request", f"{SHARING} must be subject or tenant")
        if not self.section.may_share:
            raise Problem(403, "permission_denied", "this key may not share within its tenant")
        return Sharing.TENANT

    def revoke(self) -> None:
        self._revoked = True
        for changed in list(self._watchers.values()):
            changed()

    def check(self, context: Context, action: str) -> Verdict:
        return Verdict.REVOKED if self._revoked else Verdict.ALLOWED

    async def refresh(self, context: Context, action: str) -> None:
        """Nothing to fetch: a reload revokes a principal directly."""

    def watch(self, context: Context, changed: Callable[[], None]) -> Callable[[], None]:
        token = object()
        self._watchers[token] = changed
        if self._revoked:
            changed()

        def stop() -> None:
            del self._watchers[token]

        return stop


class Directory:
    def __init__(self, sections: Iterable[PrincipalSection]) -> None:
        self._principals = {each.key_sha256: Principal(each) for each in sections}

    def authenticate(self, request: web.Request, key_header: str = "") -> Principal:
        """`key_header` names a further header in which this route takes a key."""
        principal = self._principals.get(_presented_digest(request, key_header))
        if principal is None:
            raise _unknown_key()
        return principal

    def replace(self, sections: Iterable[PrincipalSection]) -> int:
        """Revoke what is open under a key that is gone or has other rights, and count the keys."""
        old, self._principals = self._principals, {}
        for section in sections:
            principal = old.get(section.key_sha256)
            if principal is not None and _rights(principal.section) == _rights(section):
                del old[section.key_sha256]
                principal.section = section
            else:
                principal = Principal(section)
            self._principals[section.key_sha256] = principal
        for principal in old.values():
            principal.revoke()
        return len(old)


def authenticate_admin(request: web.Request, config: GatewayFields) -> AdminSection:
    digest = _presented_digest(request)
    for admin in config.admins:
        if admin.key_sha256 == digest:
            return admin
    if any(each.key_sha256 == digest for each in config.principals):
        raise Problem(403, "permission_denied", "this is a caller's key, not an admin key")
    raise _unknown_key()


def _presented_digest(request: web.Request, key_header: str = "") -> str:
    """The time that it takes to find a digest says nothing of any key."""
    key = presented_key(request) or request.headers.get(key_header, "")
    if not key:
        raise Problem(401, "invalid_api_key", "send a key, as in Authorization: Bearer KEY")
    return key_digest(key)


def _unknown_key() -> Problem:
    return Problem(401, "invalid_api_key", "this key is not known here")


def single_header(request: web.Request, name: str) -> str | None:
    # A front server may add its own beside one that it was sent, and either could come first.
    values = request.headers.getall(name, [])
    if len(values) > 1:
        raise Problem(400, "invalid_request", f"send {name} once")
    return values[0] if values else None


def _rights(section: PrincipalSection) -> tuple[object, ...]:
    return (
        section.tenant,
        section.subject,
        frozenset(section.permissions),
        section.policy_revision,
        section.may_name_subject,
        section.may_share,
    )
