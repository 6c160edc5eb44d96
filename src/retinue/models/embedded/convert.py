"""Turns a Llama or SmolLM3 model in safetensors into the quantized GGUF file that llama.cpp runs."""

import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from retinue.errors import InputError, needs_extra

with needs_extra("local", "Converting a model"):
    import gguf
    import ml_dtypes  # noqa: F401  (teaches NumPy the bfloat16 that weights come in)
    import numpy as np
    from safetensors import safe_open

Track = Callable[[Sequence[Any]], Iterable[Any]]
"""Yields the items that it is given, showing progress."""

DESCRIPTION_FILES = ("config.json", "tokenizer.json", "tokenizer_config.json")

ARCHITECTURES = ("llama", "smollm3")
"""Their tensors are alike, and llama.cpp knows each by the name in config.json."""

# llama.cpp has each way of splitting text built in, under a name.
_SPLITTERS = {("Digits", "ByteLevel"): "smollm", ("ByteLevel",): "gpt-2", ("Split", "ByteLevel"): "llama-bpe"}


def obstacle(folder: Path) -> str | None:
    """Why the model that the folder's `DESCRIPTION_FILES` describe cannot be converted, if it cannot."""
    config = _read(folder / "config.json")
    if config.get("model_type") not in ARCHITECTURES:
        return f"its architecture is {config.get('model_type')}, not {' or '.join(ARCHITECTURES)}"
    if config.get("rope_scaling"):
        return "it uses rope scaling"
    if _splitter(_read(folder / "tokenizer.json")) is None:
        return "its tokenizer is not a byte-level BPE"
    return None


def convert(folder: Path, target: Path, track: Track) -> None:
    config = _read(folder / "config.json")
    writer = gguf.GGUFWriter(target, config["model_type"])
    _describe_shape(writer, config)
    _describe_tokenizer(writer, folder, config["vocab_size"])
    _add_weights(writer, folder, config, track)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _read(path: Path) -> Any:
    return json.loads(path.read_text(encoding="utf-8-sig"))


def _splitter(tokenizer: dict[str, Any]) -> str | None:
    splitter = tokenizer.get("pre_tokenizer") or {}
    steps = splitter.get("pretokenizers", [splitter])
    return _SPLITTERS.get(tuple(step.get("type") for step in steps))


def _heads(config: dict[str, Any]) -> tuple[int, int]:
    """For queries, and for keys and values."""
    return config["num_attention_heads"], config.get("num_key_value_heads", config["num_attention_heads"])


def _describe_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    query_heads, key_heads = _heads(config)
    head_size = config.get("head_dim") or config["hidden_size"] // query_heads
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(query_heads)
    writer.add_head_count_kv(key_heads)
    writer.add_key_length(head_size)
    writer.add_value_length(head_size)
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(config.get("rope_parameters", config).get("rope_theta", 10_000))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _describe_tokenizer(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    tokenizer = _read(folder / "tokenizer.json")
    tokens = [(f"[PAD{index}]", gguf.TokenType.UNUSED) for index in range(size)]
    for text, index in tokenizer["model"]["vocab"].items():
        tokens[index] = text, gguf.TokenType.NORMAL
    for added in tokenizer.get("added_tokens", ()):
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = added["content"], kind
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(_splitter(tokenizer) or "")
    writer.add_token_list([text for text, _ in tokens])
    writer.add_token_types([kind for _, kind in tokens])
    gguf.SpecialVocab(folder, load_merges=True).add_to_gguf(writer, quiet=True)


def _add_weights(writer: gguf.GGUFWriter, folder: Path, config: dict[str, Any], track: Track) -> None:
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    shards: list[Any] = [safe_open(path, framework="numpy") for path in sorted(folder.glob("*.safetensors"))]
    tensors = [(shard, key) for shard in shards for key in shard.keys() if not key.endswith(".inv_freq")]  # noqa: SIM118
    query_heads, key_heads = _heads(config)
    for shard, key in track(tensors):
        name = names.get_name(key, try_suffixes=(".weight", ".bias"))
        if name is None:
            raise InputError(f"The tensor {key} is no part of a Llama model. Name a GGUF build instead.")
        weights = shard.get_tensor(key).astype(np.float32)
        if ".attn_q." in name or ".attn_k." in name:
            weights = _interleave_halves(weights, query_heads if ".attn_q." in name else key_heads)
        kind = _precision(name, weights.shape)
        writer.add_tensor(name, gguf.quantize(weights, kind), raw_dtype=kind)


def _interleave_halves(weights: np.ndarray, heads: int) -> np.ndarray:
    """Transformers rotates each head's two halves against each other; llama.cpp rotates neighbours."""
    return weights.reshape(heads, 2, -1, *weights.shape[1:]).swapaxes(1, 2).reshape(weights.shape)


def _precision(name: str, shape: tuple[int, ...]) -> gguf.GGMLQuantizationType:
    """Four bits a weight, except where rounding hurts most or saves little."""
    if len(shape) == 1 or shape[-1] % 32:
        return gguf.GGMLQuantizationType.F32
    if name in ("token_embd.weight", "output.weight"):
        return gguf.GGMLQuantizationType.Q8_0
    return gguf.GGMLQuantizationType.Q4_0
