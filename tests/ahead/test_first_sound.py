"""The first sound of a prepared reply, in virtual time. The model takes 0.3 s, the voice 0.2 s."""

import asyncio
from contextlib import aclosing
from dataclasses import replace
from functools import partial

import pytest

from tests.support import context, open_cache, virtual
from voicecache import Agent, AllowAll, InputError, Sharing, Source
from voicecache._call.ahead.sounds import DraftVoice
from voicecache.testing import FakeResponder, FakeSink, FakeSynthesizer

REPLY = "Your table is booked. We will see you on Friday."
FIRST, REST = "Your table is booked.", "We will see you on Friday."
HELLO = "Hello Ann, thanks for calling."


class StreamingVoice(FakeSynthesizer):
    """Notes how many of its requests were ever open at once."""

    open = most = 0

    async def synthesize(self, request):
        self.open += 1
        self.most = max(self.most, self.open)
        try:
            async for item in super().synthesize(request):
                yield item
        finally:
            self.open -= 1

    async def synthesize_stream(self, request, text):
        whole = "".join([delta async for delta in text]).strip()
        async with aclosing(self.synthesize(replace(request, text=whole))) as items:
            async for item in items:
                yield item


class Desk:
    def __init__(self, cache, reply=REPLY, voice=None, gap=0.0):
        self.voice = voice or FakeSynthesizer()
        model = FakeResponder(reply if callable(reply) else lambda request: reply, gap=gap)
        self.agent = Agent(cache, responder=model, synthesizer=self.voice, authority=AllowAll())

    def call(self, subject="ann"):
        self.sink = FakeSink()
        return self.agent.conversation(context(subject=subject), self.sink)

    @property
    def rendered(self):
        return [request.text for request in self.voice.requests]


def speech(result):
    return [(part.source, part.text) for part in result.parts if part.kind == "speech"]


async def prepared(call, text="book it", seconds=2):
    call.hear(text, final=True)
    await asyncio.sleep(seconds)


@pytest.mark.parametrize("word_times", [True, False])
@pytest.mark.parametrize("kind", [FakeSynthesizer, StreamingVoice])
@virtual
async def test_a_prepared_reply_starts_at_once_and_no_word_is_paid_for_twice(kind, word_times):
    events = []
    async with open_cache(ahead=0.5, on_event=events.append) as cache:
        async with (desk := Desk(cache, voice=kind(word_times=word_times))).call() as call:
            await prepared(call)
            assert (desk.rendered, desk.sink.submitted) == ([FIRST], [])
            assert not [it for it in events if it.name in ("use", "lookup")]
            result = await call.ask("book it")
    assert speech(result) == [(Source.PREPARED, FIRST), (Source.COMPUTED, REST)]
    assert (desk.rendered, result.played_text) == ([FIRST, REST], REPLY)
    assert (result.first_audio, result.ahead.saved) == pytest.approx((0, 0.5), abs=0.001)
    reported = [it.outcome for it in events if (it.name, it.kind) == ("ahead", "speech")]
    assert reported == ["prepared", "used"]


@virtual
async def test_it_is_joined_in_flight_and_the_rest_waits_for_its_context_to_end():
    async with open_cache(ahead=0.5) as cache:
        async with (desk := Desk(cache, voice=StreamingVoice(gap=0.02))).call() as call:
            await prepared(call, seconds=0.45)
            result = await call.ask("book it")
    assert result.first_audio == pytest.approx(0.05)
    assert (desk.rendered, desk.voice.most) == ([FIRST, REST], 1)


@virtual
async def test_a_turn_that_comes_before_the_text_speaks_for_itself():
    async with open_cache(ahead=0.5) as cache:
        async with (desk := Desk(cache, voice=StreamingVoice(), gap=0.01)).call() as call:
            await prepared(call, seconds=0.1)
            await call.ask("book it")
            await asyncio.sleep(1)
    assert desk.rendered == [REPLY]


@pytest.mark.parametrize(
    ("reply", "first"),
    [
        ("Sure, I can do that for you. Anything else?", "Sure,"),
        ("Sure, Pete. I can do that for you.", "Sure, Pete."),
        ("Pete, I can do that for you. Anything else?", "Pete, I can do that for you."),
        ("That comes to, 74 dollars. Anything else?", "That comes to, 74 dollars."),
        ("🙂", None),
    ],
)
@virtual
async def test_no_name_or_value_is_left_alone(reply, first):
    async with (
        open_cache(ahead=0.5) as cache,
        (desk := Desk(cache, reply, gap=0.02)).call() as call,
    ):
        await prepared(call)
        assert desk.rendered == ([first] if first else [])
        result = await call.ask("book it")
    assert first is None or (speech(result)[0][0], result.played_text) == (Source.PREPARED, reply)


@virtual
async def test_it_is_long_enough_to_cover_a_slow_voice():
    async with open_cache(ahead=0.5) as cache:
        desk = Desk(cache, f"Okay. {REPLY}", FakeSynthesizer(delay=0.8))
        async with desk.call() as call:
            await call.say("Hello there.")
            await prepared(call)
    assert desk.rendered[1:] == [f"Okay. {FIRST}"]


