"""Differences between JSON values, so that a large value that changes a little is stored once."""

from collections.abc import Iterable, Iterator
from typing import Any

Edit = list[Any]
"""[action, path, value], where the action is `set`, `append` or `remove`."""

SMALL_BYTES = 1000
"""A value up to this size is stored whole, which is easier to read."""


def edits_between(old: Any, new: Any, path: tuple[str | int, ...] = ()) -> Iterator[Edit]:
    if type(old) is type(new) and old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        yield from (["remove", [*path, key], None] for key in old if key not in new)
        for key, value in new.items():
            yield from edits_between(old.get(key, ...), value, (*path, key))
    elif isinstance(old, str | list) and type(new) is type(old) and new[: len(old)] == old:
        yield ["append", list(path), new[len(old) :]]
    elif isinstance(old, list) and isinstance(new, list) and len(new) >= len(old):
        for index, item in enumerate(old):
            yield from edits_between(item, new[index], (*path, index))
        yield from edits_between(new[: len(old)], new, path)
    else:
        yield ["set", list(path), new]


def edited(values: dict[str, Any], edits: Iterable[Edit]) -> dict[str, Any]:
    """A copy with the edits made. Where one no longer fits the value, it takes that value's place."""
    for action, path, value in edits:
        values = _edited(values, action, path, value)
    return values


def _edited(old: Any, action: str, path: list[Any], value: Any) -> Any:
    if not path:
        return old + value if action == "append" and type(old) is type(value) else value
    key, *rest = path
    if isinstance(key, int):
        items = old if isinstance(old, list) else []
        item = items[key] if key < len(items) else None
        return [*items[:key], _edited(item, action, rest, value), *items[key + 1 :]]
    entries = old if isinstance(old, dict) else {}
    if action == "remove" and not rest:
        return {name: entry for name, entry in entries.items() if name != key}
    return entries | {key: _edited(entries.get(key), action, rest, value)}
