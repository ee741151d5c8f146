"""`voicecache phrases`: list, hear, pin, replace and remove a tenant's shared speech."""

import asyncio
import json
import re
import sys
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from voicecache._cli.administration import administered
from voicecache._config import ConfigOption, load
from voicecache._io.printing import printable
from voicecache._model.errors import InputError
from voicecache._speech.library.limits import MAX_PHRASE, MAX_RECORDING_BYTES
from voicecache._speech.library.pin_store import LOST_ADVICE
from voicecache._speech.library.pins import comparable
from voicecache._speech.library.search import searchable
from voicecache.caches import ListedPhrase, PhraseLibrary

T = TypeVar("T")

Tenant = Annotated[str, typer.Option(help="Whose phrases.")]
Phrase = Annotated[
    str, typer.Argument(help="Its id in the list, or its text as the agent says it.")
]
Voice = Annotated[str | None, typer.Option(help="Only in this voice, as in the calls' context.")]
Locale = Annotated[str | None, typer.Option(help="Only in this locale, such as en-US.")]

_RENDERED = "at a bot's start-up with render_pinned, or by the first call that says it"


class Order(StrEnum):
    USES = "uses"
    RECENT = "recent"
    TEXT = "text"


def register(app: typer.Typer) -> None:
    group = typer.Typer(no_args_is_help=True, help="List, hear, pin and replace shared speech.")
    group.command("list")(list_phrases)
    for command in (play, pin, replace, remove):
        group.command()(command)
    app.add_typer(group, name="phrases")


def list_phrases(
    words: Annotated[list[str] | None, typer.Argument(help="Only phrases that hold these.")] = None,
    *,
    tenant: Tenant,
    voice: Voice = None,
    locale: Locale = None,
    pinned: Annotated[bool, typer.Option("--pinned", help="Only pinned phrases.")] = False,
    order: Annotated[Order, typer.Option(case_sensitive=False)] = Order.USES,
    limit: Annotated[int, typer.Option(min=1, help="How many to show.")] = 50,
    offset: Annotated[int, typer.Option(min=0, help="How many to skip.")] = 0,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    config: ConfigOption = None,
) -> None:
    """List or search a tenant's shared phrases. Private speech is never shown."""
    page = _run(
        config,
        lambda library: library.search(
            tenant,
            " ".join(words or ()),
            voice=voice,
            locale=locale,
            pinned=pinned or None,
            order=order.value,
            offset=offset,
            limit=limit,
        ),
    )
    if page.pins_lost:
        print(f"voicecache: {LOST_ADVICE}", file=sys.stderr)
    if as_json:
        print(json.dumps(page._as_json()))
    elif not page.total:
        print("No phrases. If you expected some, check the store and the tenant's spelling.")
    else:
        print(_table(page.phrases), f"{len(page.phrases):,} of {page.total:,}.", sep="\n")


def play(
    phrase: Phrase,
    *,
    tenant: Tenant,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Save it as WAV, and do not play it.")
    ] = None,
    voice: Voice = None,
    locale: Locale = None,
    config: ConfigOption = None,
) -> None:
    """Play a phrase as callers hear it, or save it."""
    from voicecache._cli.player import play_wav

    wav = _run(config, lambda library: library.wav(tenant, phrase, voice=voice, locale=locale))
    if out is None:
        play_wav(wav)
        return
    try:
        with out.open("xb") as file:
            file.write(wav)
    except FileExistsError:
        raise InputError(f"{out}: this file exists; move it away or name another place") from None
    print(printable(f"Saved {out}."))


def pin(
    phrases: Annotated[
        list[str] | None, typer.Argument(help="Ids, or texts as the agent says them.")
    ] = None,
    *,
    tenant: Tenant,
    file: Annotated[
        list[Path] | None,
        typer.Option(help="A phrase on each line, or CSV with a phrase column. Repeatable."),
    ] = None,
    voice: Voice = None,
    locale: Locale = None,
    config: ConfigOption = None,
) -> None:
    """Share phrases from their first rendering, and keep them for good."""
    from voicecache._cli.phrases import read_phrases

    for text in phrases or ():
        if text.lower().endswith((".txt", ".csv", ".tsv")) and " " not in text:
            raise InputError(f"{text}: to pin the phrases in a file, give it as --file")
    texts = [*(phrases or ()), *(text for path in file or () for text in read_phrases(path))]
    if not (texts := list(dict.fromkeys(texts))):
        raise InputError("nothing to pin: give a phrase, or --file")
    new = _run(config, lambda it: it.pin(tenant, *texts, voice=voice, locale=locale), create=True)
    print(f"{new:,} pinned, {len(texts) - new:,} already so. A new one is rendered {_RENDERED}.")


