"""What callers hear of pinned and replaced phrases, in virtual time."""

import asyncio
import io
import random
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from tests.library.support import DAY, GREETING, audio, listed, pitch, say, sent, tone, voice
from tests.speech.voices import Humming, decibels, signal
from tests.stores.support import RemoteStore
from tests.support import FORMAT, context, open_cache, speak, virtual
from voicecache import Agent, AllowAll, AudioFormat, InputError, ProviderError
from voicecache._speech.library import pin_store
from voicecache.ports import Done
from voicecache.testing import FakeSink, FakeSynthesizer, heard_words, virtual_clock

NAME = "Doctor Nguyen will see you now."


class Streaming(FakeSynthesizer):
    def __init__(self):
        super().__init__(delay=0)

    async def synthesize_stream(self, request, text):
        whole = "".join([delta async for delta in text]).strip()
        async for item in self.synthesize(replace(request, text=whole)):
            yield item


async def written(text, size=3, gap=0.01):
    for at in range(0, len(text), size):
        await asyncio.sleep(gap)
        yield text[at : at + size]


@pytest.mark.parametrize("word_times", [True, False])
@virtual
async def test_a_pin_is_shared_from_its_first_rendering_and_never_expires(word_times):
    tts = voice(word_times=word_times)
    async with open_cache(share_after=0) as cache:
        assert await cache.phrases.pin("acme", GREETING, f" {GREETING}\n") == 1
        assert await say(cache, tts, GREETING, subject="ann") == [("computed", GREETING)]
        await asyncio.sleep(400 * DAY)
        assert await say(cache, tts, written(GREETING), subject="bob") == [("hit", GREETING)]
        assert sent(tts) == [GREETING]
        assert (await say(cache, tts, GREETING, tenant="other"))[0][0] == "computed"
        assert (await say(cache, tts, GREETING, sharing="none"))[0][0] == "computed"


@virtual
async def test_a_pin_is_rendered_again_for_a_new_revision_of_the_voice():
    async with open_cache() as cache:
        await cache.phrases.replace("acme", NAME, say={"Nguyen": "Win"})
        for tts in voice(revision="1"), voice(revision="2"):
            assert await say(cache, tts, NAME, subject="ann") == [("computed", NAME)]
            assert await say(cache, tts, NAME, subject="bob") == [("hit", NAME)]
            assert sent(tts) == ["Doctor Win will see you now."]


@virtual
async def test_pinning_a_shared_clip_keeps_that_very_audio_and_its_uses():
    tts = voice()
    async with open_cache() as cache:
        await say(cache, tts, NAME, sharing="tenant")
        before = await audio(cache, tts, NAME)
        [row] = (await cache.phrases.search("acme")).phrases
        await cache.phrases.pin("acme", row.id)
        await asyncio.sleep(30 * DAY)
        assert await audio(cache, tts, NAME) == before
        [row] = (await cache.phrases.search("acme")).phrases
        assert (row.pinned, row.uses, len(tts.requests)) == (True, 2, 1)


@virtual
async def test_history_keeps_the_written_text_of_a_respelling():
    async with open_cache() as cache:
        await cache.phrases.replace("acme", NAME, say={"Nguyen": "Win"})
        await cache.phrases.replace("acme", NAME, say={"Doctor": "Dock tor"})
        agent = Agent(cache, synthesizer=voice(), authority=AllowAll())
        for _ in range(2):
            async with agent.conversation(context(), sink := FakeSink()) as call:
                await call.say(NAME)
                assert sink.heard == "Dock tor Win will see you now."
                assert call.history[-1].content == NAME


@virtual
async def test_a_new_rendering_replaces_every_copy_and_keeps_the_respelling():
    tts = voice()
    async with open_cache() as cache:
        heard = {await audio(cache, tts, NAME, subject=who) for who in "abc"}
        for say_as in None, "Doctor Win now sees you.", None:
            await cache.phrases.replace("acme", NAME, say=say_as)
            new = await audio(cache, tts, NAME, subject="a")
            assert new not in heard and new == await audio(cache, tts, NAME, subject="z")
            heard.add(new)
        assert heard_words([new]) == "Doctor Win now sees you."
        assert await listed(cache) == [NAME] and (await cache.stats())["pinned"].entries == 1


@virtual
async def test_a_removed_clip_is_not_shared_again_from_a_callers_own_copy():
    tts = voice()
    async with open_cache() as cache:
        heard = {await audio(cache, tts, NAME, subject=who) for who in "abc"}
        await say(cache, tts, NAME, sharing="tenant", voice="bea")
        assert await cache.phrases.remove("acme", NAME, voice="ada") == 1
        assert await audio(cache, tts, NAME, subject="a") not in heard
        assert [it.voice for it in (await cache.phrases.search("acme")).phrases] == ["bea"]


