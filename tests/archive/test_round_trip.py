"""What an archive carries, what it leaves behind, and what it must not undo."""

import io
import time
import tomllib

import pytest
import soundfile

from tests.answers.support import WordEmbedder, approved, ask
from tests.archive.support import (
    HEARERS,
    HOURS,
    LEARNED,
    OTHER_SECRET,
    PINNED,
    PRIVATE,
    RECORDED,
    Unpacked,
    fill,
    hits,
    recording,
)
from tests.cli.test_operator import run
from tests.guesses.test_habits import hang_up, in_a_call, known, learn
from tests.stores.support import real_cache, source
from tests.support import SECRET, context, speak
from voicecache import AllowAll, AudioFormat, InputError, Settings, Source, VoiceCache
from voicecache._responses import withdrawals
from voicecache._storage import kept
from voicecache._storage.vault import Entry
from voicecache.answers import Answers
from voicecache.testing import FakeSynthesizer


async def audio(cache, text, caller=None, **options):
    voice = FakeSynthesizer(delay=0)
    pieces, frames = await speak(cache, caller or context(), voice, text, **options)
    return pieces[0].source, b"".join(frames)


def answering(url, files):
    answers = Answers(approved=files, embedder=WordEmbedder(), timeout=30)
    settings = Settings(lookup_timeout=5)
    return VoiceCache(url, secret=OTHER_SECRET, settings=settings, answers=answers)


@pytest.mark.parametrize("store", ["redis", "cluster"])
async def test_an_export_from_sqlite_hits_at_once_in_redis_under_another_secret(
    archive, store, request
):
    url = request.getfixturevalue(f"{store}_url")
    async with real_cache(url, secret=OTHER_SECRET) as operator:
        report = await operator.import_archive(archive)
    assert (report.pins, report.recordings, report.guesses, report.withdrawals) == (2, 1, 1, 1)
    async with (
        real_cache(f"sqlite:///{archive.parent}/source.db") as before,
        real_cache(url, secret=OTHER_SECRET) as after,
    ):
        for text in (LEARNED, PINNED, RECORDED):
            assert await audio(after, text) == (Source.HIT, (await audio(before, text))[1])
        assert await known(in_a_call(after)) == ["latte"]
        assert not await hits(after, PRIVATE, subject=HEARERS[0])


@pytest.mark.parametrize("format", [AudioFormat(8000, "mulaw"), AudioFormat(44100)])
async def test_every_part_of_a_key_is_carried(target, tmp_path, format):
    settings = {"speed": 1.0, "seed": 1, "warm": True, "style": "1"}
    caller = context(locale="de-CH", voice="zoë", voice_settings=settings, policy_revision="7")
    text, how = "“Grüezi”, hier spricht die Praxis am See.", {"format": format, "sharing": "tenant"}
    async with real_cache("memory://") as cache:
        await audio(cache, text, caller, **how)
        stored = await audio(cache, text, caller, **how)
        await cache.export_archive("acme", tmp_path / "a.zip")
    await target.import_archive(tmp_path / "a.zip", tenant="acme-live")
    assert stored[0] is Source.HIT
    assert await audio(target, text, caller.replace(tenant="acme-live"), **how) == stored
    assert (await audio(target, text, caller, **how))[0] is Source.COMPUTED


def test_an_archive_is_audio_files_and_a_manifest_with_nothing_private(archive):
    unpacked = Unpacked(archive)
    clips = [line for line in unpacked.lines if line.get("kind") == "clip"]
    assert {line["text"] for line in clips} == {LEARNED, PINNED}
    for line in clips:
        assert soundfile.info(io.BytesIO(unpacked.files[line["file"]["name"]])).duration > 0.2
    everything = (str(unpacked.lines).encode() + b"".join(unpacked.files.values())).lower()
    for private in ("balance", "the-caller", "zanzibar", "rival", SECRET):
        assert private.encode() not in everything


async def test_the_written_form_stays_behind_and_so_any_purge_by_text_reaches_the_clip(
    target, tmp_path
):
    async with real_cache("memory://") as cache:
        gate = cache.gate(context(), AllowAll())
        gate._lineage.written = "Ann Lee, it costs $5."
        await audio(cache, "It costs five dollars.", sharing="tenant", gate=gate)
        await cache.export_archive("acme", tmp_path / "a.zip")
    assert "Ann" not in str(Unpacked(tmp_path / "a.zip").lines)
    await target.import_archive(tmp_path / "a.zip")
    assert await hits(target, "It costs five dollars.")
    await target.purge("acme", text="$5")
    assert not await hits(target, "It costs five dollars.")


