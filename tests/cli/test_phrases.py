"""`voicecache phrases`, and how long warmed speech lasts."""

# ruff: noqa: F811

import json
import time

import pytest
import soundfile

from tests.cli.test_operator import FAKE, PHRASES, run, url  # noqa: F401
from tests.library.support import DAY, audio, listed, pitch, say, sent, tone, voice
from tests.stores.support import real_cache
from voicecache import InputError

ACME, NAME = ("--tenant", "acme"), "Doctor Nguyen is in."


async def rows(*options):
    return json.loads((await run("phrases", "list", *ACME, "--json", *options)).stdout)["phrases"]


async def test_phrases_are_pinned_listed_saved_replaced_and_removed(url, tmp_path):
    done = await run("phrases", "pin", *ACME, "--file", "phrases.txt", NAME)
    assert done.stdout.startswith("4 pinned, 0 already")
    with pytest.raises(InputError, match="no bot has rendered it"):
        await run("phrases", "play", *ACME, NAME)
    await run("phrases", "replace", *ACME, NAME, "--respell", "Nguyen=Win")
    async with real_cache(url) as cache:
        await say(cache, tts := voice(), f"{NAME} {NAME} Secret words.")
        await say(cache, tts, NAME)
        assert sent(tts) == ["Doctor Win is in.", "Secret words."]
    table = (await run("phrases", "list", *ACME)).stdout
    assert f"respelt  {NAME}  (said as: Doctor Win is in.)" in table.splitlines()[1]
    assert "Secret" not in table and table.endswith("4 of 4.\n")
    [row] = await rows("nguyen")
    await run("phrases", "play", *ACME, row["id"], "--out", "clip.wav")
    assert soundfile.info("clip.wav").duration == row["seconds"] == 0.4
    with pytest.raises(InputError, match="this file exists"):
        await run("phrases", "play", *ACME, row["id"], "--out", "phrases.txt")
    (tmp_path / "name.mp3").write_bytes(tone(format="MP3"))
    await run("phrases", "replace", *ACME, row["id"], "--recording", "name.mp3")
    async with real_cache(url) as cache:
        assert pitch(await audio(cache, tts, NAME, voice="another")) == 440
    assert (await run("phrases", "remove", *ACME, NAME, input="n\n")).exit_code == 1
    assert (await run("phrases", "remove", *ACME, NAME, "--yes")).stdout == "Removed 1.\n"
    assert sorted(it["text"] for it in await rows("--pinned")) == sorted(PHRASES)


async def test_play_hands_a_wav_file_to_the_systems_player(url, tmp_path, monkeypatch):
    (tmp_path / "name.wav").write_bytes(tone())
    await run("phrases", "replace", *ACME, NAME, "--recording", "name.wav")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(InputError, match="--out FILE"):
        await run("phrases", "play", *ACME, NAME)
    (tmp_path / "paplay").write_text('#!/bin/sh\n/bin/cp "$1" played.wav\n')
    (tmp_path / "paplay").chmod(0o700)
    await run("phrases", "play", *ACME, NAME)
    assert soundfile.info("played.wav").duration == 1


async def test_a_purge_of_the_tenant_says_that_pins_and_recordings_go_too(url, tmp_path):
    (tmp_path / "name.wav").write_bytes(tone())
    await run("phrases", "replace", *ACME, NAME, "--recording", "name.wav")
    await run("phrases", "pin", *ACME, "Please hold.")
    for options in ("--dry-run",), ():
        done = await run("purge", *ACME, *options, input="n\n")
        assert "export them first: 2 (1 recorded)" in done.stdout


async def test_a_replacement_names_the_listed_phrase_that_it_narrowly_misses(url):
    await run("phrases", "pin", *ACME, NAME)
    done = await run("phrases", "replace", *ACME, NAME[:-1], "--respell", "Nguyen=Win")
    assert f'"{NAME}" is spelt differently, and was not replaced' in done.stderr
    assert not (await run("phrases", "replace", *ACME, "Doctor Nguyen.")).stderr


async def test_a_phrases_text_cannot_move_the_terminals_cursor(url):
    await run("phrases", "pin", *ACME, "Clear \x1b[2J this.")
    assert "Clear \\x1b[2J this." in (await run("phrases", "list", *ACME)).stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("pin",), "nothing to pin"),
        (("pin", "phrases.txt"), "give it as --file"),
        (("replace", NAME, "--respell", "Nguyen"), "must look like"),
        (("replace", NAME, "--respell", "a=b", "--say", "c"), "give one of"),
        (("replace", NAME, "--recording", "phrases.txt"), "save it as WAV"),
        (("replace", "ph_0123456789abcdef"), "no phrase with this id"),
    ],
)
async def test_a_mistake_is_named(url, arguments, message):
    with pytest.raises(InputError, match=message):
        await run("phrases", *arguments, *ACME)


@pytest.mark.parametrize("store", ["url", "redis_url"])
async def test_warmed_speech_is_listed_lasts_and_stays_kept(
    url, tmp_path, store, request, monkeypatch
):
    monkeypatch.setenv("VOICECACHE_STORE", store := request.getfixturevalue(store))
    (tmp_path / "phrases.txt").write_text(NAME)
    assert "Pipecat and LiveKit bots cannot" in (await run("warm", "phrases.txt", *FAKE)).stderr
    assert [(it["text"], it["uses"]) for it in await rows()] == [(NAME, 0)]
    for day in 80, 84, 88, 92, 96:
        async with real_cache(store, clock=lambda day=day: time.time() + day * DAY) as cache:
            assert await say(cache, voice(), NAME) == [("hit", NAME)]
            assert await listed(cache) == [NAME]
            bare = cache._open.opened.store
            [clip] = await bare.pinned(cache._core.keys.tenant("acme"))
            assert await bare.is_pinned(clip)