@pytest.mark.parametrize("size", [1, 4, 1000, None])
@pytest.mark.parametrize("kind", [voice, Streaming])
@virtual
async def test_a_replaced_phrase_never_reaches_the_voice_wherever_it_stands(kind, size):
    replies = [
        NAME,
        f"Welcome back, Pete. {NAME} Doctor Who will not. Bye.",
        f"Okay Pete, {NAME} {NAME}",
        "Hi. Ask for Nguyen, Pete.",
        f"Number 7 is up. {GREETING} And so on.",
    ]
    async with open_cache() as cache:
        for phrase in NAME, GREETING, "Ask for Nguyen,":
            await cache.phrases.replace("acme", phrase, say={"Nguyen": "Win"})
        for reply in replies:
            text = written(reply, size) if size else reply
            pieces, frames = await speak(cache, context(), kind(), text)
            assert heard_words(frames) == reply.replace("Nguyen", "Win")
            assert " ".join(piece.text for piece in pieces) == reply


@pytest.mark.parametrize("seed", range(3))
@virtual
async def test_any_mix_of_pins_stored_clauses_and_chunks_is_said_whole(seed, caplog):
    rng = random.Random(seed)
    respelt = [NAME, "Nguyen here,", "Hello. Nguyen speaking.", "It’s Nguyen!"]
    plain = ["Hello.", "Thanks for calling,", "One moment. Please hold.", "Sure,", "Bye now."]
    others = ["Pete,", "It is 3.5 today.", "We can do that for you.", "One moment.", "Doctor Who?"]
    async with open_cache(share_after=2, head_start=False) as cache:
        await cache.phrases.pin("acme", *plain)
        for phrase in respelt:
            await cache.phrases.replace("acme", phrase, say={"Nguyen": "Win"})
        tts = (Streaming(), voice(), voice(word_times=False))[seed % 3]
        for _ in range(80):
            reply = " ".join(rng.sample(respelt + plain + others, k=rng.randint(1, 6)))
            text = written(reply, rng.randint(1, 30)) if rng.random() < 0.7 else reply
            pieces, frames = await speak(cache, context(subject=rng.choice("abc")), tts, text)
            assert heard_words(frames) == reply.replace("Nguyen", "Win")
            assert " ".join(piece.text for piece in pieces) == reply
    assert not caplog.records


@virtual
async def test_a_pin_is_found_without_spaces_and_with_its_tags():
    tagged = '<emotion value="calm"/>Please hold.'
    async with open_cache() as cache:
        for phrase in "您好，欢迎致电。请稍等。", tagged:
            await cache.phrases.replace("acme", phrase, recording=tone())
        for text in "您好，欢迎致电。请稍等。", "您好，欢迎致电。\n请稍等。\n", tagged:
            assert pitch(await audio(cache, voice(), written(text))) == 440
        assert heard_words([await audio(cache, voice(), "Please hold.")]) == "Please hold."


@virtual
async def test_no_first_sound_is_prepared_for_a_replaced_greeting():
    async with open_cache(ahead=1) as cache:
        await cache.phrases.replace("acme", GREETING, recording=tone())
        agent = Agent(cache, synthesizer=(tts := voice()), authority=AllowAll())
        async with agent.conversation(context(), sink := FakeSink()) as call:
            call.prepare(GREETING)
            await asyncio.sleep(1)
            await call.say(GREETING)
        assert pitch(b"".join(sink.played)) == 440 and not tts.requests


@pytest.mark.parametrize("streamed", [True, False])
@virtual
async def test_a_plain_pin_leaves_no_name_alone_and_costs_no_second_context(streamed):
    async with open_cache() as cache:
        await cache.phrases.pin("acme", "Thanks for calling,", NAME)
        await cache.phrases.render(context(), voice(), format=FORMAT)
        for tts, reply, requests in [
            (voice(), "Thanks for calling, Pete.", ["Thanks for calling, Pete."]),
            (voice(), "Thanks for calling, how can we help?", ["how can we help?"]),
            (Streaming(), f"Hi Pete. {NAME} Bye Pete.", [f"Hi Pete. {NAME} Bye Pete."]),
            (Streaming(), f"{NAME} Go in, Ann.", ["Go in, Ann."]),
        ]:
            await say(cache, tts, written(reply) if streamed else reply)
            assert sent(tts) == requests


@pytest.mark.parametrize("reply", [NAME.replace(".", "?"), NAME.upper(), NAME[:-1] + " or never."])
@virtual
async def test_only_the_same_text_is_a_pinned_phrase(reply):
    async with open_cache() as cache:
        await cache.phrases.replace("acme", NAME, recording=tone())
        assert heard_words([await audio(cache, voice(), written(reply))]) == reply


