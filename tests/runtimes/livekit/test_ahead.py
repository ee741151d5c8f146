"""Working ahead beside LiveKit's own turn-taking, hooks and handoffs."""

import asyncio

import pytest
from livekit.agents import Agent, function_tool, llm, stt

from tests.runtimes.livekit.rig import Rig, until
from tests.vendors import Call
from voicecache._measure.runtime.livekit_bot import (
    _ActivityDetector,
    _LiveKitBot,
    _QueuedRecognizer,
)
from voicecache.runtimes.livekit import CachedCall


@pytest.fixture
async def rig():
    async with Rig(ahead=1) as rig:
        yield rig


class Caller:
    """Speaks through a recognizer and a voice detector, so that the session takes the turns."""

    async def dial(self, rig, agent=None, *, preemptive=False):
        recognizer, detector = _QueuedRecognizer(), _ActivityDetector()
        turns = {
            "turn_detection": "vad",
            "endpointing": {"min_delay": 0},
            "interruption": {"mode": "vad", "resume_false_interruption": False},
            "preemptive_generation": {"enabled": preemptive},
        }
        session = {"stt": recognizer, "vad": detector, "turn_handling": turns}
        self.line = await rig.line(agent=agent, session=session)
        self.bot = _LiveKitBot(self.line.session, recognizer, detector)
        return self

    async def says(self, *segments, answered=True, early=stt.SpeechEventType.INTERIM_TRANSCRIPT):
        replies = len(self.line.history)
        await self.bot.speech_started()
        for segment in segments:
            for kind in (early, stt.SpeechEventType.FINAL_TRANSCRIPT):
                await asyncio.sleep(0.1)
                heard = [stt.SpeechData(language="en", text=segment, confidence=1)]
                self.line.session.stt.events.put_nowait(stt.SpeechEvent(kind, alternatives=heard))
            await asyncio.sleep(0.2)
        await self.bot.turn_ended()
        await until(lambda: len(self.line.history) > replies or not answered)
        await asyncio.sleep(0.1)


def asked(rig):
    """What the caller has said, in each request."""
    return [
        [it["content"] for it in body["messages"] if it["role"] == "user"]
        for body in rig.vendors.chats
    ]


async def test_preemptive_generation_does_not_pay_twice(rig):
    caller = await Caller().dial(rig, preemptive=True)
    await caller.says("a latte", "and a bun", early=stt.SpeechEventType.PREFLIGHT_TRANSCRIPT)
    assert asked(rig) == [["a latte"], ["a latte and a bun"]]


async def test_answers_are_prepared_while_a_preemptive_reply_plays(rig):
    caller = await Caller().dial(rig, preemptive=True)
    caller.line.ear.stall = 60
    await caller.says("a latte", answered=False)
    caller.line.call.expect("yes")
    await until(lambda: ["a latte", "yes"] in asked(rig))
    assert asked(rig) == [["a latte"], ["a latte", "yes"]]
    caller.line.session.interrupt()


async def test_a_turn_that_was_cleared_is_no_part_of_the_next(rig):
    caller = await Caller().dial(rig)
    await caller.bot.speech_started()
    await caller.bot.transcript("hmm", final=True)
    await until(lambda: rig.vendors.chats)
    caller.line.session.clear_user_turn()
    await asyncio.sleep(0.1)
    await caller.says("a latte")
    assert asked(rig) == [["hmm"], ["a latte"]]


async def test_instructions_that_change_between_turns_are_in_what_is_prepared(rig):
    caller = await Caller().dial(rig, agent := Agent(instructions="Be brief."))
    await caller.says("a latte")
    await agent.update_instructions("Be kind.")
    await caller.says("a bun")
    assert [it["messages"][0]["content"] for it in rig.vendors.chats] == ["Be brief.", "Be kind."]


class RedactsInItsNode(Agent):
    def llm_node(self, chat_ctx, tools, model_settings):
        chat = chat_ctx.copy()
        chat.items = [
            it.model_copy(update={"content": [it.text_content.replace("4242", "****")]})
            for it in chat.messages()
        ]
        return Agent.default.llm_node(self, chat, tools, model_settings)


class RedactsEachTurn(Agent):
    async def on_user_turn_completed(self, turn_ctx, new_message):
        new_message.content = [new_message.text_content.replace("4242", "****")]


@pytest.mark.parametrize("kind", [RedactsInItsNode, RedactsEachTurn])
async def test_what_the_application_keeps_from_its_model_is_not_sent_ahead(rig, kind):
    caller = await Caller().dial(rig, kind(instructions="Be brief."))
    await caller.says("card 4242")
    caller.line.call.expect("yes")
    await caller.says("yes")
    assert "****" in str(asked(rig))
    assert "4242" not in str(asked(rig))


async def test_a_read_that_speaks_is_not_heard_before_its_turn(rig):
    class Teller(Agent):
        @function_tool
        @CachedCall.read(revision="1", ttl=60, ahead=True)
        async def balance(self) -> int:
            """The balance."""
            await self.session.say("One moment.")
            return 100

    rig.vendors.reply = lambda body: Call("balance") if len(body["messages"]) == 2 else "Done."
    caller = await Caller().dial(rig, Teller(instructions="Be brief."))
    await caller.bot.speech_started()
    await caller.bot.transcript("balance", final=True)
    await until(lambda: rig.vendors.chats)
    await asyncio.sleep(0.3)
    assert (caller.line.heard, caller.line.history) == ([], [])
    await caller.bot.turn_ended()
    await until(lambda: "Done." in caller.line.history)
    assert caller.line.heard == ["one", "moment", "done"]


async def test_an_undeclared_tool_drops_a_prepared_read(rig):
    funds = [100]

    @function_tool
    @CachedCall.read(revision="1", ttl=60, ahead=True)
    async def balance():
        """The balance."""
        return funds[-1]

    @function_tool
    async def pay():
        """Pay the bill."""
        funds.append(70)
        return "paid"

    def reply(body):
        last = body["messages"][-1]
        return Call(last["content"]) if last["role"] == "user" else f"It is {last['content']}."

    rig.vendors.reply = reply
    line = await rig.line(tools=[balance, pay])
    line.call.prepare(reads={"balance": {}})
    await until(lambda: any(it.name == "fill" for it in rig.events))
    await line.ask("pay")
    assert await line.ask("balance") == ["it", "is", "70"]


async def test_a_request_of_the_applications_own_is_not_taken_for_a_turn(rig):
    caller = await Caller().dial(rig)
    await caller.bot.speech_started()
    await caller.bot.transcript("a latte", final=True)
    await until(lambda: rig.vendors.chats)
    (chat := llm.ChatContext()).add_message(role="user", content="Is that rude?")
    await caller.line.session.llm.chat(chat_ctx=chat).collect()
    await caller.says()
    assert asked(rig) == [["a latte"], ["Is that rude?"]]
