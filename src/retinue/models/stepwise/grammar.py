"""Grammars in llama.cpp's GBNF for the rest of a transcript's line, and the reader of arguments."""

import json
import re
from collections.abc import Iterable, Sequence
from fractions import Fraction
from typing import Any

from retinue.models.prompted.signatures import MAX_DEPTH, Schema, alternatives

MAX_REASON_WORDS = 14
MAX_LISTED_INTEGERS = 32

_COMMON = rf"""
reason ::= (" " ([^ \n-] | "-" [0-9]) [^ \n]{{0,40}}){{1,{MAX_REASON_WORDS}}}
character ::= [^"\\\x00-\x1f] | "\\" (["\\/nt] | "u" [0-9a-fA-F]{{4}})
string ::= "\"" character* "\""
integer ::= "-"? ("0" | [1-9] [0-9]{{0,17}})
number ::= integer ("." [0-9]{{1,17}})? ([eE] [-+]? [0-9]{{1,2}})?
boolean ::= "true" | "false"
null ::= "null"
date ::= "\"" [0-9]{{4}} "-" [01] [0-9] "-" [0-3] [0-9] "\""
any ::= string | number | boolean | null | array | object
array ::= "[" (any (", " any)*)? "]"
object ::= "{{" (string ": " any (", " string ": " any)*)? "}}"
"""
_TYPES = ("string", "integer", "number", "boolean", "null", "array", "object")
_NUMBER = r"-?\d+(?:\.\d+)?(?:[eE][-+]?\d+)?"
_ARITHMETIC = re.compile(rf"{_NUMBER}(?: ?[-+*/] ?{_NUMBER})+")

LINE = r'root ::= " " [^ \n] [^\n]* "\n"'
TEXT = f'root ::= character* "\\")\\n"{_COMMON}'
"""The rest of a string that is a call's only argument."""
BRIEF_TEXT = r"""root ::= sentence (". " sentence)? "."? "\")\n"
sentence ::= ([^"\\.\x00-\x1f] | "."? "\\\"" | "." [^ "\\\x00-\x1f])+"""
"""A model that has nothing to report tends to say so again and again."""


def name_grammar(names: Sequence[str]) -> str:
    """Whatever may follow the bracket, since a model writes it in one token with the first key."""
    return f'root ::= " " {_one_of(names)} "(" .*'


def verdict_grammar(verdicts: Sequence[str]) -> str:
    return f'root ::= reason " -> " {_one_of(verdicts)} "\\n"{_COMMON}'


def subset_grammar(options: Sequence[str], none: str) -> str:
    option = _one_of(options)
    return f'root ::= " " ({_literal(none)} | {option} (", " {option}){{0,{len(options) - 1}}}) "\\n"'


def arguments_grammar(parameters: Schema) -> tuple[str, str]:
    """The start that every legal call shares, which need not be generated, and a grammar for the rest."""
    members = _members(parameters, parameters, 0, "{}=")
    first = next(
        (key for key in parameters.get("properties", {}) if key in parameters.get("required", ())), ""
    )
    if not first:
        return "", f'root ::= "(" {members}? ")\\n"{_COMMON}'
    rest = members.removeprefix(f"({_literal(first + '=')}")
    return f"({first}", f'root ::= ("="{rest} ")\\n"{_COMMON}'


def read_arguments(written: str) -> dict[str, Any]:
    """Reads `(key=value, …)`, where a value is JSON or arithmetic. Raises ValueError for anything else."""
    arguments, rest = {}, written.strip().removeprefix("(").removesuffix(")")
    while rest:
        key, _, rest = rest.partition("=")
        if arithmetic := _ARITHMETIC.match(rest):
            arguments[key], end = worked_out(arithmetic[0]), arithmetic.end()
        else:
            arguments[key], end = json.JSONDecoder().raw_decode(rest)
        rest = rest[end:].removeprefix(", ")
    return arguments


def read_text(written: str) -> str:
    """Reads what `TEXT` allows, or as much of it as was written."""
    characters = re.match(r'(?:[^"\\]|\\[^u]|\\u\w{4})*', written)
    return str(json.loads(f'"{characters[0] if characters else ""}"', strict=False))


def worked_out(arithmetic: str) -> float:
    """The value of a sum of products. It is worked out in fractions, so that 0.1+0.2 is 0.3."""
    terms: list[Fraction] = []
    for operator, digits in re.findall(rf"([-+*/]) ?({_NUMBER})", f"+{arithmetic}"):
        number = Fraction(digits)
        if operator in "+-":
            terms.append(number if operator == "+" else -number)
        elif operator == "*":
            terms[-1] *= number
        elif number:
            terms[-1] /= number
        else:
            raise ValueError("a division by zero")
    total = sum(terms)
    return int(total) if total.denominator == 1 else float(total)


def _members(schema: Schema, root: Schema, depth: int, label: str) -> str:
    """The required members in order, then any of the optional ones."""
    rules = {
        key: f"{_literal(label.format(json.dumps(key) if depth else key))} {_value(value, root, depth)}"
        for key, value in schema.get("properties", {}).items()
    }
    required = [rules.pop(key) for key in list(rules) if key in schema.get("required", ())]
    optional = list(rules.values())
    tails = [f'(", " {rule})?' for rule in optional]
    if required:
        return "(" + " ".join([' ", " '.join(required), *tails]) + ")"
    return _either(" ".join([rule, *tails[index + 1 :]]) for index, rule in enumerate(optional))


def _value(schema: Any, root: Schema, depth: int) -> str:
    rules = []
    for option in alternatives(schema, root):
        if "enum" in option or "const" in option:
            values = option.get("enum") or [option.get("const")]
            rules.append(_one_of([json.dumps(value, ensure_ascii=False) for value in values]))
            continue
        declared = option.get("type", "any")
        rules += (
            _typed(kind, option, root, depth)
            for kind in ([declared] if isinstance(declared, str) else declared)
        )
    return _either(rules)


def _typed(kind: str, schema: Schema, root: Schema, depth: int) -> str:
    low, high = schema.get("minimum"), schema.get("maximum")
    if kind == "integer" and low is not None and high is not None and 0 <= high - low < MAX_LISTED_INTEGERS:
        return _one_of([str(number) for number in range(int(low), int(high) + 1)])
    if kind in ("integer", "number") and not depth:
        return f'{kind} (" "? [-+*/] " "? number){{0,8}}'
    if kind == "string" and schema.get("format") == "date":
        return "date"
    if kind == "array" and depth < MAX_DEPTH:
        item = _value(schema.get("items"), root, depth + 1)
        return f'"[" ({item} (", " {item})*)? "]"'
    if kind == "object" and schema.get("properties") and depth < MAX_DEPTH:
        members = _members(schema, root, depth + 1, "{}: ")
        return f'"{{" {members}{"" if schema.get("required") else "?"} "}}"'
    return kind if kind in _TYPES else "any"


def _one_of(texts: Sequence[str]) -> str:
    return _either(map(_literal, texts))


def _either(rules: Iterable[str]) -> str:
    return f"({' | '.join(rules)})"


def _literal(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
