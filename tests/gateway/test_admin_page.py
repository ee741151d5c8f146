"""The phrase library's page in headless Chromium."""

from contextlib import asynccontextmanager

import soundfile
from playwright.async_api import async_playwright, expect

from tests.archive.support import recording
from tests.gateway.support import configured
from tests.gateway.test_admin import GREETING, UPSTREAM, admin, library, listed
from tests.gateway.test_page import chromium
from tests.stores.support import source
from tests.support import context, speak
from voicecache import Source
from voicecache.testing import FakeSynthesizer

PATIENCE = 20_000
MARKUP = "Press <b onmouseover=alert(1)>one</b> for &amp; sales."
NAME = "Doctor Nguyen will see you now."
WATCH_AUDIO = """
window.played = [];
const play = HTMLMediaElement.prototype.play;
HTMLMediaElement.prototype.play = function () {
  this.addEventListener("playing", () => played.push(this.duration), { once: true });
  return play.call(this);
};
"""


@asynccontextmanager
async def visit(url, width=1200):
    expect.set_options(timeout=PATIENCE)
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=chromium())
        page = await browser.new_page(viewport={"width": width, "height": 844})
        page.set_default_timeout(PATIENCE)
        faults = []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog))
        page.on("console", lambda it: "status of 4" in it.text or faults.append(it.text))
        await page.add_init_script(WATCH_AUDIO)
        await page.goto(f"{url}/admin")
        yield page
        assert not faults


async def sign_in(page, key="admin-1"):
    await page.get_by_label("Admin key").fill(key)
    await page.keyboard.press("Enter")


async def press(page, *keys):
    for key in keys:
        await page.keyboard.press(key)


def row(page, text):
    return page.get_by_role("listitem").filter(has_text=text)


async def click(within, name):
    await within.get_by_role("button", name=name, exact=True).click()


async def test_an_operator_finds_hears_and_fixes_phrases(tmp_path):
    async with library(cache={"speech_price": 10_000}) as proxy:
        cache, voice = proxy.gateway.cache, FakeSynthesizer(delay=0)
        for _ in range(3):
            await source(cache, NAME, sharing="tenant")
        await source(cache, "Your balance is private.")
        await cache.phrases.pin("acme", MARKUP)
        async with visit(proxy.url) as page:
            dialog, texts = page.get_by_role("dialog"), page.locator(".text")
            await sign_in(page)
            await expect(texts).to_have_text([NAME, MARKUP, GREETING])
            await expect(row(page, NAME)).to_contain_text(f"saved {2 * len(NAME)} characters")
            await expect(page.locator("#totals")).to_contain_text(f"Characters{2 * len(NAME)}")
            await expect(page.locator("#totals")).to_contain_text("Money (estimate)0.62")

            await click(row(page, NAME), "Play")
            await page.wait_for_function("() => played[0] > 0.5")
            async with page.expect_download() as saving:
                await click(row(page, NAME), "Save")
            saved = await saving.value
            assert saved.suggested_filename == "Doctor-Nguyen-will-see-you-now.wav"
            seconds = soundfile.info(await saved.path()).duration
            assert abs(seconds - await page.evaluate("played[0]")) < 0.01

            await click(row(page, GREETING), "Pin")
            await expect(row(page, GREETING)).to_contain_text("Pinned")

            await page.get_by_label("Search").fill("nguyễn")
            await expect(texts).to_have_text([NAME])
            await click(page, "Replace")
            await dialog.get_by_label("A respelling").check()
            await dialog.get_by_label("Say it as").fill(NAME.replace("Nguyen", "Win"))
            await click(dialog, "Replace")
            await expect(row(page, NAME)).to_contain_text("Said as “Doctor Win will")
            await speak(cache, context(), voice, NAME)
            assert [it.text for it in voice.requests] == ["Doctor Win will see you now."]

            await press(page, "/", "Enter")
            await expect(row(page, NAME)).to_contain_text("8 kHz")
            await click(page, "Replace")
            await dialog.get_by_label("A recording").check()
            for data, outcome in [(b"not audio", "recording"), (recording(3, format="FLAC"), "")]:
                (tmp_path / "take.flac").write_bytes(data)
                await dialog.get_by_label("Audio file").set_input_files(tmp_path / "take.flac")
                await click(dialog, "Replace")
                await expect(page.locator("#replace-dialog .error")).to_contain_text(outcome)
            await expect(row(page, NAME)).to_contain_text("Recording")
            pieces, frames = await speak(cache, context(), voice, NAME)
            assert pieces[0].source is Source.HIT
            assert abs(len(b"".join(frames)) / 16000 - 3) < 0.2

            await page.get_by_label("Search").fill("")
            await click(row(page, GREETING), "Remove")
            await click(dialog, "Remove")
            await expect(texts).to_have_text([NAME, MARKUP])
            assert await source(cache, GREETING) is Source.COMPUTED


async def test_the_page_works_by_keyboard_on_a_phone():
    async with library() as proxy, visit(proxy.url, width=390) as page:
        texts, focus = page.locator(".text"), page.locator(":focus")
        phrases = ["A" * 120, *(f"Option {n:03}." for n in range(70))]
        await expect(page.get_by_label("Admin key")).to_be_focused()
        await page.keyboard.type("admin-1\n")
        await expect(texts).to_have_count(1)
        await press(page, "Tab", "Tab", "End", "Tab", "Enter")  # A to Z, and then pin
        await page.keyboard.insert_text("\n\n".join(phrases))
        await press(page, "Tab", "Tab", "Enter")
        await expect(page.locator("#count")).to_have_text("1–50 of 71 phrases")
        assert await page.evaluate("document.documentElement.scrollWidth") == 390

        await press(page, *["Tab"] * 5, "ArrowDown", "Enter")
        await expect(page.get_by_role("dialog")).to_contain_text("Option 000.")
        await press(page, "Escape", "ArrowDown", "Enter", "Tab", "Enter")
        await expect(page.locator("#count")).to_have_text("1–50 of 70 phrases")
        await expect(focus).to_have_accessible_description("Option 002.")

        await press(page, *["ArrowDown"] * 50, "Tab", "Tab", "Enter")
        await expect(page.locator("#count")).to_have_text("51–70 of 70 phrases")
        await expect(focus).to_have_accessible_description("Option 050.")


async def test_the_page_shows_nothing_without_the_right_key():
    async with library() as proxy, visit(proxy.url) as page:
        texts, alert = page.locator(".text"), page.get_by_role("alert")
        for key, why in [
            ("wrong", "not known"),
            ("key-1", "a caller's key"),
            ("ключ", "not a key"),
        ]:
            await sign_in(page, key)
            await expect(alert).to_contain_text(why)
            await expect(page.locator("main")).to_be_hidden()
        await sign_in(page)
        await expect(page.get_by_label("Tenant").locator("option")).to_have_text(["acme", "birch"])
        await expect(texts).to_have_text([GREETING])
        await page.get_by_label("Tenant").select_option("birch")
        await expect(page.locator("#count")).to_contain_text("Nothing is shared")

        await page.reload()
        await expect(texts).to_have_text([GREETING])
        proxy.gateway.reload(configured(UPSTREAM, admins=[admin(tenants=["birch"])]))
        await click(page, "Pin")
        await expect(alert).to_contain_text("not for that tenant")
        assert GREETING not in await page.content()
        assert await page.evaluate("sessionStorage.length") == 0
        assert not (await listed(proxy))[0].pinned
