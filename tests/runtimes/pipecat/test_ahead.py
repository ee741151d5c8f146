"""Working ahead beside Pipecat's own turn-taking and an application's processors."""

import asyncio
import json

import pytest
from pipecat.frames.frames import (
    EagerTranscriptionFrame,
    InterimTranscriptionFrame,
    LLMContextFrame,
    LLMMessagesAppendFrame,
    ProposedUserStartedSpeakingFrame,
    ProposedUserStoppedSpeakingFrame,
    TranscriptionFrame,
    TTSSpeakFrame,
    TTSUpdateSettingsFrame,
)
from pipecat.pipeline.pipeline import Pipeline
from pipecat.processors.aggregators.llm_response_universal import (
    LLMUserAggregator,
    LLMUserAggregatorParams,
)
from pipecat.processors.frame_processor import FrameProcessor
from pipecat.services.openai.llm import OpenAILLMService
from pipecat.turns.user_mute import BaseUserMuteStrategy
from pipecat.turns.user_turn_strategies import EagerUserTurnStrategies, ExternalUserTurnStrategies

from tests.runtimes.pipecat.rig import Line, until
from tests.vendors import Call
from voicecache import Settings, VoiceCache


@pytest.fixture
async def line(vendors):
    async with VoiceCache("memory://", settings=Settings(ahead=1)) as cache:
        yield listening(Line(cache, vendors))


def listening(line, turns=ExternalUserTurnStrategies, **options):
    params = LLMUserAggregatorParams(user_turn_strategies=turns(), **options)
    line.user = LLMUserAggregator(line.chat, params=params)
    return line


async def hear(line, text, *kinds):
    await line.send(ProposedUserStartedSpeakingFrame())
    for kind in kinds or (InterimTranscriptionFrame, TranscriptionFrame):
        await asyncio.sleep(0.05)
        await line.send(kind(text, "caller", ""))
    await asyncio.sleep(0.15)


async def end_turn(line, steps=1):
    ends = line.ends
    await line.send(ProposedUserStoppedSpeakingFrame())
    await until(lambda: line.ends >= ends + steps)


def asked(vendors):
    """What the caller has said, in each request."""
    return [
        [it["content"] for it in body["messages"] if it["role"] == "user"] for body in vendors.chats
    ]


async def test_eager_turns_do_not_pay_twice(line, vendors):
    async with listening(line, EagerUserTurnStrategies).with_llm().running("cartesia-ws"):
        for said in ("a latte", "a bun"):
            await hear(line, said, EagerTranscriptionFrame, TranscriptionFrame)
            await end_turn(line)
    assert asked(vendors) == [["a latte"], ["a latte", "a bun"]]


async def test_answers_are_prepared_while_an_eager_reply_plays(line, vendors):
    hold = vendors.hold("there")
    async with listening(line, EagerUserTurnStrategies).with_llm().running("cartesia-ws"):
        await hear(line, "a latte", EagerTranscriptionFrame, TranscriptionFrame)
        await end_turn(line, steps=0)
        await hold.reached.wait()
        line.call.expect("yes")
        await until(lambda: ["a latte", "yes"] in asked(vendors))
        hold.release()
    assert asked(vendors) == [["a latte"], ["a latte", "yes"]]


async def test_a_muted_callers_words_are_not_sent_ahead(line, vendors):
    class Muting(BaseUserMuteStrategy):
        muted = True

        async def process_frame(self, frame):
            return self.muted

    listening(line, user_mute_strategies=[muting := Muting()])
    async with line.with_llm().running("cartesia-ws"):
        await line.drain()
        await hear(line, "card 4242")
        muting.muted = False
        await line.drain()
        await hear(line, "a latte")
        assert asked(vendors) == [["a latte"]]
        await end_turn(line)
    assert asked(vendors) == [["a latte"]]


class Redacts(FrameProcessor):
    async def process_frame(self, frame, direction):
        if isinstance(frame, LLMContextFrame):
            last = frame.context.messages[-1]
            last["content"] = last["content"].replace("4242", "****")
        await super().process_frame(frame, direction)


async def test_what_a_processor_keeps_from_the_model_is_not_sent_ahead(line, vendors):
    class Redacting(Redacts):
        async def process_frame(self, frame, direction):
            await super().process_frame(frame, direction)
            await self.push_frame(frame, direction)

    line.user = Pipeline([line.user, Redacting()])
    async with line.with_llm().running("cartesia-ws"):
        await hear(line, "card 4242")
        await end_turn(line)
    assert asked(vendors) == [["card ****"]]


class RedactsItsRequests(OpenAILLMService):
    def build_chat_completion_params(self, given):
        messages = json.loads(json.dumps(given["messages"]).replace("4242", "****"))
        return super().build_chat_completion_params(given | {"messages": messages})


class RedactsItsFrames(Redacts, OpenAILLMService):
    pass


@pytest.mark.parametrize("kind", [RedactsItsRequests, RedactsItsFrames])
async def test_what_a_subclass_keeps_from_the_model_is_not_sent_ahead(line, vendors, kind):
    async with line.with_llm(kind=kind).running("cartesia-ws"):
        await hear(line, "card 4242")
        await end_turn(line)
    assert "****" in str(asked(vendors))
    assert "4242" not in str(asked(vendors))


@pytest.mark.parametrize("through", ["llm", "tts", "worker"])
async def test_a_read_that_speaks_is_not_heard_before_its_turn(line, vendors, through):
    @line.call.read(revision="1", ttl=60, ahead=True)
    async def balance(params):
        """The balance."""
        send = params.llm.push_frame if through == "llm" else getattr(line, through).queue_frame
        await send(TTSSpeakFrame("One moment."))
        await params.result_callback(100)

    vendors.reply = lambda body: Call("balance") if len(body["messages"]) == 2 else "Done."
    async with line.with_llm(balance).running("cartesia-ws"):
        await hear(line, "balance")
        await until(lambda: vendors.chats)
        await asyncio.sleep(0.2)
        assert vendors.spoken == []
        await end_turn(line, steps=2)
    assert (sorted(line.heard), line.errors) == (["done", "moment", "one"], [])


async def test_a_first_sound_that_waited_is_not_made_in_another_voice(line, vendors):
    async def speak_as(voice):
        await line.send(TTSUpdateSettingsFrame(delta=line.tts.Settings(voice=voice)))
        await line.drain()

    vendors.reply = lambda body: "Your table is booked."
    async with line.with_llm().running("cartesia-ws"):
        line.call.expect("yes")
        await until(lambda: vendors.chats)
        await asyncio.sleep(0.1)
        await speak_as("other")
        await hear(line, "yes")
        await speak_as("alloy")
        await end_turn(line)
    assert vendors.voices(line.ear.audio, line.rate) == ["alloy"] * 4


async def test_a_reply_is_not_used_for_the_same_words_from_a_named_speaker(line, vendors):
    vendors.reply = lambda body: f"Hi {body['messages'][-1].get('name')}."
    async with line.with_llm().running("cartesia-ws"):
        line.call.expect("yes")
        await until(lambda: vendors.chats)
        said = {"role": "user", "name": "bob", "content": "yes"}
        await line.send(LLMMessagesAppendFrame([said], run_llm=True))
        await until(lambda: line.ends)
    assert line.heard == ["hi", "bob"]
