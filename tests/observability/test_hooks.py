import asyncio
import logging
import re
import sys

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from prometheus_client import CollectorRegistry, generate_latest

from tests.docs_examples import ROOT, blocks, run_block
from tests.stores.support import RemoteStore, read, source, step
from tests.support import FORMAT, SECRET, context, open_cache, virtual
from voicecache import Agent, AllowAll, Cause, Event, MissingExtraError, Refused, Verdict
from voicecache.observability import OpenTelemetry, Prometheus
from voicecache.testing import FakeResponder, FakeSink, FakeSynthesizer


class Observed:
    """Both hooks, set up by the manual's example."""

    async def start(self):
        self.registry, self.provider = CollectorRegistry(), TracerProvider()
        self.exporter, self.events = InMemorySpanExporter(), []
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        [_, example] = blocks("docs/observability.md")
        names = await run_block(example, registry=self.registry, tracer_provider=self.provider)
        self._hook = names["on_event"]
        return self

    def __call__(self, event):
        self.events.append(event)
        self._hook(event)

    def metric(self, name, **labels):
        return self.registry.get_sample_value(f"voicecache_{name}", labels)

    def spans(self, name):
        return [it for it in self.exporter.get_finished_spans() if it.name == f"voicecache.{name}"]


def agent(cache, script=lambda request: "Hello."):
    return Agent(
        cache, responder=FakeResponder(script), synthesizer=FakeSynthesizer(), authority=AllowAll()
    )


@virtual
async def test_reuse_is_counted_in_characters_tokens_and_calls():
    seen = await Observed().start()
    async with open_cache(on_event=seen) as cache:
        for _ in range(3):
            await source(cache, "Twelve chars")
            await step(cache)
            await read(cache)
        seen(Event(name="use", kind="speech", outcome="head_start", amount=50))
    saved = [seen.metric(f"saved_{it}_total") for it in ("characters", "tokens", "tool_calls")]
    assert saved == [24, 14, 2]
    for kind in ("speech", "response", "tool"):
        assert seen.metric("lookups_total", kind=kind, outcome="missing") == 1
        assert seen.metric("uses_total", kind=kind, source="hit") == 2
        assert seen.metric("fills_total", kind=kind, outcome="completed") == 1
    assert seen.spans("store")[0].attributes["voicecache.entry"] == seen.events[0].entry


@virtual
async def test_a_hit_that_is_revoked_during_its_lookup_is_not_a_usable_hit():
    class Revoking(AllowAll):
        def check(self, context, action):
            return Verdict.REVOKED if store.log else Verdict.ALLOWED

    seen, store = await Observed().start(), RemoteStore()
    async with open_cache(store, on_event=seen, memory_bytes=0) as cache:
        await source(cache)
        store.log.clear()
        gate = cache.gate(context(), Revoking())
        speech = cache.speech.speak(
            context(), FakeSynthesizer(), "Hello.", format=FORMAT, gate=gate
        )
        with pytest.raises(Refused):
            async with speech:
                await anext(speech)
    assert seen.metric("lookups_total", kind="speech", outcome="hit") == 1
    assert seen.metric("uses_total", kind="speech", source="hit") is None
    assert seen.metric("refusals_total", outcome="denied", reason="revoked") == 1
    assert seen.spans("refusal")[0].status.is_ok


@virtual
async def test_a_turn_has_its_phases_and_falls_under_the_applications_span():
    seen = await Observed().start()
    async with open_cache(RemoteStore(0.01), on_event=seen) as cache:
        with seen.provider.get_tracer("app").start_as_current_span("call") as parent:
            async with agent(cache).conversation(context(), FakeSink()) as call:
                await call.ask("hi")
    [turn] = seen.spans("turn")
    for phase, seconds in {"lookup": 0.02, "response": 0.3, "speech": 0.2}.items():
        assert seen.metric("phase_seconds_sum", phase=phase) == pytest.approx(seconds)
        assert turn.attributes[f"voicecache.phase.{phase}"] == pytest.approx(seconds)
    assert (turn.end_time - turn.start_time) / 1e9 == pytest.approx(0.62, abs=0.01)
    parents = {span.parent.span_id for span in [turn, *seen.spans("lookup")]}
    assert parents == {parent.get_span_context().span_id}


@virtual
async def test_the_breaker_shows_as_a_gauge():
    seen, store = await Observed().start(), RemoteStore()
    async with open_cache(store, on_event=seen) as cache:
        store.running.clear()
        await source(cache)
        assert (
            seen.metric("breakers_open")
            == seen.metric("breaker_trips_total", reason="timeout")
            == 1
        )
        store.running.set()
        await asyncio.sleep(1)
        assert seen.metric("breakers_open") == 0


@virtual
async def test_nothing_private_is_in_events_labels_spans_logs_or_reprs(caplog):
    def script(request):
        if "fail" in request.messages[-1].content:
            raise RuntimeError("canary in a provider's error")
        return "The canary reply."

    def hook(event):
        seen(event)
        raise ValueError("canary in a hook's error")

    caplog.set_level(logging.DEBUG)
    seen, store, shown = await Observed().start(), RemoteStore(), []
    who = {"tenant": "canary-tenant", "subject": "canary-subject", "permissions": ["canary"]}
    async with open_cache(store, on_event=hook) as cache:
        for error in (None, None, OSError("canary in a store's error")):
            store.error = error
            async with agent(cache, script).conversation(context(**who), FakeSink()) as call:
                for question in ("a canary question", "canary, fail"):
                    turn = call.ask(question)
                    shown += [call, turn, await turn]
            shown += [await read(cache, "canary result", name="canary-tool", **who)]
            await cache.purge(who["tenant"], subject=who["subject"], text="A canary text.")
        shown += [cache, vars(cache._core.vault), context(**who), await cache.stats(), store.log]
    spans = [span.to_json() for span in seen.exporter.get_finished_spans()]
    everything = repr([shown, seen.events, spans, generate_latest(seen.registry), caplog.text])
    assert {"lookup", "use", "fill", "store", "turn", "breaker"} <= {it.name for it in seen.events}
    assert "OSError" in caplog.text and not seen.spans("turn")[1].status.is_ok
    assert "canary" not in everything.lower() and SECRET not in everything
    labels = {name for it in seen.registry.collect() for one in it.samples for name in one.labels}
    assert labels == {"kind", "outcome", "reason", "source", "phase", "le", "cause"} | (
        labels & {"tenant"}
    )


def test_the_manual_lists_every_metric_and_event():
    page = (ROOT / "docs/observability.md").read_text(encoding="utf-8")

    def listed(section):
        cells = re.findall(r"^\| (`[^|]+)", page.split(f"## {section}")[1].split("\n## ")[0], re.M)
        return set(re.findall(r"\w+", " ".join(cells)))

    events, metrics = listed("Events"), listed("Metrics")
    assert listed("Why did it miss?") - {"cause"} == set(Cause)
    Prometheus(registry := CollectorRegistry())
    names = {it.name + "_total" * (it.type == "counter") for it in registry.collect()}
    assert names == {f"voicecache_{name}" for name in metrics}
    code = "".join(it.read_text(encoding="utf-8") for it in (ROOT / "voicecache").rglob("*.py"))
    assert set(re.findall(r'(?<!super\(\))\.emit\(\s*"(\w+)"', code)) == events - {"name"}


@pytest.mark.parametrize(
    ("hook", "module"), [(Prometheus, "prometheus_client"), (OpenTelemetry, "opentelemetry")]
)
def test_a_missing_extra_is_named(hook, module, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtraError, match=rf"voicecache\[{hook.__name__.lower()}\]"):
        hook()
