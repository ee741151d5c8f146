import json
import random

import pytest
from typer.testing import CliRunner

from voicecache import InputError
from voicecache._cli import build
from voicecache._measure import hash_map
from voicecache._measure.estimate import Prices, estimate
from voicecache._measure.estimate_report import described
from voicecache._measure.runtime.options import ModelledTimes
from voicecache._measure.transcripts import RecordedCall
from voicecache.ports import Message, ToolCall


def call(subject, *replies, question="Hi"):
    messages = [Message(role="assistant", content=reply) for reply in replies]
    return RecordedCall(
        id="", subject=subject, messages=(Message(role="user", content=question), *messages)
    )


def test_speech_is_shared_with_the_fourth_subject_however_often_the_first_calls():
    found = estimate([call(subject, "Goodbye.") for subject in "aaabcd" + "ab"])
    assert found["characters_reused"] == found["turns_started_from_cache"] == 3 / 8
    assert found["own_repeats"] == {"characters_reused": 2 / 8, "turns_started_from_cache": 2 / 8}
    assert found["phrases"] == [{"text": "Goodbye.", "reused": 3}]


def test_clauses_are_folded_as_the_cache_folds_them():
    calls = [call(name, f"{name}, you’re welcome.") for name in ("Al", "Bo", "Cy")]
    calls.append(call("Di", "You're welcome."))
    assert estimate(calls)["turns_started_from_cache"] == 1 / 4
    assert estimate(calls, locale="de")["turns_started_from_cache"] == 0


def test_a_head_start_saves_waiting_and_no_characters():
    calls = [call(name, f"Your table is booked for {name}.") for name in "abcde"]
    assert estimate(calls, head_start=False)["turns_started_from_cache"] == 0
    found = estimate(calls)
    assert (found["turns_started_from_cache"], found["characters_reused"]) == (2 / 5, 0)


def test_nothing_is_reused_after_a_miss_in_one_context_or_beside_a_lone_name():
    calls = [call(name, f"Sure, {name}. Goodbye.") for name in ("Al", "Bo", "Cy", "Di")]
    assert estimate(calls)["phrases"] == []
    assert estimate(calls)["turns_head_started"] == 1 / 4
    assert estimate(calls, one_context=False)["phrases"] == [{"text": "Goodbye.", "reused": 1}]


def test_warm_calls_fill_the_cache_but_are_not_counted():
    calls = [call(subject, "Goodbye.") for subject in "abcd"]
    found = estimate(calls, warm_calls=3)
    assert (found["calls"], found["turns"], found["characters_reused"]) == (1, 1, 1)
    with pytest.raises(InputError, match="leaves none"):
        estimate(calls, warm_calls=4)


def test_a_response_is_reused_by_the_same_subject_after_the_same_history():
    calls = [call("a", "One.", "Two."), call("a", "Other.", "Two."), call("b", "One.", "Two.")]
    found = estimate(calls)["responses"]
    assert (found["steps"], found["reused"], found["reused_if_standalone"]) == (6, 1, 2)


def looking_up(subject, tool="get_hours", tenant="", prompt=()):
    messages = (
        *(Message(role="system", content=it) for it in prompt),
        Message(role="assistant", content="Hello."),
        Message(role="user", content="Are you open?"),
        Message(role="assistant", tool_calls=(ToolCall(name=tool, arguments="{}", id="1"),)),
        Message(role="tool", content="six", tool_call_id="1"),
        Message(role="assistant", content="We are open until six."),
    )
    return RecordedCall(id="", subject=subject, tenant=tenant, messages=messages)


@pytest.mark.parametrize("subject", [str, lambda _: "the same"])
def test_tenants_share_nothing(subject):
    found = estimate([looking_up(subject(it), tenant=str(it)) for it in range(16)], ahead=1)
    assert (found["tenants"], found["subjects"]) == (16, 16)
    assert found["characters_reused"] == found["turns_started_from_cache"] == 0
    assert found["responses"]["reused_if_standalone"] == found["waiting"]["saved_ms"] == 0
    assert found["tools"]["get_hours"]["reused_in_tenant"] == 0
    assert found["ahead"]["begun"]["before_speech"] == 0


def test_each_tenant_shares_among_its_own_callers():
    found = estimate([looking_up(str(it), tenant=str(it % 2)) for it in range(16)])
    assert found["characters_reused"] == 10 / 16


@pytest.mark.parametrize(
    ("prompt", "reused", "said"),
    [
        (lambda _: [], 3, "4 of these calls do not show theirs"),
        (lambda _: ["Be brief."], 3, "Different prompts in these calls: 1"),
        (lambda it: [f"The caller is {it}."], 0, "Different prompts in these calls: 4"),
    ],
)
def test_the_standalone_saving_says_what_it_assumes_of_the_prompt(prompt, reused, said):
    found = estimate([looking_up(it, prompt=prompt(it)) for it in "abcd"])
    assert found["responses"]["reused_if_standalone"] == reused
    assert any(said in block for block in described(found))


