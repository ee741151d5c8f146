"""`bench --runtime`: its modelled parts one by one, then whole runs through each runtime."""

import asyncio
import json
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from tests.browser import PHONE, opened
from voicecache import InputError, Settings
from voicecache._cli import build
from voicecache._measure.runtime.caller import HeardTurn
from voicecache._measure.runtime.dialogue import dialogue
from voicecache._measure.runtime.ear import RATE, Ear
from voicecache._measure.runtime.experiment import Experiment
from voicecache._measure.runtime.figures import added_gap
from voicecache._measure.runtime.options import ClockMode, ModelledTimes, Runtime
from voicecache._measure.runtime.vendors import ReplayedVendors
from voicecache._measure.runtime.voice import hummed
from voicecache._measure.runtime.warm_folder import WarmFolder
from voicecache._measure.transcripts import read_calls
from voicecache.testing import run_virtual


def recorded(number):
    def tool(name):
        function = {"name": name, "arguments": json.dumps({"order": number})}
        return [
            {"role": "assistant", "tool_calls": [{"id": "1", "function": function}]},
            {"role": "tool", "tool_call_id": "1", "content": "Ready"},
        ]

    messages = [
        {"role": "assistant", "content": "Hello."},
        {"role": "user", "content": "Is it ready?"},
        *tool("get_order"),
        {"role": "assistant", "content": f"Order {number} is ready."},
        {"role": "user", "content": "Yes"},
        {"role": "assistant", "content": "Shall I send it?"},
        {"role": "user", "content": "Send it"},
        *tool("send_order"),
        {"role": "assistant", "content": "It is on its way."},
        {"role": "user", "content": "Bye"},
    ]
    return json.dumps({"messages": messages})


@pytest.fixture
def calls(tmp_path):
    path = tmp_path / "calls.jsonl"
    path.write_text("\n".join(map(recorded, range(4))))
    return path


def experiment(calls, warm_calls=3):
    return Experiment(
        runtime=Runtime.PIPECAT,
        variants=[],
        dialogues=[dialogue(call) for call in read_calls(calls)],
        warm_calls=warm_calls,
        times=ModelledTimes(),
        settings=Settings(),
        clock=ClockMode.VIRTUAL,
        side_by_side=1,
    )


def bench(*arguments):
    command = [sys.executable, "-m", "voicecache", "bench", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True)


def test_a_call_becomes_a_greeting_and_the_turns_that_were_answered(calls):
    plan = experiment(calls)
    first = plan.dialogues[0]
    assert first.greeting == "Hello."
    assert [(turn.words, len(turn.steps)) for turn in first.turns] == [
        ("Is it ready?", 2),
        ("Yes", 1),
        ("Send it", 2),
    ]
    assert [(it.name, it.reads) for it in plan.tools] == [
        ("get_order", True),
        ("send_order", False),
    ]


@pytest.mark.parametrize(
    ("words", "wrong"), [("yes.", 0), ("Um, yeah", 0), ("Yes, but later", 1), ("no", 1)]
)
def test_a_wrong_guess_costs_a_request_and_gets_a_warm_calls_reply(calls, words, wrong):
    plan = experiment(calls)
    vendors = ReplayedVendors(plan, 3)
    said = [{"role": "user", "content": text} for text in ("Is it ready?", words)]
    text, *proposed = vendors.answer({"messages": said})
    assert (vendors.log.model_requests, vendors.log.wrong_guesses) == (1, wrong)
    turns = plan.other_turns if wrong else [plan.dialogues[3].turns[1]]
    assert (text, tuple(proposed)) in [(it.steps[0].text, it.steps[0].calls) for it in turns]


