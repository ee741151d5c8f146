"""Files, calibration and the command line."""

import asyncio
import itertools
import json
import math
import random
import stat

import pytest
from typer.testing import CliRunner

from tests.answers.pairs import faq
from tests.answers.support import (
    WordEmbedder,
    approved,
    ask,
    open_answers,
    real_embedder,
    source,
    write_csv,
)
from tests.support import SECRET
from voicecache import InputError, Source
from voicecache._cli import build
from voicecache._config import load
from voicecache._responses.semantic.calibration import calibrate, evidence_needed
from voicecache._responses.semantic.library import Library
from voicecache._responses.semantic.table import read_approved
from voicecache.answers import Answers, OnnxEmbedder

FAQ = faq("faq")


def rows_of(tmp_path, text):
    (tmp_path / "a.csv").write_bytes(text.encode())
    return [row[1:] for row in read_approved(tmp_path / "a.csv").rows]


def test_a_spreadsheets_file_reads_as_a_clean_one(tmp_path):
    saved = "\ufeffOur FAQ;\r\n;\r\nANSWER;Question\r\n"
    saved += '"Yes,\r\nalways.";open today \r\n;\r\n;am i fired'
    assert rows_of(tmp_path, saved) == [("open today", "Yes, always."), ("am i fired", "")]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            "Open today?,Yes\n\nwhy,So\nopen  today,No",
            "lines 2 and 5: one question has two answers",
        ),
        ("open,Yes\nopen,", "lines 2 and 3"),
        ("open,Yes\n,No", "line 3: an answer without a question"),
        ("x" * 501 + ",Yes", "line 2: the question is over 500 characters"),
        ("", "no questions"),
    ],
)
def test_a_mistake_in_a_file_is_reported_with_its_place(rows, message, tmp_path):
    with pytest.raises(InputError, match=message):
        rows_of(tmp_path, "question,answer\n" + rows)


@pytest.mark.parametrize(
    "mistake",
    [{"error_budget": 1}, {"similarity": math.nan}, {"approved": "a.csv"}, {"shadow": True}],
)
def test_a_wrong_setting_is_named(mistake):
    with pytest.raises(InputError, match=next(iter(mistake))):
        Answers(**mistake)


def test_a_folder_without_a_model_is_reported(tmp_path):
    with pytest.raises(InputError, match=r"needs tokenizer\.json"):
        OnnxEmbedder(tmp_path)


def test_one_percent_takes_299_questions_without_a_mistake():
    trials = [(1 - at / 1000, False) for at in range(299)]
    assert evidence_needed(0.01) == calibrate(trials, 0.01).served == 299
    assert calibrate(trials[1:], 0.01).threshold == math.inf
    assert calibrate([*trials, (0.1, True)], 0.01).threshold == trials[-1][0]
    assert calibrate([*trials, (trials[-1][0], True)], 0.01).threshold == math.inf


def test_borrowed_evidence_helps_but_cannot_outvote_the_labelled_questions():
    own = [(1 - at / 1000, False) for at in range(200)]
    borrowed = own * 10
    found = calibrate(own, 0.01, borrowed)
    assert (found.threshold, found.served, found.borrowed) == (own[-1][0], 2200, 2000)
    assert calibrate(own[:99], 0.01, borrowed).threshold == math.inf
    assert calibrate([(1.0, True)] * 3 + own, 0.01, borrowed).threshold == math.inf


async def test_a_small_calibration_file_is_topped_up_with_held_out_phrasings(tmp_path):
    labelled = write_csv(tmp_path / "c.csv", FAQ.paraphrases[::4])
    file = approved(tmp_path / "a.csv", FAQ.approved, calibrate=labelled)
    answers = Answers(approved=[file], embedder=real_embedder(), error_budget=0.095)
    found = Library(answers).book("acme", "en-US", "faq").calibration
    assert found.served - found.borrowed < evidence_needed(0.095) <= found.served


def test_the_threshold_rarely_overshoots_the_budget():
    """A score s is wrong with chance (1 - s) / 20, so all above t are with (1 - t) / 40."""
    chance, thresholds = random.Random(1), []
    for _ in range(100):
        scores = [chance.random() for _ in range(3000)]
        trials = [(score, chance.random() < (1 - score) / 20) for score in scores]
        thresholds.append(calibrate(trials, 0.01).threshold)
    assert sum((1 - each) / 40 > 0.01 for each in thresholds) <= 10  # 5 are expected
    assert sum(each < 1 for each in thresholds) >= 50


