"""The cache adds no vendor context, later start, gap or lone value to a reply."""

import asyncio
import itertools
import random
import re
from dataclasses import replace

import pytest

from tests.support import FORMAT, context, open_cache, speak, virtual
from voicecache import Agent, AllowAll, ProviderError, Sharing, Source
from voicecache._speech.policy import is_phrase, stands_alone
from voicecache._storage.memory import MemoryStore
from voicecache.ports import Audio, Done, Word
from voicecache.testing import FakeResponder, FakeSink, FakeSynthesizer, heard_words, virtual_clock

NAMES = ["Ann", "Bob", "Cy"]
SENTENCES = ["Your parcel left today.", "It arrives on Friday.", "Someone must sign there."]
TEXT = " ".join(SENTENCES)


class Socket(FakeSynthesizer):
    """Says each sentence once it has all of it. `contexts` holds the text of each."""

    def __init__(self, **options):
        super().__init__(**options)
        self.contexts = []

    async def synthesize(self, request):
        async def whole():
            yield request.text

        async for item in self.synthesize_stream(request, whole()):
            yield item

    async def synthesize_stream(self, request, text):
        number, clock = len(self.contexts), 0.0
        self.contexts.append("")
        async for sentence in sentences(text):
            self.contexts[number] = f"{self.contexts[number]} {sentence}".strip()
            async for item in super().synthesize(replace(request, text=sentence)):
                if isinstance(item, Word):
                    yield Word(item.text, clock, clock + 0.1)
                elif isinstance(item, Audio):
                    clock += len(item.data) / FORMAT.bytes_per_second
                    yield item
        yield Done()


async def sentences(deltas):
    pending = ""
    async for delta in deltas:
        *whole, pending = re.split(r"(?<=[.?!])\s+", pending + delta)
        for sentence in filter(None, whole):
            yield sentence.strip()
    if pending.strip():
        yield pending.strip()


async def written(text, gap=0.02):
    for word in re.findall(r"\s*\S+", text):
        yield word
        await asyncio.sleep(gap)


async def heard(cache, voice, text, caller=None, **options):
    """The sources, the wait for the first sound, and the longest gap after it."""
    now = asyncio.get_running_loop().time
    started, delay, runs_out, gap, frames, pieces = now(), None, 0, 0, [], []
    caller = caller or context()
    async with cache.speech.speak(caller, voice, text, format=FORMAT, **options) as utterance:
        async for piece in utterance:
            pieces.append(piece)
            async for frame in piece:
                if delay is None:
                    delay, runs_out = now() - started, now()
                gap = max(gap, now() - runs_out)
                runs_out = max(runs_out, now()) + len(frame) / FORMAT.bytes_per_second
                frames.append(frame)
    await cache.flush()
    assert heard_words(frames).lower() == " ".join(piece.text for piece in pieces).lower()
    return [(piece.text, piece.source) for piece in pieces], round(delay, 3), round(gap, 3)


async def share(cache, voice, template):
    for name in NAMES:
        await heard(cache, voice, written(template.format(name)), context(subject=name))


both_kinds = pytest.mark.parametrize("kind", [FakeSynthesizer, Socket])


@pytest.mark.parametrize("stored", list(itertools.product([False, True], repeat=3)))
@pytest.mark.parametrize("streamed", [False, True])
@virtual
async def test_all_that_is_not_served_goes_through_one_context(stored, streamed):
    async with open_cache() as cache:
        for sentence in itertools.compress(SENTENCES, stored):
            await speak(cache, context(), Socket(), sentence)
        pieces, _, gap = await heard(cache, voice := Socket(), written(TEXT) if streamed else TEXT)
    missed = [at for at, hit in enumerate(stored) if not hit]
    live = SENTENCES[missed[0] : 3 if streamed else missed[-1] + 1] if missed else []
    assert voice.contexts == [" ".join(live)][: len(live)]
    assert (" ".join(text for text, _ in pieces), gap) == (TEXT, 0)


