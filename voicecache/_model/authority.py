"""Authorities: the application's decision, held close enough to check before every frame."""

import asyncio
import contextvars
import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from voicecache._model.context import Context, checked_name
from voicecache._model.errors import InputError
from voicecache._model.events import log_failure
from voicecache._model.outcomes import Verdict

_Claim = tuple[Context, str]
_Revocation = tuple[str | None, str | None]


class AllowAll:
    """The authority for calls in which nothing can be revoked."""

    def check(self, context: Context, action: str) -> Verdict:
        return Verdict.ALLOWED

    async def refresh(self, context: Context, action: str) -> None:
        """There is nothing to learn."""

    def watch(self, context: Context, changed: Callable[[], None]) -> Callable[[], None]:
        return lambda: None


@dataclass(frozen=True, slots=True)
class _Lease:
    verdict: Verdict
    asked: float
    #: The loop's clock. Asking for the running loop costs a system call on Python 3.11.
    now: Callable[[], float]


class LeasedAuthority:
    """Wraps your own `async check(context, action)`, which returns a bool or a `Verdict`.

    An answer holds for `lease` seconds from when it was asked for, and is renewed halfway
    through while a call needs it. If your check fails or takes longer than `timeout`, the lease
    runs out and the speech stops.
    """

    def __init__(
        self,
        check: Callable[[Context, str], Awaitable[bool | Verdict]],
        *,
        lease: float = 5.0,
        timeout: float = 2.0,
    ) -> None:
        if not (0 < lease < math.inf and 0 < timeout < math.inf):
            raise InputError("lease and timeout must be positive numbers of seconds")
        self._ask = check
        self._lease = lease
        self._timeout = timeout
        self._leases: dict[_Claim, _Lease] = {}
        self._sweep_at = 64
        self._asking: dict[_Claim, asyncio.Task[bool]] = {}
        self._renewals: dict[Context, asyncio.TimerHandle] = {}
        self._watchers: dict[Context, list[Callable[[], None]]] = {}
        # Kept apart from the leases, so that no answer, however late, can overwrite one.
        self._revoked: dict[str, set[_Revocation]] = {}

    def revoke(
        self, tenant: str, subject: str | None = None, *, permission: str | None = None
    ) -> None:
        """Stop a tenant or one subject at once, in this process, until `restore`.

        With `permission`, stop only the contexts that hold it. Call this on the event loop.
        """
        revocation = _checked_revocation(tenant, subject, permission)
        self._revoked.setdefault(tenant, set()).add(revocation)
        for context in [each for each in self._watchers if each.tenant == tenant]:
            if self._is_revoked(context):
                self._notify(context)

    def restore(
        self, tenant: str, subject: str | None = None, *, permission: str | None = None
    ) -> None:
        """Undo the `revoke` that had these arguments. Your check decides again."""
        revocation = _checked_revocation(tenant, subject, permission)
        revocations = self._revoked.get(tenant, set())
        revocations.discard(revocation)
        if not revocations:
            self._revoked.pop(tenant, None)
        for claim in [*self._leases, *self._asking]:
            if claim[0].tenant == tenant and subject in (None, claim[0].subject):
                self._leases.pop(claim, None)
                self._asking.pop(claim, None)

    def check(self, context: Context, action: str) -> Verdict:
        if self._revoked and self._is_revoked(context):
            return Verdict.REVOKED
        lease = self._leases.get((context, action))
        if lease is None or lease.now() - lease.asked >= self._lease:
            return Verdict.UNKNOWN
        return lease.verdict

    async def refresh(self, context: Context, action: str) -> None:
        while not await asyncio.shield(self._start((context, action))):
            pass  # a `restore` made that answer out of date

    def watch(self, context: Context, changed: Callable[[], None]) -> Callable[[], None]:
        watchers = self._watchers.setdefault(context, [])
        watchers.append(changed)
        if len(watchers) == 1:
            self._renew(context)

        def stop() -> None:
            if changed in watchers:
                watchers.remove(changed)
                if not watchers:
                    del self._watchers[context]
                    self._renewals.pop(context).cancel()

        return stop

    def _is_revoked(self, context: Context) -> bool:
        revocations = self._revoked.get(context.tenant)
        return revocations is not None and any(
            (subject, permission) in revocations
            for subject in (None, context.subject)
            for permission in (None, *context.permissions)
        )

    def _renew(self, context: Context) -> None:
        self._renewals[context] = asyncio.get_running_loop().call_later(
            self._lease / 2, self._renew, context
        )
        if not self._is_revoked(context):
            self._start((context, "speak"))

    def _start(self, claim: _Claim) -> asyncio.Task[bool]:
        task = self._asking.get(claim)
        if task is None:
            # Several calls may wait for this answer, so it runs in none of their contexts.
            task = asyncio.create_task(self._obtain(claim), context=contextvars.Context())
            self._asking[claim] = task
        return task

    async def _obtain(self, claim: _Claim) -> bool:
        """Ask, and say whether the answer was still wanted."""
        asked = asyncio.get_running_loop().time()
        try:
            async with asyncio.timeout(self._timeout):
                verdict = _as_verdict(await self._ask(*claim))
        except Exception as error:
            log_failure("the authority's check", error)
            verdict = Verdict.UNKNOWN
        finally:
            wanted = self._asking.get(claim) is asyncio.current_task()
            if wanted:
                del self._asking[claim]
        if wanted and verdict is not Verdict.UNKNOWN:
            self._leases[claim] = _Lease(verdict, asked, asyncio.get_running_loop().time)
            self._sweep(asked)
            if verdict is not Verdict.ALLOWED:
                self._notify(claim[0])
        return wanted

    def _sweep(self, now: float) -> None:
        if len(self._leases) >= self._sweep_at:
            leases = self._leases.items()
            self._leases = {claim: it for claim, it in leases if now - it.asked < self._lease}
            self._sweep_at = 2 * len(self._leases) + 64

    def _notify(self, context: Context) -> None:
        for changed in tuple(self._watchers.get(context, ())):
            try:
                changed()
            except Exception as error:
                log_failure("a revocation watcher", error)


def _checked_revocation(tenant: str, subject: str | None, permission: str | None) -> _Revocation:
    """An id of another type would match no context, and so revoke nothing."""
    checked_name("tenant", tenant)
    return (
        None if subject is None else checked_name("subject", subject),
        None if permission is None else checked_name("permission", permission),
    )


def _as_verdict(answer: object) -> Verdict:
    if isinstance(answer, Verdict):
        return answer
    if isinstance(answer, bool):
        return Verdict.ALLOWED if answer else Verdict.REVOKED
    raise TypeError("the check must return a bool or a Verdict")
