"""Admission control: how many requests, and how many bytes, each key and tenant may have open.

A request starts in the local pool, where it is read, looked up and answered if it is a hit. A miss
or a call moves to the forwarded pool. The pools have separate limits, so whatever waits for an
upstream takes nothing that a hit needs.
"""

import asyncio
import math
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from voicecache._config import Config
from voicecache._fills.capacity import Quota
from voicecache._gateway.principals import Directory, Principal
from voicecache._gateway.problems import Problem

#: What a tenant may hold of each byte quota, however much the others hold.
GUARANTEED_BYTES = 2**20
#: Stands for the tenant of a phone call, which is not known when its connection opens.
_PHONES = ""


class ByteClaim:
    """The part of a tenant's byte quota that one request or one answer holds."""

    def __init__(self, quota: Quota, tenant: str) -> None:
        self.size = 0
        self._quota = quota
        self._tenant = tenant

    def grow(self, amount: int) -> bool:
        taken = self._quota.take(self._tenant, amount)
        if taken:
            self.size += amount
        return taken

    def release(self) -> None:
        self._quota.release(self._tenant, self.size)
        self.size = 0


class _Pool:
    def __init__(self) -> None:
        self.requests = Quota(0, 1)
        self.memory = Quota(0, 1, GUARANTEED_BYTES)
        self.by_key: Counter[Principal | None] = Counter()


class Reservation:
    """One request's slot in a pool, and the bytes that it holds there."""

    def __init__(self, admission: "AdmissionControl", principal: Principal | None) -> None:
        self.tenant = principal.section.tenant if principal else _PHONES
        self._admission = admission
        self._principal = principal
        self._enter(admission.local)

    def hold(self, amount: int) -> None:
        """Account for more bytes, or refuse the request."""
        if not self.memory.grow(amount):
            raise Problem(503, "overloaded", "this tenant has its share of the gateway's memory")

    def forward(self) -> None:
        """Move to the forwarded pool before waiting for an upstream, or refuse the request."""
        pool, memory, size = self._pool, self.memory, self.memory.size
        self._enter(self._admission.forwarded)
        self._leave(pool, memory)
        self.hold(size)

    def release(self) -> None:
        self._leave(self._pool, self.memory)

    def _enter(self, pool: _Pool) -> None:
        principal = self._principal
        if principal and pool.by_key[principal] >= (limit := principal.section.concurrency):
            raise Problem(429, "overloaded", f"this key has {limit} requests and calls open")
        if not pool.requests.take(self.tenant):
            raise Problem(503, "overloaded", "this tenant has its share of the gateway's requests")
        pool.by_key[principal] += 1
        self._pool, self.memory = pool, ByteClaim(pool.memory, self.tenant)

    def _leave(self, pool: _Pool, memory: ByteClaim) -> None:
        memory.release()
        pool.requests.release(self.tenant)
        pool.by_key[self._principal] -= 1
        if not pool.by_key[self._principal]:
            del pool.by_key[self._principal]


class AdmissionControl:
    def __init__(self, config: Config) -> None:
        self.directory = Directory(config.principals)
        self.local, self.forwarded = _Pool(), _Pool()
        #: For answers that are collected as they pass, to be stored.
        self.answers = Quota(0, 1, GUARANTEED_BYTES)
        self.open = 0
        self.draining = asyncio.Event()
        self.empty = asyncio.Event()
        self.empty.set()
        self.configure(config)

    def configure(self, config: Config) -> None:
        self.config = config
        self.single_tenant = len(config.tenants) == 1
        share = 1 if self.single_tenant else config.cache.tenant_share
        # A tenant that has the gateway to itself can always send the largest body allowed.
        memory = max(config.max_buffered, math.ceil(config.max_body / share))
        for quota in (self.local.requests, self.forwarded.requests):
            quota.total, quota.share = config.concurrency, share
        for quota in (self.local.memory, self.forwarded.memory, self.answers):
            quota.total, quota.share = memory, share

    @contextmanager
    def admit(self, principal: Principal | None) -> Iterator[Reservation]:
        """Twilio's requests have no principal."""
        if self.draining.is_set():
            raise Problem(503, "draining", "this gateway is shutting down")
        reservation = Reservation(self, principal)
        self.open += 1
        self.empty.clear()
        try:
            yield reservation
        finally:
            reservation.release()
            self.open -= 1
            if not self.open:
                self.empty.set()
