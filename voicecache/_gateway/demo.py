"""`voicecache serve --demo`: a page that talks to the scripted shop, on loopback only."""

import re
import secrets
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from voicecache._cache.voice_cache import VoiceCache
from voicecache._config import Config
from voicecache._demo.shop import GREETING, VOICE, Backend, is_personal, shop_agent
from voicecache._gateway.application import Application
from voicecache._gateway.principals import key_digest
from voicecache._gateway.problems import Problem
from voicecache._gateway.server import Gateway, open_gateway
from voicecache._model.authority import LeasedAuthority
from voicecache._model.context import Context
from voicecache._model.events import Event
from voicecache.ports import Synthesizer
from voicecache.runtimes.websocket import WebSocketCall
from voicecache.runtimes.websocket._call import MAX_QUESTION

LOOPBACK = ("127.0.0.1", "localhost", "::1")
PAGE = Path(__file__).parent / "page"
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_FILES = {path.name: _TYPES[path.suffix] for path in PAGE.iterdir() if path.suffix in _TYPES}
_POLICY = "default-src 'self'; img-src data:; frame-ancestors 'none'"
#: Speech is shared once three callers have heard it, so it takes a fourth to hear a shared hit.
_CALLERS = {"north-cafe": 5, "south-cafe": 2}


@dataclass(slots=True)
class _Caller:
    tenant: str
    subject: str
    key: str = field(default_factory=lambda: secrets.token_urlsafe(32))
    revoked: bool = False


@asynccontextmanager
async def open_demo(listen: str, synthesizer: Synthesizer) -> AsyncIterator[Gateway]:
    demo = _Demo(synthesizer)
    async with open_gateway(demo.config(listen), demo.application, demo.routes()) as gateway:
        yield gateway


class _Demo:
    def __init__(self, synthesizer: Synthesizer) -> None:
        self._synthesizer = synthesizer
        self._authority = LeasedAuthority(_everyone)
        self._backend = Backend()
        self._run = secrets.token_hex(8)
        self._callers = [
            _Caller(tenant, f"caller-{number}")
            for tenant, count in _CALLERS.items()
            for number in range(1, count + 1)
        ]

    def config(self, listen: str) -> Config:
        principals = [
            {
                "key_sha256": key_digest(each.key),
                "tenant": each.tenant,
                "subject": each.subject,
                "permissions": ["loyalty"],
            }
            for each in self._callers
        ]
        conversation = {"agent": "demo:shop", "voice": VOICE, "greeting": GREETING}
        # A browser can take seconds to wake its sound device.
        cache = {"sink_timeout": 10, "ahead": 1}
        fields = {"listen": listen, "store": "memory://", "cache": cache, "drain_timeout": 0}
        return Config.model_validate(
            fields | {"principals": principals, "conversation": conversation}
        )

    async def application(
        self, config: Config, cache: VoiceCache, stack: AsyncExitStack
    ) -> Application:
        self._cache = cache
        agent = shop_agent(cache, self._synthesizer, self._authority, self._backend)
        return Application(agent, self._converse)

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/", _local(_file)),
            web.get("/demo/state", _local(self._state)),
            web.get("/demo/{name}", _local(_file)),
            web.post(r"/demo/callers/{place:\d}/{change:revoke|restore}", _local(self._change)),
            web.post("/demo/purge", _local(self._purge)),
        ]

    async def _converse(self, call: WebSocketCall) -> None:
        typed = ""

        def hear(text: str, *, final: bool) -> None:
            nonlocal typed
            typed = text
            # A visitor pauses more often than a speaker, and the scripted model costs nothing.
            self._cache._habits(call.conversation.context.tenant).earn(1)
            call.conversation.hear(text, final=final)

        def explain(event: Event, text: str) -> None:
            # Only the demo does this: a cause tells a caller what other callers have heard.
            if event.name == "miss":
                call._tell("miss", turn=call._turns, kind=event.kind, detail=event.detail)

        call.on_hear = hear
        call.conversation._events.listen(explain)
        async for text in call:
            # What was typed has been prepared with the call's history.
            call.ask(text, standalone=text != typed and not is_personal(text))
            typed = ""

    async def _state(self, request: web.Request) -> web.Response:
        """What every tab shows. `run` differs after a restart, and so do the keys."""
        orders = self._backend.orders
        callers = [asdict(it) | {"orders": orders[it.tenant, it.subject]} for it in self._callers]
        state = {"run": self._run, "max_question": MAX_QUESTION, "callers": callers}
        return web.json_response(state, headers={"Cache-Control": "no-store"})

    async def _change(self, request: web.Request) -> web.Response:
        place = int(request.match_info["place"])
        if place >= len(self._callers):
            raise web.HTTPNotFound
        caller = self._callers[place]
        caller.revoked = request.match_info["change"] == "revoke"
        change = self._authority.revoke if caller.revoked else self._authority.restore
        change(caller.tenant, caller.subject)
        return web.json_response({"revoked": caller.revoked})

    async def _purge(self, request: web.Request) -> web.Response:
        await self._cache.flush()
        counts = [await self._cache.purge(tenant) for tenant in _CALLERS]
        return web.json_response({"purged": sum(counts)})


async def _everyone(context: Context, action: str) -> bool:
    return True


async def _file(request: web.Request) -> web.StreamResponse:
    name = request.match_info.get("name", "index.html")
    if name not in _FILES:
        raise web.HTTPNotFound
    headers = {
        "Content-Type": f"{_FILES[name]}; charset=utf-8",
        "Content-Security-Policy": _POLICY,
        "Cache-Control": "no-cache",
    }
    return web.FileResponse(PAGE / name, headers=headers)


def _local(handler: Handler) -> Handler:
    """These routes need no key, so another site must not reach them, by its own name either."""

    async def guarded(request: web.Request) -> web.StreamResponse:
        name = re.sub(r":\d+$", "", request.host).strip("[]")
        origin = request.headers.get("Origin")
        if name not in LOOPBACK or origin not in (None, f"http://{request.host}"):
            raise Problem(403, "permission_denied", "the demo is for this machine's own page")
        return await handler(request)

    return guarded
