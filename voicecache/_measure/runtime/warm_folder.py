"""A warm-up on disk: its store, and what a later run needs to go on hitting it."""

import hashlib
import json
import secrets
import shutil
import socket
import time
from dataclasses import asdict, dataclass
from pathlib import Path

from voicecache import InputError
from voicecache._emulators import wire
from voicecache._measure.runtime.experiment import Experiment


@dataclass(slots=True, kw_only=True)
class _Notes:
    #: A digest of the runtime and the warm calls.
    calls: str
    #: The vendors' address is part of the cache's keys, so every call must find them there.
    port: int
    secret: str
    #: The Unix time at which the last warm call ended.
    ended: float


class WarmFolder:
    """A folder that holds a finished warm-up of the same calls is used as it is."""

    def __init__(self, path: Path, experiment: Experiment) -> None:
        self.store = path / "store"
        self._file = path / "warm-up.json"
        warm = experiment.dialogues[: experiment.warm_calls]
        said = [(it.subject, [turn.reply for turn in it.turns]) for it in warm]
        calls = hashlib.sha256(json.dumps([experiment.runtime, said]).encode()).hexdigest()
        self.finished = self._file.exists()
        if self.finished:
            self.notes = self._read()
            if self.notes.calls != calls:
                raise InputError(f"{path} holds the warm-up of other calls or another runtime")
            self.listener = socket.create_server(("127.0.0.1", self.notes.port))
        else:
            path.mkdir(mode=0o700, exist_ok=True)
            if any(path.iterdir()):
                raise InputError(f"{path} is not empty, and holds no finished warm-up")
            self.listener = wire.listen()
            port, secret = self.listener.getsockname()[1], secrets.token_urlsafe(32)
            self.notes = _Notes(calls=calls, port=port, secret=secret, ended=time.time())

    def _read(self) -> _Notes:
        try:
            return _Notes(**json.loads(self._file.read_bytes()))
        except (ValueError, TypeError):
            raise InputError(f"{self._file} is damaged; delete its folder") from None

    def finish(self) -> None:
        self._file.touch(mode=0o600)
        self._file.write_text(json.dumps(asdict(self.notes)), encoding="utf-8")

    def copy_store(self, folder: Path) -> None:
        """Measured calls fill a copy, so that no later run has seen them."""
        shutil.copytree(self.store, folder)
