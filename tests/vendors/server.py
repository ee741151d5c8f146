"""Every emulator on one free loopback port."""

from aiohttp import web

from tests.vendors import cartesia, chat, elevenlabs, speech
from tests.vendors.script import Script


class Vendors(Script):
    """`url` and `ws_url` have no path. See `Script` for the logs and the controls."""

    async def __aenter__(self):
        app = web.Application()
        for vendor in (cartesia, elevenlabs, speech, chat):
            app.add_routes(vendor.routes(self))
        self._runner = web.AppRunner(
            app, access_log=None, handler_cancellation=True, shutdown_timeout=0.05
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        port = self._runner.addresses[0][1]
        self.url, self.ws_url = f"http://127.0.0.1:{port}", f"ws://127.0.0.1:{port}"
        return self

    async def __aexit__(self, *error):
        await self._runner.cleanup()
