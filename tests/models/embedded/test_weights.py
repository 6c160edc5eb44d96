import json
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import pytest

from retinue.errors import InputError, ModelError
from retinue.models.embedded.weights import DEFAULT_MODEL, find_weights
from tests.support import needs

needs(find_spec("gguf"), "the `local` extra")

import gguf  # noqa: E402
import numpy as np  # noqa: E402
from safetensors.numpy import save  # noqa: E402

from retinue.models.embedded import hub  # noqa: E402

QUERY = np.repeat(np.arange(1, 33, dtype=np.float32), 32).reshape(32, 32)
CONFIG = {
    "model_type": "llama", "vocab_size": 4, "hidden_size": 32, "intermediate_size": 32,
    "num_hidden_layers": 1, "num_attention_heads": 8, "max_position_embeddings": 64, "rms_norm_eps": 1e-5,
}  # fmt: skip
TOKENIZER = {
    "pre_tokenizer": {"type": "ByteLevel"},
    "model": {"vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]},
    "added_tokens": [{"id": 3, "content": "<end>", "special": True}],
}
LLAMA = {
    "config.json": json.dumps(CONFIG).encode(),
    "tokenizer.json": json.dumps(TOKENIZER).encode(),
    "tokenizer_config.json": b'{"eos_token": "<end>", "chat_template": "T"}',
    "model.safetensors": save({"model.layers.0.self_attn.q_proj.weight": QUERY}),
}


class Hub:
    def __init__(self, cache):
        self.cache, self.files, self.downloaded = cache, {}, []

    def download(self, repository, file, local_dir):
        if isinstance(content := self.files[file], Exception):
            raise content
        self.downloaded.append(file)
        (local_dir / file).parent.mkdir(parents=True, exist_ok=True)
        (local_dir / file).write_bytes(content)
        return local_dir / file


@pytest.fixture
def fake(monkeypatch, tmp_path):
    fake = Hub(tmp_path / "cache")
    monkeypatch.setenv("RETINUE_CACHE", str(fake.cache))
    monkeypatch.setattr(hub, "list_repo_files", lambda repository: list(fake.files))
    monkeypatch.setattr(hub, "hf_hub_download", fake.download)
    return fake


def test_safetensors_become_a_gguf_file_and_are_not_kept(fake):
    fake.files = LLAMA
    path = find_weights("maker/tiny")
    assert path == fake.cache / "models-v1/maker--tiny/model.gguf"
    assert not list(fake.cache.rglob("*.safetensors"))
    model = gguf.GGUFReader(path)
    assert model.fields["tokenizer.ggml.eos_token_id"].contents() == 3
    assert model.fields["tokenizer.chat_template"].contents() == "T"
    [tensor] = model.tensors
    rows = gguf.dequantize(tensor.data, tensor.tensor_type)[:8, 0]
    assert (tensor.name, rows.round().tolist()) == ("blk.0.attn_q.weight", [1, 3, 2, 4, 5, 7, 6, 8])


@pytest.mark.parametrize("is_served", [True, False])
def test_the_official_build_is_fetched_where_it_is_served_and_made_where_not(fake, monkeypatch, is_served):
    def listed(repository):
        if repository.endswith("-GGUF") and not is_served:
            raise PermissionError("403")
        return ["m-Q4_K_M.gguf"] if repository.endswith("-GGUF") else list(LLAMA)

    fake.files = LLAMA | {"m-Q4_K_M.gguf": b"GGUF"}
    monkeypatch.setattr(hub, "list_repo_files", listed)
    assert find_weights(DEFAULT_MODEL).name == ("m-Q4_K_M.gguf" if is_served else "model.gguf")


def test_many_callers_at_once_fetch_it_once(fake):
    fake.files = {"m.Q4_K_M.gguf": b"GGUF"}
    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(find_weights, ["maker/m"] * 8))) == 1
    assert fake.downloaded == ["m.Q4_K_M.gguf"]


def test_a_broken_download_leaves_no_model_and_the_next_attempt_works(fake):
    first, second = "q4/m-00001-of-00002.gguf", "q4/m-00002-of-00002.gguf"
    fake.files = {first: b"GGUF", second: ConnectionError("reset by peer")}
    with pytest.raises(ModelError, match="Cannot download maker/m: reset by peer"):
        find_weights("maker/m")
    fake.files[second] = b"GGUF"
    path = find_weights("maker/m")
    assert (path.name, len(list(path.parent.iterdir()))) == (Path(first).name, 2)


@pytest.mark.parametrize(
    ("name", "file"), [("maker/m", "m-Q4_K_M.gguf"), ("maker/m:f16", "large-m-F16.gguf")]
)
def test_the_four_bit_build_is_taken_unless_another_is_named(fake, name, file):
    fake.files = dict.fromkeys(
        ["mmproj-F16.gguf", "large-m-F16.gguf", "m-Q2_K.gguf", "m-Q4_K_M.gguf"], b"GGUF"
    )
    assert find_weights(name).name == file


@pytest.mark.parametrize(
    ("name", "files", "fault"),
    [
        ("models/gone.gguf", {}, "there is no file"),
        ("../a/b", {}, "there is no file"),
        (__file__, {}, "not a GGUF file"),
        ("maker/m:q9", {"m-q4.gguf": b""}, "has no build 'q9'. It has m-q4.gguf"),
        ("maker/m", {"README.md": b""}, "neither a GGUF file nor safetensors"),
        ("maker/m", LLAMA | {"config.json": b'{"model_type": "gpt2"}'}, "gpt2, not llama"),
    ],
)
def test_what_cannot_run_is_refused_before_any_weights_are_fetched(fake, name, files, fault):
    fake.files = files
    with pytest.raises(InputError, match=fault):
        find_weights(name)
    assert all(file.endswith(".json") for file in fake.downloaded)
