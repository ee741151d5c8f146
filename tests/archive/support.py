"""A store with something of every kind in it, and a way to alter its archive."""

import hashlib
import io
import json
import zipfile

import numpy as np
import soundfile

from tests.answers.support import approved
from tests.guesses.test_habits import hang_up, in_a_call, learn
from tests.stores.support import real_cache, source
from voicecache import Source

OTHER_SECRET = "another synthetic secret, for tests only"
LEARNED, PINNED, RECORDED = "We open at nine.", "Thanks for calling.", "Please hold the line."
PRIVATE = "Your balance is 4417 dollars."
HOURS = [("when do you open", LEARNED), ("when do you close", "=At five, or later.")]
HEARERS = "ann-the-caller", "bob-the-caller", "cyd-the-caller"


def recording(seconds=1.0, hertz=440, format="WAV"):
    file = io.BytesIO()
    tone = 0.3 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * 16000)) / 16000)
    soundfile.write(file, tone, 16000, format=format)
    return file.getvalue()


async def fill(cache):
    for subject in HEARERS:
        await source(cache, LEARNED, subject=subject)
    await source(cache, PRIVATE, subject=HEARERS[0])
    await source(cache, "A rival's greeting.", sharing="tenant", tenant="rival")
    await cache.phrases.pin("acme", PINNED)
    await source(cache, PINNED)
    await cache.phrases.replace("acme", RECORDED, recording=recording())
    await learn(habits := in_a_call(cache), "latte", *HEARERS)
    await learn(habits, "zanzibar", HEARERS[0])
    await hang_up(cache, habits)


async def exported(folder):
    async with real_cache(f"sqlite:///{folder}/source.db") as cache:
        await fill(cache)
        await cache.responses.withdraw("acme", "When do you CLOSE?")
        faq = approved(folder / "faq.csv", HOURS)
        await cache.export_archive("acme", folder / "acme.zip", approved=[faq])
    return folder / "acme.zip"


async def hits(cache, text, **who):
    return await source(cache, text, **{"subject": "a stranger"} | who) is Source.HIT


class Unpacked:
    def __init__(self, path):
        with zipfile.ZipFile(path) as archive:
            self.files = {name: archive.read(name) for name in archive.namelist()}
        self.lines = [json.loads(it) for it in self.files.pop("manifest.jsonl").splitlines()]

    def last(self, kind):
        return [line for line in self.lines if line.get("kind") == kind][-1]

    def swap(self, file, data):
        """Change a file, and its checksum with it."""
        self.files[file["name"]], file["sha256"] = data, hashlib.sha256(data).hexdigest()

    def pack(self, path, *, folder="", method=zipfile.ZIP_DEFLATED, start="", end="\n"):
        manifest = start + "".join(json.dumps(line) + end for line in self.lines)
        with zipfile.ZipFile(path, "w", method) as archive:
            for name, data in ({"manifest.jsonl": manifest} | self.files).items():
                archive.writestr(folder + name, data)
        return path
