"""The record of what operators have ordered, and of whose secret the store is under.

    fingerprint of the secret (16), twice | envelope of JSON: {note: Unix time}

A note says that sharing was switched, a question withdrawn, a pinned entry erased or a tenant's
pins changed. Notes merge by taking the later time of each, so no write can undo one. Every process
reads the journal while it uses the store, remembers the notes, and writes back any that the store
has lost. A process that finds the store changed under it shares nothing until the others have had
time to do that.

A store that has entries of this release but no journal has lost it. If no running process
remembers it either, anything may have been ordered, so sharing and matching stop until an operator
switches sharing on.
"""

import asyncio
import json
import math
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TypeVar

from voicecache._model.background import Background, Shared
from voicecache._model.errors import StoreError
from voicecache._model.events import log_failure, logger
from voicecache._model.keys import BLANK, Keys, derive, encode
from voicecache._model.outcomes import Lookup
from voicecache._storage import Opened, kept
from voicecache._storage.envelope import Envelope
from voicecache._storage.guarded import GuardedStore
from voicecache._storage.survey import survey
from voicecache.ports import Key, Selector

T = TypeVar("T")
Notes = dict[str, float]

ON, OFF, _ERASED = "on", "off", "erased "
#: Noted by whoever finds the journal gone, for those who read it only after its repair.
_GONE = "gone"
#: Noted by a process that never saw the missing journal, and in answer by one that did.
_LOST, _RESTORED = "lost", "restored"
#: Begins the notes that tell processes to read a table of pins again. There are at most 256.
REPINNED = "repinned "
#: Begins those that give the time of a tenant's table of pins, or of its end.
PINS = "pins "
MAX_NOTES = 2000
LIFE = 10 * 365 * 86400
#: The wait for each step where no caller is waiting.
PATIENCE = 5.0
#: Beyond `purge_bound`, the time for another process to reconnect and write its notes back.
RECONNECT_SECONDS = 1.0
#: An idle process with no notes reads once in so many `purge_bound`s, to learn of new ones.
IDLE_BOUNDS = 10
#: It is read again after so much is stored, so that a store that evicts by use never picks it.
READ_EVERY_BYTES = 2**19
#: More erasures than this at once are noted as one, of all the tenant's shared speech.
MAX_ERASURES = 16
LOST_ADVICE = (
    "the store has lost its record of `sharing off` and withdrawals, so nothing is shared or "
    "matched. Repeat any withdrawals, run `voicecache sharing on`, and warm again. On Redis, set "
    "maxmemory-policy volatile-lfu, which never evicts that record"
)


class ForeignSecret(StoreError):
    def __init__(self) -> None:
        super().__init__(
            "this store is in use under another secret: set VOICECACHE_SECRET to that of the "
            "other processes, or stop them and empty the store to change it"
        )


