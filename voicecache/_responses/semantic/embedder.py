"""The embedder port, and its local default."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike, NDArray

from voicecache._io.hub import fetch, silence_telemetry
from voicecache._model.errors import InputError, MissingExtraError, ProviderError

Vectors = NDArray[np.float32]

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256
BATCH = 32
_WEIGHTS = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")


class Embedder(Protocol):
    """Turns texts into vectors whose cosine is higher the closer they are in meaning."""

    @property
    def revision(self) -> str:
        """Changes whenever the same text could get another vector."""

    def embed(self, texts: Sequence[str]) -> ArrayLike:
        """One row per text. It is called on a worker thread, and may block."""


class OnnxEmbedder:
    """A mean-pooled sentence encoder on one CPU thread. Creating it blocks while it loads.

    `model` is a folder, or a Hugging Face repository with `onnx/model_quantized.onnx`. A folder
    may hold `onnx/model.onnx` or `model.onnx` instead. Both need `tokenizer.json`.
    """

    def __init__(self, model: str | os.PathLike[str] = DEFAULT_MODEL) -> None:
        silence_telemetry()
        try:
            import onnxruntime
            from tokenizers import Tokenizer, Truncation
        except ImportError:
            raise MissingExtraError("The semantic tier", "semantic") from None
        vocabulary, weights = _files(model)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = options.inter_op_num_threads = 1
        try:
            tokenizer = Tokenizer.from_file(str(vocabulary))
            self._session = onnxruntime.InferenceSession(
                str(weights), options, providers=["CPUExecutionProvider"]
            )
        except Exception as error:
            raise ProviderError(f"{model}: not a usable ONNX model ({error})") from None
        tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=MAX_TOKENS)
        self._tokenizer = tokenizer.compile()
        self._inputs = [each.name for each in self._session.get_inputs()]
        digest = hashlib.sha256(vocabulary.read_bytes())
        digest.update(weights.read_bytes())
        self.revision = f"onnx-{digest.hexdigest()[:16]}"

    def embed(self, texts: Sequence[str]) -> ArrayLike:
        tokens = [self._tokenizer.encode(text).ids for text in texts]
        # Only texts of one length go together, so that nothing is spent on padding.
        by_length: dict[int, list[int]] = defaultdict(list)
        for at, ids in enumerate(tokens):
            by_length[len(ids)].append(at)
        rows: dict[int, Vectors] = {}
        for places in by_length.values():
            for start in range(0, len(places), BATCH):
                batch = places[start : start + BATCH]
                rows.update(zip(batch, self._run([tokens[at] for at in batch]), strict=True))
        return np.array([rows[at] for at in range(len(texts))])

    def _run(self, tokens: list[list[int]]) -> Vectors:
        ids = np.array(tokens, dtype=np.int64)
        given = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": ids * 0}
        states = self._session.run(None, {name: given[name] for name in self._inputs})[0]
        return np.asarray(states.mean(axis=1) if states.ndim == 3 else states)


def unit_vectors(embedder: Embedder, texts: Sequence[str]) -> Vectors:
    vectors = np.asarray(embedder.embed(texts), dtype=np.float32)
    if vectors.ndim != 2 or len(vectors) != len(texts):
        raise ProviderError("an embedder must return one row per text")
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    if not (np.isfinite(lengths).all() and lengths.all()):
        raise ProviderError("an embedder must return finite vectors that are not zero")
    return np.asarray(vectors / lengths)


def _files(model: str | os.PathLike[str]) -> tuple[Path, Path]:
    folder = Path(model)
    if isinstance(model, str) and not folder.is_dir():
        return fetch(model, "tokenizer.json"), fetch(model, _WEIGHTS[0])
    for name in _WEIGHTS:
        if (folder / name).is_file() and (folder / "tokenizer.json").is_file():
            return folder / "tokenizer.json", folder / name
    raise InputError(f"{folder}: needs tokenizer.json and one of {', '.join(_WEIGHTS)}")
