"""Model steps through the real OpenAI service."""

import pytest
from pipecat.frames.frames import LLMContextFrame, LLMUpdateSettingsFrame, UserStoppedSpeakingFrame
from pipecat.processors.aggregators.llm_context import LLMContext

from tests.runtimes.pipecat.rig import Line, until
from tests.vendors import Call, Truncated, words
from voicecache import Settings, VoiceCache
from voicecache.answers import Answers, Approved


async def ask(cache, vendors, *questions, options=None, **caller):
    async with Line(cache, vendors, **caller).with_llm(**options or {}).running() as line:
        for question in questions:
            await line.ask(question)
    await cache.flush()
    return line


async def test_a_repeated_call_needs_neither_the_model_nor_the_voice(cache, vendors):
    for _ in range(2):
        async with Line(cache, vendors).with_llm().running("cartesia-ws") as line:
            await line.ask("hi")
            await line.ask("hi")
        await cache.flush()
        assert line.heard == line.remembered == words("Hello there. Hello there.")
    assert (len(vendors.chats), len(vendors.spoken)) == (2, 1)


@pytest.mark.parametrize(
    "change",
    [
        {"tenant": "globex"},
        {"subject": "caller-2"},
        {"permissions": []},
        {"options": {"revision": "2"}},
    ],
)
async def test_another_caller_or_revision_misses(cache, vendors, change):
    await ask(cache, vendors, "hi")
    await ask(cache, vendors, "hi", **change)
    assert len(vendors.chats) == 2


async def test_a_change_of_settings_misses(cache, vendors):
    await ask(cache, vendors, "hi")
    async with Line(cache, vendors).with_llm().running() as line:
        await line.send(LLMUpdateSettingsFrame(delta=line.llm.Settings(temperature=0.3)))
        await until(lambda: line.llm.settings.temperature == 0.3)
        await line.ask("hi")
    assert [it.get("temperature") for it in vendors.chats] == [None, 0.3]


@pytest.mark.parametrize("how", ["error", "drop", "truncated"])
async def test_an_incomplete_reply_is_not_stored(cache, vendors, how):
    if how == "truncated":
        vendors.reply = lambda body: Truncated("Hello")
    else:
        vendors.fail("there", how, kind="chat")
    line = await ask(cache, vendors, "hi")
    assert line.contents("assistant") == ["Hello"]
    assert bool(line.errors) == (how != "truncated")
    await ask(cache, vendors, "hi")
    assert len(vendors.chats) == 2


async def test_an_interrupted_reply_is_not_stored(cache, vendors):
    hold = vendors.hold("there", kind="chat")
    async with Line(cache, vendors).with_llm().running() as line:
        await line.ask("hi", steps=0)
        await hold.reached.wait()
        await line.barge_in()
        hold.release()
    await ask(cache, vendors, "hi")
    assert len(vendors.chats) == 2


async def test_a_standalone_turn_is_sent_without_history_or_private_tools(cache, vendors):
    for subject in ("ann", "bob"):
        line = Line(cache, vendors, subject=subject)

        @line.call.read(revision="1", ttl=60)
        async def balance(params):
            """The caller's balance."""

        async with line.with_llm(balance, standalone=lambda said: "open" in said).running():
            await line.ask(f"I am {subject}")
            await line.ask("when do you open")
        await cache.flush()
    shared = vendors.chats[1]
    assert [it["content"] for it in shared["messages"]] == ["Be brief.", "when do you open"]
    assert ["tools" in it for it in vendors.chats] == [True, False, True]


async def test_a_named_dialogue_state_lets_the_semantic_tier_answer(vendors, tmp_path):
    faq = tmp_path / "faq.csv"
    faq.write_text("question,answer\nwhat are your opening hours,Nine to five.\n")
    approved = Approved(faq, tenant="acme", locale="en-US", dialogue_state="faq")
    question = "um could you tell me what your opening hours are"
    async with VoiceCache("memory://", answers=Answers(approved=[approved], timeout=20)) as cache:
        named = await ask(cache, vendors, question, options={"dialogue_state": "faq"})
        unnamed = await ask(cache, vendors, question)
    assert named.contents("assistant") == ["Nine to five."]
    assert unnamed.contents("assistant") == ["Hello there."]
    assert len(vendors.chats) == 1


async def test_an_eager_turn_joins_the_prepared_step(vendors):
    events = []
    async with VoiceCache("memory://", settings=Settings(ahead=1), on_event=events.append) as cache:
        async with Line(cache, vendors).with_llm().running("cartesia-http") as line:
            line.call.expect("hello")
            await until(lambda: vendors.chats)
            eager = LLMContext([{"role": "user", "content": "Hello."}])
            await line.send(LLMContextFrame(eager, speculation=True))
            await until(lambda: any(event.outcome == "used" for event in events))
            await line.send(UserStoppedSpeakingFrame())
            await until(lambda: line.remembered)
    assert [body["messages"][-1]["content"] for body in vendors.chats].count("hello") == 1
    assert "Hello." not in str([body["messages"][-1] for body in vendors.chats])


async def test_a_speculative_hit_neither_speaks_nor_runs_a_tool(cache, vendors):
    vendors.reply = lambda body: ["Checking.", Call("balance")]
    runs = []
    for _ in range(2):
        line = Line(cache, vendors)

        @line.call.read(revision="1", ttl=60)
        async def balance(params):
            """The caller's balance."""
            runs.append(params)

        async with line.with_llm(balance).running("cartesia-http"):
            guess = LLMContext([{"role": "user", "content": "balance"}], tools=[balance])
            await line.send(LLMContextFrame(guess, speculation=True))
        await cache.flush()
        assert line.heard == line.chat.messages == []
    assert (len(vendors.chats), runs, vendors.spoken) == (1, [], [])
