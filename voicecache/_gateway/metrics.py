"""`GET /metrics`: the cache's own metrics and two of the gateway's. No label names a tenant."""

from collections.abc import Callable

from aiohttp import web

from voicecache._gateway.admission import AdmissionControl
from voicecache._gateway.problems import Problem
from voicecache._model.errors import MissingExtraError
from voicecache._model.events import Event


class Metrics:
    def __init__(self, admission: AdmissionControl) -> None:
        self._admission = admission
        self.on_event: Callable[[Event], None] | None = None
        try:
            from prometheus_client import CollectorRegistry, Counter, Gauge
        except ImportError:
            return
        from voicecache.observability import Prometheus

        self._registry = registry = CollectorRegistry()
        self.on_event = Prometheus(registry)
        self._responses = Counter(
            "voicecache_gateway_responses",
            "Responses begun, by route and status.",
            ["route", "status"],
            registry=registry,
        )
        opened = Gauge("voicecache_gateway_open", "Requests and calls open.", registry=registry)
        opened.set_function(lambda: admission.open)

    async def count(self, request: web.Request, response: web.StreamResponse) -> None:
        if self.on_event is not None:
            resource = request.match_info.route.resource
            self._responses.labels(resource.canonical if resource else "", response.status).inc()

    async def page(self, request: web.Request) -> web.Response:
        allowed = self._admission.directory.authenticate(request).section.may_read_metrics
        if not (self._admission.single_tenant if allowed is None else allowed):
            raise Problem(403, "permission_denied", "this key needs may_read_metrics")
        if self.on_event is None:
            raise Problem(501, "not_installed", str(MissingExtraError("/metrics", "prometheus")))
        from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

        body = generate_latest(self._registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})
