"""Turns texts into vectors with a small model, and remembers them on disk by content."""

import hashlib
import sqlite3
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import cache, cached_property
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retinue.errors import InputError, needs_extra
from retinue.models.bert import Bert, States, is_bert
from retinue.models.cache import cache_folder

Vectors = NDArray[np.float32]
"""One row of length 1 per text, so that a dot product is a cosine."""

DEFAULT_MODEL = "Xenova/all-MiniLM-L6-v2"
MULTILINGUAL_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
MAX_TOKENS = 128
_ONNX_FILES = ("onnx/model_quantized.onnx", "onnx/model.onnx", "model.onnx")
_SAVE_EVERY = 200
_BATCH = 16

_Encoder = Callable[[list[list[int]]], list[States]]


def embeddings_installed() -> bool:
    return all(find_spec(package) for package in ("onnxruntime", "tokenizers", "huggingface_hub"))


@cache
def open_embedder(model: str = DEFAULT_MODEL) -> "Embedder":
    """The process's one embedder for a model. Nothing is loaded until a text needs it."""
    return Embedder(model, cache_folder() / "embeddings-v1.db")


class Embedder:
    """`model` is a Hugging Face name or a folder: a mean-pooled model in ONNX, or a BERT in safetensors.

    Its methods block, and are safe to call from several threads.
    """

    def __init__(self, model: str, cache_file: Path) -> None:
        self.model = model
        self._cache_file = cache_file

    def embed(self, texts: Sequence[str]) -> Vectors:
        """Compute vectors and store nothing: for queries, which are private and seldom repeat."""
        batches = (texts[start : start + _BATCH] for start in range(0, len(texts), _BATCH))
        states = (each for batch in batches for each in self._encoder(list(map(self._tokens, batch))))
        means = [each.mean(axis=0) for each in states]
        return np.array([mean / np.linalg.norm(mean) for mean in means], dtype=np.float32)

    def embed_cached(self, texts: Sequence[str]) -> Vectors:
        """Compute only the vectors of texts that this model has not seen before."""
        keys = {text: hashlib.sha256(f"{self._identity}\0{text}".encode()).digest() for text in texts}
        with closing(self._open_cache()) as stored:
            found = {
                text: row[0]
                for text, key in keys.items()
                if (row := stored.execute("SELECT vector FROM vectors WHERE key = ?", (key,)).fetchone())
            }
            missing = iter([text for text in keys if text not in found])
            while batch := list(islice(missing, _SAVE_EVERY)):
                found |= zip(batch, map(np.ndarray.tobytes, self.embed(batch).astype("<f2")), strict=True)
                # A cache that is full or read-only costs time, never the result.
                with suppress(sqlite3.OperationalError), stored:
                    rows = [(keys[text], found[text]) for text in batch]
                    stored.executemany("INSERT OR IGNORE INTO vectors VALUES (?, ?)", rows)
        return np.array([np.frombuffer(found[text], "<f2") for text in texts], dtype=np.float32)

    def count_tokens(self, text: str) -> int:
        """How many tokens the model splits a text into, without those that mark its start and end."""
        return len(self._tokens(text)) - len(self._tokens(""))

    def _tokens(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text.encode(errors="replace").decode()).ids)

    @cached_property
    def _tokenizer(self) -> Any:
        with needs_extra("search", "Searching by meaning"):
            from tokenizers import Tokenizer, Truncation

        tokenizer = Tokenizer.from_file(str(self._find("tokenizer.json")))
        tokenizer.padding = None
        tokenizer.truncation = Truncation(MAX_TOKENS)
        return tokenizer.compile()

    @cached_property
    def _encoder(self) -> _Encoder:
        if self._weights.suffix == ".onnx":
            return _onnx_encoder(self._weights)
        return Bert(self._find("config.json"), self._weights)

    @cached_property
    def _weights(self) -> Path:
        found = self._find(*_ONNX_FILES, "model.safetensors")
        # Another program may have downloaded the safetensors of a model that runs only as ONNX.
        if found.suffix == ".onnx" or is_bert(self._find("config.json")):
            return found
        return self._find(*_ONNX_FILES)

    @cached_property
    def _identity(self) -> str:
        """Changes when the weights do, so that vectors of two models never mix."""
        weights = self._weights.resolve()
        return f"{weights}:{weights.stat().st_size}"

    def _find(self, *names: str) -> Path:
        """The first of these files that the model has. The network is asked only if the disk has none."""
        if Path(self.model).is_dir():
            for name in names:
                if (path := Path(self.model, name)).is_file():
                    return path
            raise InputError(f"The embedding model in {self.model} has no {' or '.join(names)}.")
        with needs_extra("search", "Searching by meaning"):
            from huggingface_hub import hf_hub_download

        cause: Exception | None = None
        for on_disk in (True, False):
            for name in names:
                try:
                    return Path(hf_hub_download(self.model, name, local_files_only=on_disk))
                except Exception as error:  # The hub client's failures share no base class.
                    cause = error
        reason = str(cause).strip().partition("\n")[0]
        raise InputError(
            f"Cannot get {names[0]} of the embedding model '{self.model}': {reason} "
            "Name a Hugging Face model that has ONNX weights, or a folder that holds one."
        )

    def _open_cache(self) -> sqlite3.Connection:
        table = "CREATE TABLE IF NOT EXISTS vectors (key BLOB PRIMARY KEY, vector BLOB)"
        try:
            self._cache_file.parent.mkdir(parents=True, exist_ok=True)
            return sqlite3.connect(self._cache_file, timeout=30).execute(table).connection
        except (OSError, sqlite3.DatabaseError):
            return sqlite3.connect(":memory:").execute(table).connection


def _onnx_encoder(weights: Path) -> _Encoder:
    with needs_extra("search", "Searching by meaning"):
        import onnxruntime  # type: ignore[import-untyped]

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Texts are short: more threads spin for longer than they work.
    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(str(weights), options, ["CPUExecutionProvider"])

    def encode(tokens: list[int]) -> States:
        ids = np.array([tokens], dtype=np.int64)
        feed = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        states: States = session.run(None, {each.name: feed[each.name] for each in session.get_inputs()})[0][
            0
        ]
        return states

    # One text at a time: a quantized model scales by batch, so neighbours would change the result.
    return lambda texts: [encode(tokens) for tokens in texts]
