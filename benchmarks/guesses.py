"""What guessing costs: CPU for each partial transcript and each turn, and a tenant's memory.

The callers are made up so that every table is full, and each word continues many known phrases.
"""

import argparse
import hmac
import random
import statistics
import time
import tracemalloc
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from voicecache._guesses.budget import MAX_CREDIT
from voicecache._guesses.choice import Chooser
from voicecache._guesses.guesser import Guesser
from voicecache._guesses.phrases import Speaker
from voicecache._guesses.words import Wording, Words

VOCABULARY = [f"word{number}" for number in range(60)]
WORDING = Wording("en", {}, {})


def digest(phrase: Words) -> str:
    return hmac.digest(b"secret", repr(phrase).encode(), "sha256").hex()[:12]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=1000)
    turns, chance, guesser = parser.parse_args().turns, random.Random(1), Guesser()
    spent: defaultdict[str, list[float]] = defaultdict(list)

    @contextmanager
    def timed(name: str) -> Iterator[None]:
        started = time.thread_time()
        yield
        spent[name].append(1000 * (time.thread_time() - started))

    def sentence() -> list[str]:
        return chance.choices(VOCABULARY, k=chance.randint(2, 16))

    def someone() -> Speaker:
        return Speaker(chance.randbytes(5).hex(), 3, digest)

    for _ in range(4000):
        words = tuple(sentence())
        for _ in range(chance.choice((1, 3))):
            guesser.phrases.add(words, someone(), plain=False)
    for _ in range(turns):
        said, spoken, chooser = " ".join(sentence() + sentence()), sentence(), Chooser(WORDING)
        with timed("guessing before the caller speaks"):
            chooser.follow(said, "yes")
            chooser.choose(guesser, MAX_CREDIT)
        for count in range(1, len(spoken)):
            with timed("guessing from a partial transcript"):
                chooser.hear(" ".join(spoken[:count]), final=False)
                chooser.choose(guesser, MAX_CREDIT)
        with timed("learning a turn"):
            guesser.learn(chooser.lesson(" ".join(spoken)), someone())
    for _ in range(20):
        with timed("encoding, once for each batch"):
            stored = guesser.to_bytes()
        with timed("decoding, when a process needs it"):
            Guesser.from_bytes(stored)
    for name, times in spent.items():
        p99 = statistics.quantiles(times, n=100, method="inclusive")[-1]
        print(f"{name}: median {statistics.median(times):.2f} ms of CPU, p99 {p99:.2f} ms")
    tracemalloc.start()
    held = Guesser.from_bytes(stored)
    print(f"known phrases: {len(list(held.phrases)):,}")
    print(f"in memory: {tracemalloc.get_traced_memory()[0] / 1e6:.1f} MB")
    print(f"in the store: {len(stored) / 1e6:.2f} MB")


if __name__ == "__main__":
    main()
