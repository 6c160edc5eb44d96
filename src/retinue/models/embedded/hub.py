"""Downloads a model from the Hugging Face hub. Its folder appears whole or not at all."""

import re
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path, PurePosixPath

from filelock import FileLock, Timeout

from retinue.errors import InputError, ModelError, needs_extra

with needs_extra("local", "The embedded model"):
    from huggingface_hub import hf_hub_download, list_repo_files
    from huggingface_hub.utils.tqdm import tqdm

PREFERRED_VARIANTS = ("q4_k_m", "q4_0", "q8_0")
_PART_NUMBER = re.compile(r"-\d{5}-of-\d{5}(?=\.gguf$)")


def fetch(repository: str, variant: str | None, folder: Path, builds: str | None = None) -> None:
    """Fill `folder` with a GGUF build from `builds` or the repository, or one made from its safetensors."""
    scratch = folder.with_name(f"{folder.name}.partial")
    downloads, staged = scratch / "downloads", scratch / "staged"
    try:
        with _only_fetcher(folder):
            if any(folder.glob("*.gguf")):
                return
            repository, files = _first_served([builds, repository] if builds else [repository])
            # What an interrupted attempt downloaded is used again; what it made of that is not.
            shutil.rmtree(staged, ignore_errors=True)
            staged.mkdir(parents=True)
            _say(f"Fetching {repository}, once, into {folder.parent}")
            if chosen := choose_gguf(repository, files, variant):
                for path in _download(repository, chosen, downloads):
                    path.rename(staged / path.name)
            else:
                _build(repository, files, downloads, staged / "model.gguf")
            staged.replace(folder)
            shutil.rmtree(scratch)
    except OSError as error:
        raise ModelError(
            f"Cannot keep {repository} in {folder.parent}: {error}. "
            "Make room there, or set RETINUE_CACHE to another folder."
        ) from None


def _first_served(repositories: Sequence[str]) -> tuple[str, list[str]]:
    *preferred, last = repositories
    for repository in preferred:
        with suppress(ModelError), _asking_hub(repository):
            return repository, list_repo_files(repository)
    with _asking_hub(last):
        return last, list_repo_files(last)


def choose_gguf(repository: str, files: Sequence[str], variant: str | None) -> list[str]:
    """The parts of the build whose name holds `variant`, or else of the usual four-bit one."""
    builds: dict[str, list[str]] = {}
    for file in sorted(files, key=len):
        if file.endswith(".gguf") and "mmproj" not in file.lower():
            builds.setdefault(_PART_NUMBER.sub("", file), []).append(file)
    for wanted in [variant.lower()] if variant else [*PREFERRED_VARIANTS, ""]:
        for name, parts in builds.items():
            if wanted in name.lower():
                return parts
    if variant:
        offered = ", ".join(PurePosixPath(name).name for name in builds) or "no GGUF file"
        raise InputError(f"llm.embedded: {repository} has no build '{variant}'. It has {offered}.")
    return []


def _build(repository: str, files: Sequence[str], downloads: Path, target: Path) -> None:
    from retinue.models.embedded.convert import DESCRIPTION_FILES, convert, obstacle

    shards = [file for file in files if re.fullmatch(r"model[\w-]*\.safetensors", file)]
    fault: str | None = "it has neither a GGUF file nor safetensors with a tokenizer.json"
    if shards and set(DESCRIPTION_FILES) <= set(files):
        template = {"chat_template.jinja"} & set(files)
        _download(repository, [*DESCRIPTION_FILES, *template], downloads)
        fault = obstacle(downloads)
    if fault:
        raise InputError(f"llm.embedded: cannot run {repository}: {fault}. Name a GGUF build of it instead.")
    _download(repository, shards, downloads)
    convert(downloads, target, partial(tqdm, desc="Converting", unit="tensor", disable=None))


def _download(repository: str, files: Sequence[str], folder: Path) -> list[Path]:
    with _asking_hub(repository):
        return [Path(hf_hub_download(repository, file, local_dir=folder)) for file in files]


@contextmanager
def _only_fetcher(folder: Path) -> Iterator[None]:
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(f"{folder}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        _say("Waiting for another process that is fetching the same model")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def _asking_hub(repository: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub client's failures share no base class.
        cause = str(error).strip().partition("\n")[0] or type(error).__name__
        raise ModelError(
            f"Cannot download {repository}: {cause.rstrip('.')}. Check the name, the network and the free "
            "disk space (a gated model also needs HF_TOKEN), or set llm.embedded to a GGUF file."
        ) from None


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
