import asyncio
import json

import pytest
from livekit.agents import llm

from tests.runtimes.livekit.rig import Rig
from tests.vendors import Call, Truncated, words
from voicecache.answers import Answers, Approved
from voicecache.runtimes.livekit import CachedCall


def echo(body):
    return f"You said {body['messages'][-1]['content']}."


async def test_a_repeated_call_makes_no_request(rig):
    rig.vendors.reply = echo
    for _ in range(2):
        line = await rig.line()
        await line.say("Welcome back, caller. How can I help?")
        assert await line.ask("hello") == words("You said hello")
        assert await line.ask("goodbye") == words("You said goodbye")
        assert (len(rig.vendors.chats), len(rig.vendors.spoken)) == (2, 4)
    assert rig.sources("response") == ["computed", "computed", "hit", "hit"]
    assert line.session.usage.model_usage == []


async def test_whatever_the_model_could_see_differently_misses(rig):
    await (await rig.line()).ask("hello")
    for paid, options in enumerate(
        [
            {"tenant": "globex"},
            {"subject": "bob"},
            {"permissions": []},
            {"source_revision": "s2"},
            {"llm": {"revision": "2"}},
            {"model": rig.model(temperature=0.1)},
            {"model": rig.model(extra_body={"user": "x"})},
        ],
        start=2,
    ):
        await (await rig.line(**options)).ask("hello")
        assert len(rig.vendors.chats) == paid
    line = await rig.line(model=rig.model(user="call-7", metadata={"trace": "7"}))
    await line.ask("hello")
    assert len(rig.vendors.chats) == paid
    await line.ask("hello")  # now with history
    assert len(rig.vendors.chats) == paid + 1


@pytest.mark.parametrize(
    ("reply", "options"),
    [(Truncated("Your balance is"), {}), (Truncated("It is 3."), {"max_completion_tokens": 10})],
)
async def test_a_reply_that_was_cut_off_is_spoken_and_not_stored(rig, reply, options):
    rig.vendors.reply = lambda body: reply
    for _ in range(2):
        assert await (await rig.line(model=rig.model(**options))).ask("hello") == words(reply)
    assert len(rig.vendors.chats) == 2


@pytest.mark.parametrize("how", ["error", "drop"])
async def test_a_reply_that_fails_midway_is_reported_once_and_not_stored(rig, how):
    rig.vendors.reply = lambda body: "One moment. Here it comes."
    rig.vendors.fail("Here", how, kind="chat")
    line = await rig.line()
    await line.ask("hello")
    assert len(line.errors) == 1
    assert await (await rig.line()).ask("hello") == words("One moment. Here it comes.")


async def test_a_reply_that_came_from_a_retry_is_not_stored(rig):
    rig.vendors.fail("Hello", kind="chat")
    for _ in range(2):
        assert await (await rig.line(retries=1)).ask("hello") == words("Hello there.")
    assert len(rig.vendors.chats) == 3


async def test_an_interrupted_reply_is_not_stored(rig):
    rig.vendors.reply = lambda body: "One moment. Here it comes."
    hold, line = rig.vendors.hold("Here", kind="chat"), await rig.line()
    asking = asyncio.create_task(line.ask("hello"))
    await hold.reached.wait()
    await line.session.interrupt()
    hold.release()
    await asking
    assert await (await rig.line()).ask("hello") == words("One moment. Here it comes.")
    assert len(rig.vendors.chats) == 2


async def test_a_standalone_question_is_sent_alone_and_shared_in_the_tenant(rig):
    @llm.function_tool
    @CachedCall.read(revision="1", ttl=60)
    async def balance() -> int:
        return 90

    @llm.function_tool
    @CachedCall.read(revision="1", ttl=60, sharing="tenant")
    async def hours() -> str:
        return "nine to five"

    def reply(body):
        last = body["messages"][-1]
        return Call("hours") if last["content"] == "hours?" else f"It is {last['content']}."

    rig.vendors.reply, rule = reply, {"standalone": lambda said: said == "hours?"}
    for tenant, subject in [("acme", "ann"), ("acme", "bob"), ("globex", "ann")]:
        line = await rig.line(tenant=tenant, subject=subject, tools=[balance, hours], llm=rule)
        await line.ask(f"I am {subject}")
        assert await line.ask("hours?") == words("It is nine to five")
    alone = [body for body in rig.vendors.chats if "hours?" in json.dumps(body["messages"])]
    assert len(alone) == 4  # two steps for each tenant
    for body in alone:
        assert "I am" not in json.dumps(body) and "Be brief" in json.dumps(body)
        assert [tool["function"]["name"] for tool in body["tools"]] == ["hours"]


async def test_a_named_dialogue_state_lets_the_semantic_tier_answer(tmp_path):
    (tmp_path / "faq.csv").write_text("question,answer\nwhat are your opening hours,Nine to five.")
    faq = Approved(tmp_path / "faq.csv", tenant="acme", locale="en-US", dialogue_state="faq")
    question = "um could you tell me what your opening hours are"
    async with Rig(answers=Answers(approved=[faq], timeout=10)) as rig:
        line = await rig.line(llm={"dialogue_state": lambda said: "faq"})
        assert await line.ask(question) == words("Nine to five")
        assert rig.vendors.chats == []
        assert await (await rig.line()).ask(question) == words("Hello there")


async def test_a_step_with_an_image_passes_through_with_one_warning(rig, caplog):
    line, chat = await rig.line(), llm.ChatContext()
    chat.add_message(
        role="user", content=["this?", llm.ImageContent(image="data:image/png;base64,")]
    )
    for _ in range(2):
        assert (await line.session.llm.chat(chat_ctx=chat).collect()).text == "Hello there."
        await rig.cache.flush()
    assert len(rig.vendors.chats) == 2
    [warning] = [record.getMessage() for record in caplog.records if record.name == "voicecache"]
    assert "is not cached: its history holds an image" in warning
