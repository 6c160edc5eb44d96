"""Tells which of a team's values are secret."""

import os
import re
from collections.abc import Iterator
from urllib.parse import unquote

from retinue.config.faults import Keys
from retinue.config.shapes import SECRET_NAME
from retinue.config.tree import Node
from retinue.config.variables import PLACEHOLDER, REFERENCE

MIN_REDACTED_LENGTH = 8
"""Redacting anything shorter would damage ordinary text."""

_PLACEHOLDERS = {
    *("", "none", "empty", "dummy", "unused", "not-needed", "not_needed", "not-required", "no-key"),
    *("sk-no-key-required", "placeholder", "lm-studio", "ollama", "bearer", "basic", "token"),
}
_IN_ADDRESS = re.compile(
    r"://[^/\s:@]*:([^\s]+)@|://([^/\s:@]{16,})@|(?:key|secret|password|token|sig|signature)=([^&\s]+)", re.I
)
_LOOKS_GENERATED = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=-][\w+=.-]{15,}")


def find_secrets(team: Node) -> tuple[dict[Node, Keys], frozenset[str]]:
    """The values whose written text holds a secret, and the strings to redact from what a run records."""
    written: dict[Node, Keys] = {}
    values: set[str] = set()
    for keys, node, name in _candidates(team):
        values.update(_secret_values(node, name))
        if _spells_out_a_secret(node, name):
            written[node] = keys
    return written, frozenset(filter(is_worth_redacting, values))


def is_worth_redacting(value: str) -> bool:
    return len(value) >= MIN_REDACTED_LENGTH and value.lower() not in _PLACEHOLDERS


def looks_generated(value: str) -> bool:
    return _LOOKS_GENERATED.fullmatch(value) is not None


def _candidates(team: Node) -> Iterator[tuple[Keys, Node, str]]:
    """Each text, with the name it goes by: its key or, among a command's arguments, the one before."""
    previous = ""
    for keys, node in team.walk():
        if isinstance(node.value, str) and not node.shape.is_path and not node.shape.is_code:
            is_argument = keys[-2:-1] == ("args",)
            name = "credentials" if keys[-2:-1] == ("credentials",) else str(keys[-1])
            yield keys, node, f"args {previous}" if is_argument else name
        previous = node.value if isinstance(node.value, str) and node.value.startswith("-") else ""


def _is_secret_whole(node: Node, name: str) -> bool:
    # A workflow's `arguments: {key: "{{ item }}"}` holds no secret.
    is_named_freely = (node.shape.is_free and "{{" not in node.value) or name.startswith("args ")
    return node.shape.is_secret or (is_named_freely and bool(SECRET_NAME.search(name)))


def _is_address(node: Node, name: str) -> bool:
    return name.endswith("url") or name.startswith("args ") or bool(re.match(r"[\w+]+://\S+$", node.value))


def _parts_of_address(address: str) -> list[str]:
    return [part for found in _IN_ADDRESS.findall(address[:8192]) for part in found if part]


def _spells_out_a_secret(node: Node, name: str) -> bool:
    text = node.text or ""
    if not node.is_literal:
        text = REFERENCE.sub(lambda found: found[0] if found["escape"] else found["default"] or "", text)
    if _is_secret_whole(node, name):
        return PLACEHOLDER.sub("", text).strip().lower() not in _PLACEHOLDERS
    return _is_address(node, name) and bool(_parts_of_address(text))


def _secret_values(node: Node, name: str) -> Iterator[str]:
    if _is_secret_whole(node, name):
        # `env` and `headers` also hold plain settings, such as a log level or a content type.
        credential = re.sub(
            r"(?i)^(?:bearer|basic|token) +", "", PLACEHOLDER.sub("", node.value).lstrip()
        ).strip()
        if SECRET_NAME.search(name) or looks_generated(credential):
            yield credential
    if _is_address(node, name):
        for part in _parts_of_address(node.value):
            yield from (part, unquote(part))
    for found in REFERENCE.finditer("" if node.is_literal else node.text or ""):
        if not found["escape"] and SECRET_NAME.search(found["name"]):
            yield os.environ.get(found["name"], "")
