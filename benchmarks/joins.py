"""How joined speech compares with whole sentences: Whisper's word errors, and the step in pitch.

Reads folders that `voicecache listen` wrote. Needs the environment of joins.txt, and not voicecache
itself, so that none of the product's own signal processing judges it. See docs/benchmarks.md.
"""

import argparse
import hashlib
import importlib
import json
import os
import random
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
import soxr

WHISPER_RATE = 16_000
BATCH = 8
#: Pitch is read this far from a seam on either side, clear of the crossfade.
CLEARANCE = 0.025
RESAMPLES = 2000

Pair = dict[str, Any]


def pitch_step(file: Path, at: float) -> float:
    """Semitones between the last voiced sound before a time and the first after it, by Praat."""
    pitch = importlib.import_module("parselmouth").Sound(str(file)).to_pitch(time_step=0.005)
    hertz, times = pitch.selected_array["frequency"], pitch.xs()
    before = hertz[(hertz > 0) & (times <= at - CLEARANCE)]
    after = hertz[(hertz > 0) & (times >= at + CLEARANCE)]
    return abs(12 * float(np.log2(after[0] / before[-1]))) if before.size and after.size else np.nan


def transcribe(
    files: Sequence[Path], name: str, window: int
) -> tuple[dict[Path, str], Callable[[str], str]]:
    """What Whisper hears in each file, and its normaliser. Results are kept beside the files."""
    os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
    torch, transformers = importlib.import_module("torch"), importlib.import_module("transformers")
    transformers.logging.set_verbosity_error()
    processor = transformers.WhisperProcessor.from_pretrained(name)
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    # Whisper pads every sound to its window, and has 50 positions for each second of it.
    positions = model.model.encoder.embed_positions.weight[: 50 * window]
    model.model.encoder.embed_positions = torch.nn.Embedding.from_pretrained(positions)
    model.config.max_source_positions = len(positions)
    kept = {}
    for file in files:
        digest = hashlib.sha256(f"{name} {window}".encode() + file.read_bytes()).hexdigest()
        kept[file] = file.with_suffix(f".{digest[:12]}.txt")
    # By size, so that the sentences of a batch end together.
    waiting = sorted(
        (it for it in files if not kept[it].exists()), key=lambda it: it.stat().st_size
    )
    for start in range(0, len(waiting), BATCH):
        batch = waiting[start : start + BATCH]
        sounds = [soxr.resample(*soundfile.read(file), WHISPER_RATE) for file in batch]
        if max(map(len, sounds)) > window * WHISPER_RATE:
            raise SystemExit(f"{batch[-1]} is longer than --window")
        features = processor(
            sounds,
            sampling_rate=WHISPER_RATE,
            return_tensors="pt",
            max_length=window * WHISPER_RATE,
        ).input_features
        tokens = model.generate(features, language="en", max_new_tokens=64)
        texts = processor.batch_decode(tokens, skip_special_tokens=True)
        for file, text in zip(batch, texts, strict=True):
            kept[file].write_text(text, encoding="utf-8")
    heard = {file: kept[file].read_text(encoding="utf-8") for file in files}
    return heard, processor.tokenizer.normalize


def report_words(pairs: Sequence[Pair], name: str, window: int) -> None:
    files = [pair[side] for pair in pairs for side in ("whole", "joined")]
    (heard, normalise), jiwer = transcribe(files, name, window), importlib.import_module("jiwer")

    def counts(pair: Pair) -> tuple[int, ...]:
        text = normalise(pair["text"])
        found = (
            jiwer.process_words(text, normalise(heard[pair[it]])) for it in ("whole", "joined")
        )
        return len(text.split()), *(it.substitutions + it.deletions + it.insertions for it in found)

    print("| Join | Sentences | Words | Whole | Joined | Difference in points (95% interval) |")
    print("|---|--:|--:|--:|--:|--:|")
    for kind in sorted({pair["kind"] for pair in pairs}):
        rows, draws = [counts(pair) for pair in pairs if pair["kind"] == kind], random.Random(0)
        words, whole, joined = np.sum(rows, axis=0)
        sums = np.array(
            [np.sum(draws.choices(rows, k=len(rows)), axis=0) for _ in range(RESAMPLES)]
        )
        low, high = np.percentile(100 * (sums[:, 2] - sums[:, 1]) / sums[:, 0], [2.5, 97.5])
        print(
            f"| {kind} | {len(rows)} | {words} | {whole / words:.1%} | {joined / words:.1%} "
            f"| {100 * (joined - whole) / words:+.1f} ({low:+.1f} to {high:+.1f}) |"
        )


def report_pitch(pairs: Sequence[Pair]) -> None:
    seams = [pair for pair in pairs if "seam_in_joined" in pair]
    print(f"| Pitch step at {len(seams)} seams, semitones | Median | 90th percentile |")
    print("|---|--:|--:|")
    for side in ("whole", "joined") if seams else ():
        steps = [pitch_step(pair[side], pair[f"seam_in_{side}"]) for pair in seams]
        median, high = np.nanpercentile(steps, [50, 90])
        print(f"| {side} | {median:.2f} | {high:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path)
    parser.add_argument("--model", default="openai/whisper-base")
    parser.add_argument("--window", type=int, default=30, help="seconds; 15 takes half the time")
    parser.add_argument("--pitch-only", action="store_true")
    arguments = parser.parse_args()
    pairs = [
        pair | {side: folder / pair[side] for side in ("whole", "joined")}
        for folder in arguments.folders
        for pair in json.loads((folder / "pairs.json").read_text(encoding="utf-8"))
    ]
    report_pitch(pairs)
    if not arguments.pitch_only:
        print()
        report_words(pairs, arguments.model, arguments.window)


if __name__ == "__main__":
    main()
