"""Prints docs/api.md from the source of the public modules. Run it with `make docs`."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import griffe

INTRODUCTION = """# Python reference

The public names, drawn from the source. [Teams in Python](python.md) shows them in use.
"""
MODULES = ["", ".events", ".testing", ".models", ".plugins", ".services"]
ELSEWHERE = """## Other modules

[`retinue.dialogue`](dialogues.md#python), [`retinue.swarm`](swarm.md) and [`retinue.compat`](compat.md)
have pages of their own.
"""
NOT_EXPORTED = [
    "team.RunKeys",
    "run.core.result.Usage",
    "journal.store.RunSummary",
    "run.flows.rounds.Contribution",
    "run.flows.workflow.steps.Options",
    "run.flows.workflow.steps.RetryOptions",
]
KEYWORDS = {"Agent": "agent", "LLM": "llm", "Team": "team"}
"""Classes whose keywords are the keys of this section of the team file."""


def describe(thing: Any) -> Iterator[str]:
    """A heading and the paragraphs under it, for one exported class, function or value."""
    yield f"### `{thing.name}`"
    if thing.is_function:
        yield signature(thing)
    elif thing.is_attribute:
        yield f"```python\n{thing.name} = {thing.value}\n```"
    yield from explanation(thing)
    if thing.is_class and (tag := thing.keywords.get("tag")):
        yield f"Its `type` is `{ast.literal_eval(tag)}`."
    if thing.name in KEYWORDS:
        yield f"Its keywords are [these keys](reference.md#{KEYWORDS[thing.name]})."
    if thing.is_class and (thing.name == "Team" or thing.name not in KEYWORDS):
        yield from members(thing)


def members(owner: Any) -> Iterator[str]:
    public = [member for name, member in owner.members.items() if not name.startswith("_")]
    constructor = owner.members.get("__init__")
    if constructor and constructor.lineno and not owner.bases and owner.name not in ("Team", "Workflow"):
        yield signature(constructor, owner.name)
    if fields := [member for member in public if member.is_attribute and member.annotation]:
        yield table("Attribute | Type | Meaning", map(field_row, fields))
    for method in (member for member in public if member.is_function):
        yield f"#### `{owner.name}.{method.name}`"
        yield signature(method)
        yield from explanation(method)


def signature(function: Any, name: str = "") -> str:
    text = re.sub(r"\((self|cls)(, )?", "(", function.signature(name=name or None))
    text = text.removesuffix(" -> None") if name else f"{'async ' * ('async' in function.labels)}def {text}"
    text = f"@classmethod\n{text}" if "classmethod" in function.labels else text
    return f"```python\n{text}\n```"


def explanation(thing: Any) -> Iterator[str]:
    for part in thing.docstring.parse("google", warnings=False) if thing.docstring else ():
        if part.kind is griffe.DocstringSectionKind.parameters:
            yield table("Argument | Meaning", ([f"`{each.name}`", each.description] for each in part.value))
        elif part.kind is griffe.DocstringSectionKind.text:
            yield part.value


def field_row(field: Any) -> list[str]:
    return [f"`{field.name}`", f"`{field.annotation}`", field.docstring.value if field.docstring else ""]


def table(header: str, rows: Any) -> str:
    cells = (" | ".join(" ".join(cell.split()).replace("|", "\\|") for cell in row) for row in rows)
    return "\n".join(
        [f"| {header} |", "|---" * len(header.split("|")) + "|", *(f"| {row} |" for row in cells)]
    )


if __name__ == "__main__":
    package = griffe.load("retinue", search_paths=[Path(__file__).parents[1] / "src"], allow_inspection=False)
    links = " · ".join(f"[`retinue{suffix}`](#retinue{suffix[1:]})" for suffix in MODULES)
    paragraphs = [INTRODUCTION.strip(), links]
    for suffix in MODULES:
        module = package[suffix[1:]] if suffix else package
        paragraphs += [f"## `retinue{suffix}`", *explanation(module)]
        for name in module.exports:
            exported = module[str(name)]
            paragraphs += describe(exported.final_target if exported.is_alias else exported)
    paragraphs += ["## Types that need no import", "The signatures above take or return these."]
    paragraphs += [paragraph for name in NOT_EXPORTED for paragraph in describe(package[name])]
    print(*paragraphs, ELSEWHERE, sep="\n\n", end="")
