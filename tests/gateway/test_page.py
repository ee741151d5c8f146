"""The demo page in headless Chromium, with real Web Audio."""

import asyncio
import json
import re
import signal
import sys
from contextlib import asynccontextmanager

import aiohttp
import pytest
from playwright.async_api import async_playwright, expect

from tests.browser import DESKTOP, PHONE, chromium
from tests.docs_examples import ROOT
from tests.runtimes.sockets.peers import until
from voicecache._demo import shop
from voicecache._gateway.demo import open_demo
from voicecache.testing import FakeSynthesizer

PATIENCE = 60_000
#: The sources that Web Audio has been given, and that have neither ended nor been stopped.
WATCH_AUDIO = """
window.sounding = new Set();
const start = AudioBufferSourceNode.prototype.start;
AudioBufferSourceNode.prototype.start = function (...given) {
  sounding.add(this);
  this.addEventListener("ended", () => sounding.delete(this));
  return start.apply(this, given);
};
"""
SERVER = """
import asyncio, sys
from voicecache._gateway.demo import open_demo
from voicecache._gateway.process import run
from voicecache.testing import FakeSynthesizer
asyncio.run(run(open_demo(sys.argv[1], FakeSynthesizer())))
"""


class Visit:
    def __init__(self, page):
        self.page = page
        self.state, self.box = page.locator("#state"), page.get_by_label("What you say")
        self.faults, self.requests, self.sent = [], [], []
        page.on("pageerror", lambda error: self.faults.append(error))
        page.on("console", lambda message: self.faults.append(message.text))
        page.on("request", lambda request: self.requests.append(request.url))
        page.on("websocket", lambda socket: socket.on("framesent", self._note))

    def _note(self, frame):
        self.sent.append(json.loads(frame))

    def count(self, kind):
        return sum(message["type"] == kind for message in self.sent)

    async def click(self, name):
        await self.page.get_by_role("button", name=name, exact=name == "Revoke").click()

    async def begin(self, name):
        """Click what starts a turn, and give that turn."""
        turns = self.page.locator(".agent")
        turn = turns.nth(await turns.count())
        await self.click(name)
        return turn

    async def call(self, name="caller-1 of north-cafe"):
        await ended(await self.begin(name), "completed")

    async def say(self, text):
        await self.box.fill(text)
        return await self.begin("Send")

    async def hear(self, turn, marks):
        await expect(turn.locator(".piece").first).to_be_visible()
        before = self.count("played")
        await until(lambda: self.count("played") >= before + marks)


async def ended(turn, outcome):
    await expect(turn).to_have_attribute("data-outcome", outcome)


@asynccontextmanager
async def visiting(url, viewport=DESKTOP, tabs=1):
    expect.set_options(timeout=PATIENCE)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium())
        context = await browser.new_context(viewport=viewport)
        context.set_default_timeout(PATIENCE)
        await context.add_init_script(WATCH_AUDIO)
        visits = [Visit(await context.new_page()) for _ in range(tabs)]
        for visit in visits:
            await visit.page.goto(url)
        yield visits
        await browser.close()
    for visit in visits:
        assert [it for it in visit.faults if "net::ERR_" not in str(it)] == []


@asynccontextmanager
async def server_process(listen="127.0.0.1:0"):
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", SERVER, listen, stdout=asyncio.subprocess.PIPE, cwd=ROOT
    )
    try:
        yield process, (await process.stdout.readline()).split()[-1].decode()
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()


@pytest.fixture
async def url():
    async with open_demo("127.0.0.1:0", FakeSynthesizer(delay=0)) as gateway:
        yield gateway.url


