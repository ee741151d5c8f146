"""warm, stats, purge and sharing."""

import asyncio
import json

import pytest
from typer.testing import CliRunner

from tests.stores.support import real_cache, source
from tests.support import SECRET, context, speak
from tests.vendors.server import Vendors
from voicecache import AudioFormat, InputError, ProviderError, StoreError
from voicecache._cli import build, main
from voicecache._cli.phrases import read_phrases
from voicecache.providers import OpenAISpeech
from voicecache.testing import FakeSynthesizer

WHO = ("--tenant", "acme", "--locale", "en_us", "--voice", "ada", "--policy-revision", "p1")
FAKE = (*WHO, "--format", "pcm16:8000", "--synthesizer", f"{__name__}:Voice")
PHRASES = ["Hello, and welcome.", 'Say "agent" at any time; or hold.', "Café hours are 9–5."]


class Voice(FakeSynthesizer):
    def __init__(self):
        super().__init__(delay=0)

    def synthesize(self, request):
        if "unsayable" in request.text:
            raise ProviderError("no such word")
        return super().synthesize(request)


@pytest.fixture
def url(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("VOICECACHE_SECRET", SECRET)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "phrases.txt").write_text("\n".join(PHRASES), encoding="utf-8")
    return f"sqlite:///{tmp_path}/voicecache.db"


async def run(*arguments, input=None):
    invoke = CliRunner().invoke
    return await asyncio.to_thread(invoke, build(), arguments, input=input, catch_exceptions=False)


@pytest.mark.parametrize("store", ["sqlite", "redis"])
async def test_warmed_phrases_are_hits_for_any_caller_and_are_paid_for_once(
    url, store, redis_url, tmp_path
):
    url = redis_url if store == "redis" else url
    (tmp_path / "more.csv").write_text('id;Text\n1;"Hello,"\n')
    async with Vendors() as vendors:
        speech = f'[speech]\nurl = "{vendors.url}/v1"\nrevision = "1"'
        (tmp_path / "voicecache.toml").write_text(f'store = "{url}"\n{speech}')
        command = (
            "warm",
            "phrases.txt",
            "more.csv",
            *WHO,
            "--format",
            "mulaw",
            "--voice-setting",
            "speed=1.1",
        )
        assert (await run(*command)).stdout.startswith("4 stored, 0 already there, 0 failed;")
        paid = len(vendors.spoken)
        assert (await run(*command)).stdout.startswith("0 stored, 4 already there, 0 failed; 0 ")
        async with (
            real_cache(url) as cache,
            OpenAISpeech(f"{vendors.url}/v1", model="tts-1", revision="1") as tts,
        ):
            caller = context(subject="anyone", voice_settings={"speed": 1.1})
            pieces, _ = await speak(
                cache, caller, tts, " ".join(PHRASES), format=AudioFormat(8000, "mulaw")
            )
        assert {piece.source for piece in pieces} == {"hit"} and len(vendors.spoken) == paid


async def test_transcripts_give_what_enough_subjects_were_told_most_often_first(url, tmp_path):
    rows = ["call,subject,speaker,text"]
    for call in range(4):
        rows += [f'{call},{call},agent,"One moment. Thanks, number {call}. Thanks, goodbye."']
        rows += [f"{call},{call},caller,Never mind.", f"again-{call},ann,agent,Your PIN is 1234."]
    (tmp_path / "calls.csv").write_text("\n".join(rows))
    listed = await run("warm", "--transcripts", "calls.csv", *WHO, "--dry-run")
    assert listed.stdout.splitlines() == ["Thanks,", "One moment.", "goodbye."]
    assert not (tmp_path / "voicecache.db").exists()
    await run("warm", "--transcripts", "calls.csv", "--top", "2", *FAKE)
    async with real_cache(url) as cache:
        found = [await source(cache, it) for it in ("Thanks,", "One moment.", "goodbye.")]
    assert found == ["hit", "hit", "computed"]


async def test_approved_answers_of_the_tenant_are_warmed(url, tmp_path):
    tables = ""
    for name in ("acme", "other", "given"):
        (tmp_path / f"{name}.csv").write_text(f"question,answer\nwhen do you open,Ask {name}.\n")
        tables += f'[[answers.approved]]\nfile = "{name}.csv"\ntenant = "{name}"\n'
        tables += 'locale = "en-US"\ndialogue_state = "start"\n'
    (tmp_path / "voicecache.toml").write_text(tables)
    listed = await run("warm", "--approved", "given.csv", *WHO, "--dry-run")
    assert listed.stdout.splitlines() == ["Ask given.", "Ask acme."]


