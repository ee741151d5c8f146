import json

import pytest
import soundfile
from typer.testing import CliRunner

from voicecache import InputError
from voicecache._cli import build
from voicecache._measure.listening import Pair, chosen
from voicecache._measure.transcripts import read_calls
from voicecache.ports import Word
from voicecache.providers import Piper
from voicecache.testing import FakeSynthesizer


def transcripts(folder, replies):
    lines = (
        json.dumps({"call": str(call), "messages": [{"role": "assistant", "content": reply}]})
        for call, reply in enumerate(replies)
    )
    (file := folder / "calls.jsonl").write_text("\n".join(lines))
    return file


def test_the_pairs_are_sentences_that_the_cache_would_have_joined(tmp_path):
    replies = [
        f"Of course, it is ready for {name}. Your order is {name} special."
        for name in ["Ann", "Bob", "Cy", "Di"]
    ]
    assert chosen(read_calls(transcripts(tmp_path, replies + replies[2:])), "en", 10) == [
        Pair("clause", "Of course, it is ready for Di.", "Of course, it is ready for Cy."),
        Pair("head-start", "Your order is Di special.", "Your order is Cy special."),
    ]


def test_it_writes_each_sentence_whole_and_joined(piper, tmp_path, monkeypatch):
    async def loaded(*voices, folder):
        return piper

    monkeypatch.setattr(Piper, "load", loaded)
    result = CliRunner().invoke(build(), ["listen", "--pairs", "1", "--out", str(tmp_path / "new")])
    assert "Wrote 2 pairs" in result.output
    clause, head_start = json.loads((tmp_path / "new/pairs.json").read_text())
    assert (clause["kind"], head_start["kind"]) == ("clause", "head-start")
    whole, joined = (
        soundfile.read(tmp_path / "new" / head_start[it]) for it in ("whole", "joined")
    )
    assert whole[1] == joined[1] == 22050
    assert list(whole[0][-9000:]) == list(joined[0][-9000:])
    assert list(whole[0][:4000]) != list(joined[0][:4000])
    assert 0.2 < head_start["seam_in_joined"] < 1.5


def test_a_donor_that_cannot_be_cut_is_rendered_again(tmp_path, monkeypatch):
    class FirstUntimed(FakeSynthesizer):
        timed = False

        async def synthesize(self, request):
            timed, self.timed = self.timed, True
            async for item in super().synthesize(request):
                if timed or not isinstance(item, Word):
                    yield item

    async def loaded(*voices, folder):
        return FirstUntimed(delay=0)

    monkeypatch.setattr(Piper, "load", loaded)
    CliRunner().invoke(build(), ["listen", "--pairs", "1", "--no-clauses", "--out", str(tmp_path)])
    assert [it["kind"] for it in json.loads((tmp_path / "pairs.json").read_text())] == [
        "head-start"
    ]


def test_transcripts_that_repeat_nothing_are_refused_with_the_reason(tmp_path):
    file = transcripts(tmp_path, ["Hello there."])
    with pytest.raises(InputError, match="heard by enough subjects"):
        CliRunner().invoke(build(), ["listen", str(file)], catch_exceptions=False)
