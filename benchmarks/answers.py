"""A lookup in the semantic tier, beside a bare embedding and cosine search, on one thread.

A lookup is all of `responses.step` on a memory store, for a question that it has not seen: the
exact miss, the alias read, the hop to the worker thread, the embedder, the classifier and the
guards, and after a refusal the search for a learned match. See docs/answers.md.
"""

import argparse
import asyncio
import time
from collections.abc import AsyncIterator
from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits  # type: ignore[import-untyped]

from voicecache import Context, Source, VoiceCache
from voicecache._responses.semantic.embedder import unit_vectors
from voicecache._responses.semantic.table import read_approved, read_labelled
from voicecache.answers import Answers, Approved, OnnxEmbedder
from voicecache.caches import Question
from voicecache.ports import Done

TURN = 250
CALLER = Context(
    tenant="bench",
    subject="caller",
    permissions=(),
    locale="en",
    voice="any",
    policy_revision="1",
    source_revision="1",
)


async def silent_model() -> AsyncIterator[str | Done]:
    yield Done()


async def measure(options: argparse.Namespace) -> None:
    table = read_approved(options.approved)
    questions = [row.question for row in read_labelled(options.queries, table).rows]
    embedder = OnnxEmbedder()
    # A search through all rows takes the same time whatever they hold.
    width = unit_vectors(embedder, questions[:1]).shape[1]
    rows = np.random.default_rng(0).random((len(table.rows), width), dtype=np.float32)
    file = Approved(
        options.approved,
        tenant=CALLER.tenant,
        locale=CALLER.locale,
        dialogue_state="faq",
        calibrate=options.calibrate,
    )
    answers = Answers(approved=[file], embedder=embedder, vectors=options.vectors, timeout=10)
    ours, bare, served = [], [], 0
    started = time.perf_counter()
    async with VoiceCache("memory://", answers=answers) as cache:
        print(f"{len(table.rows):,} questions, start-up {time.perf_counter() - started:.1f} s")
        texts = list(dict.fromkeys(questions))[: options.lookups]
        # In turns, so that both meet the same machine but neither empties the other's CPU cache.
        for start in range(0, len(texts), TURN):
            for text in texts[start : start + TURN]:
                started = time.perf_counter()
                async with cache.responses.step(
                    CALLER, silent_model, revision="1", request=[], question=Question(text, "faq")
                ) as step:
                    ours.append(time.perf_counter() - started)
                    served += step.source is Source.APPROVED
                await cache.flush()
            for text in texts[start : start + TURN]:
                started = time.perf_counter()
                np.argmax(rows @ unit_vectors(embedder, [text])[0])
                bare.append(time.perf_counter() - started)
    print(f"{len(ours):,} lookups, {served / len(ours):.1%} served")
    for name, seconds in ("voicecache", ours), ("embed and cosine", bare):
        median, tail = np.percentile(seconds, [50, 99]) * 1000
        print(f"{name:18} p50 {median:5.2f} ms   p99 {tail:5.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "approved", "calibrate", "queries":
        parser.add_argument(f"--{name}", type=Path, required=True)
    parser.add_argument("--vectors", type=Path)
    parser.add_argument("--lookups", type=int, default=1000)
    with threadpool_limits(1):
        asyncio.run(measure(parser.parse_args()))


if __name__ == "__main__":
    main()
