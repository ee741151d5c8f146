"""Plays audio with the system's own program."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from voicecache._model.errors import InputError

PLAYERS = (
    ("afplay",),
    ("paplay",),
    ("pw-play",),
    ("aplay", "-q"),
    ("ffplay", "-nodisp", "-autoexit", "-loglevel", "error"),
)


def play_wav(wav: bytes) -> None:
    if sys.platform == "win32":
        import winsound

        winsound.PlaySound(wav, winsound.SND_MEMORY)
        return
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "phrase.wav")
        file.write_bytes(wav)
        for player in PLAYERS:
            if shutil.which(player[0]) and not subprocess.run([*player, file]).returncode:
                return
    names = ", ".join(player[0] for player in PLAYERS)
    raise InputError(f"no player works here ({names}): save the phrase with --out FILE")
