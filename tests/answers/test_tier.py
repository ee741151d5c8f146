"""Order, scope, promotion and trouble, through the response cache."""

import asyncio
import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.answers.support import WordEmbedder, approved, ask, open_answers, source
from tests.support import context
from voicecache import Agent, AllowAll, Lookup, Refused, Sharing, Source
from voicecache.ports import ToolCall
from voicecache.testing import FakeResponder, FakeSink, FakeSynthesizer

ASKED, REWORDED = "where is the station", "um where's the station please"
HOURS = [("when do you open", "At nine."), ("am i fired", "")]


@pytest.fixture(params=["sqlite", "redis"])
def shared_store(request, tmp_path):
    if request.param == "redis":
        return request.getfixturevalue("redis_url")
    return f"sqlite:///{tmp_path / 'cache.db'}"


async def eventually(cache, text, expected):
    async with asyncio.timeout(30):
        while await source(cache, text) is not expected:  # noqa: ASYNC110
            await asyncio.sleep(0.02)


async def test_prepared_work_leaves_the_tier_to_the_real_turn():
    embedder = WordEmbedder()
    async with open_answers(embedder=embedder) as cache:
        await ask(cache, ASKED)
        embedded, gate = list(embedder.texts), cache.gate(context(), AllowAll())
        gate._lineage.ahead = True
        assert await source(cache, REWORDED, gate=gate) is Source.COMPUTED
    assert embedder.texts == embedded


async def test_a_match_is_promoted_so_that_its_repeat_needs_no_embedder(tmp_path):
    embedder, events = WordEmbedder(), []
    files = [approved(tmp_path / "a.csv", HOURS)]
    hook = {"on_event": events.append}
    async with open_answers(approved=files, embedder=embedder, cache=hook) as cache:
        await ask(cache, ASKED)
        for text, origin, answer in [
            (REWORDED, Source.SIMILAR, f"re: {ASKED}"),
            ("hi when do you open", Source.APPROVED, "At nine."),
        ]:
            step, items = await ask(cache, text)
            assert (step.source, step.lookup, items) == (origin, Lookup.MISSING, [answer])
            embedder.texts.clear()
            step, items = await ask(cache, text)
            assert (step.source, step.lookup, items) == (origin, Lookup.HIT, [answer])
            assert embedder.texts == []
        assert await source(cache, ASKED) is Source.HIT
        assert (await cache.stats())["response"].entries == 1
    outcomes = [event.outcome for event in events if event.name == "match"]
    assert outcomes == ["missing", "matched", "alias", "matched", "alias"]


async def test_only_declared_turns_take_part(tmp_path):
    async with open_answers(approved=[approved(tmp_path / "a.csv", HOURS)]) as cache:
        await ask(cache, ASKED, state=None)
        assert await source(cache, REWORDED) is Source.COMPUTED
        assert await source(cache, f"hi {ASKED}", state=None) is Source.COMPUTED
        assert await source(cache, "when do you open", sharing=Sharing.NONE) is Source.COMPUTED
        assert await source(cache, "when do you open", state=None) is Source.COMPUTED


async def test_approved_answers_keep_to_their_tenant_locale_and_state(tmp_path):
    async with open_answers(approved=[approved(tmp_path / "a.csv", HOURS)]) as cache:
        assert await source(cache, "when do you open", context(subject="new")) is Source.APPROVED
        for caller, state in (
            (context(tenant="b"), "faq"),
            (context(locale="en-GB"), "faq"),
            (None, "x"),
        ):
            assert await source(cache, "when do you open", caller, state=state) is Source.COMPUTED


async def test_never_serve_also_stops_a_learned_match(tmp_path):
    async with open_answers(approved=[approved(tmp_path / "a.csv", HOURS)]) as cache:
        assert await source(cache, "am i fired") is Source.COMPUTED
        assert await source(cache, "um am i fired") is Source.COMPUTED


@pytest.mark.parametrize(("reads", "expected"), [(["map"], Source.SIMILAR), ([], Source.COMPUTED)])
async def test_a_step_that_proposes_a_write_answers_no_other_question(reads, expected):
    async with open_answers() as cache:
        await ask(cache, ASKED, reply=[ToolCall(name="map", arguments="{}")], reads=["map"])
        assert await source(cache, REWORDED, reads=reads) is expected