@pytest.mark.parametrize(("tool", "saved"), [("get_hours", 10), ("book", 0)])
def test_the_waiting_saved_follows_the_latencies(tool, saved):
    times = ModelledTimes(model_ms=1000, voice_ms=100, tool_ms=20)
    found = estimate([looking_up("a", tool)] * 2, times=times, warm_calls=1)["waiting"]
    assert (found["turns"], found["uncached_ms"]) == (2, (100 + 2120) / 2)
    assert found["saved_ms_by_cache"] == {"speech": 100, "responses": 1000, "tools": saved}
    assert found["saved_ms"] == 1100 + saved


@pytest.mark.parametrize(
    ("slow", "change", "saved"),
    [
        ("voice_ms", "speech", 9000),
        ("tool_ms", "shared_tools", 4500),
        ("model_ms", "standalone", 4500),
    ],
)
def test_the_best_change_is_the_one_that_spares_the_slowest_part(slow, change, saved):
    calls = [looking_up(it) for it in "abcd"]
    best = estimate(calls, warm_calls=3, times=ModelledTimes(**{slow: 9000}))["changes"]
    assert (len(best), best[0]["change"], best[0]["saved_ms"]) == (2, change, saved)


def test_a_tool_call_is_reused_only_while_its_result_stays_the_same():
    def asking(subject, arguments, result):
        proposal = ToolCall(name="stock", arguments=arguments, id="1")
        messages = (
            Message(role="assistant", tool_calls=(proposal,)),
            Message(role="tool", content=result, tool_call_id="1"),
        )
        return RecordedCall(id="", subject=subject, messages=messages)

    calls = [
        asking("a", '{"x": 1, "y": 2}', "5"),
        asking("a", '{"y":2,"x":1}', "5"),
        asking("b", '{"x": 1, "y": 2}', "5"),
        asking("a", '{"x": 1, "y": 2}', "4"),
        asking("a", '{"x": 9}', "4"),
    ]
    expected = {"calls": 5, "reused": 1, "reused_in_tenant": 2, "changed": 1}
    assert estimate(calls)["tools"] == {"stock": expected}


def test_money_and_store_size_follow_the_characters():
    calls = [call(subject, "Fifteen letters", question=subject * 8) for subject in "abcd"]
    found = estimate(calls, prices=Prices(speech=1e6, input=1e6))
    assert found["money"] == {
        "speech": {"uncached": 60, "saved": 15},
        "input": {"uncached": 8, "saved": 0},
    }
    assert found["store"] == {
        "shared": {"entries": 1, "bytes": 49_000},
        "own": {"entries": 3, "bytes": 147_000},
    }


def run(tmp_path, text, *options):
    path = tmp_path / "calls.csv"
    path.write_text("call,speaker,text\n" + "".join(f"{n},agent,{text}\n" for n in range(5)))
    return CliRunner().invoke(build(), ["estimate", str(path), *options], catch_exceptions=False)


def test_the_command_prints_json(tmp_path):
    found = json.loads(run(tmp_path, "Hello.", "--json", "--calls", "4").stdout)
    assert found["characters_reused"] == found["turns_started_from_cache"] == 0.25


def test_a_phrase_reaches_the_terminal_as_text(tmp_path):
    shown = run(tmp_path, "[/bold] Hi\x1b]0 :smile:", "--speech-price", "50").stdout
    assert r"[/bold] Hi\x1b]0 :smile:" in shown
    assert "40.0%" in shown


def test_the_report_ends_with_what_would_gain_most(tmp_path):
    shown = " ".join(run(tmp_path, "Hello.", "--voice-ms", "500").stdout.split())
    assert shown.endswith("1. Put the voice behind the speech cache. That saves 200 ms a turn.")


def test_a_price_must_be_finite(tmp_path):
    with pytest.raises(InputError, match="price"):
        run(tmp_path, "Hello.", "--speech-price", "inf")


def test_the_compact_map_agrees_with_a_dict(monkeypatch):
    monkeypatch.setattr(hash_map, "RECENT", 7)
    chance, compact, plain = random.Random(1), hash_map.HashMap(), {}
    keys = [0, -(2**63), 2**63 - 1, *(chance.getrandbits(64) - 2**63 for _ in range(200))]
    for _ in range(400):
        key = chance.choice(keys)
        compact[key] = plain[key] = chance.choice(keys)
    assert len(compact) == len(plain) < len(keys)
    assert list(map(compact.get, keys)) == list(map(plain.get, keys))