async def test_warm_reports_what_it_could_not_do(url, tmp_path, monkeypatch):
    (tmp_path / "bad.txt").write_text("Fine.\nAn unsayable \x1b[2J word.\n")
    done = await run("warm", "bad.txt", *FAKE)
    assert (done.exit_code, done.stdout[:36]) == (1, "1 stored, 0 already there, 1 failed;")
    assert done.stderr == "voicecache: An unsayable \\x1b[2J word.: no such word\n"
    (tmp_path / "worse.txt").write_text("".join(f"unsayable {it}\n" for it in range(50)))
    with pytest.raises(ProviderError, match="keeps failing: no such word"):
        await run("warm", "worse.txt", *FAKE)
    monkeypatch.setenv("VOICECACHE_CACHE__SPEECH_TTL", "0.000001")
    done = await run("warm", "phrases.txt", *FAKE)
    assert done.exit_code == 1 and "the store does not hold it" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (WHO, "nothing to warm"),
        (("phrases.txt", *WHO), r"needs a \[speech\] table"),
        (("phrases.txt", *WHO, "--format", "mp3"), "--format must be"),
        (("phrases.txt", *WHO, "--voice-setting", "fast"), "--voice-setting must"),
        (("phrases.txt", *WHO, "--synthesizer", "json:nothing"), "--synthesizer: .*nothing"),
        (("phrases.txt", *WHO, "--synthesizer", "builtins:globals"), "not a synthesizer"),
        (("phrases.txt", *WHO, "--synthesizer", "json:loads"), "--synthesizer: .*argument"),
        (("phrases.txt", *WHO, "--voice-setting", "a=" + "[" * 50_000), r"needs a \[speech"),
        (("gone.txt", *WHO), r"gone\.txt: No such file"),
    ],
)
async def test_a_mistake_in_warm_is_named(url, arguments, message):
    with pytest.raises(InputError, match=message):
        await run("warm", *arguments)


async def test_purge_asks_first_and_stats_shows_the_result(url):
    async def entries():
        return json.loads((await run("stats", "--json")).stdout)["kinds"]["speech"]["entries"]

    async with real_cache(url) as cache:
        for who in ({}, {"subject": "b"}, {"tenant": "other"}):
            await source(cache, **who)
    purge = ("purge", "--tenant", "acme", "--subject", "b")
    assert (await run(*purge, "--dry-run", "--yes")).stdout == (
        "Would delete 2 entries (the subject's own: 1; counts toward sharing: 1).\n"
    )
    assert (await run("purge", "--tenant", "acme", "--text", "HELLO", "--dry-run")).stdout == (
        "Would delete 3 entries (counts toward sharing: 1; clips: 2).\n"
    )
    for answer in ("n\n", "\n", ""):
        assert (await run(*purge, input=answer)).exit_code == 1
    assert await entries() == 3
    assert "Deleted 2 entries" in (await run(*purge, input="y\n")).stdout
    assert "check the store" in (await run(*purge, "--yes")).stdout
    # A clip, its count toward sharing, and the tenant's record of how fast the voice is.
    assert "Deleted 3 entries." in (await run("purge", "--tenant", "acme", "--yes")).stdout
    assert await entries() == 1
    assert (await run("stats")).stdout.splitlines()[-2].split()[:2] == ["total", "2"]


async def test_sharing_is_switched_from_the_command_line(url):
    await run("warm", "phrases.txt", *FAKE)
    for position, expected in [("off", "computed"), ("on", "hit")]:
        await run("sharing", position)
        assert (await run("stats")).stdout.endswith(f"Sharing is {position}.\n")
        async with real_cache(url) as cache:
            assert await source(cache, PHRASES[0], subject=position) == expected
    await run("sharing", "off")
    with pytest.raises(InputError, match="sharing is switched off"):
        await run("warm", "phrases.txt", *FAKE)