@pytest.mark.parametrize("word_times", [True, False])
@pytest.mark.parametrize("text", [TEXT, "Well, it left, I think. Bye.", "Really " * 40 + "late."])
@virtual
async def test_a_reply_with_no_hit_starts_when_it_would_uncached(text, word_times):
    async with open_cache() as cache:
        _, delay, _ = await heard(cache, voice := Socket(word_times=word_times), written(text))
    first = re.split(r"(?<=\.) ", text)[0]
    assert delay == pytest.approx(0.02 * len(first.split()) + voice.delay)
    assert voice.contexts == [text]


@virtual
async def test_one_context_is_stored_and_shared_clause_by_clause():
    async with open_cache() as cache:
        await share(cache, Socket(), "Hello {}. Of course, it left today. Anything else?")
        pieces, _, _ = await heard(cache, voice := Socket(), "Anything else? Of course,")
    assert pieces == [("Anything else?", Source.HIT), ("Of course,", Source.HIT)]
    assert voice.contexts == []


@virtual
async def test_without_word_times_a_reply_is_reused_whole_and_a_common_start_is_shared():
    text, voice = "Hello, and welcome. You must be {}.", Socket(word_times=False)
    async with open_cache() as cache:
        await share(cache, voice, text)
        again, _, _ = await heard(cache, voice, "You are late. Sorry.")
        assert (await heard(cache, voice, "You are late. Sorry."))[0] == [(again[0][0], Source.HIT)]
        await heard(cache, voice, text.format("Gus"), context(subject="Gus"))
    assert voice.contexts.count("Hello, and welcome.") == 1
    assert voice.contexts[-1] == "You must be Gus."


@virtual
async def test_tags_in_force_open_the_context_and_key_what_is_cut_from_it():
    tag = '<emotion value="sad"/>'

    class Tagged(Socket):
        async def synthesize_stream(self, request, text):
            self.sent = "".join([delta async for delta in text])
            async for item in super().synthesize_stream(
                request, written(self.sent.replace(tag, ""))
            ):
                yield item

    async with open_cache() as cache:
        voice = Tagged()
        await speak(cache, context(), voice, written("It is lost. We looked."), before=f"{tag}Oh.")
        assert voice.sent == f"{tag}It is lost. We looked."
        [sad], _ = await speak(cache, context(), voice, "We looked.", before=f"{tag}Oh.")
        [plain], _ = await speak(cache, context(), voice, "We looked.")
    assert (sad.source, plain.source) == (Source.HIT, Source.COMPUTED)
    assert [word.text for word in sad.words] == ["We", "looked."]


@virtual
async def test_a_context_ends_during_a_long_pause_between_sentences():
    async def pausing():
        yield "Let me check that."
        await asyncio.sleep(60)
        yield " It left today."

    async with open_cache() as cache:
        await heard(cache, voice := Socket(), pausing())
    assert voice.contexts == ["Let me check that.", "It left today."]


@virtual
async def test_a_model_that_fails_in_a_context_has_its_text_spoken_and_not_stored():
    async def failing():
        async for word in written("It left today. It arrives"):
            yield word
        raise ConnectionError

    async with open_cache(share_after=1) as cache:
        async with cache.speech.speak(context(), Socket(), failing(), format=FORMAT) as utterance:
            frames = [frame async for frame in await anext(utterance)]
            with pytest.raises(ConnectionError):
                await anext(utterance)
        await cache.flush()
        assert heard_words(frames) == "It left today. It arrives"
        assert not await cache.stats()


@virtual
async def test_a_voice_that_ends_before_its_text_does_has_failed():
    class Quitting(Socket):
        async def synthesize_stream(self, request, text):
            async for item in super().synthesize_stream(request, written(await anext(text))):
                yield item

    async with open_cache() as cache:
        with pytest.raises(ProviderError, match="short"):
            await heard(cache, Quitting(), written(TEXT, 0.1))


