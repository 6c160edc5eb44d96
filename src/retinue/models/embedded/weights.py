"""Finds the GGUF file that `llm.embedded` names, fetching it into the user's cache the first time."""

import re
from pathlib import Path

from retinue.errors import InputError
from retinue.models.cache import cache_folder

DEFAULT_MODEL = "HuggingFaceTB/SmolLM3-3B"

OFFICIAL_BUILDS = {
    DEFAULT_MODEL: "ggml-org/SmolLM3-3B-GGUF",
    "HuggingFaceTB/SmolLM2-1.7B-Instruct": "HuggingFaceTB/SmolLM2-1.7B-Instruct-GGUF",
}
"""GGUF builds that a model's publisher names. They are a third of the download, but mirrors may lack them."""

_HUB_NAME = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?::(\w[\w.-]*))?", re.ASCII)


def find_weights(name: str) -> Path:
    """`name` is a file, or OWNER/REPOSITORY with an optional :VARIANT. Once fetched, it needs no network."""
    path = Path(name).expanduser()
    if path.is_file():
        return _checked(path)
    on_hub = _HUB_NAME.fullmatch(name)
    if not on_hub or (path.suffix.lower() == ".gguf" and not on_hub[2]):
        raise InputError(
            f"llm.embedded: there is no file {name}. Name a GGUF file, or a hub repository as OWNER/NAME."
        )
    folder = cache_folder() / "models-v1" / name.replace("/", "--").replace(":", "--")
    if not any(folder.glob("*.gguf")):
        from retinue.models.embedded.hub import fetch

        fetch(on_hub[1], on_hub[2], folder, OFFICIAL_BUILDS.get(on_hub[1]))
    return min(folder.glob("*.gguf"))  # Given the first part of a split model, llama.cpp finds the rest.


def _checked(path: Path) -> Path:
    with path.open("rb") as file:
        if file.read(4) != b"GGUF":
            raise InputError(f"llm.embedded: {path} is not a GGUF file. Name one, or a hub repository.")
    return path.resolve()
