"""Runs a BERT encoder with NumPy, for embedding models that are published without ONNX weights."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from retinue.errors import InputError, needs_extra

States = NDArray[np.float32]
"""One row per token."""

_WORDS = "embeddings.word_embeddings.weight"
_ATTENTION = ("query", "key", "value")


def is_bert(config_file: Path) -> bool:
    """Whether a model's config.json describes the architecture that `Bert` runs."""
    try:
        config = json.loads(config_file.read_bytes())
        positions = config.get("position_embedding_type", "absolute")
        return (config["model_type"], config["hidden_act"], positions) == ("bert", "gelu", "absolute")
    except (AttributeError, KeyError, ValueError):
        return False


class Bert:
    """Turns tokens into states. Safe to call from several threads."""

    def __init__(self, config_file: Path, weights_file: Path) -> None:
        with needs_extra("search", "Searching by meaning"):
            from safetensors import SafetensorError, safe_open

        try:
            config = json.loads(config_file.read_bytes())
            self._layers, self._heads = config["num_hidden_layers"], config["num_attention_heads"]
            self._epsilon = config["layer_norm_eps"]
            file: Any = safe_open(weights_file, "numpy")
            # The words' table is most of a multilingual model, so its rows stay on disk until used.
            self._words = file.get_slice(_WORDS)
            self._weights: dict[str, States] = {
                name: file.get_tensor(name).astype(np.float32, copy=False)
                for name in set(file.keys()) - {_WORDS}
            }
        except (KeyError, TypeError, ValueError, SafetensorError) as error:
            raise InputError(
                f"Cannot run the embedding model in {weights_file.parent}: {error}. "
                "Name a model that has ONNX weights."
            ) from None

    def __call__(self, texts: list[list[int]]) -> list[States]:
        """The last layer's states for each text's tokens.

        The texts are laid end to end, since reading the weights takes longer than a short text does.
        """
        starts = np.cumsum([len(text) for text in texts[:-1]], dtype=int)
        positions = [position for text in texts for position in range(len(text))]
        states = np.vstack([self._words[token : token + 1] for text in texts for token in text])
        states = states + self._weights["embeddings.position_embeddings.weight"][positions]
        states += self._weights["embeddings.token_type_embeddings.weight"][0]
        states = self._normalise("embeddings", states)
        for layer in (f"encoder.layer.{number}" for number in range(self._layers)):
            parts = (self._linear(f"{layer}.attention.self.{part}", states) for part in _ATTENTION)
            attended = np.vstack(list(map(self._attend, *(np.split(part, starts) for part in parts))))
            states = self._add(f"{layer}.attention.output", attended, states)
            widened = _gelu(self._linear(f"{layer}.intermediate.dense", states))
            states = self._add(f"{layer}.output", widened, states)
        return np.split(states, starts)

    def _attend(self, *parts: States) -> States:
        queries, keys, values = (part.reshape(len(part), self._heads, -1).swapaxes(0, 1) for part in parts)
        logits = queries @ keys.swapaxes(1, 2) / keys.shape[2] ** 0.5
        shares = np.exp(logits - logits.max(axis=2, keepdims=True))
        mixed: States = shares / shares.sum(axis=2, keepdims=True) @ values
        return mixed.swapaxes(0, 1).reshape(parts[0].shape)

    def _add(self, name: str, change: States, states: States) -> States:
        return self._normalise(name, states + self._linear(f"{name}.dense", change))

    def _linear(self, name: str, states: States) -> States:
        return states @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]

    def _normalise(self, name: str, states: States) -> States:
        centred = states - states.mean(axis=1, keepdims=True)
        scaled: States = centred / np.sqrt(np.square(centred).mean(axis=1, keepdims=True) + self._epsilon)
        return scaled * self._weights[f"{name}.LayerNorm.weight"] + self._weights[f"{name}.LayerNorm.bias"]


def _gelu(x: States) -> States:
    """The usual approximation by tanh, since NumPy has no erf."""
    activated: States = 0.5 * x * (1 + np.tanh(0.7978846 * (x + 0.044715 * x * x * x)))
    return activated