async def test_paraphrases_are_served_only_on_enough_evidence(tmp_path, caplog):
    async def paraphrase(labelled, budget):
        evidence = write_csv(tmp_path / "c.csv", labelled) if labelled else None
        file = approved(tmp_path / "a.csv", FAQ.approved, calibrate=evidence)
        async with open_answers(approved=[file], error_budget=budget) as cache:
            assert await source(cache, "um how do i lock my card") is Source.APPROVED
            assert await source(cache, "i want to unlock my card") is Source.COMPUTED
            return (await ask(cache, "i want to lock my card"))[1] == ["Lock your card in the app."]

    assert await paraphrase(FAQ.paraphrases, 0.1)
    assert not await paraphrase(None, 0.1)
    assert not await paraphrase(FAQ.approved, 0.1)
    assert not await paraphrase(FAQ.paraphrases[:10] * 50, 0.1)
    assert not await paraphrase([(question, "") for question, _ in FAQ.paraphrases], 0.1)
    assert not await paraphrase(FAQ.paraphrases, 0.01)
    assert "not enough evidence for an error budget of 1%" in caplog.text


async def test_kept_vectors_spare_all_but_the_new_questions(tmp_path):
    async def embedded(rows):
        labelled = write_csv(tmp_path / "c.csv", [("block my card", rows[0][1])])
        file, embedder = approved(tmp_path / "a.csv", rows, calibrate=labelled), WordEmbedder()
        async with open_answers(approved=[file], embedder=embedder, vectors=tmp_path / "kept"):
            return embedder.texts

    rows = [("lock my card", "Done."), ("freeze my card", "Done.")]
    assert len(await embedded(rows)) == 3
    assert await embedded([*rows, ("stop my card", "Done.")]) == ["stop my card"]
    for kept in (tmp_path / "kept").iterdir():
        kept.write_bytes(kept.read_bytes()[:100])
    assert len(await embedded(rows)) == 3


def run(*arguments):
    result = CliRunner().invoke(build(), ["answers", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def test_check_reports_ours_beside_plain_thresholds(tmp_path):
    queries = [
        ("um when do you open", "At nine."),
        ("hi when do you open", "At ten."),
        ("flights from denver to boston", ""),
        ("what is love", ""),
    ]
    rows = [("when do you open", "At nine."), ("flights from boston to denver", "Daily.")]
    files = ["--approved", write_csv(tmp_path / "a.csv", rows)]
    files += ["--queries", write_csv(tmp_path / "q.csv", queries)]
    report = json.loads(run("check", *files, "--json"))
    assert (report["served"], report["wrong"], report["calibration"]) == (0.5, 0.5, None)
    assert report["cosine"][2] == {"threshold": 0.9, "served": 0.75, "wrong": 2 / 3}
    assert [each["question"] for each in report["mistakes"]] == ["hi when do you open"]
    assert "got 'At nine.', expected 'At ten.'" in run("check", *files)


def test_check_with_calibration(tmp_path):
    files = {"approved": FAQ.approved[:60], "calibrate": FAQ.paraphrases[:24:2]}
    files["queries"] = FAQ.paraphrases[1:24:2]
    options = [(f"--{name}", write_csv(tmp_path / name, rows)) for name, rows in files.items()]
    arguments = ["check", *itertools.chain(*options), "--error-budget", "0.4"]
    report = json.loads(run(*arguments, "--json"))
    assert report["calibration"]["bound"] <= 0.4
    assert (report["served"] > 0.5, report["wrong"]) == (True, 0)
    assert "Calibrated: 0 wrong" in run(*arguments)


async def test_the_configuration_with_a_shadow_file(tmp_path):
    write_csv(tmp_path / "faq.csv", [("when do you open", "At nine.")])
    (tmp_path / "v.toml").write_text(
        'store = "memory://"\n[answers]\ntimeout = 30\nshadow = "shadow.jsonl"\n'
        '[[answers.approved]]\nfile = "faq.csv"\ntenant = "acme"\nlocale = "en_us"\n'
        'dialogue_state = "faq"\n'
    )
    async with load(tmp_path / "v.toml").open_cache() as cache:
        assert await source(cache, "um when do you open") is Source.COMPUTED
    assert stat.S_IMODE((tmp_path / "shadow.jsonl").stat().st_mode) == 0o600
    assert json.loads((tmp_path / "shadow.jsonl").read_text()) == {
        "tenant": "acme",
        "dialogue_state": "faq",
        "question": "um when do you open",
        "answer": "At nine.",
        "source": "approved",
        "score": 1.0,
    }


def test_withdraw_from_the_command_line(tmp_path, monkeypatch):
    monkeypatch.setenv("VOICECACHE_SECRET", SECRET)
    (tmp_path / "v.toml").write_text('store = "sqlite:///cache.db"')
    files = [approved(tmp_path / "a.csv", [("when do you open", "At nine.")])]

    async def asked():
        async with open_answers(f"sqlite:///{tmp_path}/cache.db", approved=files) as cache:
            return await source(cache, "um when do you open")

    assert asyncio.run(asked()) is Source.APPROVED
    said = run(
        "withdraw", "um when do you open", "--tenant", "acme", "--config", tmp_path / "v.toml"
    )
    assert said.startswith("Withdrawn. Aliases deleted: 1\n")
    assert asyncio.run(asked()) is Source.COMPUTED