def test_the_ear_finds_each_word_and_a_gap_that_the_baseline_lacks():
    async def heard(stall):
        ear = Ear()
        ear.play(b"".join(audio for _, audio in hummed("Sure,", RATE)))
        await asyncio.sleep(ear.busy_until + stall)
        ear.play(b"".join(audio for _, audio in hummed("it is. Goodbye.", RATE)))
        return HeardTurn(began=0, ended=9, turn_end=0, sounds=ear.take_sounds(), right=True)

    plain, stalled = run_virtual(heard(0)), run_virtual(heard(0.12))
    assert len(plain.sounds) == 4
    assert added_gap(plain, plain) == 0
    # The stall leaves the pause shorter than the one after the sentence, and still counts.
    assert added_gap(stalled, plain) == pytest.approx(0.12, abs=0.011)


def test_a_warm_folder_serves_only_the_calls_that_filled_it(calls, tmp_path):
    first = WarmFolder(tmp_path / "warm", experiment(calls))
    first.finish()
    first.listener.close()
    again = WarmFolder(tmp_path / "warm", experiment(calls))
    again.listener.close()
    assert again.finished and again.notes == first.notes
    with pytest.raises(InputError, match="other calls"):
        WarmFolder(tmp_path / "warm", experiment(calls, warm_calls=2))
    with pytest.raises(InputError, match="not empty"):
        WarmFolder(tmp_path, experiment(calls))


@pytest.mark.parametrize("runtime", list(Runtime))
def test_the_waits_are_the_modelled_ones_and_a_shared_reply_saves_the_voices(calls, runtime):
    done = bench(calls, "--runtime", runtime, "--warm-calls", 3, "--clock", "virtual", "--json")
    assert done.returncode == 0, done.stderr
    figures = json.loads(done.stdout)
    uncached, cached = figures["uncached"], figures["cached"]
    assert uncached["wrong_replies"] == cached["wrong_replies"] == 0
    assert uncached["model_requests"] == cached["model_requests"] == 5
    assert uncached["contexts"]["per_reply"] == 1
    # Two steps, a tool, the voice, and about a dozen tokens.
    assert 1400 < uncached["wait_ms"]["p50"] < 1650
    assert cached["speech_hit_turns"] > 0.6
    assert cached["characters"] < uncached["characters"] / 2
    if runtime == "livekit":
        saved = uncached["wait_ms"]["p50"] - figures["preemptive"]["wait_ms"]["p50"]
        assert saved == pytest.approx(250, abs=15)


def test_working_ahead_from_a_kept_warm_up_shortens_the_wait(calls, tmp_path):
    options = "--runtime controller --warm-calls 3 --clock virtual --ahead 1 --json"
    first, again = (bench(calls, *options.split(), "--warm-folder", tmp_path / "w") for _ in "12")
    assert "warming" in first.stderr and "warming" not in again.stderr
    cached = json.loads(again.stdout)["cached"]
    assert cached == json.loads(first.stdout)["cached"]
    assert cached["wrong_replies"] == 0
    assert cached["over_uncached"]["wait_p50"] < 0.7


def test_the_page_names_the_calls_the_modelled_parts_and_the_result(tmp_path):
    options = "--runtime controller --warm-calls 0 --calls 1 --turns 1 --clock virtual --json"
    done = bench(*options.split(), "--report", tmp_path / "bench.html")
    median = json.loads(done.stdout)["cached"]["wait_ms"]["p50"]
    with opened(tmp_path / "bench.html", PHONE) as page:
        text = page.inner_text("body")
        assert "The calls are made up" in text and "the vendors are modelled" in text
        assert f"the wait is {median:,.0f} ms at the median" in text
        assert f"Cached: median {median:,.0f} ms, turns: 1" in text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--model-ms 5", "--model-ms needs --runtime"),
        ("--runtime pipecat --burst 2", "--burst does not go with --runtime"),
        ("--runtime pipecat --variant preemptive", "only --runtime livekit"),
        ("--runtime pipecat --turn-end-ms 100", "cannot be less than --transcript-ms"),
    ],
)
def test_options_that_do_not_fit_are_refused(arguments, message):
    with pytest.raises(InputError, match=message):
        CliRunner().invoke(build(), ["bench", *arguments.split()], catch_exceptions=False)
