import json
from pathlib import Path

import pytest

from retinue.errors import InputError
from retinue.models.embedder import Embedder, open_embedder

TEXTS = ["rain", "Get the latest news about a company.", "", "word " * 200]


def test_safetensors_give_the_vectors_of_the_same_model_in_onnx(tmp_path):
    embedder = Embedder("sentence-transformers/all-MiniLM-L6-v2", tmp_path / "cache.db")
    for name in ("config.json", "tokenizer.json", "model.safetensors"):
        (tmp_path / name).symlink_to(embedder._find(name))
    embedder = Embedder(str(tmp_path), tmp_path / "cache.db")
    together = embedder.embed(TEXTS)
    assert (together * open_embedder().embed(TEXTS)).sum(axis=1).min() > 0.95  # The ONNX is quantized.
    assert together[1] == pytest.approx(embedder.embed(TEXTS[1:2])[0], abs=1e-5)


@pytest.mark.parametrize(("kind", "message"), [("mpnet", "has no onnx/"), ("bert", "Cannot run")])
def test_weights_that_cannot_be_run_are_named(tmp_path, kind, message):
    Path(tmp_path, "config.json").write_text(json.dumps({"model_type": kind, "hidden_act": "gelu"}))
    Path(tmp_path, "model.safetensors").write_text("damaged")
    with pytest.raises(InputError, match=message):
        Embedder(str(tmp_path), tmp_path / "cache.db").embed(["rain"])
