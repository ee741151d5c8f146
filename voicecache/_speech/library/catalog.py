"""The list of a tenant's shared clips, which can be searched without reading any audio.

It is spread over `BUCKETS` sealed records by each clip's digest. A record is JSON: the voices that
occur in it, and a row for each clip. It only describes: a row whose clip is gone is dropped when
that is noticed, and a row that was lost is written again at the clip's next use.
"""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable
from dataclasses import astuple, dataclass
from typing import Any, NamedTuple, Self

from voicecache._fills.core import Core
from voicecache._model.context import Context, Scalar
from voicecache._model.keys import BLANK, Keys
from voicecache._model.outcomes import Sharing
from voicecache._speech.library.pins import Pin
from voicecache._speech.text.normalisation import fold
from voicecache._storage import kept
from voicecache._storage.envelope import Contents
from voicecache._storage.records import ATTEMPTS, Record
from voicecache.ports import AudioFormat, Key

BUCKETS = 1024
#: So many buckets have one topic, and are read together.
_TOGETHER = 16
#: A full bucket drops the rows that expire first. A tenant fills them at a million clips.
MAX_ROWS = 1000


class Voice(NamedTuple):
    """All of a shared clip's key but its tenant and its text."""

    locale: str
    voice: str
    settings: tuple[tuple[str, Scalar], ...]
    policy_revision: str
    revision: str
    rate: int
    encoding: str

    @classmethod
    def of(cls, context: Context, revision: str, format: AudioFormat) -> Self:
        named = context.locale, context.voice, context.voice_settings, context.policy_revision
        return cls(*named, revision, *astuple(format))

    @property
    def format(self) -> AudioFormat:
        return AudioFormat(self.rate, self.encoding)  # type: ignore[arg-type]

    def key(self, keys: Keys, tenant: str, phrase: str | Pin) -> Key:
        context = Context(
            tenant=tenant,
            subject="library",
            permissions=(),
            locale=self.locale,
            voice=self.voice,
            voice_settings=self.settings,
            policy_revision=self.policy_revision,
            source_revision="library",
        )
        if isinstance(phrase, Pin):
            return pinned_key(keys, context, self.revision, self.format, phrase)
        text = fold(phrase, self.locale)
        return keys.speech(
            context, Sharing.TENANT, revision=self.revision, text=text, format=self.format
        )


def pinned_key(keys: Keys, context: Context, revision: str, format: AudioFormat, pin: Pin) -> Key:
    voice = context.locale, context.voice, context.voice_settings
    content = (*voice, revision, format.rate, format.encoding, pin.take)
    return keys.scoped(context, kept.PINNED_SPEECH, Sharing.TENANT, pin.take, content)


class Row(NamedTuple):
    digest: str
    #: For a pinned clip, its pin's take.
    topic: str
    pinned: bool
    text: str
    voice: Voice
    seconds: float
    uses: int
    #: Unix times. The first is 0 until it is used.
    last_used: float
    expires: float

    def key(self, tenant: str) -> Key:
        kind = kept.PINNED_SPEECH if self.pinned else "speech"
        return Key(tenant, kind, BLANK, self.topic, self.digest)


#: Where a row as it is stored has its fields.
TEXT, VOICE, EXPIRES = map(Row._fields.index, ("text", "voice", "expires"))


@dataclass(frozen=True, slots=True, repr=False)
class Bucket:
    """Its rows are left as JSON gave them, since a search passes over most."""

    voices: list[Voice]
    stored: list[list[Any]]

    @classmethod
    def of(cls, contents: Contents | None) -> Self:
        voices, rows = json.loads(bytes(contents.body)) if contents else ([], [])
        made = (Voice._make(it) for it in voices)
        return cls([it._replace(settings=tuple(dict(it.settings).items())) for it in made], rows)

    def row(self, stored: list[Any]) -> Row:
        return Row._make((*stored[:VOICE], self.voices[stored[VOICE]], *stored[VOICE + 1 :]))

    def rows(self, now: float) -> list[Row]:
        return [self.row(it) for it in self.stored if it[EXPIRES] > now]


def bucket_of(digest: str) -> int:
    return int(digest[:4], 16) % BUCKETS


