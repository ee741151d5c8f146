"""Events, causes, savings and the timeline of a call, in each host."""

import html
import stat
from contextlib import AsyncExitStack

import pytest
from livekit.agents import Agent
from livekit.agents.tts import FallbackAdapter
from pipecat.services.cartesia.tts import CartesiaTTSService
from pipecat.services.openai.llm import OpenAILLMService

from tests.ahead.test_controller import Shop
from tests.hosts.cases import Bank
from tests.runtimes.pipecat.rig import Line, until
from tests.stores.support import real_cache
from tests.support import open_cache, virtual
from voicecache import InputError, VoiceCacheError
from voicecache.observability import write_timeline

GREETING = "Thanks for calling."


def misses(rig, kind="speech"):
    return [(it.cause, it.detail) for it in rig.events if (it.name, it.kind) == ("miss", kind)]


async def test_a_calls_events_carry_its_tenant_and_its_id(host):
    for tenant in ("acme", "other"):
        async with host.call(*Bank(host).tools, tenant=tenant) as call:
            await call.ask("balance", 2)
            await call.ask("pay", 2)
        await host.cache.flush()
        counts = ("audience", "latency", "timing", "epoch", "catalog")
        events = [it for it in host.rig.events if it.kind not in counts and it.name != "saving"]
        assert {(it.tenant, it.call) for it in events} == {(tenant, call.call.id)}
        assert {"lookup", "miss", "fill", "use", "store", "write"} <= {it.name for it in events}
        host.rig.events.clear()


async def test_a_phrase_is_heard_by_two_of_three_and_then_saves(host):
    for subject in "abcd":
        async with host.call(subject=subject) as call:
            await call.say(GREETING)
        await host.cache.flush()
    assert [detail for _, detail in misses(host.rig)] == [
        "new text",
        "heard by 1 of 3 callers",
        "heard by 2 of 3 callers",
    ]
    [day] = await host.cache.savings("acme")
    assert (day.characters, day.misses) == (len(GREETING), {"heard": 2, "new": 1})
    assert day.seconds > 0


async def test_a_shared_answer_saves_its_tokens(host):
    for subject in "ab":
        async with host.call(subject=subject, standalone=lambda said: True) as call:
            await call.ask("hours")
    assert misses(host.rig, "response") == [("new", "a new request")]
    assert (await host.cache.savings("acme"))[0].tokens == 30


async def test_calls_that_each_open_the_store_leave_their_causes_and_savings_in_it(host, tmp_path):
    url, events = f"sqlite:///{tmp_path}/cache.db", []
    for subject in "abcd":
        async with AsyncExitStack() as stack:
            host.rig.cache = real_cache(url, on_event=events.append)
            if host.name == "controller":  # the runtimes' calls open and close it themselves
                await stack.enter_async_context(host.rig.cache)
            async with host.call(subject=subject) as call:
                await call.say(GREETING)
            if host.name != "controller":
                await call.call.aclose()
    async with real_cache(url) as cache:
        [day] = await cache.savings("acme")
    assert (day.characters, day.misses) == (len(GREETING), {"heard": 2, "new": 1})
    assert day.seconds == pytest.approx(
        sum(it.seconds for it in events if it.name == "saving"), abs=0.001
    )


@pytest.mark.parametrize("text", [False, True])
async def test_one_line_writes_the_timeline_with_text_only_on_request(host, text, tmp_path):
    host.vendors.reply = lambda body: "Your canary is ready."
    async with host.call(subject="zelda") as call:
        path = write_timeline(call.call, tmp_path / "calls", text=text)
        await call.ask("is my <b>parrot</b> ready")
    await until(lambda: path.exists() and path.read_text().endswith("</html>\n"))
    page = path.read_text(encoding="utf-8")
    assert path.parent == tmp_path / "calls" and call.call.id in path.name
    for label in ("speech miss: new text", "response miss: a new request", "response completed"):
        assert label in page
    assert ("canary" in page, "parrot" in page) == (text, text)
    assert (html.escape("<b>parrot") in page) == text and "<b>parrot" not in page
    assert "zelda" not in page and "interrupted" not in page.split("</h1>")[1].split("</p>", 1)[1]
    assert not text or stat.S_IMODE(path.stat().st_mode) == 0o600
    assert "canary" not in repr(
        [[getattr(it, at) for at in it.__slots__] for it in host.rig.events]
    )