SCOPES = st.fixed_dictionaries(
    {
        name: st.sampled_from([usual, usual, usual, usual, usual, other])
        for name, usual, other in [
            ("tenant", "acme", "other"),
            ("subject", "one", "two"),
            ("locale", "en-US", "en-GB"),
            ("policy_revision", "1", "2"),
            ("source_revision", "1", "2"),
            ("permissions", (), ("admin",)),
            ("sharing", Sharing.TENANT, Sharing.SUBJECT),
            ("revision", "m1", "m2"),
            ("request", "be brief", "be rude"),
            ("state", "faq", "payment"),
        ]
    }
)


@settings(max_examples=40)
@given(st.lists(SCOPES, min_size=2, max_size=8))
def test_a_match_is_made_within_a_scope_and_never_across_one(scopes):
    async def run():
        answered = set()
        async with open_answers() as cache:
            for number, scope in enumerate(map(dict, scopes), 1):
                shared = scope["sharing"] is Sharing.TENANT
                name = repr(sorted((scope | {"subject": None} if shared else scope).items()))
                options = {it: scope.pop(it) for it in ("sharing", "revision", "request", "state")}
                text = "um " * number + ASKED
                step, items = await ask(cache, text, context(**scope), reply=[name], **options)
                assert items == [name]
                assert (step.source is Source.SIMILAR) == (name in answered)
                answered.add(name)

    asyncio.run(run())


@settings(max_examples=40)
@given(
    st.lists(st.sampled_from(["ask", "reword", "text", "subject", "tenant", 30, 70]), max_size=12)
)
def test_no_alias_outlives_its_source(actions):
    async def run():
        now, live, expires = time.time(), None, 0
        cache = open_answers(cache={"clock": lambda: now})
        async with cache:
            for number, action in enumerate(["ask", "reword", *actions, "reword"]):
                if action == "ask":
                    _, (live,) = await ask(cache, ASKED, reply=[str(number)])
                    expires = (await ask(cache, ASKED))[0].expires
                elif action == "reword":
                    step, items = await ask(cache, REWORDED, reply=[" "])  # which is not stored
                    if step.source is not Source.COMPUTED:
                        assert (items, step.expires) == ([live], expires)
                        assert now < expires
                    else:
                        assert live is None or now > expires - 60
                elif isinstance(action, int):
                    now += action * 60
                else:
                    only = {"text": {"text": ASKED}, "subject": {"subject": "caller-1"}}
                    await cache.purge("acme", **only.get(action, {}))
                    live = None

    asyncio.run(run())


async def test_an_alias_is_no_evidence_for_another_match():
    class Chain:
        """Each article turns the vector by 30 degrees, so only neighbours are close."""

        revision = "chain"

        def embed(self, texts):
            return [[(1, 0), (0.87, 0.5), (0.5, 0.87)][text.count("the ")] for text in texts]

    async with open_answers(embedder=Chain()) as cache:
        await ask(cache, "is bar near pool")
        assert await source(cache, "is the bar near pool") is Source.SIMILAR
        assert await source(cache, "is the bar near the pool") is Source.COMPUTED


async def test_processes_share_matches_withdrawals_and_purges(shared_store):
    embedder = WordEmbedder()
    async with open_answers(shared_store) as one:
        async with open_answers(shared_store, embedder=embedder) as other:
            await ask(one, ASKED)
            assert await source(other, REWORDED) is Source.SIMILAR
            assert (await ask(one, REWORDED))[0].lookup is Lookup.HIT

            assert await one.responses.withdraw("acme", REWORDED.title()) == 1
            assert await source(other, f"hi {ASKED}") is Source.SIMILAR
            assert await source(other, ASKED) is Source.HIT
            await eventually(other, REWORDED, Source.COMPUTED)

            await one.purge("acme", text=ASKED)
            await one.purge("acme", text=REWORDED)
            await eventually(other, f"hi {ASKED}", Source.COMPUTED)


@pytest.mark.parametrize("only", [{}, {"text": "when do you open"}, {"subject": "caller-1"}])
async def test_a_purge_does_not_undo_a_withdrawal(only, tmp_path):
    async with open_answers(approved=[approved(tmp_path / "a.csv", HOURS)]) as cache:
        await cache.responses.withdraw("other", "hi when do you open")
        await cache.responses.withdraw("acme", "when do you open")
        await cache.purge("acme", **only)
        assert await source(cache, "when do you open") is Source.COMPUTED
        assert await source(cache, "hi when do you open") is Source.APPROVED


async def test_another_embedder_or_file_starts_afresh(shared_store, tmp_path):
    async with open_answers(shared_store, approved=[approved(tmp_path / "a.csv", HOURS)]) as cache:
        await ask(cache, ASKED)
        await ask(cache, REWORDED)
        await ask(cache, "um when do you open")
    edited = approved(tmp_path / "a.csv", [("when do you open", "At ten.")])
    async with open_answers(shared_store, approved=[edited]) as cache:
        assert (await ask(cache, "um when do you open"))[1] == ["At ten."]
    async with open_answers(shared_store, embedder=WordEmbedder("newer")) as cache:
        assert await source(cache, REWORDED) is Source.COMPUTED