@virtual
async def test_the_controller_speaks_through_one_context_and_cuts_history_in_it():
    events, voice = [], Socket()
    async with open_cache(on_event=events.append) as cache:
        responder = FakeResponder(lambda request: TEXT, delay=0, gap=0.02)
        agent = Agent(cache, responder=responder, synthesizer=voice, authority=AllowAll())
        async with agent.conversation(context(), FakeSink()) as conversation:
            turn = conversation.ask("where is it")
            await asyncio.sleep(0.93)
            conversation.interrupt()
            result = await turn
    assert (voice.contexts, result.played_text) == ([TEXT], "Your parcel left today. It arrives")
    assert [part.text for part in result.parts if part.kind == "speech"] == [TEXT]
    assert [it.amount for it in events if (it.name, it.kind) == ("use", "speech")] == [len(TEXT)]


@both_kinds
@pytest.mark.parametrize("word_times", [True, False])
@pytest.mark.parametrize(
    "text",
    [
        "Sure, Pete.",
        "Sure, 74 dollars and 50 cents.",
        "Sure, Pete, it is on its way.",
        "Pete, sure.",
    ],
)
@virtual
async def test_a_name_or_value_is_never_synthesized_alone(kind, word_times, text):
    async with open_cache() as cache:
        for _ in range(2):
            await share(cache, kind(word_times=word_times), "Sure, it is on its way.")
        await share(cache, kind(word_times=word_times), "{}, sure.")
        await heard(cache, voice := kind(word_times=word_times), written(text))
    assert [it.text for it in voice.requests] in ([text], ["Pete, it is on its way."])


@both_kinds
@virtual
async def test_a_stored_clause_before_a_name_is_its_head_start(kind):
    async with open_cache() as cache:
        await share(cache, kind(), "Thanks for calling, {}.")
        result = await heard(cache, voice := kind(), "Thanks for calling, Pete.")
    assert result == ([("Thanks for calling, Pete.", Source.HEAD_START)], 0, 0)
    assert len(voice.requests) == 1


@virtual
async def test_a_sentence_that_cannot_be_cut_is_not_shared_with_its_stored_clause():
    class Merging(FakeSynthesizer):
        async def synthesize(self, request):
            yield Word(request.text, 0, 0.2)
            async for item in super().synthesize(request):
                if not isinstance(item, Word):
                    yield item

    async with open_cache(head_start=False) as cache:
        await share(cache, FakeSynthesizer(), "Sure, {}.")
        for name, source in [("Di", Source.COMPUTED), ("Di", Source.HIT), ("Ed", Source.COMPUTED)]:
            [piece], _ = await speak(cache, context(subject=name), Merging(), "Sure, Pete.")
            assert piece.source is source


@pytest.mark.parametrize(
    ("text", "alone", "phrase"),
    [
        ("your order is ready.", True, True),
        ("Sure,", False, True),
        ("Thanks for calling Acme,", False, True),
        ("Mary Ann de Vries.", False, False),
        ("74 dollars.", False, False),
        ("one hundred and twenty four dollars.", False, False),
        ("您的订单已经准备好了。", True, True),
        ("七十四美元。", False, False),
    ],
)
def test_what_may_be_synthesized_without_its_neighbours(text, alone, phrase):
    assert (stands_alone(text), is_phrase(text)) == (alone, phrase)


@both_kinds
@virtual
async def test_a_stored_start_is_never_later_and_seldom_leaves_a_gap(kind):
    starts = ["Okay,", "Thanks.", "Thank you so much for waiting,", "Your order is", "Well {},"]
    rng, longer, sooner = random.Random(7), [], []
    async with open_cache() as cache:
        for number in range(120):
            tail = " ".join(["it is on its way"] + ["now"] * rng.randrange(12))
            text = f"{rng.choice(starts).format(number)} {tail} to desk {number}."
            delay, gap = rng.uniform(0.22, 0.28), rng.uniform(0.005, 0.03)
            (_, plain, plain_gap), (_, cached, cached_gap) = [
                await heard(
                    cache,
                    kind(delay=delay),
                    written(text, gap),
                    context(subject=f"s{number}"),
                    **it,
                )
                for it in ({"sharing": Sharing.NONE}, {})
            ]
            assert cached <= plain + 0.04
            longer.append(cached_gap > plain_gap + 0.1)
            sooner.append(cached < plain - 0.05)
    assert sum(longer) <= 0.05 * len(longer)
    assert sum(sooner) >= 0.4 * len(sooner)