@pytest.mark.parametrize("store", ["sqlite", "redis"])
async def test_a_command_under_another_secret_does_not_pass_for_done(
    url, store, redis_url, monkeypatch
):
    url = redis_url if store == "redis" else url
    monkeypatch.setenv("VOICECACHE_STORE", url)
    async with real_cache(url) as cache:
        await source(cache)
    commands = [
        ("sharing", "off"),
        ("answers", "withdraw", "hello", "--tenant", "acme"),
        ("purge", "--tenant", "acme", "--subject", "nobody", "--yes"),
    ]
    monkeypatch.setenv("VOICECACHE_SECRET", SECRET + "-old")
    for command in commands:
        with pytest.raises(StoreError, match="in use under another secret"):
            await run(*command)
    monkeypatch.setenv("VOICECACHE_SECRET", SECRET)
    assert [(await run(*command)).exit_code for command in commands] == [0, 0, 0]


async def test_a_listed_phrase_keeps_its_joiners(url, tmp_path):
    (tmp_path / "a.txt").write_text("one\u200cword \u202eback", encoding="utf-8")
    assert (await run("warm", "a.txt", *WHO, "--dry-run")).stdout == "one\u200cword \\u202eback\n"


def test_an_error_keeps_control_characters_from_the_terminal(url, monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["voicecache", "warm", "\x1b[2J.txt", *WHO])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert capsys.readouterr().err.startswith("voicecache: \\x1b[2J.txt: No such file")


async def test_no_command_succeeds_on_a_store_that_is_not_there(
    url, redis_server, monkeypatch, caplog
):
    commands = [("stats",), ("purge", "--tenant", "acme", "--yes"), ("sharing", "off")]
    commands.append(("answers", "withdraw", "hello", "--tenant", "acme"))
    for command in commands:
        with pytest.raises(StoreError, match="no such cache"):
            await run(*command)
    redis_server.kill()
    for store, error in [("memory://", InputError), (redis_server.url, StoreError)]:
        monkeypatch.setenv("VOICECACHE_STORE", store)
        for command in [*commands, ("warm", "phrases.txt", *FAKE)]:
            with pytest.raises(error):
                await run(*command)
    assert [it.message for it in caplog.records if it.name.startswith("voicecache")] == []


ONE, TWO, THREE = PHRASES
QUOTED = '"' + TWO.replace('"', '""') + '"'


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.txt", f"\ufeff# Greetings\r\n  {ONE}\r\n\r\n---\r\n{TWO}\r\n{THREE}"),
        ("a.txt", f"Phrase\n{ONE}\n{QUOTED}\n{THREE}\n"),
        ("a.txt", f"id\ttext\n1\t{ONE}\n2\t{QUOTED}\n3\t{THREE}\n"),
        ("a.csv", f'"{ONE}"\n{QUOTED}\n{THREE}\n'),
        ("a.csv", f"Our prompts\n\nTEXT\n{ONE}\n{QUOTED}\n,\n{THREE}\n"),
        ("a.csv", f'text\n"Hello,\nand welcome."\n{QUOTED}\n{THREE}\n'),
        ("a.csv", f"Prompts\n\nId;Phrase;Note\n1;{ONE};\n;;\n2;{QUOTED};x\n3;{THREE}\n"),
        ("a.CSV", f'id,message\n1,"{ONE}"\n2,{QUOTED}\n3,\n4,{THREE}\n'),
    ],
)
def test_phrases_are_read_as_people_save_them(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_phrases(tmp_path / name) == PHRASES


def test_a_plain_line_is_never_mistaken_for_a_heading_or_a_quoted_cell(tmp_path):
    lines = [
        "Text, or call us.",
        "Message",
        '"Gold" is our best plan',
        '"Unclosed',
        "#1 in town",
        'size 5"',
    ]
    (tmp_path / "a.txt").write_text("\n".join(lines))
    assert read_phrases(tmp_path / "a.txt") == lines
    for text in ('"Call, text, or write"', "text\nCall, text, or write"):
        (tmp_path / "a.csv").write_text(text)
        assert read_phrases(tmp_path / "a.csv") == ["Call, text, or write"]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"Hello.\n1,Goodbye.\n", "line 2: several columns, and none is headed"),
        (b"id,text\n1,Hello, there\n", "line 2: more cells than headings"),
        (b"Hello.\nMessage\nGoodbye.\n", "line 2: this is either a heading or one of"),
        (b"text\n\n", "no phrases"),
        (b"text\nCaf\xe9\n", "not UTF-8"),
        (b"text\n" + b"a" * 200_000, "line 2: text is longer"),
    ],
    ids=lambda it: str(it[:20]),
)
def test_an_ambiguous_file_is_refused_with_its_line(tmp_path, data, message):
    (tmp_path / "a.csv").write_bytes(data)
    with pytest.raises(InputError, match=message):
        read_phrases(tmp_path / "a.csv")
