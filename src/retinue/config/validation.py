"""Validates a tree against a model, and words each error for the person who wrote the file."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, RootModel, ValidationError
from pydantic_core import ErrorDetails

from retinue.config.faults import ConfigError, Keys, Place, nearest
from retinue.config.files import absolute
from retinue.config.report import Report
from retinue.config.shapes import shape_of
from retinue.config.tree import Node, conform, from_data

Model = TypeVar("Model", bound=BaseModel)

_EXPECTED = {
    "string": "text",
    "int": "a whole number",
    "float": "a number",
    "bool": "true or false",
    "path": "a path",
    "list": "a list, such as [a, b]",
    "dict": "a mapping of keys to values",
    "model": "a mapping of keys to values",
}


def validate(model: type[Model], report: Report, unsettled: set[Node]) -> Model:
    """The model, built without whatever is at fault, so that checks across keys can still run."""
    is_first_try = True
    while True:
        try:
            return model.model_validate(report.root.plain())
        except ValidationError as failure:
            errors = _traced(failure, report.root)
        if is_first_try:
            _report(errors, report, unsettled)
            is_first_try = False
        faulty = {trail[-1] for _, trail, _ in errors}
        if report.root in faulty:
            report.raise_faults()
        _set_aside(faulty, report)


def keyword_faults(model: type[BaseModel], keys: dict[str, Any], failure: ValidationError) -> ConfigError:
    """What is wrong with a call such as `Agent(...)`, in the words that a file would get."""
    place = Place(origin=f"{model.__name__}(...)")
    report = Report(conform(from_data(keys, place, is_literal=True), shape_of(model)))
    _report(_traced(failure, report.root), report, set())
    return ConfigError(report.faults)


def _traced(failure: ValidationError, root: Node) -> list[tuple[ErrorDetails, list[Node], Keys]]:
    return [(error, *_trace(root, error)) for error in failure.errors(include_url=False)]


def _trace(root: Node, error: ErrorDetails) -> tuple[list[Node], Keys]:
    """The nodes that lead to an error, and their keys. Pydantic also lists the branches of unions."""
    trail, keys = [root], []
    for key in error["loc"]:
        if child := trail[-1].child(key):
            trail.append(child)
            keys.append(key)
    return trail, tuple(keys)


def _report(errors: list[tuple[ErrorDetails, list[Node], Keys]], report: Report, skip: set[Node]) -> None:
    above_an_error = {node for _, trail, _ in errors for node in trail[:-1]}
    mistyped = set()
    for error, trail, keys in errors:
        node, kind = trail[-1], error["type"]
        if kind == "extra_forbidden":
            known = trail[-2].shape.fields(trail[-2].entries)
            report.fault(f"Unknown key. {report.suggest(str(keys[-1]), known, 'Or remove it.')}", *keys)
        elif kind == "missing":
            key = str(error["loc"][-1])
            if not nearest(key, node.entries.keys() - node.shape.fields(node.entries).keys()):
                report.fault(f"The key '{key}' is missing. Add it.", *keys)
        elif node not in skip and node not in mistyped and node not in above_an_error:
            mistyped.add(node)
            report.fault(_reworded(error, node), *keys)
    if not report.faults:
        report.fault(errors[0][0]["msg"], *errors[0][2])


def _reworded(error: ErrorDetails, node: Node) -> str:
    family, _, problem = error["type"].partition("_")
    if family in _EXPECTED and problem in ("type", "parsing", "from_float", "attributes_type"):
        needs_quotes = family == "string" and not node.is_scalar
        remedy = " Put quotes around text that holds ': ', brackets or braces." if needs_quotes else ""
        return f"Expected {_EXPECTED[family]}, but found {_described(node)}.{remedy}"
    if error["type"] in ("too_short", "string_too_short") and not node.value:
        return "This cannot be empty. Fill it in."
    if error["msg"].startswith("Input should be "):
        return f"Expected {error['msg'].removeprefix('Input should be ')}, but found {_described(node)}."
    message = error["msg"].removeprefix("Value error, ").rstrip(".")
    return f"{message[:1].upper()}{message[1:]}" + ("" if message.endswith("?") else ".")


def _described(node: Node) -> str:
    if not node.is_scalar:
        return "a mapping" if isinstance(node.value, dict) else "a list"
    if node.value is None:
        return "nothing"
    if (kind := type(node.value)).__module__.partition(".")[0] not in ("builtins", "datetime", "pathlib"):
        return f"a {kind.__module__}.{kind.__name__}"
    # As written, so a variable is named and its value is not shown.
    text = node.text or repr(node.value)
    return "something else" if node.shape.is_secret or "://" in text or len(text) > 60 else f"'{text}'"


def _set_aside(faulty: set[Node], report: Report) -> None:
    for _, node in report.root.walk():
        if node.entries:
            report.set_aside.update(key for key, entry in node.entries.items() if entry in faulty)
            node.value = {key: entry for key, entry in node.entries.items() if entry not in faulty}
        elif node.items:
            report.set_aside.update(item.name for item in node.items if item in faulty and item.name)
            node.value = [item for item in node.items if item not in faulty]


def cross_check(document: BaseModel, report: Report) -> None:
    """Call `cross_check(document, report)` on each section that has it, with keys counted from there."""
    for keys, section in _sections(document, ()):
        if check := getattr(section, "cross_check", None):
            check(document, report.under(*keys))


def anchor_defaults(document: BaseModel, folder: Path) -> None:
    """Make each default path, such as data/, absolute. It still counts as unsaid."""
    for _, section in _sections(document, ()):
        for key, value in section:
            if isinstance(value, Path) and key not in section.model_fields_set:
                vars(section)[key] = absolute(value, folder)


def _sections(value: Any, keys: Keys) -> Iterator[tuple[Keys, BaseModel]]:
    if isinstance(value, BaseModel):
        yield keys, value
        value = value.root if isinstance(value, RootModel) else vars(value)
    if isinstance(value, dict | list):
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _sections(child, (*keys, key))
