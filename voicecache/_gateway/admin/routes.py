"""The page's files, which hold no data, and the requests that it makes with an admin key.

The key travels in a header, never a cookie, so another site cannot act with it.
"""

import asyncio
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated

from aiohttp import web
from aiohttp.typedefs import Handler
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from voicecache._cache.voice_cache import VoiceCache
from voicecache._config.gateway import AdminSection
from voicecache._gateway.admission import AdmissionControl
from voicecache._gateway.bodies import read_body
from voicecache._gateway.principals import authenticate_admin
from voicecache._gateway.problems import Problem
from voicecache._model.errors import StoreError
from voicecache._model.settings import describe
from voicecache._speech.library.limits import MAX_PINS, MAX_RECORDING_BYTES
from voicecache._speech.library.search import ID_DIGITS, ID_PREFIX, Order

PAGE = Path(__file__).parent / "page"
_COLORS = PAGE.parents[1] / "page" / "colors.css"
#: The requests that one key may have open. Only one of them may be a change.
MAX_OPEN = 8
MAX_JSON = 2**20
MAX_ROWS = 200

_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    # Trusted types make the browser itself refuse any string that would be parsed as HTML.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; media-src blob:; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
}
# The library would take anything else for a phrase's text.
_PHRASE = f"/admin/api/phrases/{{id:{ID_PREFIX}[0-9a-f]{{{ID_DIGITS}}}}}"

#: Takes the request, its tenant and its body.
Action = Callable[[web.Request, str, bytes], Awaitable[object]]


class _Fields(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)


class _Search(_Fields):
    tenant: str
    query: Annotated[str, Field(max_length=1000)] = ""
    pinned: bool | None = None
    order: Order = "uses"
    offset: Annotated[int, Field(ge=0, le=10**9)] = 0
    limit: Annotated[int, Field(ge=1, le=MAX_ROWS)] = 50


class _Pins(_Fields):
    phrases: Annotated[list[str], Field(min_length=1, max_length=MAX_PINS)]


class _Rendering(_Fields):
    say: str | None = None


class AdminPage:
    def __init__(self, admission: AdmissionControl, cache: VoiceCache) -> None:
        self._admission = admission
        self._cache = cache
        files = (*PAGE.iterdir(), _COLORS)
        self._files = {file.name: file for file in files if file.suffix in _TYPES}
        self._open: Counter[str] = Counter()
        self._changing: set[str] = set()

    def routes(self) -> list[web.RouteDef]:
        return [
            web.get("/admin", self._to_page),
            web.get("/admin/", self._file),
            web.get("/admin/{name}", self._file),
            web.get("/admin/api/tenants", self._tenants),
            web.get("/admin/api/savings", self._guarded(self._savings)),
            web.get("/admin/api/phrases", self._guarded(self._search)),
            web.post("/admin/api/pins", self._guarded(self._pin, MAX_JSON)),
            web.get(f"{_PHRASE}/audio", self._guarded(self._audio)),
            web.put(f"{_PHRASE}/rendering", self._guarded(self._render, MAX_JSON)),
            web.put(f"{_PHRASE}/recording", self._guarded(self._record, MAX_RECORDING_BYTES)),
            web.delete(_PHRASE, self._guarded(self._remove, MAX_JSON)),
        ]

    async def _to_page(self, request: web.Request) -> web.Response:
        return web.Response(status=308, headers={"Location": "admin/"})

    async def _file(self, request: web.Request) -> web.StreamResponse:
        if not self._admission.config.admins:
            raise Problem(404, "not_found", "this page needs a key from `voicecache key --admin`")
        file = self._files.get(request.match_info.get("name", "index.html"))
        if file is None:
            raise web.HTTPNotFound
        kind = {"Content-Type": f"{_TYPES[file.suffix]}; charset=utf-8"}
        return web.FileResponse(file, headers=_HEADERS | kind)

    async def _tenants(self, request: web.Request) -> web.Response:
        admin = authenticate_admin(request, self._admission.config)
        fields = {"tenants": admin.tenants, "max_recording_bytes": MAX_RECORDING_BYTES}
        return web.json_response(fields, headers=_HEADERS)

    async def _savings(self, request: web.Request, tenant: str, body: bytes) -> object:
        return {"days": [day.as_json() for day in await self._cache.savings(tenant, days=30)]}

    async def _search(self, request: web.Request, tenant: str, body: bytes) -> object:
        search = _Search.model_validate(dict(request.query))
        return (await self._cache.phrases.search(**dict(search)))._as_json()

    async def _audio(self, request: web.Request, tenant: str, body: bytes) -> object:
        return await self._cache.phrases.wav(tenant, request.match_info["id"])

    async def _pin(self, request: web.Request, tenant: str, body: bytes) -> object:
        phrases = _Pins.model_validate_json(body).phrases
        return {"pinned": await self._cache.phrases.pin(tenant, *phrases)}

    async def _render(self, request: web.Request, tenant: str, body: bytes) -> object:
        say = _Rendering.model_validate_json(body).say
        await self._cache.phrases.replace(tenant, request.match_info["id"], say=say)
        return {}

    async def _record(self, request: web.Request, tenant: str, body: bytes) -> object:
        await self._cache.phrases.replace(tenant, request.match_info["id"], recording=body)
        return {}

    async def _remove(self, request: web.Request, tenant: str, body: bytes) -> object:
        return {"removed": await self._cache.phrases.remove(tenant, request.match_info["id"])}

    def _guarded(self, action: Action, max_body: int = 0) -> Handler:
        """An action with a `max_body` is a change."""

        async def handle(request: web.Request) -> web.Response:
            admin, tenant = self._authorize(request)
            key = admin.key_sha256
            if self._open[key] >= MAX_OPEN or (max_body and key in self._changing):
                raise Problem(429, "overloaded", "this key's earlier requests are still open")
            self._open[key] += 1
            try:
                if max_body:
                    result = await self._change(action, request, key, max_body)
                else:
                    result = await action(request, tenant, b"")
            except ValidationError as error:
                raise Problem(400, "invalid_field", describe(error)) from None
            except StoreError as error:
                raise Problem(503, "store_failed", str(error)) from None
            finally:
                self._open[key] -= 1
            if isinstance(result, bytes):
                return web.Response(body=result, content_type="audio/wav", headers=_HEADERS)
            return web.json_response(result, headers=_HEADERS)

        return handle

    async def _change(self, action: Action, request: web.Request, key: str, limit: int) -> object:
        self._changing.add(key)
        try:
            body = await read_body(request, limit, None)
            _, tenant = self._authorize(request)  # a reload may have come during the upload
            change = asyncio.ensure_future(action(request, tenant, body))
            try:
                return await asyncio.shield(change)
            finally:
                # A closed tab cancels the handler, and must not leave a change half made.
                await asyncio.gather(change, return_exceptions=True)
        finally:
            self._changing.remove(key)

    def _authorize(self, request: web.Request) -> tuple[AdminSection, str]:
        admin = authenticate_admin(request, self._admission.config)
        tenants = request.query.getall("tenant", [])
        if len(tenants) != 1:
            raise Problem(400, "invalid_request", "name one tenant in the query")
        if tenants[0] not in admin.tenants:
            raise Problem(403, "permission_denied", "this key is not for that tenant")
        if self._admission.draining.is_set():
            raise Problem(503, "draining", "this gateway is shutting down")
        return admin, tenants[0]
