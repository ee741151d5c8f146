import json
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.browser import PHONE, opened
from voicecache import InputError
from voicecache._cli import build
from voicecache.testing._simulation import expectations, loop, runner, scenario_file
from voicecache.testing._simulation.chart import chart
from voicecache.testing._simulation.scenario import (
    EVENTS,
    FAULTS,
    Caller,
    Expectation,
    ScenarioStep,
    ToolSpec,
    World,
)

ROOT = Path(__file__).parents[2]
FILES = scenario_file.find([ROOT / "scenarios"])
TITLE = 'title = "Café"\n'
SAY = '[[step]]\ndo = "say"\ntext = "Café is open."\n'
GOOD = f'{TITLE}{SAY}expect.heard = "Café is open."\n'


def mismatches(path):
    checks = expectations.check(runner.run(scenario_file.load(path)))
    return [check for check in checks if not check.passed]


def invoke(*arguments):
    return CliRunner().invoke(build(), ["scenarios", *map(str, arguments)])


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (path := tmp_path / "case.toml").write_bytes(text.encode(encoding))
        return path

    return save


@pytest.mark.parametrize("path", FILES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_scenario(path):
    assert mismatches(path) == []


def test_a_file_saved_on_windows_works(saved):
    assert mismatches(saved(GOOD.replace("\n", "\r\n"), "utf-8-sig")) == []


def test_a_mismatch_shows_expected_and_actual_and_exits_with_1(saved):
    path = saved(f'{GOOD}expect.speech = ["hit"]\n')
    text, data = invoke(path), invoke(path.parent, "--json")
    assert (text.exit_code, data.exit_code, invoke(saved(GOOD)).exit_code) == (1, 1, 0)
    assert 'FAIL  step 1 speech: expected ["hit"], actual ["computed"]' in text.output
    report = json.loads(data.output)
    assert (report["passed"], report["failed"]) == (0, 1)
    assert report["scenarios"][0]["checks"][1] == {
        "name": "step 1 speech",
        "expected": ["hit"],
        "actual": ["computed"],
        "passed": False,
    }


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TITLE + SAY, "expect: the scenario expects nothing"),
        (TITLE + SAY + "expect = {}", "step 1, expect: it expects nothing"),
        (GOOD + "expect.outcom = 1", "step 1, expect, outcom: unknown field; did you mean outcome"),
        (GOOD.replace("text =", "txet ="), "step 1, txet: unknown field; did you mean text"),
        (GOOD.replace("[[step]]", "[[steps]]"), "steps: unknown field; did you mean step"),
        (GOOD + '[[step]]\ndo = "bargein"', "step 2: do is 'bargein', but must be one of: ask"),
        (GOOD + '[[step]]\ndo = "say"', "step 2: say needs text"),
        (GOOD + "standalone = true", "step 1: standalone does not go with say"),
        (GOOD + 'during = "lunch"', "step 1, during: Input should be 'store read'"),
        (GOOD + "at = 1\nafter = 1", "step 1: give at or after, not both"),
        (GOOD + "after = nan", "step 1, after"),
        (GOOD + "after = true", "step 1, after"),
        (GOOD + 'caller = "bob"', "step 1, caller: bob is not under"),
        (GOOD + '[[step]]\ndo = "ask"\ntext = "why"', "step 2, text: this question is not under"),
        (GOOD + '[[step]]\ndo = "wait"\nexpect.heard = ""', "expect.heard goes only with"),
        (GOOD + '[[step]]\ndo = "fault"\npart = "store"\nfault = "lost"', "step 2: fault is"),
        (GOOD + '[[step]]\ndo = "switch"\ncontext.voic = "a"', "context has no field voic"),
        (GOOD + '[replies]\nhi = "[balance]"', "replies, hi: there is no tool balance"),
        (GOOD + '[replies]\nhi = "{balance}"', "replies, hi: nothing fills"),
        (GOOD + '[tools.a]\nreturns = "b"\ninvalidates = ["c"]', "tools, a, invalidates"),
        (GOOD + '[callers.ann]\nlocale = "English"', "callers, ann: locale must be"),
        (GOOD + '[callers.ann]\nencoding = "mulaw"\nrate = 16000', "callers, ann: mu-law"),
        (GOOD + '[tools.a]\nreturns = "b"\nkind = "write"\nahead = true', "tools, a, ahead"),
        (GOOD + "[settings]\nleed = 1", "settings, leed"),
        (GOOD + "[world]\nvoise = 1", "world, voise: unknown field; did you mean voice"),
        (GOOD + "oops", "not valid TOML"),
        ("a = " + "[" * 100_000, "nested too deeply"),
        ("#" * (2**20 + 1), "larger than the limit"),
        ("", "title: Field required"),
    ],
    ids=lambda value: value[-24:],
)
def test_a_mistake_is_refused_with_its_file_and_field(saved, text, message):
    with pytest.raises(InputError) as refusal:
        scenario_file.load(path := saved(text))
    assert str(refusal.value).startswith(f"{path}: ")
    assert message in str(refusal.value)


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ('[[step]]\ndo = "interrupt"\nduring = "tool write"', "step 2, during: no tool write came"),
        ('[[step]]\ndo = "interrupt"\non_hearing = "closed"', "step 2, on_hearing"),
        ('after = 5\n[[step]]\ndo = "interrupt"\nat = 1', "step 2, at: the step before it"),
        ("[world]\nvoice = 9999\n[settings]\nprovider_timeout = 99999", "had not ended after 600"),
        ('[[step]]\ndo = "wait"\nafter = 9999999', "hang up before a long wait"),
    ],
)
def test_a_scenario_that_would_never_end_fails_with_a_message(saved, monkeypatch, rest, message):
    monkeypatch.setattr(loop, "MAX_ROUNDS", 5000)
    [mismatch] = mismatches(saved(GOOD + rest))
    assert message in mismatch.actual


