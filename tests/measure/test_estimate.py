import json

import pytest
from typer.testing import CliRunner

from voicecache import InputError
from voicecache._cli import build
from voicecache._measure.estimate import Prices, estimate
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
    assert estimate(calls)["responses"] == {"steps": 6, "reused": 1, "reused_if_standalone": 2}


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


def test_a_price_must_be_finite(tmp_path):
    with pytest.raises(InputError, match="price"):
        run(tmp_path, "Hello.", "--speech-price", "inf")
