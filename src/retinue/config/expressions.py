"""A workflow's expressions and templates. They have the syntax of prompts, and values that are data."""

import json
import re
from collections.abc import Iterator, Mapping
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any

from retinue.config.comparisons import FUNCTIONS, rewritten_expression, rewritten_template
from retinue.config.template_code import CODE, STRING, without_slices
from retinue.config.templates import is_template, protected, syntax_error
from retinue.errors import InputError

if TYPE_CHECKING:
    from minijinja import Environment, TemplateError

FUEL = 20_000_000
"""Roughly, the instructions that one template may take: enough to list a million items."""

ITEM = "_item_"

_ONE_EXPRESSION = re.compile(r"\{\{(?![-+])((?:(?!\{\{|\}\}).)*)\}\}", re.DOTALL)
_KEY = re.compile(r"(?<=[\w\]])\[['\"]([A-Za-z_]\w*)['\"]\]")
_INDEX = re.compile(r"(?<=[\w\]])\[-?\d+\]")
_LOOP = re.compile(r"\{%[-+]?\s*for\s+(\w+)\s+in\s+([^\W\d][\w.]*)\s*[-+]?%\}")
_FILTER_OR_TEST = re.compile(r"(\||\bis\s+(?:not\s+)?)\s*([^\W\d]\w*)")


def fill(written: Any, names: Mapping[str, Any]) -> Any:
    """Fill in a template, or a list or mapping of them. What is inserted is never read as a template.

    A template that is one `{{ expression }}` gives the value itself, so a list stays a list.
    """
    if isinstance(written, dict):
        return {key: fill(entry, names) for key, entry in written.items()}
    if isinstance(written, list):
        return [fill(item, names) for item in written]
    if not isinstance(written, str) or not _is_template(written):
        return written
    from minijinja import TemplateError

    is_whole = _ONE_EXPRESSION.fullmatch(written)
    if is_whole and (value := evaluate(written, names)) is not None:
        return value
    known = {name: names[name] for name in _words_in(written) if name in names}
    try:  # Only rendering tells a name that has no value from a value of null.
        text = _environment().render_str(rewritten_template(protected(written)), None, **known)
    except TemplateError as error:
        raise _unusable(written, error) from None
    return None if is_whole else text


def evaluate(expression: str, names: Mapping[str, Any]) -> Any:
    """The value of an expression. A name that has no value is None."""
    return _evaluate(expression, names, is_condition=False)


def holds(condition: str, names: Mapping[str, Any]) -> bool:
    """Whether a step's condition is met. Text that says no, such as a cell with FALSE, is false."""
    return bool(_evaluate(condition, names, is_condition=True))


def _evaluate(expression: str, names: Mapping[str, Any], is_condition: bool) -> Any:
    from minijinja import TemplateError

    known = {name: names[name] for name in names_in(expression) if name in names}
    try:
        value = _environment().eval_expr(rewritten_expression(_bare(expression), is_condition), **known)
    except TemplateError as error:
        raise _unusable(expression, error) from None
    return None if callable(value) else value  # `a.items`, where a has no such field


def as_template(expression: str) -> str:
    return f"{{{{ {_bare(expression)} }}}}"


def templates_in(written: Any) -> Iterator[tuple[tuple[str | int, ...], str]]:
    """Each template in a list or mapping, with the way to it."""
    if isinstance(written, str) and _is_template(written):
        yield (), written
    elif isinstance(written, dict | list):
        for key, entry in written.items() if isinstance(written, dict) else enumerate(written):
            yield from (((key, *keys), template) for keys, template in templates_in(entry))


def template_fault(template: str) -> str | None:
    """Why it is not valid, or None."""
    error = syntax_error("{{ _ }}" + template)  # It is a template even if it names nothing.
    return error[1] if error else next(_unknown_filters_and_tests(template), None)


