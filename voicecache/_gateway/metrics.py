"""`GET /metrics`: the cache's own metrics and two of the gateway's.

A tenant's savings are shown only to that tenant's keys and to its admins.
"""

from collections.abc import Callable, Collection, Iterator
from typing import TYPE_CHECKING

from aiohttp import web

from voicecache._gateway.admission import AdmissionControl
from voicecache._gateway.principals import authenticate_admin
from voicecache._gateway.problems import Problem
from voicecache._model.errors import MissingExtraError
from voicecache._model.events import Event

if TYPE_CHECKING:
    from prometheus_client import CollectorRegistry, Metric

#: Each is at most nine series.
MAX_TENANTS = 1000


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
        self.on_event = Prometheus(registry, tenants=MAX_TENANTS)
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
        tenants, whole = self._view(request)
        if self.on_event is None:
            raise Problem(501, "not_installed", str(MissingExtraError("/metrics", "prometheus")))
        from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

        body = generate_latest(_Visible(self._registry, tenants, whole))
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    def _view(self, request: web.Request) -> tuple[Collection[str], bool]:
        """The tenants whose savings the key may see, and whether it may see the other metrics."""
        admission = self._admission
        try:
            return authenticate_admin(request, admission.config).tenants, False
        except Problem:
            section = admission.directory.authenticate(request).section
        allowed = section.may_read_metrics
        if not (admission.single_tenant if allowed is None else allowed):
            raise Problem(403, "permission_denied", "this key needs may_read_metrics")
        return [section.tenant], True


class _Visible:
    def __init__(
        self, registry: "CollectorRegistry", tenants: Collection[str], whole: bool
    ) -> None:
        self._registry = registry
        self._shown: set[str | None] = {*tenants, None} if whole else set(tenants)

    def collect(self) -> Iterator["Metric"]:
        for metric in self._registry.collect():
            metric.samples = [it for it in metric.samples if it.labels.get("tenant") in self._shown]
            if metric.samples or None in self._shown:
                yield metric
