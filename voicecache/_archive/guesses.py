"""A guesser as a line and a file of weights, and back. Everything here blocks.

Only phrases that enough subjects have said are carried, and nothing of who said them.
"""

import numpy as np

from voicecache._archive.container import Reader, Writer
from voicecache._archive.manifest import GuessesLine
from voicecache._guesses.guesser import MODEL_BYTES, WEIGHTS, Guesser
from voicecache._model.errors import InputError


def write_guesser(archive: Writer, guesser: Guesser) -> None:
    model = np.frombuffer(guesser.model, np.float32).astype("<f4").tobytes()
    line = GuessesLine(
        locale=guesser.locale,
        stride=guesser.stride,
        phrases={" ".join(words): count for words, count in guesser.phrases.counts().items()},
        model=archive.file("guesses", "f32", model),
    )
    archive.add(line)


def read_guesser(archive: Reader, line: GuessesLine) -> Guesser:
    data = archive.read(line.model)
    numbers = np.frombuffer(data if len(data) == MODEL_BYTES else b"", "<f4")
    if not len(numbers) or not np.isfinite(numbers).all() or numbers[WEIGHTS:].min() < 0:
        raise InputError(f"{line.model.name} is not a guesser's weights")
    guesser = Guesser(line.locale)
    guesser.model, guesser.stride = numbers.astype(np.float32).tobytes(), line.stride
    guesser.phrases.adopt({tuple(text.split(" ")): count for text, count in line.phrases.items()})
    return guesser