class Journal:
    def __init__(
        self,
        opened: Opened,
        store: GuardedStore,
        bound: float,
        clock: Callable[[], float],
        background: Background,
        purge: Callable[[Sequence[Selector]], Awaitable[object]],
    ) -> None:
        self._opened, self._store, self._bound, self._clock = opened, store, bound, clock
        self._background, self._purge = background, purge
        self._half_bound = bound / 2
        self._envelope = Envelope(opened.secret)
        # Twice, so that a damaged record is not taken for another secret's.
        self._head = derive(opened.secret, "fingerprint")[:16] * 2
        # Without the schema version, so that every release obeys the same switch.
        digest = Keys(opened.secret).digest(("sharing switch",))
        self._switch = Key(digest[:32], kept.SWITCH, BLANK, BLANK, digest)
        self._monotonic = asyncio.get_running_loop().time
        self._running: Shared[str, None] = Shared(background)
        self._notes: Notes = {}
        #: The journal as last read, and its notes if it opened.
        self._stored: tuple[bytes | None, Notes | None] = (None, None)
        self._fence: bytes | None = None
        #: The store has been seen with our journal. Until then, no entry is read or stored.
        self.claimed = opened.exclusive
        #: The Unix time of the last loss. A purge of an older entry may have been lost with it.
        self.lost_at = -math.inf
        self._watching = self._unreadable = self._undurable = False
        #: Sharing is off until an operator switches it on.
        self.switched_off = False
        #: Some tenant may have pinned phrases.
        self.has_pins = False
        #: Rises whenever a note is learnt, or `era` changes.
        self.changes = 0
        self._written = 0
        self._paused_until = -math.inf
        #: When the latest read that was answered was sent.
        self.seen = math.inf if opened.exclusive else -math.inf

    @property
    def sharing(self) -> bool:
        """Whether sharing was on when last seen."""
        return not (self.switched_off or self._unreadable) and self.seen >= self._paused_until

    @property
    def complete(self) -> bool:
        """False while orders may be missing from it."""
        return self.claimed and not self._is_lost and self.seen >= self._paused_until

    @property
    def era(self) -> float:
        """Changes whenever the store may have gone back in time."""
        return max(self._paused_until, self.lost_at)

    def predates_loss(self, key: Key, created: float) -> bool:
        """Whether an entry's purge may have been lost with the journal."""
        return created < self.lost_at and key.kind not in kept.KINDS

    def time_of(self, note: str) -> float:
        return self._notes.get(note, -math.inf)

    async def open(self) -> None:
        """Raises if the store is under another secret. One that is down is checked later."""
        if self._opened.owned:
            self._start_watching()
        try:
            if self._opened.reachable:
                await self.verify()
        except ForeignSecret:
            raise
        except StoreError as error:
            logger.warning("starting without the store: %s", error)

    async def verify(self) -> None:
        """Bring the journal up to date. Raises `StoreError` unless the store is ours and works."""
        if self._opened.exclusive:
            return
        await self._read(self._patiently)
        if self._is_behind():
            await self._write_back()
            await self._read(self._patiently)  # another secret may have come at the same time

    async def check_secret(self) -> None:
        """Like `verify`, but a store that was ours when last read may be out of order."""
        try:
            await self.verify()
        except StoreError as error:
            if isinstance(error, ForeignSecret) or not self.claimed:
                raise

    def attend(self, written: int = 0) -> bool:
        """Start a read if one is due, and say whether the last is within `purge_bound`."""
        age = self._monotonic() - self.seen
        if age < self._half_bound and not written:
            return True
        self._written += written
        due = age >= (0 if self._written >= READ_EVERY_BYTES else self._half_bound)
        if due and not self._store.is_open(kept.JOURNAL):
            self._running.start("read", self._poll)
        return age < self._bound

    def hand_over(self) -> None:
        """Start a last read, so that the journal is not lost with this process."""
        if self.claimed and not self._opened.exclusive:
            self.attend(READ_EVERY_BYTES)

    async def refresh(self) -> None:
        """Wait for a read, as long as for a lookup."""
        if not self._store.is_open(kept.JOURNAL):
            await self._running.run("read", self._poll)

    def note(self, *notes: str) -> None:
        """Believe these here, as later than all that is known."""
        latest = max([self._clock(), *(at + 0.001 for at in self._notes.values())])
        self._merge(dict.fromkeys(notes, latest))

    async def publish(self, *notes: str, dated: Notes | None = None) -> None:
        """Tell every process. Raises `StoreError` if the store cannot be told."""
        await self.verify()
        self._merge(dated or {})
        self.note(*notes)
        if self._opened.exclusive:
            return
        for position in {ON, OFF}.intersection(notes):
            at = self._notes[position]
            sealed = self._envelope.seal(self._switch, position.encode(), at, at + LIFE)
            await self._put(self._switch, sealed)
            self._unreadable = False
        await self._write()
        self._undurable = True

    async def make_durable(self) -> bool:
        """Call once an order has taken effect, so that it outlasts every process that saw it.

        False if the store is known to keep nothing through a restart.
        """
        save = self._opened.make_durable
        lasts = await save() if self._undurable and save else True
        self._undurable = False
        return lasts

    async def before_erasing(self, selectors: Sequence[Selector]) -> None:
        """Note the selectors that reach a pinned entry, which a rollback would bring back."""
        store = self._opened.store
        if self._opened.exclusive or not isinstance(store, kept.Pinnable):
            return
        by_topic: dict[str | None, list[Key]] = {}
        for key in await store.pinned(selectors[0].tenant):
            for topic in (key.topic, None):
                by_topic.setdefault(topic, []).append(key)
        reaching = [it for it in selectors if any(map(it.matches, by_topic.get(it.topic, ())))]
        if len(reaching) > MAX_ERASURES:
            reaching = [Selector(selectors[0].tenant, "speech", BLANK)]
        if reaching:
            await self.publish(*(_ERASED + json.dumps(it) for it in reaching))

    async def _poll(self) -> None:
        self._written = 0
        try:
            if await self._read(self._store.ask) and self._is_behind():
                self._running.start("write", self._repair)
        except ForeignSecret as error:
            logger.error("calls go on without the store until a restart: %s", error)

    async def _repair(self) -> None:
        try:
            await self._write_back()
        except ForeignSecret as error:
            logger.error("calls go on without the store until a restart: %s", error)
        except StoreError:
            pass  # the store's trouble is logged where it arises, and the next read tries again

    @property
    def _has_orders(self) -> bool:
        return not self._notes.keys() <= {_GONE, _LOST, _RESTORED}

    @property
    def _is_lost(self) -> bool:
        return self.lost_at > max(self.time_of(ON), self.time_of(_RESTORED))

    def _start_watching(self) -> None:
        if not (self._watching or self._opened.exclusive):
            self._watching = True
            self._background.start(self._watch(), daemon=True)

    async def _watch(self) -> None:
        """Read even while idle, since this may be the only process that has the notes."""
        while True:
            await asyncio.sleep(self._half_bound)
            if self._has_orders or self._monotonic() - self.seen >= IDLE_BOUNDS * self._bound:
                self.attend()

    async def _read(self, ask: Callable[..., Awaitable[object]]) -> bool:
        sent, answers = self._monotonic(), {}

        async def get(key: Key) -> None:
            [value], fence = await self._opened.store.get([key])
            answers[key] = value, fence

        await asyncio.gather(*(ask(it, partial(get, it)) for it in (kept.JOURNAL, self._switch)))
        if len(answers) < 2:
            return False
        (value, fence), (switch, _) = answers[kept.JOURNAL], answers[self._switch]
        if value != self._stored[0]:
            self._stored = value, self._opened_notes(value)
        notes = self._stored[1]
        gone, was_lost = self.time_of(_GONE), self._is_lost
        if self.claimed and notes is None:
            self.note(_GONE)
        self._merge(notes or {})
        if self._is_lost and not was_lost:
            if self.claimed:
                self.note(_GONE, _RESTORED)
            else:
                logger.error(LOST_ADVICE)
        if self._fence is not None and (fence != self._fence or self.time_of(_GONE) > gone):
            self._paused_until = self._monotonic() + self._bound + RECONNECT_SECONDS
            self.changes += 1
        self.claimed |= notes is not None
        self._fence = fence
        position = None if switch is None else self._envelope.open(self._switch, switch)
        self._unreadable = isinstance(position, Lookup)
        if position is not None and not isinstance(position, Lookup):
            self._merge({ON if position.body == ON.encode() else OFF: position.created})
        self.seen = max(self.seen, sent)
        return True

    def _opened_notes(self, value: bytes | None) -> Notes | None:
        size = len(self._head)
        if value is None or len(value) <= size or value[: size // 2] != value[size // 2 : size]:
            return None
        if not value.startswith(self._head):
            raise self._refused()
        contents = self._envelope.open(kept.JOURNAL, value[size:])
        return None if isinstance(contents, Lookup) else json.loads(bytes(contents.body))

    def _merge(self, notes: Notes) -> None:
        notes = {name: at for name, at in notes.items() if at > self.time_of(name)}
        self._notes.update(notes)
        self.changes += len(notes)
        if len(self._notes) > MAX_NOTES:
            ranked = sorted(self._notes, key=lambda it: (_rank(it), self._notes[it], it))
            self._notes = {name: self._notes[name] for name in ranked[-MAX_NOTES:]}
        self.lost_at = self.time_of(_LOST)
        self.switched_off = self.time_of(OFF) > self.time_of(ON) or self._is_lost
        self.has_pins |= any(name == _LOST or name.startswith(REPINNED) for name in notes)
        if self._has_orders:
            self._start_watching()

    def _is_behind(self) -> bool:
        return self._stored[1] != self._notes

    async def _write_back(self) -> None:
        if not self.claimed:
            await self._begin()
        stored = self._stored[1] or {}
        undone: dict[str, list[Selector]] = {}
        for name, at in self._notes.items():
            if name.startswith(_ERASED) and at > stored.get(name, -math.inf):
                selector = Selector(*json.loads(name.removeprefix(_ERASED)))
                undone.setdefault(selector.tenant, []).append(selector)
        for selectors in undone.values():
            await self._purge(selectors)
        await self._write()

    async def _write(self) -> None:
        now, notes = self._clock(), dict(self._notes)
        value = self._head + self._envelope.seal(kept.JOURNAL, encode(notes), now, now + LIFE)
        await self._put(kept.JOURNAL, value)
        self._stored, self.claimed = (value, notes), True

    async def _put(self, key: Key, value: bytes) -> None:
        if not await self._store.put(key, value, LIFE, None):
            raise StoreError("the store did not take the write")

    async def _begin(self) -> None:
        """Make the first notes for a store that has no journal, from what it holds."""
        found = await self._patiently(kept.JOURNAL, partial(survey, self._opened, self._envelope))
        if found.foreign:
            raise self._refused()
        if found.had_journal or self._stored[0] == kept.LOST:
            # Another process may have begun both the journal and those entries meanwhile.
            await self._read(self._patiently)
            if not self.claimed:
                self.note(_LOST)
                logger.error(LOST_ADVICE)
        self._merge(found.withdrawals)

    def _refused(self) -> ForeignSecret:
        self._store.close()
        return ForeignSecret()

    async def _patiently(self, key: Key, read: Callable[[], Awaitable[T]]) -> T:
        sent = self._monotonic()
        try:
            async with asyncio.timeout(PATIENCE):
                result = await read()
        except StoreError:
            raise
        except Exception as error:
            if not isinstance(error, OSError):
                log_failure("the store", error)
            raise StoreError("the store does not answer") from None
        self._store.round_trips.append(self._monotonic() - sent)
        return result


def _rank(note: str) -> int:
    """A full journal drops erasures and times of pins, then withdrawals, which have records."""
    if note in (ON, OFF, _LOST, _RESTORED) or note.startswith(REPINNED):
        return 2
    return not note.startswith((_ERASED, PINS))
