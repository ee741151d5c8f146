"""A damaged or hostile archive changes nothing, and says why."""

import random
import struct
import zipfile

import pytest

from tests.archive.support import LEARNED, Unpacked, hits, recording
from tests.cli.test_operator import run
from voicecache import InputError
from voicecache._archive import container


async def refused(cache, path, why):
    with pytest.raises(InputError, match=f"(?s){path.name}: .*{why}.*Nothing was imported"):
        await cache.import_archive(path)
    assert not await cache.stats()
    assert not (path.parent / "answers").exists()


def field(kind, /, **changes):
    return lambda it: it.last(kind).update(changes)


def file(kind, name, data):
    return lambda it: it.swap(it.last(kind)[name], data)


def clip_file(change):
    return lambda it: change(it.files, it.last("clip")["file"]["name"])


def cut_short(it):
    entry = it.last("clip")["file"]
    it.swap(entry, it.files[entry["name"]][:-500])


DAMAGE = {
    "is missing": clip_file(dict.pop),
    "not the file that was exported": clip_file(lambda files, name: files.update({name: b"x"})),
    "not a WAV file": file("clip", "file", b"<html>"),
    "mono audio at 8000 Hz": file("clip", "file", recording()),
    "not whole": cut_short,
    "used twice": lambda it: it.lines.append(it.last("clip")),
    "file.name": lambda it: it.last("clip")["file"].update(name="../../outside.wav"),
    "rate must be": field("clip", rate=0),
    "text": field("clip", text=" "),
    "locale": field("clip", locale="../x"),
    "do not follow the text": field("clip", words=[[999, 0, 1]]),
    "words": field("clip", words=[[1, float("nan"), 1]]),
    "owner: unknown field": field("clip", owner="ann"),
    "tag": field("clip", kind="response"),
    "recording": file("pin", "recording", b"not audio"),
    "two answers": file("answers", "file", b"question,answer\nhi,a\nhi,b\n"),
    "weights": file("guesses", "model", struct.pack("<f", float("nan")) * 2**16),
    "guesser's weights": file("guesses", "model", struct.pack("<f", -2) * 2**16),
    "phrases": field("guesses", phrases={"": 1}),
    "until": field("withdrawal", until=1e300),
    "10,000 lines": lambda it: it.lines.extend([it.last("withdrawal")] * 10_000),
    "bytes long": field("clip", text="x" * 2**20),
    "format 2 needs a later": lambda it: it.lines[0].update(voicecache=2, new="field"),
    "line 1": lambda it: it.lines.clear(),
    "one manifest": lambda it: it.files.update({"copy/manifest.jsonl": b""}),
    "unpacks to more": lambda it: it.files.update(zeros=bytes(200 * 2**20)),
}


@pytest.mark.parametrize("why", DAMAGE)
async def test_one_wrong_part_refuses_the_whole(archive, target, tmp_path, why):
    DAMAGE[why](unpacked := Unpacked(archive))
    await refused(target, unpacked.pack(tmp_path / "bad.zip"), why)


async def test_a_wrong_container_is_refused(archive, target, tmp_path, monkeypatch):
    path = tmp_path / "bad.zip"
    await refused(target, path, "No such file")
    for data in (b"", b"hello", archive.read_bytes()[:-100]):
        path.write_bytes(data)
        await refused(target, path, "not a ZIP file")
    await refused(target, Unpacked(archive).pack(path, method=zipfile.ZIP_BZIP2), "deflate")
    monkeypatch.setattr(container, "MAX_DIRECTORY", 100)
    await refused(target, Unpacked(archive).pack(path), "more than .* files")


def test_a_flipped_bit_is_refused_or_is_of_no_account(archive, tmp_path):
    def contents(path):
        with container.opened(path) as reader:
            lines = [line for _, line in reader.records()]
            files = (it for line in lines for _, it in line if isinstance(it, container.File))
            return reader.header, lines, [reader.read(it) for it in files]

    whole, sound, chance = archive.read_bytes(), contents(archive), random.Random(1)
    refusals = 0
    for _ in range(400):
        data = bytearray(whole)
        data[-chance.randrange(1, 2000)] ^= 1 << chance.randrange(8)  # the manifest and directory
        (tmp_path / "bad.zip").write_bytes(data)
        try:
            assert contents(tmp_path / "bad.zip") == sound
        except InputError:
            refusals += 1
    assert refusals > 100


async def test_an_archive_that_was_unpacked_and_packed_again_imports(archive, target, tmp_path):
    path = Unpacked(archive).pack(
        tmp_path / "a.zip", folder="acme/", start="\ufeff", end="\r\n\r\n"
    )
    with zipfile.ZipFile(path, "a") as file:
        file.writestr("__MACOSX/acme/._manifest.jsonl", b"\0")
    await target.import_archive(path)
    assert await hits(target, LEARNED)


async def test_names_from_an_archive_never_leave_the_answers_folder(archive, target, tmp_path):
    unpacked = Unpacked(archive)
    unpacked.lines[0]["tenant"] = unpacked.last("answers")["dialogue_state"] = "/../../x"
    [faq] = (await target.import_archive(unpacked.pack(tmp_path / "a.zip"))).approved
    assert faq.file.resolve().parent == tmp_path / "answers"


async def test_the_command_creates_no_store_for_a_bad_archive(tmp_path):
    (tmp_path / "bad.zip").write_text("hello")
    with pytest.raises(InputError, match="not a ZIP file"):
        await run("import", "bad.zip")
    assert [it.name for it in tmp_path.iterdir()] == ["bad.zip"]
