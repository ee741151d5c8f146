"""Event hooks that feed Prometheus and OpenTelemetry, and the timeline of a call.

Pass a hook as a `VoiceCache`'s `on_event`. Its labels are bounded. Neither hook sends anything by
itself: the application exposes the registry, or configures the exporter.
"""

import os
import time
from collections import OrderedDict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from voicecache._call.ahead.controls import AheadControls
from voicecache._model.context import checked_names
from voicecache._model.errors import InputError, MissingExtraError, VoiceCacheError
from voicecache._model.events import Event
from voicecache._model.outcomes import Outcome
from voicecache._model.tally import REUSED
from voicecache._timeline.call import CallTimeline

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider
    from prometheus_client import CollectorRegistry

__all__ = ["OpenTelemetry", "Prometheus", "write_timeline"]

_BUCKETS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60)
_SAVED = {"speech": "characters", "response": "tokens", "tool": "tool_calls"}
_MAX_OPEN_TURNS = 4096
_MAX_TENANTS = 1024
_SPAN_FIELDS = (
    "kind",
    "outcome",
    "reason",
    "amount",
    "entry",
    "revision",
    "turn",
    "cause",
    "detail",
)


def write_timeline(
    call: AheadControls, path: str | os.PathLike[str], *, text: bool = False
) -> Path:
    """Record a `Conversation` or a `CachedCall` from now on, and write a page when it ends.

    `path` is an `.html` file, or a folder in which each call gets one. Gives the file's path. With
    `text`, the page holds what was said, where no purge reaches it. A failed write is only logged.
    """
    if not isinstance(call, AheadControls):
        raise InputError(f"call must be a Conversation or a CachedCall, not {type(call).__name__}")
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must name a file or a folder, not be a {type(path).__name__}")
    if not isinstance(text, bool):
        raise InputError("text must be True or False")
    if call._core.closed:
        raise VoiceCacheError("this call is not open")
    return CallTimeline(call._core, Path(path).absolute(), text).path


class Prometheus:
    """Counts events in `registry`, by default the client library's own. Make one per registry.

    `tenants` get savings under their own names: those listed, or the first so many that are seen.
    All others share the empty name.
    """

    def __init__(
        self, registry: "CollectorRegistry | None" = None, *, tenants: int | Collection[str] = 0
    ) -> None:
        if isinstance(tenants, int):
            if isinstance(tenants, bool) or not 0 <= tenants <= _MAX_TENANTS:
                raise InputError(f"tenants must be a list of names, or from 0 to {_MAX_TENANTS}")
            self._named, self._most_named = set[str](), tenants
        else:
            self._named, self._most_named = set(checked_names("tenants", tenants)), 0
        try:
            from prometheus_client import REGISTRY, Counter, Gauge, Histogram
        except ImportError:
            raise MissingExtraError("Prometheus", "prometheus") from None
        registry = REGISTRY if registry is None else registry

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"voicecache_{name}", text, labels, registry=registry)

        def seconds(name: str, text: str, *labels: str) -> Histogram:
            name = f"voicecache_{name}_seconds"
            return Histogram(name, text, labels, registry=registry, buckets=_BUCKETS)

        self._lookups = counter("lookups", "Lookups, by what was found.", "kind", "outcome")
        self._uses = counter("uses", "Values that passed the gate, by source.", "kind", "source")
        self._refusals = counter("refusals", "Work that was stopped.", "outcome", "reason")
        self._fills = counter("fills", "Provider calls.", "kind", "outcome")
        self._stores = counter("stores", "Attempts to store an entry.", "kind", "outcome")
        self._stored = counter("stored_bytes", "Bytes written to the store.", "kind")
        self._writes = counter("writes", "Calls of write tools.", "outcome")
        self._turns = counter("turns", "Turns, by how they ended.", "kind", "outcome")
        self._matches = counter("matches", "Questions to the semantic tier.", "kind", "outcome")
        self._purged = counter("purged_entries", "Entries that this process purged.")
        self._trips = counter("breaker_trips", "Times that a breaker opened.", "reason")
        self._ahead = counter("ahead", "Work done ahead, by what came of it.", "kind", "outcome")
        self._ahead_saved = counter("ahead_saved_seconds", "Waiting that it saved.", "kind")
        self._saved = {
            kind: counter(f"saved_{unit}", f"The {unit.replace('_', ' ')} that reuse saved.")
            for kind, unit in _SAVED.items()
        }
        self._misses = counter("misses", "Values that came from a provider.", "kind", "cause")
        by_tenant = "tenant", "outcome"
        self._amounts = {
            kind: counter(f"tenant_{unit}", "Saved by reuse, or spent ahead in vain.", *by_tenant)
            for kind, unit in _SAVED.items()
        }
        self._money = counter("tenant_estimated_money", "The same at the set prices.", *by_tenant)
        self._spared = counter("tenant_estimated_saved_seconds", "Waiting saved.", "tenant")
        self._lookup_time = seconds("lookup", "The wait of each lookup.", "kind")
        self._fill_time = seconds("fill", "Each provider call, with its time in the queue.", "kind")
        self._phase_time = seconds("phase", "Each turn's wait in a phase.", "phase")
        self._open = Gauge(
            "voicecache_breakers_open",
            "Nodes of the store that are being left alone.",
            registry=registry,
            multiprocess_mode="livemax",
        )

    def __call__(self, event: Event) -> None:
        kind, outcome = event.kind, event.outcome
        match event.name:
            case "lookup":
                self._lookups.labels(kind, outcome).inc()
                self._lookup_time.labels(kind).observe(event.seconds)
            case "use":
                self._uses.labels(kind, outcome).inc()
                if outcome in REUSED and kind in self._saved:
                    self._saved[kind].inc(event.amount)
            case "miss":
                self._misses.labels(kind, event.cause).inc()
            case "saving":
                tenant = self._label(event.tenant)
                self._amounts[kind].labels(tenant, outcome).inc(event.amount)
                self._money.labels(tenant, outcome).inc(event.money)
                self._spared.labels(tenant).inc(event.seconds)
            case "ahead":
                self._ahead.labels(kind, outcome).inc()
                self._ahead_saved.labels(kind).inc(event.seconds)
            case "refusal":
                self._refusals.labels(outcome, event.reason).inc()
            case "fill":
                self._fills.labels(kind, outcome).inc()
                self._fill_time.labels(kind).observe(event.seconds)
            case "store":
                self._stores.labels(kind, outcome).inc()
                if outcome == "stored":
                    self._stored.labels(kind).inc(event.amount)
            case "write":
                self._writes.labels(outcome).inc()
            case "phase":
                self._phase_time.labels(kind).observe(event.seconds)
            case "turn":
                self._turns.labels(kind, outcome).inc()
            case "match":
                self._matches.labels(kind, outcome).inc()
            case "purge":
                self._purged.inc(event.amount)
            case "breaker" if outcome == "open":
                self._trips.labels(event.reason).inc()
                self._open.inc()
            case "breaker":
                self._open.dec()

    def _label(self, tenant: str) -> str:
        if len(self._named) < self._most_named:
            self._named.add(tenant)
        return tenant if tenant in self._named else ""