def replace(
    phrase: Phrase,
    *,
    tenant: Tenant,
    recording: Annotated[
        Path | None, typer.Option(metavar="FILE", help="WAV, FLAC, MP3, Ogg or AIFF to play.")
    ] = None,
    respell: Annotated[
        list[str] | None,
        typer.Option(metavar="WORD=AS", help="Such as Nguyen=Win. Repeatable."),
    ] = None,
    say: Annotated[
        str | None, typer.Option(metavar="TEXT", help="All that the voice is sent in its place.")
    ] = None,
    voice: Voice = None,
    locale: Locale = None,
    config: ConfigOption = None,
) -> None:
    """Pin a phrase with a recording, a respelling or, with neither, a new rendering."""
    if sum(it is not None for it in (recording, respell or None, say)) > 1:
        raise InputError("give one of --recording, --respell and --say")
    if not all("=" in it for it in respell or ()):
        raise InputError("--respell must look like Nguyen=Win")
    said = dict(it.split("=", 1) for it in respell) if respell else say
    audio = None
    if recording is not None:
        with recording.open("rb") as file:
            audio = file.read(MAX_RECORDING_BYTES + 1)

    async def work(library: PhraseLibrary) -> None:
        await library.replace(tenant, phrase, say=said, recording=audio, voice=voice, locale=locale)
        # A missing full stop is enough for a recording never to play.
        query = " ".join(_words(phrase))[:MAX_PHRASE]
        page = await library.search(tenant, query, voice=voice, locale=locale)
        for text in sorted({it.text for it in page.phrases if _words(it.text) == _words(phrase)}):
            if comparable(text) != comparable(phrase):
                note = f'voicecache: "{text}" is spelt differently, and was not replaced'
                print(printable(note), file=sys.stderr)

    _run(config, work, create=True)
    then = "Calls now play the recording" if audio else f"It is rendered {_RENDERED}"
    print(f"Replaced and pinned. {then}.")


def remove(
    phrase: Phrase,
    *,
    tenant: Tenant,
    voice: Voice = None,
    locale: Locale = None,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    config: ConfigOption = None,
) -> None:
    """Delete a phrase's clips, its pin and its recording."""
    if not yes:
        typer.confirm(printable(f'Delete "{phrase}", with any pin and recording?'), abort=True)
    count = _run(config, lambda it: it.remove(tenant, phrase, voice=voice, locale=locale))
    if not count:
        raise InputError("the tenant's list has no such phrase")
    print(f"Removed {count:,}.")


def _run(
    config: Path | None, work: Callable[[PhraseLibrary], Awaitable[T]], *, create: bool = False
) -> T:
    async def run() -> T:
        async with administered(load(config), create=create) as cache:
            return await work(cache.phrases)

    return asyncio.run(run())


def _words(text: str) -> list[str]:
    return re.findall(r"\w+", searchable(text))


def _table(phrases: tuple[ListedPhrase, ...]) -> str:
    heading = "ID", "USES", "SAVED CHARS", "LAST USE (UTC)", "SECONDS", "VOICE", "LOCALE", "FORMAT"
    rows = [(*heading, "STATE", "TEXT"), *(tuple(map(printable, _cells(it))) for it in phrases)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _cells(phrase: ListedPhrase) -> tuple[str, ...]:
    format, used = phrase.format, phrase.last_used
    states = {
        "recording lost": phrase.lost,
        "recorded": phrase.recorded,
        "respelt": phrase.say,
        "pinned": phrase.pinned,
    }
    return (
        phrase.id,
        f"{phrase.uses:,}",
        f"{phrase.saved_characters:,}",
        f"{datetime.fromtimestamp(used, UTC):%Y-%m-%d %H:%M}" if used else "-",
        f"{phrase.seconds:.1f}" if format else "-",
        phrase.voice or "any",
        phrase.locale or "any",
        f"{format.encoding}:{format.rate}" if format else "-",
        next((name for name, holds in states.items() if holds), "shared"),
        phrase.text + (f"  (said as: {phrase.say})" if phrase.say else ""),
    )
