"""From an archive to a store. All of it is read and checked before anything is written."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, asynccontextmanager, contextmanager
from itertools import chain, islice
from pathlib import Path

from voicecache._archive import answers, container
from voicecache._archive.container import Reader
from voicecache._archive.guesses import read_guesser
from voicecache._archive.manifest import (
    AnswersLine,
    ClipLine,
    GuessesLine,
    PinLine,
    Record,
    WithdrawalLine,
)
from voicecache._archive.pins import PinMerge, plan
from voicecache._archive.report import ArchiveReport
from voicecache._archive.speech import read_clip, read_pin
from voicecache._fills.core import Core
from voicecache._guesses import habits
from voicecache._model.context import checked_name
from voicecache._model.errors import InputError, StoreError
from voicecache._responses import withdrawals
from voicecache._responses.semantic.options import Approved
from voicecache._speech.library.phrases import PhraseLibrary
from voicecache._speech.library.transfer import check_pin, restore

#: Clips are read one at a time, but each batch rewrites most of the catalog.
_BATCH = 8192


@asynccontextmanager
async def checked(path: Path) -> AsyncIterator["Checked"]:
    with ExitStack() as stack:
        with _refusing(path):
            reader = await asyncio.to_thread(stack.enter_context, container.opened(path))
            archive = await asyncio.to_thread(Checked, path, reader)
        yield archive


class Checked:
    """An archive in which nothing is wrong. It holds all the lines but those of clips."""

    def __init__(self, path: Path, reader: Reader) -> None:
        self._path, self._reader = path, reader
        self._pins: list[PinLine] = []
        self._answers: list[AnswersLine] = []
        self._guesses: list[GuessesLine] = []
        self._withdrawals: dict[str, float] = {}
        for number, line in reader.records():
            with container.at_line(number):
                self._check(line)

    async def import_into(
        self,
        core: Core,
        library: PhraseLibrary,
        tenant: str | None,
        configured: Sequence[Approved],
        folder: Path,
        replace: bool,
    ) -> ArchiveReport:
        if not core.vault.scannable:
            raise StoreError("this store has no `scan`, which an import needs")
        reader = self._reader
        tenant = checked_name("tenant", reader.header.tenant if tenant is None else tenant)
        report = ArchiveReport(tenant=tenant)
        await core.vault.journal.verify()
        with _refusing(self._path):
            pins = await plan(library, tenant, self._pins, replace)
        if pins.kept:
            report.notes.append(
                f"Pins that keep the respelling or recording that they have here: {pins.kept:,}. "
                "Import with `replace` to take the archive's."
            )
        reader.rewind()
        try:
            # Before the answers, so that none is served for a question that was withdrawn.
            await withdrawals.adopt(core, tenant, self._withdrawals)
            report.withdrawals = sum(end > core.clock() for end in self._withdrawals.values())
            await asyncio.to_thread(_answers, reader, self._answers, configured, folder, report)
            await _speech(library, reader, pins, report)
            await _guesses(core, reader, self._guesses, report)
        except StoreError as error:
            raise StoreError(f"{error}. The import stopped part way; run it again") from error
        if not core.sharing_allowed:
            report.notes.append("Sharing is off here, so no caller hears these until it is on.")
        return report

    def _check(self, line: Record) -> None:
        match line:
            case ClipLine():
                read_clip(self._reader, line)
            case PinLine():
                check_pin(read_pin(self._reader, line))
                self._pins.append(line)
            case AnswersLine():
                answers.read_answers(self._reader, line)
                self._answers.append(line)
            case GuessesLine():
                read_guesser(self._reader, line)
                self._guesses.append(line)
            case WithdrawalLine():
                self._withdrawals[line.fingerprint] = line.until


@contextmanager
def _refusing(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}. Nothing was imported") from None


def _answers(
    archive: Reader,
    lines: Sequence[AnswersLine],
    configured: Sequence[Approved],
    folder: Path,
    report: ArchiveReport,
) -> None:
    for line in lines:
        approved = answers.destination(line, report.tenant, configured, folder)
        if answers.save(answers.read_answers(archive, line), Path(approved.file)):
            report.approved.append(approved)
        else:
            report.notes.append(
                f"{approved.file} has other contents, and stays. "
                f"To take the archive's {line.file.name}, move it away and import again."
            )


async def _speech(
    library: PhraseLibrary, archive: Reader, merge: PinMerge, report: ArchiveReport
) -> None:
    async def add_pins(*, recorded: bool) -> int:
        pins = (read_pin(archive, it) for it in merge.to_write if bool(it.recording) is recorded)
        return (await restore(library, report.tenant, pins, ())).pins

    report.pins = await add_pins(recorded=False)
    lines = (line for _, line in archive.records() if isinstance(line, ClipLine))
    clips = (read_clip(archive, line) for line in lines if merge.admits(line))
    for first in clips:
        batch = chain([first], islice(clips, _BATCH))
        report.clips += (await restore(library, report.tenant, (), batch)).clips
    # Last, because a recording is levelled to the clips of its voice.
    report.recordings = await add_pins(recorded=True)
    report.pins += report.recordings


async def _guesses(
    core: Core, archive: Reader, lines: Sequence[GuessesLine], report: ArchiveReport
) -> None:
    for line in lines:
        guesser = await asyncio.to_thread(read_guesser, archive, line)
        if not await habits.adopt(core, report.tenant, guesser):
            raise StoreError("the store did not take the guesses")
        report.guesses += len(line.phrases)