@both_kinds
@virtual
async def test_a_fresh_process_knows_how_long_the_voice_takes(kind):
    store = MemoryStore(clock=virtual_clock)
    for name in NAMES:
        async with open_cache(store) as cache:
            await heard(cache, kind(delay=1), f"Your order is {name} now.", context(subject=name))
    async with open_cache(store) as cache:
        [(_, source)], delay, gap = await heard(cache, kind(delay=1), "Your order is very late.")
    assert (source, gap) == (Source.HEAD_START, 0)
    assert 0.7 <= delay <= 0.75


@virtual
async def test_a_head_start_costs_a_quick_voice_no_lookup_and_a_slow_store_no_time():
    class Slow(MemoryStore):
        async def get(self, keys):
            await asyncio.sleep(0.01)
            return await super().get(keys)

    for delay, lookups in [(0.02, ["speech"]), (0.2, ["speech", "opening", "opening"])]:
        events = []
        async with open_cache(Slow(clock=virtual_clock), on_event=events.append) as cache:
            await heard(cache, voice := FakeSynthesizer(delay=delay), SENTENCES[0])
            events.clear()
            assert (await heard(cache, voice, SENTENCES[1]))[1] == pytest.approx(delay + 0.01)
        assert [it.kind for it in events if it.name == "lookup"] == lookups


@both_kinds
@virtual
async def test_calls_with_voices_of_their_own_share_one_request(kind):
    voices = [kind() for _ in range(4)]
    async with open_cache() as cache:
        options = {"sharing": Sharing.TENANT, "per_call": True}
        await asyncio.gather(
            *(
                heard(cache, voice, SENTENCES[0], context(subject=f"s{at}"), **options)
                for at, voice in enumerate(voices)
            )
        )
    assert sum(len(voice.requests) for voice in voices) == 1


@pytest.mark.parametrize("words", [0, 1, 7])
@virtual
async def test_a_reader_carries_on_alone_when_the_call_that_it_joined_ends(words):
    class Closing(FakeSynthesizer):
        async def synthesize(self, request):
            self._words = 100  # so that its words read as other than the next voice's
            async for item in super().synthesize(request):
                if isinstance(item, Word) and item.start > words / 10 - 0.05:
                    await asyncio.sleep(0.01)
                    raise ProviderError("closed")
                yield item

    text = "One two three four five six seven eight nine."
    options = {"sharing": Sharing.TENANT, "per_call": True}
    async with open_cache() as cache:
        failed, ([piece], frames) = await asyncio.gather(
            speak(cache, context(), Closing(), text, **options),
            speak(cache, context(subject="Bob"), FakeSynthesizer(), text, **options),
            return_exceptions=True,
        )
    said = text.split()
    assert isinstance(failed, ProviderError)
    assert heard_words(frames).split() == said[:words] + said[max(0, words - 5) :]
    assert [word.text for word in piece.words] == said
    assert piece.words[-1].end == pytest.approx(len(frames) / 50)


@pytest.mark.parametrize(
    ("rest", "sent"),
    [
        ("I can do that for you.", "I can do that for you."),
        ("Doctor Ada Byron King.", "But of course, Doctor Ada Byron King."),
    ],
)
@both_kinds
@virtual
async def test_a_stored_first_clause_plays_before_the_rest_is_known_to_stand_alone(
    kind, rest, sent
):
    first = "But of course,"
    async with open_cache() as cache:
        await share(cache, kind(), first + " {}.")
        pieces, delay, gap = await heard(cache, voice := kind(), written(f"{first} {rest}"))
    assert pieces == [(first, Source.HIT), (rest, Source.COMPUTED)]
    assert [request.text for request in voice.requests] == [sent]
    assert delay == pytest.approx(0.02 * 3)  # as soon as the next word shows its end
    assert gap <= 0.04