async def test_a_purge_by_subject_reaches_all_that_an_import_may_owe_to_them(archive, target):
    await target.import_archive(archive)
    await learn(habits := in_a_call(target), "mocha", "x", "y", "z")
    await hang_up(target, habits)
    await target.purge("acme", subject=HEARERS[0])
    assert [await hits(target, it) for it in (LEARNED, PINNED, RECORDED)] == [False, True, True]
    assert await known(in_a_call(target)) == ["mocha"]


async def test_a_purge_by_text_reaches_what_was_imported_and_no_more(archive, target):
    await target.import_archive(archive)
    for text in ("hold the", "LATTE", "for calling"):
        await target.purge("acme", text=text)
    assert [await hits(target, it) for it in (LEARNED, PINNED, RECORDED)] == [True, False, False]
    assert await known(in_a_call(target)) == []
    await target.purge("acme", text="at nine")
    assert not await hits(target, LEARNED)


async def test_withdrawals_of_both_stores_hold_and_travel_on(archive, target, tmp_path):
    async def sources(url, files, *questions):
        async with answering(url, files) as cache:
            return [(await ask(cache, it))[0].source for it in questions]

    await target.responses.withdraw("acme", "um when do you open")
    files = (await target.import_archive(archive)).approved
    await target.export_archive("acme", tmp_path / "again.zip")
    async with real_cache(f"sqlite:///{tmp_path}/third.db", secret=OTHER_SECRET) as third:
        await third.import_archive(tmp_path / "again.zip")
    for name in ("target", "third"):
        questions = "when do you open", "um when do you open", "when do you close"
        found = await sources(f"sqlite:///{tmp_path}/{name}.db", files, *questions)
        assert found == [Source.APPROVED, Source.COMPUTED, Source.COMPUTED]


async def test_an_imported_withdrawal_ends_a_match_that_was_already_made(archive, tmp_path):
    async with answering("memory://", [approved(tmp_path / "faq.csv", HOURS)]) as cache:
        assert (await ask(cache, "when do you close"))[0].source is Source.APPROVED
        report = await cache.import_archive(archive)
        assert (await ask(cache, "when do you close"))[0].source is Source.COMPUTED
    assert [it.file for it in report.approved] == [tmp_path / "faq.csv"]


async def test_approved_answers_arrive_as_text_and_replace_no_file(archive, target):
    [faq] = (await target.import_archive(archive)).approved
    assert faq.texts() == [answer for _, answer in HOURS]
    assert '" =At five' in faq.file.read_text("utf-8")
    faq.file.write_text("mine")
    report = await target.import_archive(archive)
    assert (report.approved, faq.file.read_text()) == ([], "mine")
    assert "has other contents" in report.notes[0]


async def test_sharing_off_holds_on_both_sides(archive, target, tmp_path):
    await target.set_sharing(False)
    assert "Sharing is off" in (await target.import_archive(archive)).notes[0]
    assert not await hits(target, LEARNED)
    report = await target.export_archive("acme", tmp_path / "a.zip")
    assert (report.clips, report.guesses, report.pins) == (0, 0, 2)


async def test_a_fix_made_here_stays_unless_it_is_to_be_replaced(archive, target):
    await target.phrases.replace("acme", RECORDED, recording=recording(2))
    await target.phrases.replace("acme", PINNED, say="Thank you very much for calling us.")
    report = await target.import_archive(archive)
    assert (report.pins, len(report.notes)) == (0, 1)
    assert not await hits(target, PINNED)
    fixed = [(await audio(target, it))[1] for it in (PINNED, RECORDED)]
    assert len(fixed[1]) > 1.9 * 16000
    assert (await target.import_archive(archive, replace=True)).pins == 2
    for text, longer in zip((PINNED, RECORDED), fixed, strict=True):
        found, now = await audio(target, text)
        assert found is Source.HIT and len(now) < len(longer)


@pytest.mark.parametrize("kind", [kept.PINS, kept.RECORDING])
async def test_an_import_brings_back_what_the_store_has_lost(
    archive, redis_url, session_redis, kind
):
    async with real_cache(redis_url) as cache:
        await cache.import_archive(archive)
    session_redis.client.delete(*session_redis.client.keys(f"*:{kind}:*"))
    async with real_cache(redis_url) as cache:
        assert (await cache.import_archive(archive)).recordings == 1
        assert await hits(cache, PINNED) and await hits(cache, RECORDED)