@virtual
async def test_a_sentence_waits_only_briefly_for_the_rest_of_a_pinned_phrase():
    async def stalling():
        yield "Hello there. And"
        await asyncio.sleep(10)
        yield " goodbye."

    async with open_cache() as cache:
        await cache.phrases.pin("acme", "Hello there. And welcome.")
        began = virtual_clock()
        async with cache.speech.speak(context(), voice(), stalling(), format=FORMAT) as pieces:
            assert (await anext(pieces)).text == "Hello there."
            assert virtual_clock() - began == pytest.approx(0.3, abs=0.01)


@virtual
async def test_the_narrowest_pin_holds_and_a_plain_one_hides_no_recording():
    async with open_cache() as cache:
        await cache.phrases.replace("acme", NAME, recording=tone(hertz=300))
        await cache.phrases.replace("acme", NAME, recording=tone(hertz=700), voice="bea")
        assert await cache.phrases.pin("acme", NAME, voice="ada") == 0
        heard = [await audio(cache, voice(), NAME, voice=name) for name in ("ada", "bea")]
        assert list(map(pitch, heard)) == [300, 700]
        await cache.phrases.replace("acme", NAME, recording=tone(hertz=500), voice="ada")
        played = await cache.phrases.wav("acme", NAME, voice="ada")
        assert pitch(soundfile.read(io.BytesIO(played), dtype="int16")[0].tobytes(), 44100) == 500


@pytest.mark.parametrize(
    "file",
    [
        {"format": "WAV", "rate": 96000, "channels": 2, "level": 0.9},
        {"format": "FLAC", "level": 0.02, "quiet": 2},
        {"format": "MP3"},
        {"format": "OGG"},
        {"format": "AIFF", "rate": 6000},
    ],
)
@virtual
async def test_a_recording_is_converted_and_as_loud_as_the_voice(file):
    async with open_cache() as cache:
        tts = Humming(level=1500)
        own = (await speak(cache, context(), tts, NAME, sharing="tenant"))[1]
        await cache.phrases.replace("acme", NAME, recording=tone(**file))
        for format in AudioFormat(24000), AudioFormat(8000, "mulaw"):
            pieces, frames = await speak(cache, context(), tts, NAME, format=format)
            heard = signal(frames, format)
            assert [(it.source, it.text) for it in pieces] == [("hit", NAME)]
            assert pitch(heard.astype("<i2").tobytes(), format.rate) == 440
            assert 0.95 < len(heard) / format.rate < 1.4
            assert decibels(heard) == pytest.approx(decibels(signal(own, FORMAT)), abs=1)
        played, _ = soundfile.read(io.BytesIO(await cache.phrases.wav("acme", NAME)))
        assert np.abs(played).max() < 0.1


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"recording": b"ID3 and no more"}, "save it as WAV"),
        ({"recording": b""}, "save it as WAV"),
        ({"recording": tone(level=0)}, "silent"),
        ({"recording": tone(0)}, "silent"),
        ({"recording": tone(121, rate=4000)}, "longer than 120"),
        ({"recording": "greeting.wav"}, "a file's bytes"),
        ({"recording": tone(), "say": "Hi."}, "not both"),
        ({"say": {"Ngu": "Win"}}, "must be in the phrase"),
        ({"say": "..."}, "a letter or a digit"),
        ({"say": "a" * 1001}, "longer than 1,000"),
        ({"locale": "English!"}, "language tag"),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
@virtual
async def test_a_mistake_is_named_and_changes_nothing(given, message):
    async with open_cache() as cache:
        with pytest.raises(InputError, match=message):
            await cache.phrases.replace("acme", NAME, **given)
        assert await listed(cache) == [] and not await cache.stats()


@virtual
async def test_pins_past_the_limit_are_refused(monkeypatch):
    monkeypatch.setattr(pin_store, "MAX_PINS", 2)
    async with open_cache() as cache:
        await cache.phrases.pin("acme", "One.", "Two.")
        with pytest.raises(InputError, match="at most 2 pinned"):
            await cache.phrases.replace("acme", NAME, recording=tone())
        assert await listed(cache) == ["One.", "Two."] and "recording" not in await cache.stats()


@pytest.mark.parametrize("idle", [1.01, 5, 60])
@pytest.mark.parametrize("sharing", ["subject", "tenant"])
@virtual
async def test_every_worker_plays_the_replacement_within_the_purge_bound(idle, sharing):
    store, tts = RemoteStore(), voice()
    async with open_cache(store) as worker, open_cache(store) as operator:
        for _ in range(3):
            await say(worker, tts, NAME, sharing=sharing)
        for hertz in 300, 700:
            await operator.phrases.replace("acme", NAME, recording=tone(hertz=hertz))
            await asyncio.sleep(idle)
            assert pitch(await audio(worker, tts, NAME)) == hertz
        await operator.phrases.remove("acme", NAME)
        await asyncio.sleep(idle)
        assert heard_words([await audio(worker, tts, NAME)]) == NAME


