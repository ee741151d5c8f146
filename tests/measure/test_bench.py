"""The benchmark's arithmetic, in virtual time with a fake voice whose delay is known."""

import asyncio
import json
import time
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from tests.browser import PHONE, opened
from voicecache import InputError
from voicecache._cli import build
from voicecache._measure.bench import warmed
from voicecache._measure.estimate import estimate
from voicecache._measure.figures import figures
from voicecache._measure.page import page
from voicecache._measure.plan import Plan, divide, shortened
from voicecache._measure.report import conclusion, plots
from voicecache._measure.sample import sample_calls
from voicecache._measure.summary import summarize
from voicecache._measure.tables import conditions, tables
from voicecache._measure.transcripts import RecordedCall
from voicecache._virtual.loop import real_time, run_skipping, skipping
from voicecache.ports import Message
from voicecache.testing import FakeSynthesizer, run_virtual


def call(subject, *replies):
    messages = [
        Message(role=role, content=text)
        for reply in replies
        for role, text in (("user", f"{subject} asks for: {reply}"), ("assistant", reply))
    ]
    return RecordedCall(id=subject, subject=subject, messages=tuple(messages))


def plan_of(warm, measured, **options):
    return Plan(
        warm=tuple(warm),
        measured=tuple(measured),
        voice="ada",
        locale="en-US",
        token_rate=50,
        **options,
    )


def no_progress(stage, steps):
    return lambda: None


def measure(plan, voice=None):
    async def main():
        async with warmed(plan, voice or FakeSynthesizer(), "memory://", no_progress) as bench:
            return await bench.measure()

    runs = run_virtual(main())
    return figures(plan, runs, store="memory"), runs


GREETED = [call(name, "Good morning.", f"Your name is {name}.") for name in ("Al", "Bo", "Cy")]


def test_delays_are_counted_from_the_question_and_from_the_first_token():
    found, _ = measure(plan_of(GREETED, [call("Di", "Good morning.")]))
    # Three tokens and the end of the stream are 20 ms apart. The voice takes 200 ms.
    assert found["uncached"]["speech_delay_ms"]["p50"] == pytest.approx(260, abs=0.01)
    assert found["cached"]["speech_delay_ms"]["p95"] == pytest.approx(60, abs=0.01)
    assert found["cached"]["first_audio_ms"]["p50"] == pytest.approx(410, abs=0.01)
    assert found["after_text_ms"]["hit"]["p50"] == pytest.approx(0, abs=0.01)
    assert found["after_text_ms"]["same_turns_uncached"]["p50"] == pytest.approx(200, abs=0.01)
    assert found["saved"] == {"model_steps": 0, "speech_requests": 1, "speech_characters": 1}
    assert found["cached"]["outcomes"]["completed"] == found["cached"]["outcomes"]["total"] == 1


def test_a_miss_is_charged_only_what_the_provider_did_not_take():
    found, _ = measure(plan_of(GREETED, [call("Di", "Your name is Di. It is short.")]))
    assert found["after_text_ms"]["added_by_miss"] == {"p50": 0, "p95": 0, "count": 1}
    assert found["cached"]["phases_ms"]["speech"]["p50"] == pytest.approx(200, abs=0.01)


def test_the_warm_up_synthesizes_only_what_will_be_shared_and_used():
    voice = FakeSynthesizer()
    warm = [*GREETED, *(call(name, "Nobody says this later.") for name in "xyz")]
    _, runs = measure(plan_of(warm, [call("Di", "Good morning.")]), voice)
    assert [it.text for it in voice.requests if "One, two" not in it.text] == ["Good morning."] * 2
    assert runs.cached.work.speech_requests == 0


def test_what_the_warm_up_leaves_is_real_audio_and_not_its_placeholder():
    async def main():
        plan = plan_of(GREETED, [call("Di", "Good morning.")])
        async with warmed(plan, FakeSynthesizer(), "memory://", no_progress) as bench:
            return [len(value) for key, value in bench.snapshot.items() if key.kind == "speech"]

    [size] = run_virtual(main())
    assert size >= 0.2 * 48000


