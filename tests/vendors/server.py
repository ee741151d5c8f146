"""Every emulator on one free loopback port."""

from tests.vendors import elevenlabs, models, sockets, speech
from tests.vendors.script import Script
from voicecache._emulators import cartesia, chat, wire


class Vendors(Script):
    """`url` and `ws_url` have no path. See `Script` for the logs and the controls."""

    def routes(self):
        return [
            *cartesia.routes(lambda key: self),
            *chat.routes(lambda key: self),
            *elevenlabs.routes(self),
            *models.routes(self),
            *sockets.routes(self),
            *speech.routes(self),
        ]

    async def __aenter__(self):
        listener = wire.listen()
        port = listener.getsockname()[1]
        self.url, self.ws_url = f"http://127.0.0.1:{port}", f"ws://127.0.0.1:{port}"
        self._serving = wire.serving(self.routes(), listener)
        await self._serving.__aenter__()
        return self

    async def __aexit__(self, *error):
        await self._serving.__aexit__(None, None, None)
