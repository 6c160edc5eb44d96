"""Reads the code in a template's tags as far as Retinue needs to, since MiniJinja does not show its tree."""

import re
from collections.abc import Callable, Iterator
from itertools import groupby

CODE = re.compile(r"\{%[-+]?\s*raw\b.*?endraw|\{[{%][-+]?(.*?)[-+]?[%}]\}", re.DOTALL)
"""The tags of a template. The group is their code, and is None for a raw block."""
STRING = re.compile(r"\"(?:\\.|[^\"\\])*\"|'(?:\\.|[^'\\])*'", re.DOTALL)

_TOKEN = re.compile(rf"{STRING.pattern}|(?:is\s+not|not\s+in)\b|\.?\w+|[<>=!]=|\s+|.", re.DOTALL)
_BETWEEN_TERMS = {"and", "or", "not", "if", "elif", "else", ",", ":", "="}
_SIGNS = {"<", "<=", ">", ">=", "==", "!="}

Tree = list["str | Tree"]
"""Tokens. What stands in brackets is a list of its own, with the brackets."""


def with_code_changed(template: str, change: Callable[[str], str]) -> str:
    def changed(tag: re.Match[str]) -> str:
        if tag[1] is None:
            return tag[0]
        return template[tag.start() : tag.start(1)] + change(tag[1]) + template[tag.end(1) : tag.end()]

    return CODE.sub(changed, template)


def without_slices(template: str) -> str:
    """For listing what a template reads: MiniJinja overlooks the `a` of `a[:3]`, but not of `a[[3]]`."""

    def indexed(tree: Tree) -> Tree:
        tokens: Tree = [indexed(token) if isinstance(token, list) else token for token in tree]
        if tokens[:1] != ["["] or ":" not in tokens:
            return tokens
        parts = groupby(tokens[1:-1], lambda token: token == ":")
        bounds = (source_of(list(bound)) for is_colon, bound in parts if not is_colon)
        return ["[", "[", ", ".join(filter(None, bounds)), "]", "]"]

    def changed(code: str) -> str:
        return f" {source_of(indexed(tree))} " if ":" in code and (tree := parse(code)) else code

    return with_code_changed(template, changed)


def equalities_in(template: str) -> Iterator[tuple[str, str]]:
    """The two sides of each `==` and `!=`. `a in [b, c]` counts as `a == b` and `a == c`."""
    for code in CODE.findall(template):
        yield from _equalities(parse(code) or [])


def _equalities(tree: Tree) -> Iterator[tuple[str, str]]:
    for is_term, tokens in terms_of(tree):
        match [token for token in tokens if token != " "] if is_term else []:
            case [*left, "in" | "not in", ["[" | "(", *items, _]]:
                yield from (
                    (source_of(left), source_of(item)) for is_item, item in terms_of(items) if is_item
                )
        sides, signs = sides_of(tokens)
        if signs in (["=="], ["!="]):
            yield source_of(sides[0]), source_of(sides[1])
    for inner in tree:
        if isinstance(inner, list):
            yield from _equalities(inner[1:-1])


def parse(code: str) -> Tree | None:
    """None if its brackets or quotes do not pair up."""
    stack: list[Tree] = [[]]
    for token in _TOKEN.findall(code):
        if token in ("(", "[", "{"):
            stack.append([])
        stack[-1].append(token if token[0] in "\"'" else re.sub(r"\s+", " ", token))
        if token in ("'", '"') or (token in (")", "]", "}") and len(stack) == 1):
            return None
        if token in (")", "]", "}"):
            inner = stack.pop()
            stack[-1].append(inner)
    return stack[0] if len(stack) == 1 else None


def terms_of(tree: Tree) -> Iterator[tuple[bool, Tree]]:
    """Splits at all that binds less tightly than a comparison. Says of each part whether it is a term."""
    for is_between, group in groupby(tree, lambda token: isinstance(token, str) and token in _BETWEEN_TERMS):
        tokens = list(group)
        yield not is_between and tokens != [" "], tokens


def sides_of(term: Tree) -> tuple[list[Tree], list[str]]:
    sides: list[Tree] = [[]]
    signs = []
    for token in term:
        if isinstance(token, str) and token in _SIGNS:
            signs.append(token)
            sides.append([])
        else:
            sides[-1].append(token)
    return sides, signs


def source_of(tree: Tree) -> str:
    return "".join(token if isinstance(token, str) else source_of(token) for token in tree).strip()
