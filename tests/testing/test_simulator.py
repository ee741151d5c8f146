import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.docs_examples import blocks, run_block
from tests.testing import mutants
from tests.testing.key_mutants import KEY_MUTANTS
from voicecache._cli import build
from voicecache.testing._simulation import oracle, runner, scenario_file, seeds, sweep
from voicecache.testing._simulation.campaign import Campaign
from voicecache.testing._simulation.scenario import Scenario
from voicecache.testing._simulation.violation import INVARIANTS

ROOT = Path(__file__).parents[2]
MUTANTS = mutants.MUTANTS | KEY_MUTANTS


def invoke(*arguments):
    return CliRunner().invoke(build(), ["simulate", *map(str, arguments)])


@pytest.mark.parametrize("first", [0, 150])
def test_seeds_break_no_invariant_and_reach_most_windows(first):
    result = invoke("--seeds", 150, "--first-seed", first, "--json")
    report = json.loads(result.output)
    assert (report["violations"], report["runs"], result.exit_code) == ([], 150, 0)
    assert sum(map(bool, report["windows"].values())) > 0.7 * len(report["windows"])
    assert report["turns"]["completed"] > 300


@pytest.mark.parametrize(("upset", "cause"), [("interrupt", "barge-in"), ("revoke", "revocation")])
def test_an_upset_at_any_suspension_point_breaks_no_invariant(upset, cause):
    reached, turns = set(), []
    for log in sweep.sweep(upset):
        assert oracle.judge(log) == [], log.scenario.title
        assert sum(bool(request.idempotency_key) for request in log.requests) in (1, 2)
        reached |= set(+log.windows)
        turns.append(log.turns[1].result)
    points = ("store read", "model request", "speech request", "tool read", "tool write")
    assert {f"{cause} during {point}" for point in (*points, "buffered audio")} <= reached
    assert turns[0].parts == ()
    sources = {(part.kind, part.source) for part in turns[-1].parts}
    assert {("speech", "hit"), ("speech", "computed"), ("tool", "computed")} <= sources


def test_seeds_replay_exactly_in_another_process_and_in_any_order(tmp_path):
    def sections(name, hash_seed, first, seeds):
        command = [sys.executable, "-m", "voicecache", "simulate", "--report", tmp_path / name]
        command += ["--first-seed", str(first), "--seeds", str(seeds)]
        environment = os.environ | {"PYTHONHASHSEED": hash_seed, "PYTHONPATH": str(ROOT)}
        subprocess.run(command, check=True, capture_output=True, env=environment, cwd=tmp_path)
        page = (tmp_path / name).read_text(encoding="utf-8")
        return [part.split("</section>")[0] for part in page.split("<h2>")[1:]]

    assert sections("a.html", "1", 0, 20)[5:] == sections("b.html", "2", 5, 15) != []


@pytest.mark.parametrize("name", MUTANTS)
def test_a_mutant_is_caught(name, monkeypatch):
    mutant = MUTANTS[name]
    mutant.apply(monkeypatch)
    if isinstance(mutant.shown_by, str):
        logs = [runner.run(scenario_file.load(ROOT / f"scenarios/{mutant.shown_by}.toml"))]
    else:
        logs = map(seeds.simulate, mutant.shown_by)
    assert any(mutant.invariant in dict(oracle.judge(log)) for log in logs)


def test_each_invariant_has_a_mutant_and_stands_in_the_manual():
    page = (ROOT / "docs/guarantees.md").read_text(encoding="utf-8")
    assert {mutant.invariant for mutant in MUTANTS.values()} == set(INVARIANTS)
    assert [it for number, it in INVARIANTS.items() if f"{number}. {it}" not in page] == []


def test_a_failure_prints_a_seed_that_fails_alone_in_the_same_way(monkeypatch):
    MUTANTS["history holds what was submitted"].apply(monkeypatch)
    (campaign := Campaign()).seeds(range(10))
    seed, _, invariant, detail = campaign.findings[-1]
    result = invoke("--first-seed", seed, "--seeds", 1)
    assert result.exit_code == 1
    assert f"Seed {seed}: invariant {invariant}: {detail}" in result.output
    assert f"voicecache simulate --first-seed {seed} --seeds 1" in result.output


@pytest.mark.parametrize("word_times", [True, False])
def test_cached_and_uncached_runs_speak_the_same_words(word_times):
    questions = ("hours", "balance", "book", "balance", "stock")

    def play(store):
        steps = [
            step
            for caller in ("ann", "bob", "ann", "gus", "bob")
            for step in (
                *({"do": "ask", "text": it, "caller": caller, "store": store} for it in questions),
                {"do": "hang_up", "caller": caller},
            )
        ]
        fields = seeds.simulate(2).scenario.model_dump(include={"title", "replies", "tools"})
        for tool in fields["tools"].values():
            tool["ttl"] = 60
        fields |= {
            "callers": {"ann": {}, "bob": {"process": 2}, "gus": {"tenant": "globex"}},
            "world": {"word_times": word_times, "word": 0.04},
            "settings": {"share_after": 2, "head_start": True},
        }
        log = runner.run(Scenario.model_validate(fields | {"step": steps}))
        return [log.heard(turn.frames) for turn in log.turns], len(log.requests)

    (cached, calls), (uncached, all_calls) = play(True), play(False)
    assert cached == uncached
    assert all(cached)
    assert calls < all_calls


def test_the_examples_in_the_manual_run():
    import asyncio

    from voicecache._storage.memory import MemoryStore
    from voicecache.testing import FakeSink, FakeSynthesizer, run_virtual, virtual_clock

    agent, contracts = blocks("docs/testing.md")

    async def check():
        names = {"store": MemoryStore(clock=virtual_clock), "synthesizer": FakeSynthesizer()}
        await run_block(contracts, sink=sink, played=lambda: b"".join(sink.played), **names)

    sink = FakeSink()
    run_virtual(check())
    assert sink.clears
    exec(agent, names := {"asyncio": asyncio})
    names["test_a_barge_in_stops_the_greeting"]()
