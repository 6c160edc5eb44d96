"""Starts llama.cpp's server for a model, once per process, whichever thread or event loop asks first."""

import asyncio
import atexit
import json
import os
import secrets
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import aiohttp

from retinue.errors import ModelError, needs_extra
from retinue.models.cache import cache_folder
from retinue.models.embedded.cores import usable_cores
from retinue.models.embedded.weights import find_weights
from retinue.net import http

SLOTS = 2
"""How many requests it works on at once. Each has a window of its own."""

# By default OpenMP's threads spin for milliseconds while they wait for each other, which makes the
# model several times slower as soon as anything else wants a core.
_BRIEF_SPINNING = {"GOMP_SPINCOUNT": "1000"}


@dataclass
class Server:
    url: str
    key: str = field(repr=False)
    process: "subprocess.Popen[str]"
    build: str
    """Changes with the weights and with llama.cpp."""
    states: Path
    """The folder where it can save its state."""
    loaded: dict[Path, Any] = field(default_factory=dict)
    """The saved states that it has been through, with their notes."""
    announced: bool = False
    """Whether the user has been told how it calls tools."""

    async def request(self, method: str, path: str, body: Any = None) -> Any:
        headers = {"authorization": f"Bearer {self.key}"}
        send = (await http()).request(
            method,
            self.url + path,
            json=body,
            headers=headers,
            raise_for_status=True,
            timeout=aiohttp.ClientTimeout(),
        )
        async with send as response:
            return await response.json()


_servers: dict[tuple[str, int], Future[Server]] = {}
_lock = threading.Lock()


async def running_server(model: str, window: int) -> Server:
    """The model's server. One that failed to start, or has died since, is started again."""
    with _lock:
        starting = _servers.get((model, window))
        if starting is None or _is_gone(starting):
            starting = _servers[model, window] = Future()
            starting.set_running_or_notify_cancel()  # One caller's cancellation must not reach the others.
            # A daemon, unlike the loop's executor, lets Ctrl-C end the program during a download.
            threading.Thread(target=_start_into, args=(starting, model, window), daemon=True).start()
    return await asyncio.wrap_future(starting)


def _is_gone(starting: Future[Server]) -> bool:
    if not starting.done():
        return False
    return starting.exception() is not None or starting.result().process.poll() is not None


def _start_into(starting: Future[Server], model: str, window: int) -> None:
    try:
        starting.set_result(_start(model, window))
    except Exception as error:
        starting.set_exception(error)


def _start(model: str, window: int) -> Server:
    with needs_extra("local", "The embedded model, which runs when a team has no `llm`,"):
        if not find_spec("xllamacpp"):
            raise ModuleNotFoundError(name="xllamacpp")
    path, key = find_weights(model), secrets.token_urlsafe()
    build = f"{path} {path.stat().st_mtime_ns} {version('xllamacpp')}"
    states = cache_folder() / "prompts-v1"
    with suppress(OSError):  # A cache that cannot be written only costs time.
        states.mkdir(0o700, parents=True, exist_ok=True)
    settings = {
        "path": str(path),
        "window": window,
        "slots": SLOTS,
        "threads": usable_cores(),
        "key": key,
        "states": str(states),
    }
    with tempfile.TemporaryFile("a+", encoding="utf-8", errors="replace") as log:
        process = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("child.py")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            env=_BRIEF_SPINNING | dict(os.environ),
            start_new_session=True,  # Ctrl-C is for the run to handle.
        )
        atexit.register(_stop, process)
        assert process.stdin and process.stdout
        print(json.dumps(settings), file=process.stdin, flush=True)
        if url := process.stdout.readline().strip():
            return Server(url, key, process, build, states)
        log.seek(0)
        cause = log.readline().strip() or f"it ended with status {process.wait()}"
    raise ModelError(
        f"llama.cpp cannot load {path}: {cause}. If the file is damaged, delete it and fetch it again; "
        "if memory is short, lower llm.context_window or choose a smaller model."
    )


def _stop(process: "subprocess.Popen[str]") -> None:
    with process:
        process.kill()