@pytest.mark.parametrize("shared", [FIRST, "Your table is for {}."])
@virtual
async def test_a_stored_clause_or_opening_needs_none(shared):
    async with open_cache(ahead=0.5) as cache:
        desk = Desk(cache)
        for subject in ("bo", "cy", "di"):
            async with desk.call(subject) as call:
                await call.say(shared.format(subject))
            await cache.flush()
        desk.voice.requests.clear()
        async with desk.call() as call:
            await prepared(call)
            assert desk.rendered == []
            assert (await call.ask("book it")).first_audio == 0


@pytest.mark.parametrize("used", [True, False])
@virtual
async def test_it_is_stored_and_counts_a_hearer_only_once_a_turn_has_used_it(used):
    async with open_cache(ahead=1) as cache:
        desk = Desk(cache)
        for subject in ("bo", "cy", "di"):
            async with desk.call(subject) as call:
                call.prepare(FIRST)
                await asyncio.sleep(1)
                if used:
                    await call.say(FIRST)
            await cache.flush()
        assert ("speech" in await cache.stats()) == used
        async with desk.call() as call:
            result = await call.say(FIRST)
    assert speech(result) == [(Source.HIT if used else Source.COMPUTED, FIRST)]


@pytest.mark.parametrize("change", ["purge", "voice", "subject", "revision", "text"])
@virtual
async def test_it_goes_unused_after_a_change(change):
    async with open_cache(ahead=0.5) as cache, (desk := Desk(cache)).call() as call:
        call.prepare("Hello Ann, thanks for waiting." if change == "text" else HELLO)
        await asyncio.sleep(1)
        if change == "purge":
            await cache.purge(call.context.tenant)
        elif change == "revision":
            desk.voice.revision = "2"
        elif change != "text":
            call.switch(call.context.replace(**{change: "other"}))
        result = await call.say(HELLO)
    assert (speech(result), len(desk.rendered)) == ([(Source.COMPUTED, HELLO)], 2)


@virtual
async def test_it_waits_while_the_agent_speaks_and_gives_way_to_real_speech():
    async with open_cache(ahead=0.5) as cache:
        async with (desk := Desk(cache, voice=StreamingVoice(gap=0.09))).call() as call:
            speaking = call.say("One moment please, while I look that up for you.")
            await prepared(call, seconds=0.5)
            assert len(desk.rendered) == 1
            await speaking
            call.prepare(HELLO)
            await asyncio.sleep(0.05)
            result = await call.say("Goodbye.")
    assert (len(desk.rendered), desk.voice.most) == (3, 1)
    assert result.first_audio == pytest.approx(0.2)


@virtual
async def test_wrong_guesses_waste_at_most_a_tenth_of_the_characters():
    def script(request):
        return f"Reply {len(request.messages)} is about {request.messages[-1].content}."

    async with open_cache(ahead=3) as cache, (desk := Desk(cache, script)).call() as call:
        said = 0
        for _ in range(60):
            call.expect("yes", "no")
            await asyncio.sleep(2)
            said += len((await call.ask("maybe")).played_text)
    assert said < sum(map(len, desk.rendered)) <= 1.1 * said


@pytest.mark.parametrize("sharing", [Sharing.SUBJECT, Sharing.TENANT])
@virtual
async def test_a_greeting_is_ready_when_the_call_is_answered(sharing):
    async with open_cache(ahead=0.5) as cache, (desk := Desk(cache)).call() as call:
        call.prepare(HELLO)
        await asyncio.sleep(1)
        result = await call.say(HELLO, sharing=sharing)
        with pytest.raises(InputError):
            call.prepare(None)
    assert (speech(result), desk.rendered) == ([(Source.PREPARED, HELLO)], [HELLO])
    assert (result.first_audio, result.ahead.saved) == pytest.approx((0, 0.2))
    assert result.ahead.prepared == 0


@virtual
async def test_a_guess_that_was_not_worth_a_first_sound_gets_one_when_it_proves_right():
    async with open_cache(ahead=0.5) as cache, (desk := Desk(cache)).call() as call:
        call.expect("yes")
        await asyncio.sleep(2)
        assert desk.rendered == []
        await prepared(call, "Yeah.", seconds=0.25)
        assert (await call.ask("Yeah.")).first_audio == 0


@pytest.mark.parametrize("slow_to_cancel", [False, True])
@virtual
async def test_a_voice_that_is_slow_to_cancel_is_not_spent_on_a_guess(slow_to_cancel, monkeypatch):
    drafted = partial(DraftVoice, slow_to_cancel=slow_to_cancel)
    monkeypatch.setattr("voicecache._conversation.conversation.DraftVoice", drafted)
    async with open_cache(ahead=0.5) as cache, (desk := Desk(cache)).call() as call:
        await call.say("We are very glad that you called us today. " * 4)
        call.expect("yes")
        await asyncio.sleep(2)
        assert (FIRST in desk.rendered) != slow_to_cancel
        await prepared(call, "yes")
        assert desk.rendered.count(FIRST) == 1