class Held(WordEmbedder):
    def __init__(self):
        super().__init__()
        self.entered, self.released = threading.Event(), threading.Event()

    def embed(self, texts):
        self.entered.set()
        self.released.wait(30)
        return super().embed(texts)


@pytest.mark.parametrize("event", ["purge", "withdraw", "sharing off", "interrupt"])
async def test_what_happens_while_the_embedder_works_counts(event):
    embedder, current = Held(), [True]
    async with open_answers(embedder=embedder) as cache:
        await ask(cache, ASKED, sharing=Sharing.TENANT)
        gate = cache.gate(context(), AllowAll(), lambda: current[0])
        turn = asyncio.create_task(source(cache, REWORDED, gate=gate, sharing=Sharing.TENANT))
        await asyncio.to_thread(embedder.entered.wait, 30)
        if event == "purge":
            await cache.purge("acme", text=ASKED)
        elif event == "withdraw":
            await cache.responses.withdraw("acme", REWORDED)
        elif event == "sharing off":
            await cache.set_sharing(False)
        current[0] = event != "interrupt"
        embedder.released.set()
        if current[0]:
            assert await turn is Source.COMPUTED
        else:
            with pytest.raises(Refused, match="superseded"):
                await turn


async def test_a_slow_embedder_is_a_miss():
    embedder = Held()
    async with open_answers(embedder=embedder, timeout=0.01) as cache:
        await ask(cache, ASKED)
        assert await source(cache, REWORDED) is Source.COMPUTED
        embedder.released.set()


@pytest.mark.parametrize("result", [OSError("secret"), [], [[0.0]], [[float("nan")]], "text"])
async def test_a_failing_embedder_is_a_miss(result, tmp_path, caplog):
    class Broken(WordEmbedder):
        def embed(self, texts):
            if isinstance(result, Exception):
                raise result
            return result

    files = [approved(tmp_path / "a.csv", HOURS)]
    async with open_answers(approved=files, embedder=Broken()) as cache:
        await ask(cache, ASKED)
        assert await source(cache, REWORDED) is Source.COMPUTED
        assert await source(cache, "um when do you open") is Source.COMPUTED
    assert caplog.text.count("counts as a miss") == 1
    assert "secret" not in caplog.text


async def test_a_language_without_guards_says_so_and_stays_exact(tmp_path, caplog):
    file = approved(tmp_path / "a.csv", [("Wann öffnen Sie?", "Um neun.")], locale="de")
    caller = context(locale="de")
    async with open_answers(approved=[file]) as cache:
        assert await source(cache, "wann öffnen sie", caller) is Source.APPROVED
        assert await source(cache, "um wann öffnen sie", caller) is Source.COMPUTED
        assert await source(cache, "um um wann öffnen sie", caller) is Source.COMPUTED
    assert "no guards for de" in caplog.text


async def test_shadow_mode_records_and_serves_nothing(tmp_path):
    seen, files = [], [approved(tmp_path / "a.csv", HOURS)]
    async with open_answers(approved=files, shadow=seen.append) as cache:
        for text in ASKED, REWORDED, "um when do you open":
            assert await source(cache, text) is Source.COMPUTED
        assert "alias" not in await cache.stats()
    assert [(it.question, it.answer, it.source) for it in seen] == [
        (REWORDED, f"re: {ASKED}", Source.SIMILAR),
        ("um when do you open", "At nine.", Source.APPROVED),
    ]


async def test_with_its_speech_rendered_an_approved_turn_calls_no_provider(tmp_path):
    file = approved(tmp_path / "a.csv", HOURS)
    model, voice, sink = FakeResponder(lambda request: "Hm."), FakeSynthesizer(delay=0), FakeSink()
    async with open_answers(approved=[file]) as cache:
        agent = Agent(cache, responder=model, synthesizer=voice, authority=AllowAll())
        async with agent.conversation(context(subject="warm"), FakeSink()) as call:
            for text in file.texts():
                await call.say(text, sharing=Sharing.TENANT)
        await cache.flush()
        voice.requests.clear()
        async with agent.conversation(context(), sink) as call:
            await call.ask("Um, when do you open?", dialogue_state="faq")
    assert (sink.heard, model.requests, voice.requests) == ("At nine.", [], [])