async def test_a_timeline_shows_its_own_call_and_a_barge_in(host, tmp_path):
    host.vendors.reply = lambda body: "One two three four five six seven eight. " * 9
    async with host.call() as call, host.call(subject="b") as other:
        path = write_timeline(call.call, tmp_path / "call.html", text=True)
        await other.say("A canary.")
        if host.name == "livekit":
            call.line.ear.stall = 0.1
        await call.start("count")
        await until(lambda: call.speaking)
        await call.barge_in()
    await until(lambda: path.exists() and path.read_text().endswith("</html>\n"))
    assert "interrupted" in path.read_text() and "canary" not in path.read_text()


async def test_a_timeline_overwrites_nothing_and_fails_no_call(host, tmp_path, caplog):
    (mine := tmp_path / "mine.html").write_text("<p>Mine")
    async with host.call() as call:
        write_timeline(call.call, mine)
        write_timeline(call.call, mine / "folder")
        for wrong in ((host.cache, mine), (call.call, 7)):
            with pytest.raises(InputError):
                write_timeline(*wrong)
        await call.say(GREETING)
    await until(lambda: caplog.text.count("timeline was not written") == 2)
    assert mine.read_text() == "<p>Mine"
    with pytest.raises(VoiceCacheError, match="not open"):
        write_timeline(call.call, tmp_path)


@virtual
async def test_a_long_call_is_drawn_whole_in_several_charts(tmp_path):
    async with open_cache() as cache, Shop(cache).call() as call:
        path = write_timeline(call, tmp_path, text=True)
        for turn in range(100):
            await call.ask(f"item {turn}")
    page = path.read_text(encoding="utf-8")
    assert all(f"turn “item {turn}”" in page for turn in range(100))
    assert 10 < page.count("<section") < 30


CHANGES = [({}, "new"), ({"voice": "bob"}, "voice"), ({"rate": 16000}, "rate")]


async def test_pipecat_names_a_change_in_the_services_own_settings(rig):
    for change, _ in CHANGES:
        line = Line(rig.cache, rig.vendors, rate=change.get("rate", 8000))
        settings = CartesiaTTSService.Settings(voice=change.get("voice", "ada"))
        url = rig.vendors.ws_url + "/tts/websocket"
        service = CartesiaTTSService(api_key="test", url=url, settings=settings)
        line.tts = line.call.tts(service, revision="1", sharing="tenant")
        async with line.running():
            await line.reply(GREETING)
        await rig.cache.flush()
    assert [cause for cause, _ in misses(rig)] == [cause for _, cause in CHANGES]


async def test_livekit_names_a_change_in_the_plugins_own_options(rig):
    for change, _ in CHANGES:
        plugin = rig.plugin(**change)
        await (await rig.line(plugin, plugin.sample_rate, tts={"sharing": "tenant"})).say(GREETING)
    assert [cause for cause, _ in misses(rig)] == [cause for _, cause in CHANGES]


KEEPS_DIFFERING = ("request", "line 2 of the system prompt keeps differing")


async def test_pipecat_names_the_time_in_a_system_prompt(rig):
    for minute in range(3):
        line, prompt = Line(rig.cache, rig.vendors, subject=str(minute)), f"Be brief.\n9:0{minute}"
        settings = OpenAILLMService.Settings(model="chat", system_instruction=prompt)
        llm = OpenAILLMService(api_key="test", base_url=rig.vendors.url + "/v1", settings=settings)
        line.llm = line.call.llm(llm, revision="1", standalone=True)
        async with line.running():
            await line.ask("hours")
        await rig.cache.flush()
    assert misses(rig, "response")[-1] == KEEPS_DIFFERING


async def test_livekit_names_the_time_in_a_system_prompt(rig):
    for minute in range(3):
        agent = Agent(instructions=f"Be brief.\nIt is 9:0{minute}.")
        line = await rig.line(agent=agent, llm={"standalone": True}, subject=str(minute))
        await line.ask("hours")
    assert misses(rig, "response")[-1] == KEEPS_DIFFERING


async def test_a_service_that_passes_through_says_so_once(rig, tmp_path):
    class Own(OpenAILLMService):
        async def get_chat_completions(self, context):
            return await super().get_chat_completions(context)

    line = Line(rig.cache, rig.vendors).with_llm(kind=Own)
    path = write_timeline(line.call, tmp_path)
    async with line.running():
        await line.ask("one")
        await line.ask("two")
    await line.call.aclose()
    await rig.line(FallbackAdapter([rig.plugin(), rig.plugin(voice="bob")]))
    [(cause, detail)] = misses(rig, "response")
    assert cause == misses(rig)[0][0] == "pass_through"
    assert detail.startswith("Own is not cached: it overrides") and detail[:30] in path.read_text()
