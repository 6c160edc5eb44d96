"""Compares text with numbers and flags by what it spells.

A table's cell, a `--var` and a person's answer are all text, and to MiniJinja any text is true and is greater
than any number. It has no hook for operators, so comparisons are found in the source and rewritten.
"""

import operator
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from retinue.config.template_code import Tree, parse, sides_of, source_of, terms_of, with_code_changed
from retinue.errors import InputError

_ORDERS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_OPERATORS: dict[str, Callable[[Any, Any], bool]] = {**_ORDERS, "==": operator.eq, "!=": operator.ne}
_NUMERAL = re.compile(r"[-+]?(?:\d{1,300}(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?")
_FLAGS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


@lru_cache(maxsize=4096)
def rewritten_expression(code: str, is_condition: bool = False) -> str:
    """The expression for an environment that has `FUNCTIONS`. In a condition, "no" is also false."""
    tree = parse(code) if is_condition or re.search(r"[<>]|[=!]=", code) else None
    return code if tree is None else _rewrite(tree, is_condition)


@lru_cache(maxsize=256)
def rewritten_template(template: str) -> str:
    return with_code_changed(template, rewritten_expression)


def _rewrite(tree: Tree, is_condition: bool) -> str:
    return "".join(
        _rewrite_term(tokens, is_condition) if is_term else "".join(map(str, tokens))
        for is_term, tokens in terms_of(tree)
    )


def _rewrite_term(term: Tree, is_condition: bool) -> str:
    sides, signs = sides_of(term)
    is_group = sum(token != " " for token in term) == 1 and source_of(term).startswith("(")
    written = [
        "".join(
            token
            if isinstance(token, str)
            else f"{token[0]}{_rewrite(token[1:-1], is_condition and is_group)}{token[-1]}"
            for token in side
        )
        for side in sides
    ]
    if not signs:
        return f" _holds({written[0]}) " if is_condition else written[0]
    pairs = (
        f"(_compare({left}, '{sign}', {right}) if _is_spelt({left}, '{sign}', {right}) "
        f"else {left} {sign} {right})"
        for left, sign, right in zip(written, signs, written[1:], strict=False)
    )
    return f" ({' and '.join(pairs)}) "


def _number(value: Any) -> float | None:
    if not isinstance(value, str):
        return value if type(value) in (int, float) else None
    if not _NUMERAL.fullmatch(text := value.strip()):
        return None
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def _flag(value: Any) -> Any:
    return _FLAGS.get(value.strip().lower(), value) if isinstance(value, str) else value


def _is_spelt(left: Any, sign: str, right: Any) -> bool:
    """Whether text stands for a number or a flag here."""
    if isinstance(left, str) and isinstance(right, str):
        return sign in _ORDERS and None not in (_number(left), _number(right))
    return any(isinstance(a, str) and isinstance(b, int | float) for a, b in ((left, right), (right, left)))


def _compare(left: Any, sign: str, right: Any) -> bool:
    if sign not in _ORDERS and bool in (type(left), type(right)):
        return _OPERATORS[sign](_flag(left), _flag(right))
    if sign in _ORDERS and None in (_number(left), _number(right)):
        text = left if isinstance(left, str) else right
        raise InputError(
            f"{text[:60]!r} is compared with a number, but is not one. Give digits alone, as in 1200.50."
        )
    return _OPERATORS[sign](_number(left), _number(right))


FUNCTIONS: dict[str, Callable[..., bool]] = {
    "_compare": _compare,
    "_is_spelt": _is_spelt,
    "_holds": lambda value: bool(_flag(value)) and not callable(value),
}
