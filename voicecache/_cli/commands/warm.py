"""`voicecache warm`."""

import asyncio
import itertools
import json
import re
import sys
from pathlib import Path
from typing import Annotated

import typer

from voicecache._config import ConfigOption, load
from voicecache._io.printing import printable
from voicecache._model.context import Context, Scalar
from voicecache._model.errors import InputError
from voicecache.ports import AudioFormat

MAX_LISTED = 20


def warm(
    phrases: Annotated[
        list[Path] | None,
        typer.Argument(help="Text files with a phrase on each line, or CSV with a phrase column."),
    ] = None,
    *,
    tenant: Annotated[str, typer.Option(help="The tenant whose callers will share the speech.")],
    locale: Annotated[str, typer.Option(help="As in the calls' context, such as en-US.")],
    voice: Annotated[str, typer.Option(help="As in the calls' context.")],
    policy_revision: Annotated[str, typer.Option(help="As in the calls' context.")],
    voice_setting: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="As in the calls' context. Repeatable."),
    ] = None,
    format: Annotated[
        list[str], typer.Option(help="The sink's format: pcm16:RATE or mulaw. Repeatable.")
    ] = ["pcm16:24000"],  # noqa: B006
    transcripts: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Warm what the agent repeats most in these calls."),
    ] = None,
    top: Annotated[int, typer.Option(min=1, help="How many pieces to take from them.")] = 200,
    agent: Annotated[
        str | None, typer.Option(help="The agent's name, if the transcripts have no roles.")
    ] = None,
    approved: Annotated[
        list[Path] | None,
        typer.Option(metavar="FILE", help="Warm the answers in this file of approved answers."),
    ] = None,
    synthesizer: Annotated[
        str | None,
        typer.Option(metavar="MODULE:FACTORY", help="Your own, in place of the configured one."),
    ] = None,
    concurrency: Annotated[int, typer.Option(min=1, max=64, help="Phrases at once.")] = 4,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list the phrases.")] = False,
    config: ConfigOption = None,
) -> None:
    """Synthesize phrases ahead of the first call, for every caller of a tenant."""
    from voicecache._cli.phrases import most_repeated, read_phrases
    from voicecache._cli.warming import NOT_FOR_RUNTIMES, Warming
    from voicecache._measure.transcripts import read_calls
    from voicecache.answers import Approved

    loaded = load(config)
    context = Context(
        tenant=tenant,
        subject="warm",
        permissions=(),
        locale=locale,
        voice=voice,
        voice_settings=[_voice_setting(each) for each in voice_setting or ()],
        policy_revision=policy_revision,
        source_revision="warm",
    )
    formats = dict.fromkeys(map(_format, format))
    texts = [text for path in phrases or () for text in read_phrases(path)]
    if transcripts:
        if loaded.cache.share_after == 0:
            raise InputError("cache.share_after is 0, which forbids sharing generated speech")
        texts += most_repeated(
            (call for path in transcripts for call in read_calls(path, agent=agent)),
            tenant=tenant,
            locale=context.locale,
            clauses=loaded.cache.clauses,
            subjects=loaded.cache.share_after,
            top=top,
        )
    books = [
        Approved(it, tenant=tenant, locale=locale, dialogue_state="any") for it in approved or ()
    ]
    for book in books + (loaded.answers.files() if loaded.answers else []):
        if (book.tenant, book.locale) == (tenant, context.locale):
            texts += book.texts()
    if not texts and transcripts:
        raise InputError(
            f"nothing in the transcripts was told to {loaded.cache.share_after} subjects"
        )
    if not texts:
        raise InputError("nothing to warm: give a file of phrases, --transcripts or --approved")
    texts = list(dict.fromkeys(texts))
    if dry_run:
        print(*map(printable, texts), sep="\n")
        return
    clips = list(itertools.product(texts, formats))
    warmed = asyncio.run(Warming(context, clips, concurrency).run(loaded, synthesizer))
    stored = max(0, len(clips) - warmed.present - len(warmed.missing))
    print(
        f"{stored:,} stored, {warmed.present:,} already there, {len(warmed.missing):,} failed; "
        f"{warmed.characters:,} characters synthesized."
    )
    for clip in warmed.missing[:MAX_LISTED]:
        cause = warmed.causes.get(clip, "synthesized, but the store does not hold it")
        print(printable(f"voicecache: {clip[0][:60]}: {cause}"), file=sys.stderr)
    if warmed.missing:
        raise typer.Exit(1)
    print(f"voicecache: {NOT_FOR_RUNTIMES}.", file=sys.stderr)


def _format(text: str) -> AudioFormat:
    if text.lower() in ("mulaw", "mulaw:8000"):
        return AudioFormat(8000, "mulaw")
    if match := re.fullmatch(r"pcm16:([0-9]{1,6})", text.lower()):
        return AudioFormat(int(match[1]))
    raise InputError("--format must be mulaw, or pcm16:RATE such as pcm16:16000")


def _voice_setting(text: str) -> tuple[str, Scalar]:
    name, equals, value = text.partition("=")
    if not equals:
        raise InputError("--voice-setting must look like speed=1.1")
    try:
        return name, json.loads(value)
    except (ValueError, RecursionError):
        return name, value


def register(app: typer.Typer) -> None:
    app.command()(warm)
