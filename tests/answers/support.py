"""Embedders, files and a way to ask, for the tests of the semantic tier."""

import csv
import functools
import zlib

import numpy as np

from tests.support import SECRET, context
from voicecache import Settings, VoiceCache
from voicecache.answers import Answers, Approved, OnnxEmbedder
from voicecache.caches import Question
from voicecache.ports import Done

real_embedder = functools.cache(OnnxEmbedder)


class WordEmbedder:
    """Counts words. It is instant, and blind to order as a real one nearly is."""

    def __init__(self, revision="words"):
        self.revision = revision
        self.texts = []

    def embed(self, texts):
        self.texts += texts
        vectors = np.zeros((len(texts), 256))
        for vector, text in zip(vectors, texts, strict=True):
            for word in text.split():
                vector[zlib.crc32(word.encode()) % 256] += 1
        return vectors


def write_csv(path, rows):
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("question", "answer"), *rows])
    return path


def approved(path, rows, **changes):
    scope = {"tenant": "acme", "locale": "en-US", "dialogue_state": "faq"}
    return Approved(write_csv(path, rows), **scope | changes)


def open_answers(store="memory://", *, cache=None, **options):
    answers = Answers(**{"embedder": WordEmbedder(), "timeout": 30} | options)
    settings = Settings(lookup_timeout=5, purge_bound=0.05)
    return VoiceCache(
        store, secret=SECRET, answers=answers, **{"settings": settings} | (cache or {})
    )


async def ask(cache, text, caller=None, *, state="faq", reply=None, **options):
    """The step, and what it yielded. The model answers "re: QUESTION" unless given a `reply`."""

    async def model():
        for item in reply or [f"re: {text}"]:
            yield item
        yield Done()

    options = {"revision": "m1", "request": ["be brief"]} | options
    question = Question(text, state)
    async with cache.responses.step(
        caller or context(), model, question=question, **options
    ) as step:
        items = [item async for item in step]
    await cache.flush()
    return step, items


async def source(cache, text, caller=None, **options):
    return (await ask(cache, text, caller, **options))[0].source
