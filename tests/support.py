"""What most tests need: a context, a cache in virtual time, and a check for leaks."""

import asyncio
import functools
import gc

from voicecache import AudioFormat, Context, Settings, VoiceCache
from voicecache.testing import run_virtual, virtual_clock

FORMAT = AudioFormat(8000)
SECRET = "a synthetic secret, for tests only"


def context(**changes):
    fields = {
        "tenant": "acme",
        "subject": "caller-1",
        "permissions": ["account"],
        "locale": "en-US",
        "voice": "ada",
        "policy_revision": "p1",
        "source_revision": "s1",
    }
    return Context(**fields | changes)


def virtual(test):
    """Run an async test in virtual time, and fail it if it leaves a task behind."""

    @functools.wraps(test)
    def run(*args, **kwargs):
        async def checked():
            await test(*args, **kwargs)
            await asyncio.sleep(0.001)
            assert asyncio.all_tasks() == {asyncio.current_task()}

        run_virtual(checked())

    return run


def open_cache(store="memory://", *, on_event=None, **settings):
    return VoiceCache(
        store, secret=SECRET, settings=Settings(**settings), on_event=on_event, clock=virtual_clock
    )


async def speak(cache, caller, synthesizer, text, *, format=FORMAT, **options):
    """Take all of a text from the speech cache. Gives its pieces and its frames."""
    pieces, frames = [], []
    async with cache.speech.speak(caller, synthesizer, text, format=format, **options) as utterance:
        async for piece in utterance:
            pieces.append(piece)
            frames += [frame async for frame in piece]
    await cache.flush()
    return pieces, frames


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():  # noqa: ASYNC110
            await asyncio.sleep(0.005)


async def survivors(references):
    """The objects behind weak references that are still alive once the loop has let go of them."""
    # A cancelled timer keeps its context variables until no live timer is due before it.
    # A deadline around this wait would be such a timer.
    for _ in range(100):
        await asyncio.sleep(0.2)
        gc.collect()
        if not any(it() for it in references):
            break
    return [it() for it in references if it()]