class OpenTelemetry:
    """Records a span for each lookup, miss, fill, store, use, refusal, write, turn and purge.

    A span is made when its work ends, under whichever span is current there. Fills belong to no
    caller, so theirs are roots. With `tenants`, spans name their tenant and their call.
    """

    def __init__(
        self, tracer_provider: "TracerProvider | None" = None, *, tenants: bool = False
    ) -> None:
        self._fields = (*_SPAN_FIELDS, "tenant", "call") if tenants else _SPAN_FIELDS
        try:
            from opentelemetry import trace
        except ImportError:
            raise MissingExtraError("OpenTelemetry", "opentelemetry") from None
        self._tracer = trace.get_tracer("voicecache", tracer_provider=tracer_provider)
        self._error = trace.StatusCode.ERROR
        self._phases: OrderedDict[int, list[Event]] = OrderedDict()

    def __call__(self, event: Event) -> None:
        if event.name == "phase":
            # A phase is a sum of waits with no one start, so it goes on its turn's span.
            self._phases.setdefault(event.turn, []).append(event)
            if len(self._phases) > _MAX_OPEN_TURNS:
                self._phases.popitem(last=False)
        elif event.name not in ("clear", "saving"):
            self._record(event, self._phases.pop(event.turn, ()) if event.name == "turn" else ())

    def _record(self, event: Event, phases: Sequence[Event]) -> None:
        attributes: dict[str, str | int | float] = {
            f"voicecache.{name}": str(value) if isinstance(value, str) else value
            for name in self._fields
            if (value := getattr(event, name))
        }
        attributes |= {f"voicecache.phase.{phase.kind}": phase.seconds for phase in phases}
        end = time.time_ns()
        span = self._tracer.start_span(
            f"voicecache.{event.name}",
            attributes=attributes,
            start_time=end - round(event.seconds * 1e9),
        )
        if event.outcome == Outcome.FAILED:  # a refusal is the gate working, not an error
            span.set_status(self._error)
        span.end(end)