def test_counts_from_the_warm_up_carry_over_and_own_repeats_stand_apart():
    measured = [call("Al", "Your name is Al."), call("Cy", "Good morning."), GREETED[0]]
    found, _ = measure(plan_of(GREETED[:2], measured))
    assert found["cached"]["first_sound"]["hit"] == 3
    assert found["cached"]["turns_started_from_cache"] == 1 / 4
    assert found["cached"]["own_repeats"]["turns_started_from_cache"] == 2 / 4


def test_a_gap_is_the_ear_running_dry():
    found, runs = measure(plan_of(GREETED, [call("Di", "Good morning. " + "la " * 20 + "end.")]))
    [(after, length)] = runs.cached.samples[0].gaps
    # The hit lasts 200 ms. The other 22 tokens take 440 ms, and the voice 200 ms more.
    assert (after, length) == pytest.approx((0.2, 0.44), abs=0.03)
    assert found["cached"]["gaps"] == {"turns": 1, "head_started_turns": 0}


@pytest.mark.parametrize("head_start", [False, True])
@pytest.mark.parametrize("warm", [0, 30])
def test_estimate_agrees_with_the_real_cache(head_start, warm):
    calls = sample_calls(60)
    calls = [replace(it, subject=f"s{number % 45}") for number, it in enumerate(calls)]
    found, _ = measure(plan_of(calls[:warm], calls[warm:], head_start=head_start))
    expected = estimate(calls, head_start=head_start, one_context=False, warm_calls=warm)
    assert expected["characters_reused"] > 0.2
    assert (expected["turns_head_started"] > 0.05) == head_start
    assert found["cached"]["characters_reused"] == pytest.approx(
        expected["characters_reused"], abs=0.002
    )
    assert found["cached"]["turns_started_from_cache"] == pytest.approx(
        expected["turns_started_from_cache"], abs=0.02
    )


def test_a_caller_who_asks_again_hears_the_reply_that_was_recorded():
    question = Message(role="user", content="Are you open?")
    calls = [
        RecordedCall(
            id=str(n), subject="Al", messages=(question, Message(role="assistant", content=reply))
        )
        for n, reply in enumerate(["Yes.", "Not today.", "Yes."])
    ]
    found, _ = measure(plan_of([], calls))
    assert found["cached"]["characters"] == found["uncached"]["characters"] == 18
    assert found["saved"]["model_steps"] == pytest.approx(1 / 3, abs=0.001)


def test_each_disruption_costs_what_it_should_and_ends_no_turn():
    measured = [call(name, "Good morning.") for name in "defghi"]
    found, _ = measure(plan_of(GREETED, measured, burst=3))
    runs = found["bursts"]["runs"]
    assert {name: run["first_sound"]["hit"] for name, run in runs.items()} == {
        "uncached": 0,
        "warm": 6,
        "cold_start": 3,
        "policy_rotation": 3,
        "source_update": 6,
        "cache_loss": 0,
    }
    assert runs["cache_loss"]["lookups"]["speech"]["unavailable"] == 6
    for run in runs.values():
        assert (run["outcomes"]["completed"], run["calls_at_once"]) == (6, 3)


def test_a_kept_warm_up_is_not_repeated_and_not_changed_by_measuring(tmp_path):
    plan = plan_of(GREETED, [call(name, "Good morning.", "Goodbye.") for name in "def"])
    stages = []

    def progress(stage, steps):
        stages.append(stage)
        return lambda: None

    async def main():
        url = f"sqlite:///{tmp_path}/bench.db"
        async with warmed(plan, FakeSynthesizer(delay=0), url, progress) as bench:
            bench.lookup_timeout = 5
            return figures(plan, await bench.measure(), store="sqlite")["cached"]["first_sound"]

    assert [run_skipping(main())["hit"] for _ in range(2)] == [3, 3]
    assert stages == ["Warming", "Measuring", "Measuring"]


def test_the_clock_skips_idle_waits_only():
    async def waited(seconds):
        loop = asyncio.get_running_loop()
        skipped = loop.time() - time.monotonic()
        await seconds
        return loop.time() - time.monotonic() - skipped

    async def main():
        assert await waited(asyncio.sleep(0.02)) < 0.01
        with skipping():
            assert await waited(asyncio.sleep(3600)) > 3000
            async with asyncio.timeout(60):
                assert await waited(asyncio.to_thread(time.sleep, 0.02)) < 1
                with real_time():
                    assert await waited(asyncio.sleep(0.02)) < 0.01

    run_skipping(main())