def test_the_report_shows_the_barge_in_the_clear_and_the_discarded_audio(tmp_path):
    report = tmp_path / "new" / "report.html"
    assert invoke(ROOT / "scenarios/barge-in/all-submitted.toml", "--report", report).exit_code == 0
    with opened(report) as page:
        left = {
            mark.text_content(): mark.bounding_box()["x"] for mark in page.locator(".mark").all()
        }
    assert left["One two"] < left["barge-in"] == left["clear 1"] < left["clear 1 acknowledged"]
    assert left["One two"] < left["discarded: three four five."]


TWO_TENANTS = """
title = "Two tenants"
callers = { ann = { tenant = "north" }, bob = { tenant = "south", subject = "robert" } }
step = [
  { do = "fault", part = "sink", fault = "slow", seconds = 0.01 },
  { do = "fault", part = "voice", fault = "slow", caller = "bob" },
  { do = "say", text = "Good morning.", caller = "ann" },
  { do = "say", text = "Good evening.", caller = "bob", expect.heard = "Unmistakably different." },
]
"""


def test_the_report_puts_failures_first_and_each_mark_with_its_caller_on_a_phone(tmp_path):
    (tmp_path / "a.toml").write_text(GOOD, encoding="utf-8")
    (tmp_path / "b.toml").write_text(TWO_TENANTS, encoding="utf-8")
    assert invoke(tmp_path, "--report", tmp_path / "report.html").exit_code == 1
    with opened(tmp_path / "report.html", PHONE) as page:
        assert page.inner_text("#summary") == "1 passed, 1 failed"
        assert page.locator("h2").all_inner_texts() == ["Two tenants FAIL", "Café pass"]
        groups = {
            group.locator("h3").inner_text(): group.locator(".mark").all_text_contents()
            for group in page.locator("#t1 .group").all()
        }
        ann, bob = "ann tenant north, subject ann", "bob tenant south, subject robert"
        assert list(groups) == ["all callers", ann, bob]
        assert groups["all callers"] == ["fault: sink slow"]
        for marks in (groups[ann], groups[bob]):
            speech = [it for it in marks if it.startswith("speech")]
            assert speech == ["speech miss: new text", "speech stored"]
        assert "fault: voice slow" in groups[bob] and "voice: Good morning." in groups[ann]
        page.click("#t1 summary")
        page.locator("#t1 .scroll").evaluate("it => it.scrollLeft = 800")
        for name in page.locator("#t1 .name, #t1 h3 span").all():
            assert 0 < name.bounding_box()["x"] < 30


def test_the_timeline_shows_what_was_prepared_used_and_wasted():
    log = runner.run(scenario_file.load(ROOT / "scenarios/ahead/revised-transcript.toml"))
    labels = [mark.label for mark in sorted(chart(log, []).marks, key=lambda mark: mark.start)]
    assert [label for label in labels if label.startswith(("final", "ahead: response"))] == [
        "final: fifteen",
        "ahead: response prepared",
        "final: fifty",
        "ahead: response prepared",
        "ahead: response wasted",
        "ahead: response used, saved 0.30 s",
    ]


def test_the_manual_names_every_field_and_its_example_passes(saved):
    page = (ROOT / "docs/scenarios.md").read_text(encoding="utf-8")
    names = [
        name
        for it in (Caller, Expectation, ScenarioStep, ToolSpec, World)
        for name in it.model_fields
    ]
    names += [*EVENTS, *FAULTS, *(fault for faults in FAULTS.values() for fault in faults)]
    assert [name for name in names if f"`{name}`" not in page] == []
    assert mismatches(saved(page.split("```toml\n")[1].split("```")[0])) == []
