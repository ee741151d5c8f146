import asyncio
import io

import pytest
import soundfile

from tests.browser import opened
from tests.support import context, open_cache
from voicecache import Agent, AllowAll, AudioFormat
from voicecache._timeline.page import render
from voicecache._timeline.recorder import Recorder
from voicecache.testing import FakeResponder, FakeSink, FakeSynthesizer, run_virtual

MARKUP = '"><img src=x onerror=alert(1)></script><b>bold</b> & co'


async def barge_in(format):
    recorder = Recorder(audio=True)
    async with open_cache(on_event=recorder.on_event) as cache:
        model = FakeResponder(lambda request: "one two three four five six seven eight nine.")
        agent = Agent(
            cache,
            responder=recorder.responder(model),
            synthesizer=recorder.synthesizer(FakeSynthesizer()),
            authority=AllowAll(),
        )
        caller = context(tenant=MARKUP, subject=MARKUP)
        sink = recorder.begin(caller, FakeSink(format, ack_delay=0.05))
        async with agent.conversation(caller, sink) as call:
            turn = asyncio.create_task(recorder.turn(MARKUP, call.ask("count")))
            await asyncio.sleep(0.81)
            recorder.note("barge-in")
            call.interrupt()
            await turn
            await recorder.turn("say", call.say("Go on."))
    return recorder.finish(MARKUP, MARKUP)


@pytest.mark.parametrize("format", [AudioFormat(8000, "mulaw"), AudioFormat(16000)])
def test_a_recording_holds_the_clear_and_only_the_audio_that_played(format):
    timeline = run_virtual(barge_in(format))
    marks = {mark.label: mark for mark in timeline.marks}
    assert marks["barge-in"].start == marks["clear 1"].start == pytest.approx(0.81)
    assert marks["clear 1 acknowledged"].start == pytest.approx(0.86)
    assert marks["heard 0.30 s"].end == pytest.approx(0.8)
    assert [it.start for it in timeline.marks if it.tone == "discarded"] == [pytest.approx(0.8)]
    samples, rate = soundfile.read(io.BytesIO(timeline.recordings[0].wav))
    assert (samples != 0).sum() / rate == pytest.approx(0.5 * 0.85, abs=0.01)  # dips apart
    assert len(samples) / rate == pytest.approx(0.71, abs=0.01)


def test_the_page_loads_nothing_plays_its_audio_and_shows_markup_as_text(tmp_path):
    path = tmp_path / "timeline.html"
    path.write_text(render(MARKUP, [run_virtual(barge_in(AudioFormat(8000)))]), encoding="utf-8")
    with opened(path) as page:
        assert page.title() == page.inner_text("h1") == page.inner_text("h2") == MARKUP
        assert page.inner_text("h3") == f"{MARKUP} tenant {MARKUP}, subject {MARKUP}"
        assert page.locator("img").count() == page.locator("b").count() == 0
        lanes = page.locator(".name").all_inner_texts()
        assert lanes == ["seconds", "caller", "caches", "providers", "gate", "playback"]
        assert page.locator(".mark.discarded").is_visible()
        page.evaluate("document.querySelector('audio').currentTime = 0.2")
        page.locator(".playhead").wait_for()
        assert page.evaluate("document.querySelector('audio').duration") == pytest.approx(
            0.71, 0.02
        )


def test_one_player_pauses_the_others(tmp_path):
    path = tmp_path / "timeline.html"
    path.write_text(render("two", [run_virtual(barge_in(AudioFormat(8000)))] * 2), encoding="utf-8")
    with opened(path) as page:
        page.click("h1")  # a page may play sound only once it has been touched
        for player in page.locator("audio").all():
            player.evaluate("it => { it.loop = true; return it.play(); }")
        paused = page.locator("audio").evaluate_all("all => all.map((it) => it.paused)")
        assert paused == [True, False]