async def test_a_visitor_hears_a_miss_a_hit_a_barge_in_and_a_revocation(piper):
    async with open_demo("127.0.0.1:0", piper) as gateway, visiting(gateway.url) as [visit]:
        page = visit.page
        await visit.hear(await visit.begin("caller-1 of north-cafe"), 1)
        points = await visit.begin("How many points")
        await ended(points, "completed")  # which takes an acknowledgement of the last frame
        await expect(points).to_contain_text(re.compile("40 points.*model miss.*tool miss"))

        menu = await visit.begin("What is on the menu?")
        await visit.hear(menu, 10)
        await visit.click("Interrupt")
        await ended(menu, "interrupted")
        await expect(menu.locator(".piece").first).to_contain_text("We serve")
        await expect(menu.locator("del").first).to_be_visible()
        await page.wait_for_function("() => sounding.size === 0")
        await until(lambda: visit.sent[-1]["type"] == "cleared")
        await gateway.cache.flush()

        greeting = await visit.begin("caller-2 of north-cafe")
        await expect(greeting.locator(".facts")).to_contain_text("speech hit")
        menu = await visit.begin("What is on the menu?")
        await visit.hear(menu, 1)
        await visit.click("Revoke")
        await ended(menu, "denied")
        await page.wait_for_function("() => sounding.size === 0")
        await expect(page.locator("#state")).to_have_text("Revoked")
        await page.get_by_label("What you say").press_sequentially("<img src=x> hours")
        await ended(await visit.begin("Send"), "denied")
        await expect(page.locator(".caller").last).to_have_text("<img src=x> hours")
        await expect(page.locator("#wait-hit")).to_contain_text("ms")

        foreign = await visit.begin("caller-1 of south-cafe")
        await expect(foreign.locator(".facts")).to_contain_text("speech miss")
    assert all(url.startswith(gateway.url) for url in visit.requests)


async def test_a_reply_is_prepared_while_the_visitor_types(url, monkeypatch):
    asked, reply = [], shop._reply
    monkeypatch.setattr(shop, "_reply", lambda last: asked.append(last.role) or reply(last))
    async with visiting(url) as [visit]:
        await visit.call()
        page, box, hint = visit.page, visit.box, visit.page.locator("#hint")
        for words in ("so ", "<b>what</b> ", "about ", "my points"):
            await box.press_sequentially(words)
            await expect(hint).to_contain_text(words.strip())
        await until(lambda: "tool" in asked)
        turn = await visit.begin("Send")
        await ended(turn, "completed")
        await expect(turn).to_contain_text(re.compile("model prepared.*tool prepared.*saved"))
        await expect(turn).not_to_contain_text("model missed")
        await expect(page.locator("#ahead-used")).to_have_text("2")
        await expect(hint).to_be_empty()


async def test_a_paused_server_is_named_and_a_restarted_one_can_be_called():
    async with server_process() as (first, url), visiting(url) as [visit]:
        log, trouble = visit.page.locator("#log"), visit.page.get_by_role("alert")
        await visit.call()
        first.send_signal(signal.SIGSTOP)
        await expect(trouble).to_contain_text("The server is not answering")
        await expect(visit.state).to_have_text("No answer")
        first.send_signal(signal.SIGCONT)
        await expect(visit.state).to_have_text("Listening")

        menu = await visit.begin("What is on the menu?")
        await visit.hear(menu, 1)
        first.kill()
        await first.wait()
        await ended(menu, "dropped")
        await expect(menu.locator("del").first).to_be_visible()
        await expect(trouble).to_contain_text("cannot be reached")
        await visit.click("caller-2 of north-cafe")
        await expect(log).to_contain_text("No call was started. The server cannot be reached.")
        async with server_process(url.removeprefix("http://")):
            await visit.call("caller-2 of north-cafe")
            await expect(log).to_contain_text("The server has restarted")


async def test_a_revocation_shows_in_every_tab(url):
    async with visiting(url, tabs=2) as [one, other]:
        for visit in (one, other):
            await visit.click("caller-1 of north-cafe")
        await one.click("Revoke")
        await expect(other.state).to_have_text("Revoked")
        await other.click("Restore")
        await expect(one.state).to_have_text("Listening")


