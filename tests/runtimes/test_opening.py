"""A call whose store is slow to open."""

from tests.runtimes.pipecat.rig import Line, until
from tests.support import SECRET, context
from tests.vendors import Call, Vendors, words
from voicecache import VoiceCache


async def test_the_greeting_does_not_wait_for_a_stalled_store(redis_server):
    cache = VoiceCache(redis_server.url, secret=SECRET)
    redis_server.pause()
    async with Vendors() as vendors, Line(cache, vendors).running("cartesia-ws") as line:
        await line.reply("Hello there.")
        assert (line.heard, cache._state) == (words("Hello there."), None)
        redis_server.resume()
        await until(lambda: cache._state is not None)
        for _ in range(2):
            await line.reply("Goodbye now.")
            await cache.flush()
    assert vendors.spoken == ["Hello there.", "Goodbye now."]


async def test_a_write_made_before_the_store_opened_still_outdates_reads(redis_server):
    funds = [100]

    async def fetch():
        return funds[0]

    async def balance_elsewhere():
        options = {"name": "balance", "revision": "1", "arguments": {}, "ttl": 600}
        result = await other.tools.read(context(), fetch, **options)
        await other.flush()
        return result.value

    async def agreed(*args):
        return True

    async with VoiceCache(redis_server.url, secret=SECRET) as other, Vendors() as vendors:
        assert await balance_elsewhere() == 100
        redis_server.pause()
        vendors.reply = lambda body: (
            Call("pay") if body["messages"][-1]["role"] == "user" else "OK."
        )
        line = Line(VoiceCache(redis_server.url, secret=SECRET), vendors)

        @line.call.read(revision="1", ttl=600)
        async def balance(params):
            """The balance."""

        @line.call.write(revision="1", confirm=agreed, invalidates=["balance"])
        async def pay(params):
            """Pay."""
            funds[0] = 70
            await params.result_callback("paid")

        async with line.with_llm(balance, pay).running():
            await line.ask("pay", steps=2)
            redis_server.resume()
        assert await balance_elsewhere() == 70
