"""Keeps the model's state after a long fixed prompt on disk, so that the next process need not read it.

It only saves time. The server compares a state with each prompt, token by token, before it uses any of it.
"""

import hashlib
import json
import secrets
from contextlib import suppress
from pathlib import Path
from typing import Any

import aiohttp

from retinue.models.embedded.server import SLOTS, Server

MAX_KEPT = 8


class DiskPromptCache:
    def __init__(self, server: Server) -> None:
        self._server = server
        self._folder = server.states

    async def load(self, prompt: str) -> Any:
        """Put the model where it was after this prompt, and return the note saved with that, or None."""
        state, loaded = self._state(prompt), self._server.loaded
        if state not in loaded:  # From then on, the server's own cache has it.
            try:
                note = json.loads(state.with_suffix(".json").read_bytes())
                await self._slot(len(loaded) % SLOTS, "restore", state)
                state.touch()
            except (OSError, ValueError, aiohttp.ClientError):
                return None
            loaded[state] = note
        return loaded[state]

    async def save(self, prompt: str, note: Any) -> None:
        """Have the model read the prompt, unless it just has, and keep its state."""
        state, draft = self._state(prompt), self._folder / f"{secrets.token_hex()}.state"
        self._server.loaded[state] = note
        with suppress(OSError, aiohttp.ClientError):
            read = await self._server.request("POST", "/completion", {"prompt": prompt, "n_predict": 1})
            try:
                # Another length means that another run's request came between, which must not be kept.
                if (await self._slot(read["id_slot"], "save", draft))["n_saved"] == read["tokens_evaluated"]:
                    draft.replace(state)
                    state.with_suffix(".json").write_text(json.dumps(note), encoding="utf-8")
            finally:
                draft.unlink(missing_ok=True)
            self._drop_the_oldest()

    def _state(self, prompt: str) -> Path:
        digest = hashlib.sha256(json.dumps([self._server.build, prompt]).encode())
        return self._folder / f"{digest.hexdigest()}.state"

    async def _slot(self, slot: int, action: str, state: Path) -> Any:
        return await self._server.request("POST", f"/slots/{slot}?action={action}", {"filename": state.name})

    def _drop_the_oldest(self) -> None:
        for state in sorted(self._folder.glob("*.state"), key=lambda path: path.stat().st_mtime)[:-MAX_KEPT]:
            state.with_suffix(".json").unlink(missing_ok=True)
            state.unlink()
