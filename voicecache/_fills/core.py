"""What the three caches have in common: keys, the vault, fills, and the gated lookup."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

from voicecache._fills.causes import Causes
from voicecache._fills.fills import Admission, Fills
from voicecache._fills.ledger import Ledger
from voicecache._model.background import Background
from voicecache._model.context import Context
from voicecache._model.errors import InputError
from voicecache._model.events import SILENT, Events
from voicecache._model.keys import BLANK, Keys
from voicecache._model.origin import Lineage
from voicecache._model.outcomes import Lookup, Sharing
from voicecache._model.settings import Settings
from voicecache._storage import Opened
from voicecache._storage.switch import SharingSwitch
from voicecache._storage.vault import UNAVAILABLE, Codec, Fence, Found, Vault
from voicecache.ports import Key

_SHARINGS = {it.value: it for it in Sharing}


def checked_sharing(sharing: object) -> Sharing:
    if type(sharing) is Sharing:
        return sharing
    if not isinstance(sharing, str) or sharing not in _SHARINGS:
        raise InputError("sharing must be 'none', 'subject' or 'tenant'")
    return _SHARINGS[sharing]


class Core:
    def __init__(
        self, opened: Opened, settings: Settings, clock: Callable[[], float], events: Events
    ) -> None:
        self.settings = settings
        self.clock = clock
        self.events = events
        self.keys = Keys(opened.secret)
        self.background = Background()
        self.vault = Vault(opened, settings, clock, events, self.background)
        self.switch = SharingSwitch(self.vault)
        self.fills = Fills(settings, events, self.background)
        self.causes = Causes(self)
        self.ledger = Ledger(self, opened)
        self._monotonic = asyncio.get_running_loop().time

    @property
    def sharing_allowed(self) -> bool:
        """Whether anything may pass between subjects right now."""
        return self.settings.sharing and self.switch.on

    def effective(self, sharing: Sharing) -> Sharing:
        sharing = checked_sharing(sharing)
        narrowed = sharing is Sharing.TENANT and not self.sharing_allowed
        return Sharing.SUBJECT if narrowed else sharing

    def events_of(self, context: Context, gate: Admission | None) -> Events:
        """Those of the gate's call, or else of the tenant."""
        if gate is not None and gate._events.tenant == context.tenant:
            return gate._events
        return self.events.of(context.tenant, context.call)

    def events_for(self, context: Context, gate: Admission | None) -> Events:
        """Prepared work is no use of a value, and is reported only as what it is."""
        ahead = gate is not None and gate._lineage.ahead
        return SILENT if ahead else self.events_of(context, gate)

    async def unpurged(self, lineage: Lineage, fence: Fence | None) -> bool:
        """Whether no purge came between a reply's first lookup and the one that read `fence`."""
        if fence is None or lineage.first_read is None:
            return fence is not None
        key, first = lineage.first_read
        # Two fences also differ where a store keeps several for a tenant, so the store is asked.
        return first is fence or (first is not None and await self.vault.unpurged(key, first))

    def peek(
        self, context: Context | None, key: Key, gate: Admission | None = None
    ) -> Found[Any] | None:
        """The part of a lookup that needs no wait. Without a context, no event is emitted."""
        if key.owner == BLANK and not self.switch.surely_on():
            return None
        found = self.vault.peek(key)
        if found is not None and (self.events if gate is None else gate._events).wanted:
            self._report(context, key, found, 0.0, gate)
        return found

    async def fetch(
        self,
        context: Context | None,
        keys: Sequence[Key],
        codec: Codec[Any],
        gate: Admission | None,
        action: str = "speak",
    ) -> tuple[Key, Found[Any]]:
        """The first hit among `keys`, or the most telling miss. The gate has just been passed."""
        permitted = keys[0].owner != BLANK or self.switch.surely_on()
        started = self._monotonic()
        key, found = await self._read(keys, codec)
        if not permitted and key.owner == BLANK:
            key, found = await self._if_sharing(key, found, keys, codec, started)
        seconds = self._monotonic() - started
        self._report(context, key, found, seconds, gate)
        if gate is not None:
            gate._spend("lookup", seconds)
            await gate.admit(action)
        return key, found

    async def _read(self, keys: Sequence[Key], codec: Codec[Any]) -> tuple[Key, Found[Any]]:
        for key in keys:
            if self.vault.holds(key) and (found := await self.vault.revive(key)):
                return key, found
        results = await self.vault.read(keys, [codec] * len(keys))
        for key, found in zip(keys, results, strict=True):
            # A fill may have committed while the store's answer was on its way.
            if hit := (found if found.entry else self.vault.peek(key)):
                return key, hit
        at = next((at for at, it in enumerate(results) if it.outcome is not Lookup.MISSING), -1)
        return keys[at], results[at]

    async def _if_sharing(
        self, key: Key, found: Found[Any], keys: Sequence[Key], codec: Codec[Any], asked: float
    ) -> tuple[Key, Found[Any]]:
        """What a shared key held, once the switch is known to be on."""
        on = await self.switch.confirm(asked)
        if on:
            return key, found
        if private := [key for key in keys if key.owner != BLANK]:
            return await self._read(private, codec)
        if on is None:
            return key, UNAVAILABLE
        # A fence of its own keeps this caller from joining another's fill, and from storing.
        return key, Found(Lookup.MISSING, None, Fence(b"", asked, void=True))

    def _report(
        self,
        context: Context | None,
        key: Key,
        found: Found[Any],
        seconds: float,
        gate: Admission | None,
    ) -> None:
        if context is None or not (events := self.events_of(context, gate)).wanted:
            return
        events.emit(
            "lookup",
            kind=key.kind,
            outcome=found.outcome,
            seconds=seconds,
            entry=key.digest[:12],
            revision=context.policy_revision,
        )