@virtual
async def test_a_tenant_without_pins_pays_no_read_and_one_with_pins_pays_one():
    store, tts = RemoteStore(), voice()
    async with open_cache(store) as operator:
        await operator.phrases.pin("acme", NAME)
    store.log.clear()
    async with open_cache(store) as worker:
        for tenant, reads in ("other", 0), ("acme", 1):
            for _ in range(5):
                await say(worker, tts, "Hello.", tenant=tenant)
                await asyncio.sleep(2)
            assert store.count("get", "pins") == reads


@virtual
async def test_a_new_worker_plays_a_pin_at_once_and_waits_briefly_for_a_slow_store():
    store, tts = RemoteStore(), voice()
    async with open_cache(store) as operator:
        await operator.phrases.pin("acme", *(f"Press {number}." for number in range(500)))
        await operator.phrases.replace("acme", NAME, recording=tone())
    for latency, source in (0.001, "hit"), (0.5, "computed"):
        store.latency = 0.001
        async with open_cache(store) as worker:
            store.latency, began = latency, virtual_clock()
            async with worker.speech.speak(context(), tts, NAME, format=FORMAT) as pieces:
                assert (await anext(pieces)).source == source and virtual_clock() - began < 0.05


@virtual
async def test_a_rendering_that_a_removal_overtakes_is_not_kept():
    store = RemoteStore()
    async with open_cache(store) as worker, open_cache(store) as operator:
        await worker.phrases.pin("acme", NAME)
        speaking = asyncio.create_task(say(worker, voice(delay=0.1), NAME))
        await asyncio.sleep(0.01)
        await operator.phrases.remove("acme", NAME)
        assert await speaking == [("computed", NAME)]
        assert "pinned" not in await operator.stats()


@virtual
async def test_a_call_goes_on_with_the_voice_while_the_store_is_down_or_sharing_is_off():
    store, tts = RemoteStore(), voice()
    async with open_cache(store) as cache:
        await cache.phrases.replace("acme", NAME, recording=tone())
        await cache.set_sharing(False)
        assert heard_words([await audio(cache, tts, NAME)]) == NAME
        assert (await cache.phrases.render(context(), tts, format=FORMAT)).failed == {
            NAME: "sharing is switched off"
        }
        await cache.set_sharing(True)
        store.running.clear()
        await asyncio.sleep(2)
        began = virtual_clock()
        async with cache.speech.speak(context(), tts, NAME, format=FORMAT) as pieces:
            assert (await anext(pieces)).source == "computed" and virtual_clock() - began < 0.05
        store.running.set()
        await asyncio.sleep(3)
        assert pitch(await audio(cache, tts, NAME)) == 440


@virtual
async def test_rendering_at_start_up_reports_progress_and_pays_once():
    class Picky(FakeSynthesizer):
        async def synthesize(self, request):
            if "Broken" in request.text:
                raise ProviderError("no such word")
            async for item in super().synthesize(request):
                yield Done(storable=False) if item == Done() and "Odd" in request.text else item

    tts, seen = Picky(), []
    async with open_cache() as cache:
        await cache.phrases.pin("acme", GREETING, "Broken.", "Odd.")
        await cache.phrases.pin("acme", "Hallo.", locale="de")
        await cache.phrases.replace("acme", NAME, recording=tone())
        first = await cache.phrases.render(context(), tts, format=FORMAT, progress=seen.append)
        assert [(it.done, it.total) for it in seen] == [(1, 4), (2, 4), (3, 4), (4, 4)]
        assert first.rendered == 2 and first.failed == {
            "Broken.": "no such word",
            "Odd.": "the synthesizer's audio is unfit to store",
        }
        again = await cache.phrases.render(context(), tts, format=FORMAT)
        assert str(again) == "4 of 4 pinned phrases: 0 rendered, 2 already there, 2 failed"
        assert await say(cache, tts, GREETING) == [("hit", GREETING)]
        assert sent(tts).count(GREETING) == 1


@virtual
async def test_rendering_stops_paying_once_nothing_works():
    class Down(FakeSynthesizer):
        def synthesize(self, request):
            self.requests.append(request)
            raise OSError

    async with open_cache() as cache:
        await cache.phrases.pin("acme", *(f"Press {number}." for number in range(50)))
        done = await cache.phrases.render(context(), tts := Down(), format=FORMAT, concurrency=1)
        assert (len(done.failed), len(tts.requests)) == (50, 5)
