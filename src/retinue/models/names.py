"""Tool names, argument names and call ids in forms that every server takes, the same on every request."""

import hashlib
import re
from collections.abc import Sequence
from functools import lru_cache

from retinue.models.base import ToolSpec

_ALPHABET = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
_SIGNS = {"<": "_lt", ">": "_gt", "=": "_eq", "!": "_not"}


class Aliases:
    """A name that a server would refuse is cleaned, and gets a digest too if it would then be another's."""

    def __init__(self, tools: Sequence[ToolSpec]) -> None:
        self._sent: dict[str, str] = {}
        self.renamed = [tool for tool in tools if _cleaned(tool.name) != tool.name]
        if self.renamed:
            taken = {tool.name for tool in tools}
            for name in sorted(tool.name for tool in self.renamed):
                alias = _cleaned(name)
                self._sent[name] = alias = _with_digest(alias, name) if alias in taken else alias
                taken.add(alias)
        self._real = {alias: name for name, alias in self._sent.items()}

    def sent(self, name: str) -> str:
        return self._sent.get(name) or _cleaned(name)

    def real(self, alias: str) -> str:
        return self._real.get(alias, alias)


@lru_cache(maxsize=4096)
def _cleaned(name: str) -> str:
    clean = re.sub(r"[^a-zA-Z0-9_-]", "_", name)
    clean = clean if re.match(r"[a-zA-Z_]|$", clean) else f"_{clean}"  # Gemini's rule
    return clean if 0 < len(clean) <= 64 and name.isascii() else _with_digest(clean, name)


def argument_aliases(names: set[str], characters: str) -> dict[str, str]:
    """An alias for each name that is too long or has other characters than these, and none that is taken."""
    aliases, taken = {}, set(names)
    for name in sorted(names):
        if not re.fullmatch(f"[a-zA-Z_][{characters}]{{0,63}}", name):
            # `StartTime<` and `StartTime>` must stay apart in a way that a model can read.
            clean = re.sub(f"[^{characters}]", lambda sign: _SIGNS.get(sign[0], "_"), name).strip("_")
            clean = clean if re.match(r"[a-zA-Z]", clean) else f"_{clean}"
            is_usable = clean not in taken and len(clean) <= 64 and name.isascii()
            aliases[name] = clean if is_usable else _with_digest(clean, name)
            taken.add(aliases[name])
    return aliases


def _with_digest(clean: str, name: str) -> str:
    return f"{clean[:54]}_{digest(name)}"


def call_id(written: str, *, short: bool) -> str:
    """OpenAI takes at most 40 characters, Anthropic only these characters, and Mistral exactly nine."""
    fits = re.fullmatch(r"[a-zA-Z0-9]{9}" if short else r"[a-zA-Z0-9_-]{1,40}", written)
    return written if fits else digest(written)


def digest(text: str) -> str:
    """Nine letters and digits: 53 bits, too many for two in one history to meet."""
    number = int.from_bytes(hashlib.blake2b(text.encode(errors="replace"), digest_size=8).digest())
    return "".join(_ALPHABET[number // 62**place % 62] for place in range(9))
