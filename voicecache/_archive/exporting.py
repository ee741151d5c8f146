"""From a store to an archive."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from pydantic import ValidationError

from voicecache._archive import container
from voicecache._archive.answers import write_answers
from voicecache._archive.container import Writer
from voicecache._archive.guesses import write_guesser
from voicecache._archive.manifest import FORMAT, Header, WithdrawalLine
from voicecache._archive.report import ArchiveReport
from voicecache._archive.speech import write_clip, write_pin
from voicecache._fills.core import Core
from voicecache._guesses import habits
from voicecache._guesses.guesser import Guesser
from voicecache._model.errors import InputError, StoreError
from voicecache._responses import withdrawals
from voicecache._responses.semantic.options import Approved
from voicecache._speech.library.phrases import PhraseLibrary
from voicecache._speech.library.transfer import clips_of, pins_of
from voicecache._storage.journal import LOST_ADVICE
from voicecache.ports import Selector


async def export_archive(
    core: Core, library: PhraseLibrary, tenant: str, path: Path, approved: Sequence[Approved]
) -> ArchiveReport:
    if not core.vault.scannable:
        raise StoreError("this store has no `scan`, which an export needs")
    await core.vault.journal.verify()
    report = ArchiveReport(tenant=tenant, approved=[it for it in approved if it.tenant == tenant])
    now = datetime.fromtimestamp(core.clock(), UTC).isoformat(timespec="seconds")
    with container.create(path, Header(voicecache=FORMAT, tenant=tenant, exported=now)) as archive:
        await _answers(core, archive, report)
        async for pin in pins_of(library, tenant):
            await asyncio.to_thread(write_pin, archive, pin)
            report.pins += 1
            report.recordings += pin.recording is not None
        # Sharing may be off because something was shared that should not have been.
        if core.sharing_allowed:
            await _clips(library, archive, report)
            await _guesses(core, archive, report)
        else:
            report.notes.append("Sharing is off, so clips and guesses were left out.")
        if not (report.pins or report.clips or report.guesses or report.approved):
            nothing = "this tenant has nothing to export; check the store and the spelling"
            raise InputError(" ".join([f"{nothing}.", *report.notes]))
        await asyncio.to_thread(archive.finish)
    return report


async def _answers(core: Core, archive: Writer, report: ArchiveReport) -> None:
    questions: list[str] = []
    for each in report.approved:
        questions += await asyncio.to_thread(write_answers, archive, each)
        if each.calibrate:
            report.notes.append(
                f"{each.calibrate} holds callers' questions, and was left out. "
                "Paraphrases are served only where you copy it."
            )
    if report.approved and not core.vault.journal.complete:
        raise StoreError(LOST_ADVICE)
    ends, unnamed = await withdrawals.in_force(core, report.tenant, questions)
    for fingerprint, until in ends.items():
        archive.add(WithdrawalLine(fingerprint=fingerprint, until=until))
    report.withdrawals = len(ends)
    if unnamed:
        report.notes.append(
            f"Withdrawals of an earlier release that were left out: {unnamed}. "
            "Repeat them where you import."
        )


async def _clips(library: PhraseLibrary, archive: Writer, report: ArchiveReport) -> None:
    unfit = 0
    async for clip in clips_of(library, report.tenant):
        try:
            await asyncio.to_thread(write_clip, archive, clip)
            report.clips += 1
        except ValidationError:
            unfit += 1
    if unfit:
        report.notes.append(f"Clips left out for their text or word times: {unfit:,}.")


async def _guesses(core: Core, archive: Writer, report: ArchiveReport) -> None:
    seen = set()
    async for batch in core.vault.scan(Selector(core.keys.tenant(report.tenant), habits.KIND)):
        for key, entry, _ in batch:
            if entry is None or key in seen or entry.created < core.vault.journal.lost_at:
                continue
            seen.add(key)
            guesser = Guesser.from_bytes(bytes(entry.value))
            if guesser.locale and entry.expires > core.clock():
                await asyncio.to_thread(write_guesser, archive, guesser)
                report.guesses += len(guesser.phrases.counts())
