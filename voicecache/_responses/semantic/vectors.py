"""Vectors kept on disk between starts, so that only new questions are embedded."""

import hashlib
import os
import uuid
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from voicecache._model.events import logger
from voicecache._model.keys import encode
from voicecache._responses.semantic.embedder import Embedder, Vectors, unit_vectors


class VectorFolder:
    """One `.npz` for each embedder and CSV file. Without a folder, nothing is kept."""

    def __init__(self, embedder: Embedder, folder: str | os.PathLike[str] | None) -> None:
        self._embedder = embedder
        self._folder = folder

    def embed(self, file: Path, texts: Sequence[str]) -> Vectors:
        if self._folder is None:
            return unit_vectors(self._embedder, texts)
        name = _digest((self._embedder.revision, str(file.resolve())))
        path = Path(self._folder, f"{name}.npz")
        known, names = _load(path), [_digest(text) for text in texts]
        new = {name: text for name, text in zip(names, texts, strict=True) if name not in known}
        if new:
            known.update(zip(new, unit_vectors(self._embedder, list(new.values())), strict=True))
        vectors = np.array([known[name] for name in names])
        if new:
            _save(path, names, vectors)
        return vectors


def _digest(value: object) -> str:
    return hashlib.sha256(encode(value)).hexdigest()[:32]


def _load(path: Path) -> dict[str, Vectors]:
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as saved:
            return dict(zip(saved["names"].tolist(), saved["vectors"], strict=True))
    except Exception:  # missing or damaged, which only costs time
        return {}


def _save(path: Path, names: list[str], vectors: Vectors) -> None:
    draft = path.with_name(f"{uuid.uuid4().hex}.npz")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        try:
            np.savez(draft, names=np.array(names), vectors=vectors)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        logger.warning("%s: vectors are not kept: %s", path.parent, error.strerror)