async def test_a_pin_for_one_voice_does_not_hide_a_recording_for_all(target, tmp_path):
    async with real_cache("memory://") as cache:
        await cache.phrases.pin("acme", RECORDED, voice="ada")
        await source(cache, RECORDED)
        await cache.export_archive("acme", tmp_path / "a.zip")
    await target.phrases.replace("acme", RECORDED, recording=recording(2))
    report = await target.import_archive(tmp_path / "a.zip")
    assert (report.pins, report.clips) == (0, 0)
    assert len((await audio(target, RECORDED))[1]) > 1.9 * 16000


async def test_a_withdrawal_without_a_fingerprint_is_recognized_or_reported(target, tmp_path):
    for question in ("when do you close", "something else"):
        key, now = withdrawals._key(target._core.keys, "acme", question), time.time()
        await target._core.vault.overwrite(key, withdrawals._RECORD, Entry("", now, now + 600))
    faq = approved(tmp_path / "faq.csv", HOURS)
    report = await target.export_archive("acme", tmp_path / "a.zip", approved=[faq])
    assert report.withdrawals == 1 and "left out: 1" in report.notes[0]
    async with answering("memory://", [faq]) as cache:
        await cache.import_archive(tmp_path / "a.zip")
        assert (await ask(cache, "when do you close"))[0].source is Source.COMPUTED


async def test_a_voices_respelling_in_an_archive_hides_no_recording_for_a_locale(target, tmp_path):
    await target.phrases.replace("other", RECORDED, say="Hold on.", voice="ada")
    await target.export_archive("other", tmp_path / "a.zip")
    await target.phrases.replace("acme", RECORDED, recording=recording(), locale="en-US")
    report = await target.import_archive(tmp_path / "a.zip", tenant="acme")
    assert (report.pins, len(report.notes)) == (0, 1) and await hits(target, RECORDED)


async def test_a_second_import_adds_nothing(archive, target):
    await target.import_archive(archive)
    before = await target.stats()
    again = await target.import_archive(archive)
    assert (again.clips, again.pins, again.notes, await target.stats()) == (0, 0, [], before)


async def test_an_export_replaces_only_an_archive_and_leaves_no_half_of_one(target, tmp_path):
    folder = tmp_path / "out"
    with pytest.raises(InputError, match="nothing to export"):
        await target.export_archive("acme", folder / "a.zip")
    assert not list(folder.iterdir())
    await source(target, sharing="tenant")
    for _ in range(2):
        assert (await target.export_archive("acme", folder / "a.zip")).clips == 1
    Unpacked(folder / "a.zip").pack(folder / "theirs.zip")
    with pytest.raises(InputError, match="not as voicecache wrote it"):
        await target.export_archive("acme", folder / "theirs.zip")


async def test_the_commands_move_a_tenant_and_print_the_configuration(
    tmp_path, monkeypatch, redis_url
):
    async with real_cache("sqlite:///voicecache.db") as cache:
        await fill(cache)
    approved(tmp_path / "faq.csv", HOURS)
    scope = {"tenant": "acme", "locale": "en-US", "dialogue_state": "faq"}
    table = "".join(f'{name} = "{value}"\n' for name, value in scope.items())
    (tmp_path / "old.toml").write_text(f'[[answers.approved]]\nfile = "faq.csv"\n{table}')
    monkeypatch.setenv("VOICECACHE_SECRET", SECRET)
    done = await run("export", "--tenant", "acme", "acme.zip", "--config", "old.toml")
    counts = "2 clips, 2 pins, 1 recording, 1 answer file, 1 guessed phrase."
    assert done.stdout == f"Exported to acme.zip: {counts}\n"
    monkeypatch.setenv("VOICECACHE_SECRET", OTHER_SECRET)
    monkeypatch.setenv("VOICECACHE_STORE", redis_url)
    summary, _, printed = (await run("import", "acme.zip")).stdout.split("\n", 2)
    assert summary == f"Imported into the tenant acme: {counts}"
    file = str(tmp_path / "answers/acme.en-US.faq.csv")
    assert tomllib.loads(printed) == {"answers": {"approved": [{"file": file} | scope]}}
    async with real_cache(redis_url, secret=OTHER_SECRET) as cache:
        assert await hits(cache, LEARNED)
