"""No command overwrites a file that it did not make."""

from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.docs_examples import ROOT
from voicecache import InputError, VoiceCacheError
from voicecache._cli import build
from voicecache._config import load
from voicecache._io.outputs import Folder

SCENARIO = str(min((ROOT / "scenarios").rglob("*.toml")))
MINE = "<!doctype html><title>My notes</title>" * 50
NO_VOICE = ("--voice-folder", "missing")
WARM = ("--tenant", "a", "--locale", "en", "--voice", "v", "--policy-revision", "1")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*arguments):
    return CliRunner().invoke(build(), arguments, catch_exceptions=False)


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("a.toml", ("scenarios", "--report", "a.toml", SCENARIO)),
        ("a.html", ("simulate", "--seeds", "1", "--report", "a.html")),
        ("a.html", ("bench", *NO_VOICE, "--report", "a.html")),
        ("timeline.html", ("demo", *NO_VOICE, "--out", ".")),
        ("1-cold.wav", ("demo", *NO_VOICE, "--out", ".")),
        ("pairs.json", ("listen", *NO_VOICE, "--out", ".")),
        ("001-clause-whole.wav", ("listen", *NO_VOICE, "--out", ".")),
    ],
)
def test_a_users_file_is_refused_before_any_work(name, command):
    Path(name).write_text(MINE)
    with pytest.raises(InputError, match=f"{name}: this file exists"):
        run(*command)
    assert Path(name).read_text() == MINE


def test_a_users_file_is_not_taken_for_a_damaged_store(monkeypatch):
    Path("notes.txt").write_text(MINE)
    monkeypatch.setenv("VOICECACHE_STORE", "sqlite:///notes.txt")
    fake = ("--format", "pcm16:8000", "--synthesizer", "voicecache.testing:FakeSynthesizer")
    for command in [("stats",), ("sharing", "off"), ("warm", "notes.txt", *WARM, *fake)]:
        with pytest.raises(VoiceCacheError, match=r"notes\.txt"):
            run(*command)
        assert Path("notes.txt").read_text() == MINE


async def test_shadow_records_are_not_added_to_a_users_file():
    with open("voicecache.toml", "w") as file:  # noqa: ASYNC230
        file.write('answers.shadow = "voicecache.toml"')
    with pytest.raises(InputError, match="this file exists"):
        await load().answers.cache_arguments()


def test_a_report_replaces_an_earlier_one():
    run("simulate", "--seeds", "1", "--report", "new/a.html")
    run("scenarios", SCENARIO, "--report", "new/a.html")
    assert "<title>voicecache scenarios" in Path("new/a.html").read_text(encoding="utf-8")


def test_a_folder_is_written_again_unless_its_file_was_edited(tmp_path):
    for data in (b"one", b"two"):
        Folder(tmp_path, "*.wav").write("a.wav", data)
    assert Path("a.wav").read_bytes() == b"two"
    Path("a.wav").write_bytes(b"edited")
    with pytest.raises(InputError, match="this file exists"):
        Folder(tmp_path).write("a.wav", b"three")
