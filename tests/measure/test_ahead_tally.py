import asyncio
import json
import random

import pytest
from typer.testing import CliRunner

from tests.support import context, open_cache, virtual
from voicecache import Agent, AllowAll
from voicecache._cli import build
from voicecache._measure.estimate import estimate
from voicecache._measure.transcripts import RecordedCall
from voicecache.ports import Message, ToolCall
from voicecache.testing import FakeResponder, FakeSink, FakeSynthesizer


def call(subject, text, tool=None):
    steps = [Message(role="assistant", content="Fine.")]
    if tool:
        proposal = Message(role="assistant", tool_calls=(ToolCall(name=tool, arguments="{}"),))
        steps[:0] = [proposal, Message(role="tool", content="{}")]
    opening = Message(role="assistant", content="Hello?"), Message(role="user", content=text)
    return RecordedCall(id="", subject=str(subject), messages=(*opening, *steps))


def test_the_counts_start_empty_and_one_subjects_words_are_never_guessed():
    alone = estimate([call("ann", "a latte")] * 50, ahead=1)["ahead"]
    assert (alone["begun"]["final_transcript"], alone["modelled_saved_ms"]) == (1, 250)
    many = estimate([call(n, "a latte") for n in range(50)], ahead=1)["ahead"]
    assert (many["begun"]["before_speech"], many["wasted_requests"]) == (47 / 50, 0)
    assert "ahead" not in estimate([call("ann", "a latte")])


@pytest.mark.parametrize(("tool", "saved"), [(None, 650), ("get_menu", 1400), ("pay", 450)])
def test_a_reply_is_prepared_through_reads_and_stops_at_a_write(tool, saved):
    calls = [call(n, "a latte", tool) for n in range(30)]
    found = estimate(calls, ahead=1, warm_calls=20)["ahead"]
    assert (found["turns"], found["modelled_saved_ms"]) == (10, saved)


def varied(count):
    pick = random.Random(1).choice
    openings, drinks = ["a", "one more", "could i have a"], ["tea", "oat latte", "flat white"]
    return [f"{pick(openings)} {pick(drinks)}" for _ in range(count)]


@pytest.mark.parametrize("ahead", [0.1, 0.5, 2])
def test_waste_stays_within_the_budget(ahead):
    found = estimate([call(n, text) for n, text in enumerate(varied(200))], ahead=ahead)["ahead"]
    assert 0 < found["wasted_requests"] <= ahead * found["real_requests"]


@virtual
async def test_real_calls_spend_what_was_estimated():
    texts, model, wasted = varied(40), FakeResponder(lambda request: "Fine."), 0
    async with open_cache(ahead=0.5) as cache:
        agent = Agent(cache, responder=model, synthesizer=FakeSynthesizer(), authority=AllowAll())
        for number, text in enumerate(texts):
            async with agent.conversation(context(subject=str(number)), FakeSink()) as talk:
                await talk.say("Hello?")
                for count in range(1, len(words := text.split()) + 1):
                    await asyncio.sleep(1 / 3)
                    talk.hear(" ".join(words[:count]), final=count == len(words))
                await asyncio.sleep(0.25)
                wasted += (await talk.ask(text)).ahead.wasted
            await cache.flush()
    found = estimate([call(n, text) for n, text in enumerate(texts)], ahead=0.5)["ahead"]
    assert wasted > 5 and found["wasted_requests"] == pytest.approx(wasted, abs=2)


def test_the_command_labels_the_wait_as_modelled(tmp_path):
    path = tmp_path / "calls.csv"
    path.write_text("call,speaker,text\n1,caller,Hi\n1,agent,Hello.\n")
    arguments = ["estimate", str(path), "--ahead", "0.5"]
    shown = " ".join(CliRunner().invoke(build(), arguments).output.split())
    assert "At the final transcript" in shown and "Modelled, it saves 250 ms" in shown
    figures = json.loads(CliRunner().invoke(build(), [*arguments, "--json"]).output)
    assert figures["ahead"]["budget"] == 0.5
