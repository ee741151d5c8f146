"""Keeps eight processes at work on one SQLite file, kills them at random, and prints their events.

They are forked from here, because starting an interpreter for each would take most of the time.
"""

import asyncio
import multiprocessing
import os
import random
import sys
import time

from tests.stores.support import real_cache, step

WORKERS = 8
KILLS = 32


def report(event):
    if event.name in ("lookup", "store"):
        os.write(1, f"{event.outcome}\n".encode())


async def work(url, seed, working):
    chance = random.Random(seed)
    settings = {"memory_bytes": 0, "store_bytes": 1_500_000, "lookup_timeout": 60}
    async with real_cache(url, secret=None, on_event=report, **settings) as cache:
        for _ in range(100_000):  # it ends by itself should nobody kill it
            number = chance.randrange(60)
            reply = f"Reply {number}. " * 4000
            assert (await step(cache, reply, request=[number]))[1] == reply
            working.release()
            await asyncio.sleep(0.004)


def main(url):
    fork, chance = multiprocessing.get_context("fork"), random.Random(0)
    working = fork.Semaphore(0)

    def start():
        seed = chance.random()
        worker = fork.Process(target=lambda: asyncio.run(work(url, seed, working)), daemon=True)
        worker.start()
        return worker

    workers = [start() for _ in range(WORKERS)]
    try:
        for _ in range(KILLS):
            for _ in range(10):
                assert working.acquire(timeout=60)
            time.sleep(chance.random() / 100)
            victim = workers.pop(chance.randrange(WORKERS))
            assert victim.is_alive()
            victim.kill()
            victim.join()
            os.write(1, b"killed\n")
            workers.append(start())
    finally:
        for worker in workers:
            worker.kill()


if __name__ == "__main__":
    main(sys.argv[1])
