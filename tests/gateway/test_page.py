"""The demo page in headless Chromium, with real Web Audio and the real voice."""

import json
import re
import shutil

import aiohttp
import pytest
from playwright.async_api import async_playwright, expect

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


def chromium():
    found = next(
        filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None
    )
    assert found, "Chromium is not on PATH; `make test` installs it"
    return found


class Visit:
    def __init__(self, page):
        self.page = page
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
        await self.page.get_by_role("button", name=name).click()

    async def begin(self, name):
        """Click what starts a turn, and give that turn."""
        turns = self.page.locator(".agent")
        turn = turns.nth(await turns.count())
        await self.click(name)
        return turn

    async def hear(self, turn, marks):
        await expect(turn.locator(".piece").first).to_be_visible()
        before = self.count("played")
        await until(lambda: self.count("played") >= before + marks)


async def ended(turn, outcome):
    await expect(turn).to_have_attribute("data-outcome", outcome)


async def test_a_visitor_hears_a_miss_a_hit_a_barge_in_and_a_revocation(piper):
    expect.set_options(timeout=PATIENCE)
    async with open_demo("127.0.0.1:0", piper) as gateway, async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium())
        page = await browser.new_page()
        page.set_default_timeout(PATIENCE)
        visit = Visit(page)
        await page.add_init_script(WATCH_AUDIO)
        await page.goto(gateway.url)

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
        await browser.close()
    assert visit.faults == []
    assert all(url.startswith(gateway.url) for url in visit.requests)


async def test_a_reply_is_prepared_while_the_visitor_types(monkeypatch):
    expect.set_options(timeout=PATIENCE)
    voice, asked, reply = FakeSynthesizer(), [], shop._reply
    monkeypatch.setattr(shop, "_reply", lambda last: asked.append(last.role) or reply(last))
    async with open_demo("127.0.0.1:0", voice) as gateway, async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium())
        page = await browser.new_page()
        page.set_default_timeout(PATIENCE)
        visit = Visit(page)
        await page.goto(gateway.url)
        await ended(await visit.begin("caller-1 of north-cafe"), "completed")
        box, hint = page.get_by_label("What you say"), page.locator("#preparing")
        for words in ("so ", "<b>what</b> ", "about ", "my points"):
            await box.press_sequentially(words)
            await expect(hint).to_contain_text(words.strip())
        await until(lambda: "tool" in asked)
        turn = await visit.begin("Send")
        await ended(turn, "completed")
        await expect(turn).to_contain_text(re.compile("model prepared.*tool prepared.*saved"))
        await expect(page.locator("#ahead-used")).to_have_text("2")
        await expect(hint).to_be_empty()
        await browser.close()
    assert visit.faults == []


@pytest.mark.parametrize("headers", [{"Host": "rebound.example"}, {"Origin": "http://other.test"}])
async def test_another_site_cannot_reach_the_demos_keys_or_switches(headers):
    async with open_demo("127.0.0.1:0", FakeSynthesizer()) as gateway:
        for method, path in [("GET", "callers"), ("POST", "callers/0/revoke"), ("POST", "purge")]:
            url = f"{gateway.url}/demo/{path}"
            async with aiohttp.request(method, url, headers=headers) as refused:
                async with aiohttp.request(method, url) as allowed:
                    assert (refused.status, allowed.ok) == (403, True)