async def test_an_order_is_shown_however_its_turn_ends(url, monkeypatch):
    started, allowed, order = asyncio.Semaphore(0), asyncio.Semaphore(0), shop.Backend.order

    async def held(backend, context):
        started.release()
        await allowed.acquire()
        await order(backend, context)

    monkeypatch.setattr(shop.Backend, "order", held)
    cuts = {"Interrupt": "interrupted", "Revoke": "denied", "Hang up": "hung-up"}
    async with visiting(url, PHONE) as [visit]:
        for number, (cut, outcome) in enumerate(cuts.items(), 1):
            await visit.hear(await visit.begin(f"caller-{number} of north-cafe"), 1)
            turn = await visit.begin("Order me a latte")
            await started.acquire()
            await visit.click(cut)
            if cut == "Revoke":
                await expect(visit.state).to_have_text("Revoked")
            await asyncio.sleep(0.1)
            allowed.release()
            await ended(turn, outcome)
            await expect(turn.locator(".write")).to_have_text("Order placed.")
            if cut == "Interrupt":
                again = await visit.begin("Order me a latte")
                await expect(again.locator(".write")).to_contain_text("Not ordered twice")
        await visit.page.reload()
        books = [f"caller-{number} of north-cafe: 1" for number in (1, 2, 3)]
        await expect(visit.page.locator("#orders")).to_have_text(" ".join(books))


async def test_after_a_hang_up_only_the_words_that_played_stand(url):
    async with visiting(url) as [visit]:
        await visit.call()
        menu = await visit.begin("What is on the menu?")
        await visit.hear(menu, 3)
        await visit.click("Hang up")
        await ended(menu, "hung-up")
        heard = " ".join(await menu.locator(".piece").all_inner_texts())
        # A mark is acknowledged by its last frame, and a word of the fake voice has five.
        frames = [it["frame"] for it in visit.sent if it["type"] == "played"][-1]
        assert len(heard.split()) == frames // 5 - len(shop.GREETING.split())
        assert heard.startswith("We") and await menu.locator("del").count()
        assert await visit.page.evaluate("sounding.size") == 0


async def test_the_fourth_caller_hears_shared_speech_and_each_miss_says_why(url):
    async with visiting(url) as [visit]:
        turns = []
        for number in (1, 2, 3, 4):
            await visit.hear(await visit.begin(f"caller-{number} of north-cafe"), 1)
            turns.append(await visit.begin("When are you open?"))
            await ended(turns[-1], "completed")
        await expect(turns[0]).to_contain_text("Why the model missed: a new request")
        await expect(turns[0]).to_contain_text("Why the speech missed: new text")
        await expect(turns[2]).to_contain_text(
            re.compile("model hit.*speech miss.*heard by 2 of 3")
        )
        await expect(turns[3]).to_contain_text(re.compile("model hit.*speech hit"))
        await expect(turns[3]).not_to_contain_text("miss")


@pytest.mark.parametrize("viewport", [DESKTOP, PHONE], ids=["desktop", "phone"])
async def test_the_guide_and_the_input_stay_in_view_and_long_text_is_kept(url, viewport):
    async with visiting(url, viewport) as [visit]:
        page, box = visit.page, visit.box
        await visit.hear(await visit.begin("caller-1 of north-cafe"), 1)
        for _ in range(12):
            await visit.click("When are you open?")
        for part in (page.locator("#guide li").first, box, page.locator(".agent").last):
            await expect(part).to_be_in_viewport(ratio=0.99)
        assert await page.evaluate("document.documentElement.scrollWidth") == viewport["width"]

        await box.focus()
        await page.keyboard.insert_text("word " * 1000)
        await visit.click("Send")
        await expect(page.locator("#hint")).to_contain_text("5,000 of 4,096 characters")
        await expect(box).to_have_value("word " * 1000)
        await expect(box).to_be_focused()
        await ended(await visit.say("😀" * 4096), "completed")
        await expect(box).to_be_focused()


@pytest.mark.parametrize("headers", [{"Host": "rebound.example"}, {"Origin": "http://other.test"}])
async def test_another_site_cannot_reach_the_demos_keys_or_switches(headers):
    async with open_demo("127.0.0.1:0", FakeSynthesizer()) as gateway:
        for method, path in [("GET", "state"), ("POST", "callers/0/revoke"), ("POST", "purge")]:
            url = f"{gateway.url}/demo/{path}"
            async with aiohttp.request(method, url, headers=headers) as refused:
                async with aiohttp.request(method, url) as allowed:
                    assert (refused.status, allowed.ok) == (403, True)