@pytest.mark.parametrize(
    ("count", "asked", "expected"),
    [
        (1000, (None, None), (300, 30)),
        (48, (None, None), (36, 12)),
        (1, (None, None), (0, 1)),
        (48, (40, None), (40, 8)),
        (48, (None, 4), (44, 4)),
        (48, (0, 48), (0, 48)),
    ],
)
def test_calls_are_divided_to_suit_the_file(count, asked, expected):
    warm, measured = divide(sample_calls(count), *asked)
    assert (len(warm), len(measured)) == expected
    assert measured[0].id == f"call-{len(warm)}"


def test_asking_for_more_calls_than_there_are_says_how_many_there_are():
    with pytest.raises(InputError, match="there are 48 calls, too few to warm on 40 and measure 9"):
        divide(sample_calls(), 40, 9)


def test_a_burst_cannot_be_larger_than_the_calls_measured():
    with pytest.raises(InputError, match="--burst is more than the 2 calls"):
        CliRunner().invoke(
            build(), ["bench", "--calls", "2", "--burst", "3"], catch_exceptions=False
        )


def test_replies_can_be_cut_after_a_sentence():
    assert shortened(call("Al", "Yes, Dr. Lee. Bye."), 1).replies == ["Yes, Dr. Lee."]


def test_the_page_shows_its_plots_in_a_browser_and_keeps_text_as_text(tmp_path):
    plan = replace(plan_of(GREETED, [call("Di", "Good morning.")], burst=1), voice="<i>ada</i>")
    path, (found, runs) = tmp_path / "bench.html", measure(plan)
    summary = summarize(tmp_path / "<b>calls.csv", 1, conclusion(found), conditions(found))
    path.write_text(page(summary, plots(runs), tables(found)), encoding="utf-8")
    with opened(path, PHONE) as tab:
        assert tab.get_by_role("img").count() == 4
        assert tab.locator("path.curve").count() == 2 + 2 + 2 + 6
        text = tab.inner_text("body")
        assert "<i>ada</i>" in text and "Measured on <b>calls.csv." in text
        assert "is 410 ms at the median, against 610 ms uncached (33% shorter)" in text
        assert "Characters synthesized: 100% fewer." in text and "made up" not in text
        assert "260" in tab.get_by_role("row").filter(has_text="Speech delay").inner_text()
        assert tab.locator(".table").evaluate_all(
            "all => all.every((it) => it.scrollWidth === it.clientWidth)"
        )


def test_the_conclusion_tells_of_a_loss_too():
    found, _ = measure(plan_of(GREETED, [call("Di", "Good morning.")]))
    found["cached"], found["uncached"] = found["uncached"], found["cached"]
    found["cached"]["outcomes"]["completed"] = 0
    assert "(49% longer)" in conclusion(found)
    assert conclusion(found).endswith("synthesized: more. 1 of 1 cached turns did not complete.")


def test_the_command_runs_on_real_speech(tmp_path, piper, monkeypatch):
    async def loaded(*voices, folder):
        return piper

    monkeypatch.setattr("voicecache.providers.Piper.load", loaded)
    path = tmp_path / "calls.csv"
    path.write_text("call,speaker,text\n" + "".join(f"{n},agent,Hello.\n" for n in range(4)))
    options = ["--store", "memory://", "--json", "--report", str(tmp_path / "plots.html")]
    result = CliRunner().invoke(build(), ["bench", str(path), *options], catch_exceptions=False)
    found = json.loads(result.stdout)
    assert (found["warm_calls"], found["calls"]) == (3, 1)
    assert (
        found["cached"]["first_sound"]["hit"] == found["uncached"]["first_sound"]["computed"] == 1
    )
    assert found["uncached"]["speech_delay_ms"]["p95"] > 0
    assert "Measured on calls.csv." in (tmp_path / "plots.html").read_text(encoding="utf-8")