def is_method_of_text(name: str) -> bool:
    return _fails_with(f"''.{name}()") != "UnknownMethod"


def _unknown_filters_and_tests(template: str) -> Iterator[str]:
    """The engine looks them up only when it gets there, so each is tried here."""
    for code in CODE.findall(protected(template)):
        for sign, name in _FILTER_OR_TEST.findall(STRING.sub("", code)):
            if _fails_with(f"0 {sign} {name}") in ("UnknownFilter", "UnknownTest"):
                yield f"there is no {'filter' if sign == '|' else 'test'} '{name}'"


def _fails_with(expression: str) -> str | None:
    from minijinja import TemplateError

    try:
        _environment().eval_expr(expression)
    except TemplateError as error:
        return error.kind
    return None


@lru_cache(maxsize=4096)
def paths_in(template: str) -> frozenset[str]:
    """What a template reads, such as `review.passed`. An item of a list is the field `ITEM`."""
    environment, source = _environment(), without_slices(protected(template))
    dotted = _INDEX.sub(f".{ITEM}", _KEY.sub(r".\1", source))
    for variable, items in _LOOP.findall(dotted):
        if len(re.findall(rf"\b(?:for|set|with)\b[\w\s,]*?\b{variable}\s*(?:in\b|=|,)", dotted)) == 1:
            dotted = re.sub(rf"(?<![\w.]){variable}\.", f"{items}.{ITEM}.", dotted)
    declared = _names_in(template)  # The rewriting may add only fields, never names.
    paths = environment.undeclared_variables_in_str(source if syntax_error(dotted) else dotted, nested=True)
    return frozenset(p for p in paths if p.partition(".")[0] in declared and p not in environment.globals)


def names_in(expression: str) -> frozenset[str]:
    return _names_in(as_template(expression))


def names_in_templates(written: Any) -> frozenset[str]:
    return frozenset().union(*(_names_in(template) for _, template in templates_in(written)))


@lru_cache(maxsize=4096)
def _names_in(template: str) -> frozenset[str]:
    return frozenset(_environment().undeclared_variables_in_str(without_slices(protected(template))))


@lru_cache(maxsize=4096)
def _words_in(template: str) -> frozenset[str]:
    """All that may be a name. To MiniJinja, `{% set a = a | sort %}` does not read `a`."""
    return frozenset(re.findall(r"\w+", template))


def _is_template(text: str) -> bool:
    """In a prompt `{{ [a, b] }}` is plain text. Here it is a list."""
    return is_template(text) or re.search(r"\{\{\s*[\[(\d'\"-]", protected(text)) is not None


def _bare(expression: str) -> str:
    """People also write `if: "{{ urgent }}"`."""
    whole = _ONE_EXPRESSION.fullmatch(expression.strip())
    return whole[1] if whole else expression


def _unusable(written: str, error: "TemplateError") -> InputError:
    shown = written if len(written) <= 80 else written.splitlines()[(error.line or 1) - 1][:80]
    if error.kind == "UndefinedError":
        cause = (error.detail or "a value is undefined").replace("is undefined", "has no value")
        return InputError(f"In '{shown}', {cause}. If it may be missing, write {{{{ a.b if a }}}}.")
    cause = f"it takes more than {FUEL:,} steps" if error.kind == "OutOfFuel" else error.detail or error.kind
    return InputError(f"'{shown}' cannot be worked out: {cause}.")


def _as_json(value: Any) -> Any:
    if value is None:
        return ""
    is_data = isinstance(value, dict | list | tuple | bool)
    return json.dumps(value, ensure_ascii=False, default=str) if is_data else NotImplemented


@cache
def _environment() -> "Environment":
    from minijinja import Environment

    environment = Environment(fuel=FUEL, keep_trailing_newline=True, finalizer=_as_json, globals=FUNCTIONS)
    environment.undefined_behavior = "semi_strict"  # type: ignore[assignment]  # The stubs lack it.
    return environment
