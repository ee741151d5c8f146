"""The converter for the public corpora, on made-up records in their formats."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from voicecache._measure.transcripts import read_calls

ROOT = Path(__file__).parents[2]


def run(script, *arguments):
    return subprocess.run(
        [sys.executable, ROOT / "benchmarks" / script, *arguments],
        env=os.environ | {"PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
    )


def turns(text, agent):
    return [{"speaker": "USER", text: "Hi"}, {"speaker": agent, text: "Hello."}]


@pytest.mark.parametrize(
    ("corpus", "file", "record", "names"),
    [
        (
            "coffee",
            "TM-4-2024/data/data_00.json",
            {"conversation_id": "dlg-1", "utterances": turns("text", "assistant")},
            ("dlg-1", "dlg-1"),
        ),
        (
            "assistant",
            "train/dialogues_001.json",
            {"dialogue_id": "1_00000", "turns": turns("utterance", "SYSTEM")},
            ("1_00000", "1_00000"),
        ),
        (
            "airline",
            "historical_trajectories/gpt-4o-airline.json",
            {
                "task_id": 4,
                "trial": 2,
                "traj": [
                    {"role": "system", "content": "Be brief."},
                    {"role": "user", "content": "Hi"},
                    {"role": "assistant", "content": "Hello."},
                ],
            },
            ("task4-trial2", "task4"),
        ),
    ],
    ids=["coffee", "assistant", "airline"],
)
def test_a_download_becomes_calls(tmp_path, corpus, file, record, names):
    output = tmp_path / "calls.jsonl"
    assert "holds no file" in run("corpora.py", corpus, tmp_path, output).stderr
    (tmp_path / file).parent.mkdir(parents=True)
    (tmp_path / file).write_text(json.dumps([record]))
    assert run("corpora.py", corpus, tmp_path, output).returncode == 0
    [call] = read_calls(output)
    assert (call.id, call.subject) == names
    assert [(it.role, it.content) for it in call.messages] == [
        ("user", "Hi"),
        ("assistant", "Hello."),
    ]


def test_the_restaurant_calls_get_lookups_and_made_up_details(tmp_path):
    (tmp_path / "dialog-babi-task6-dstc2-trn.txt").write_text(
        "1 <SILENCE>\tHello , welcome .\n"
        "2 cheap thai food\tapi_call thai R_location cheap\n"
        "3 red_door R_phone red_door_phone\n"
        "4 red_door R_rating 3\n"
        "5 <SILENCE>\tred_door is on red_door_address\n\n"
        "1 any\tapi_call R_cuisine R_location R_price\n"
        "2 api_call no result\n"
        "3 bye\t you are welcome\n\n"
    )
    assert run("corpora.py", "restaurant", tmp_path, tmp_path / "calls.jsonl").returncode == 0
    first, second = sorted(read_calls(tmp_path / "calls.jsonl"), key=lambda call: call.id)
    hello, _, lookup, result, reply = first.messages
    assert (hello.content, result.content) == ("Hello, welcome.", '["red_door"]')
    assert json.loads(lookup.tool_calls[0].arguments) == {"food": "thai", "price": "cheap"}
    assert re.fullmatch(r"Red door is on \d+ \w+ (Road|Street)\.", reply.content)
    assert [it.content for it in second.messages] == ["any", "", "[]", "bye", "You are welcome."]
