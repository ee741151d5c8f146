"""The examples of the pages on the core, run as they stand."""

import re
from types import SimpleNamespace

import pytest
import typer

from tests.docs_examples import ROOT, blocks, commands, run_block
from tests.support import context, open_cache, speak, virtual
from voicecache import Agent, AllowAll, Verdict, VoiceCache
from voicecache._cli import build
from voicecache.ports import Done, ToolCall
from voicecache.testing import FakeResponder, FakeSink, FakeSynthesizer, heard_words

PAGES = ["README.md", *sorted(f"docs/{it.name}" for it in ROOT.glob("docs/*.md"))]
CALL, BARGE_IN, PIN, TIMELINE, TOOLS = blocks("docs/conversations.md")
(AUTHORITY,) = blocks("docs/calls.md")
SPEECH, RESPONSES, RESULTS = blocks("docs/caches.md")
PIPER, OPENAI, OWN = blocks("docs/providers.md")


def returning(value):
    async def run(*args):
        return value

    return run


async def test_the_conversation(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    llm, sink = FakeResponder(lambda request: "At nine."), FakeSink()
    names = await run_block(CALL, llm=llm, tts=FakeSynthesizer(delay=0), sink=sink)
    assert (sink.heard, names["result"].outcome) == ("Thanks for calling. At nine.", "completed")


@virtual
async def test_the_barge_in():
    llm, sink = FakeResponder(lambda request: "Ten pounds."), FakeSink()
    async with open_cache() as cache:
        agent = Agent(cache, responder=llm, synthesizer=FakeSynthesizer(), authority=AllowAll())
        async with agent.conversation(context(), sink) as conversation:
            names = await run_block(BARGE_IN, conversation=conversation)
    assert (sink.heard, names["result"].outcome) == ("", "interrupted")


async def test_the_pinned_greeting_and_the_timeline(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tts, sink = FakeSynthesizer(delay=0), FakeSink()
    async with VoiceCache("memory://") as cache:
        await run_block(PIN, cache=cache, context=context(), tts=tts, sink=sink)
        agent = Agent(cache, synthesizer=tts, authority=AllowAll())
        async with agent.conversation(context(subject="bob"), sink) as conversation:
            await run_block(TIMELINE, conversation=conversation)
            result = await conversation.say("Thanks for calling.")
    assert [it.source for it in result.parts] == ["hit"]
    assert len(list(tmp_path.glob("calls/*.html"))) == 1


@virtual
async def test_the_authority():
    names = await run_block(AUTHORITY, accounts=SimpleNamespace(is_active=returning(True)))
    authority = names["authority"]
    await authority.refresh(context(), "speak")
    assert authority.check(context(), "speak") == Verdict.ALLOWED
    assert authority.check(context(subject="account-7"), "speak") == Verdict.REVOKED


@virtual
async def test_the_tools():
    def script(request):
        if request.messages[-1].role == "tool":
            return "Done."
        return [
            ToolCall(name="balance", arguments=""),
            ToolCall(name="pay", arguments='{"cents":5}'),
        ]

    async with open_cache() as cache:
        names = await run_block(
            TOOLS,
            bank=SimpleNamespace(balance=returning(9), pay=returning("ok")),
            Agent=Agent,
            AllowAll=AllowAll,
            cache=cache,
            llm=FakeResponder(script),
            tts=FakeSynthesizer(),
        )
        async with names["agent"].conversation(context(), FakeSink()) as call:
            assert (await call.ask("no")).writes == ()
            assert (await call.ask("yes")).writes[0].value == "ok"


@virtual
async def test_the_caches_alone():
    async def call_the_model():
        yield "Hello."
        yield Done()

    frames = []
    async with open_cache() as cache:
        names = await run_block(
            SPEECH + RESPONSES + RESULTS,
            cache=cache,
            context=context(),
            authority=AllowAll(),
            turn=SimpleNamespace(interrupted=False),
            tts=FakeSynthesizer(),
            output=SimpleNamespace(send=frames.append),
            call_the_model=call_the_model,
            messages=["hi"],
            fetch_balance=returning(9),
            pay=returning("ok"),
        )
    assert (heard_words(frames), names["reply"]) == ("Sure, we open at nine.", ["Hello."])
    assert (names["read"].value, names["write"].outcome) == (9, "applied")


async def test_the_providers():
    async def stream(text, voice):
        yield bytes(4800)

    async with VoiceCache("memory://") as cache:
        assert (await run_block(PIPER))["tts"].revision.startswith("piper-")
        names = await run_block(OPENAI, Agent=Agent, cache=cache, authority=AllowAll())
        assert isinstance(names["agent"], Agent)
        voice = (await run_block(OWN, engine=SimpleNamespace(stream=stream)))["Voice"]()
        assert len((await speak(cache, context(), voice, "Hello."))[1]) == 5


def test_the_readme_shows_only_python_that_the_runtimes_tests_run():
    tested = blocks("docs/pipecat.md") + blocks("docs/livekit.md") + [CALL]
    assert [it for it in blocks("README.md") if it not in tested] == []


@pytest.mark.parametrize("page", PAGES)
def test_every_command_has_the_options_and_targets_that_it_is_shown_with(page):
    makefile = (ROOT / "Makefile").read_text(encoding="utf-8")
    for program, *words in commands(page):
        if program == "make":
            assert f"\n{words[0]}:" in makefile
        elif program.endswith("voicecache"):
            command = typer.main.get_command(build())
            while hasattr(command, "commands"):
                command = command.commands[words.pop(0)]
            known = {name for it in command.params for name in it.opts + it.secondary_opts}
            assert {it for it in words if it.startswith("--")} <= known


def test_the_readme_leads_to_every_page():
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    assert [page for page in PAGES[1:] if f"]({page})" not in readme] == []


@pytest.mark.parametrize(
    "page", [ROOT / it for it in [*PAGES, "CHANGELOG.md"]], ids=lambda it: it.name
)
def test_every_link_leads_to_a_file_and_a_heading(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", page.read_text(encoding="utf-8")):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            slugs = [re.sub(r"[^\w -]", "", it.lower()).replace(" ", "-") for it in headings]
            assert anchor in slugs, target