class Catalog:
    """One tenant's. `tenant` is its digest."""

    def __init__(self, core: Core, tenant: str) -> None:
        self.tenant = tenant
        self._records, self._clock = core.vault.records, core.clock

    async def buckets(self) -> AsyncIterator[tuple[int, Bucket]]:
        """Those that exist. Other tasks run between one and the next."""
        for first in range(0, BUCKETS, _TOGETHER):
            numbers = range(first, first + _TOGETHER)
            found = await self._records.read([self._key(it) for it in numbers])
            for number, contents in zip(numbers, found, strict=True):
                if contents is not None:
                    await asyncio.sleep(0)
                    yield number, Bucket.of(contents)

    async def rows(self, wanted: Callable[[str], bool] = lambda text: True) -> AsyncIterator[Row]:
        async for _, bucket in self.buckets():
            for stored in bucket.stored:
                if stored[EXPIRES] > self._clock() and wanted(stored[TEXT]):
                    yield bucket.row(stored)

    async def find(self, start: str) -> Row | None:
        """The row whose digest starts so."""
        [contents] = await self._records.read([self._key(bucket_of(start))])
        rows = Bucket.of(contents).rows(self._clock())
        return next((row for row in rows if row.digest.startswith(start)), None)

    async def add(self, number: int, new: Collection[Row], attempts: int = ATTEMPTS) -> None:
        """List clips in one bucket, and add their uses to those counted before."""

        async def merged(rows: dict[str, Row]) -> None:
            # Asked after the bucket's fence was read, so that no purged text is listed again.
            for row in await self.present(new):
                old = rows.get(row.digest, row._replace(uses=0))
                rows[row.digest] = row._replace(
                    uses=old.uses + row.uses,
                    last_used=max(old.last_used, row.last_used),
                    expires=max(old.expires, row.expires),
                )

        await self._edit(number, merged, attempts)

    async def drop(self, doomed: Iterable[Row]) -> None:
        digests = {row.digest for row in doomed}

        async def without(rows: dict[str, Row]) -> None:
            for digest in digests & rows.keys():
                del rows[digest]

        for number in set(map(bucket_of, digests)):
            await self._edit(number, without)

    async def prune(self) -> bool:
        """Drop every row whose clip is gone or has expired, and say whether there was any."""
        pruned = False

        async def only_present(rows: dict[str, Row]) -> None:
            present = await self.present(rows.values())
            rows.clear()
            rows.update((row.digest, row) for row in present)

        async for number, bucket in self.buckets():
            if len(await self.present(bucket.rows(self._clock()))) < len(bucket.stored):
                await self._edit(number, only_present)
                pruned = True
        return pruned

    async def present(self, rows: Collection[Row]) -> list[Row]:
        found = await self._records.present([row.key(self.tenant) for row in rows])
        return [row for row, exists in zip(rows, found, strict=True) if exists]

    async def _edit(
        self,
        number: int,
        edit: Callable[[dict[str, Row]], Awaitable[None]],
        attempts: int = ATTEMPTS,
    ) -> None:
        async def change(contents: Contents | None) -> Record | None:
            now = self._clock()
            rows = {row.digest: row for row in Bucket.of(contents).rows(now)}
            await edit(rows)
            return _record(rows.values(), now) if rows or contents else None

        await self._records.update(self._key(number), change, attempts)

    def _key(self, number: int) -> Key:
        return Key(
            self.tenant, kept.CATALOG, BLANK, f"{number // _TOGETHER:032x}", f"{number:064x}"
        )


def _record(rows: Iterable[Row], now: float) -> Record:
    latest = sorted(rows, key=lambda row: -row.expires)[:MAX_ROWS]
    # By their spelling, since the settings 1, 1.0 and True are equal and have different keys.
    voices: dict[tuple[Voice, str], int] = {}
    numbers = [voices.setdefault((it.voice, repr(it.voice.settings)), len(voices)) for it in latest]
    stored = [(*it[:VOICE], at, *it[VOICE + 1 :]) for it, at in zip(latest, numbers, strict=True)]
    body = json.dumps([[voice for voice, _ in voices], stored], separators=(",", ":"))
    return Record(body.encode(), now, latest[0].expires if latest else now + 60)
