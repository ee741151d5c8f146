"""The converter for the public corpora, on made-up records in their formats."""

import json
import os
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
