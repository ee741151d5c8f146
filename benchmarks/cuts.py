"""What checking word times costs: the true cuts that are refused, and the reuse that this loses.

Piper renders a sample of sentences with several clauses. Reuse is then modelled on the whole of
each corpus, with runs of clauses refused at random at the measured rate. See docs/benchmarks.md.
"""

import argparse
import asyncio
import random
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from voicecache._measure.transcripts import read_calls
from voicecache._speech.audio.aligner import Aligner
from voicecache._speech.audio.clip import Clip
from voicecache._speech.audio.cuts import cut
from voicecache._speech.text.normalisation import fold, speakable
from voicecache._speech.text.segmenter import segment
from voicecache.ports import Audio, AudioFormat, SpeechRequest, Word
from voicecache.providers import Piper
from voicecache.providers._piper import DEFAULT_VOICE

FORMAT = AudioFormat(22050)
SHARE_AFTER = 3


def sentences(path: Path) -> Iterator[tuple[str, list[str]]]:
    """Each sentence's subject and clauses."""
    for call in read_calls(path):
        for reply in call.replies:
            clauses = []
            for clause in segment(reply):
                if speakable(clause.text):
                    clauses.append(clause.text)
                if clause.ends_sentence and clauses:
                    yield call.subject, clauses
                    clauses = []


def reuse(told: list[tuple[str, list[str]]], refused: float) -> float:
    """The share of characters reused. A refused run counts its hearer and stores no clause."""
    chance, hearers, stored = random.Random(0), defaultdict(set), set()
    characters = reused = 0
    for subject, clauses in told:
        runs: list[list[str]] = [[]]
        for text in (fold(it, "en") for it in clauses):
            characters += len(text)
            hearers[text].add(subject)
            if (None, text) in stored or (subject, text) in stored:
                reused += len(text)
                runs += [[text], []]
            else:
                runs[-1].append(text)
        for run in runs:
            if len(run) == 1 or chance.random() >= refused:
                stored |= {(None if len(hearers[it]) >= SHARE_AFTER else subject, it) for it in run}
    return reused / characters


async def rendered(piper: Piper, text: str) -> Clip:
    request = SpeechRequest(text=text, locale="en-US", voice=DEFAULT_VOICE, format=FORMAT)
    items, aligner = [it async for it in piper.synthesize(request)], Aligner(text)
    marks = tuple(mark for it in items if isinstance(it, Word) for mark in aligner.place(it))
    return Clip(b"".join(it.data for it in items if isinstance(it, Audio)), marks)


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--sentences", type=int, default=50, help="rendered for each corpus")
    arguments = parser.parse_args()
    piper = await Piper.load()
    print("| Corpus | Cuts refused | Characters reused | If none were refused |")
    print("|---|--:|--:|--:|")
    for path in arguments.files:
        told = list(sentences(path))
        runs = sorted({tuple(clauses) for _, clauses in told if len(clauses) > 1})
        sample, refused = random.Random(0).sample(runs, min(arguments.sentences, len(runs))), 0
        for clauses in sample:
            text = " ".join(clauses)
            refused += cut(await rendered(piper, text), text, clauses, FORMAT) is None
        shares = reuse(told, refused / max(1, len(sample))), reuse(told, 0)
        print(f"| {path.stem} | {refused} of {len(sample)} | {shares[0]:.1%} | {shares[1]:.1%} |")


if __name__ == "__main__":
    asyncio.run(main())
