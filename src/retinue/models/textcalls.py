"""Finds the reasoning and the tool calls that a model wrote in its text, in the forms that models use."""

import ast
import json
import re
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import Any

from pydantic_core import from_json

from retinue.models.base import Call, ToolSpec
from retinue.models.failures import BadCall

MAX_PYTHON_LITERAL = 100_000

REASONING_TAGS = {
    "<think>": "</think>",
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",
    "[THINK]": "[/THINK]",
}
CALL_MARKERS = ("<tool_call>", "<function=", "[TOOL_CALLS]", "[TOOL_REQUEST]", "<|python_tag|>")
BRACKET_MARKER = "[TOOL:"

_ARGUMENT_KEYS = ("arguments", "parameters", "args")
_CALL_KEYS = {"name", "id", "type", *_ARGUMENT_KEYS}
_MARKER_OR_CODE = re.compile("|".join(map(re.escape, (*CALL_MARKERS, BRACKET_MARKER, "```"))) + r"|`[^`\n]*`")
_LONE_CLOSING_TAG = re.compile(r"""(?<![`"'])</think>""")
_OPENING_FENCE = re.compile(r"```(?:json|xml|tool_call|tool_code)?\s*", re.IGNORECASE)
_CLOSER = re.compile(r"\s*(?:```\s*)?(?:</tool_call>|\[END_TOOL_REQUEST\]|<\|eom_id\|>)")
_NAME_THEN_ARGUMENTS = re.compile(r"([\w.-]+)\s*(?:\[CALL_ID\]\w+)?(?:\[ARGS\]\s*|(?=\{))")
_NAME_THEN_TAGS = re.compile(r"([\w.-]+)\s*(?=<arg_key>|</tool_call>)")
_FUNCTION = re.compile(r"<function=([^>\n]{1,200})>\s*")
_PARAMETER = re.compile(r"<parameter=([^>\n]{1,200})>|<arg_key>([^<\n]{1,200})</arg_key>\s*<arg_value>")
_BRACKET = re.compile(r"\[TOOL:\s*([\w.-]+)\s*(?::|(?=\]))")
_START_OF_CALL = re.compile(
    r'(?:[\[{\s,]|"(?:function|tool_calls)"\s*:|"(?:id|type)"\s*:\s*"\w*")*+'
    r'"name"\s*:\s*"([^"]+)"\s*,\s*"(?:arg|param)'
)
_SPACE = re.compile(r"\s*")

_Found = tuple[list[Call], int]
"""Calls, and the position after them."""


def _no_constant(name: str) -> None:
    raise ValueError(f"{name} is not JSON")


_JSON = json.JSONDecoder(strict=False, parse_constant=_no_constant)


def without_reasoning(text: str) -> str:
    """The text after any reasoning. Tags further into an answer are part of the answer."""
    start = _skip_space(text, 0)
    position = start
    while opening := next((tag for tag in REASONING_TAGS if text.startswith(tag, position)), None):
        end = text.find(REASONING_TAGS[opening], position)
        if end < 0:
            return ""
        position = _skip_space(text, end + len(REASONING_TAGS[opening]))
    if position > start:
        return text[position:]
    closing = _LONE_CLOSING_TAG.search(text) if "</think>" in text else None
    if closing and "<think>" not in text[: closing.start()]:  # The chat template opened the block.
        return text[closing.end() :].lstrip()
    return text


def split_calls(text: str, tools: Sequence[ToolSpec], *, brackets: bool = False) -> tuple[str, list[Call]]:
    """The text that is left, and the calls. Raises `BadCall` for one that is cut short or unreadable.

    `brackets` also takes `[TOOL:name:argument]`. Markup inside code quotes is an example, not a call.
    """
    by_name = {tool.name: tool for tool in tools}
    inside = _unfenced(text.strip())
    if calls := _bare_calls(inside, by_name):
        return "", calls
    source = inside if inside.startswith(CALL_MARKERS) else text
    prose: list[str] = []
    kept = position = 0
    while marker := _MARKER_OR_CODE.search(source, position):
        position = marker.end()
        if marker[0] == "```":
            closing = source.find("```", position)
            position = closing + 3 if closing >= 0 else len(source)
        elif marker[0].startswith("`") or (marker[0] == BRACKET_MARKER and not brackets):
            continue
        elif found := _marked_calls(source, marker, by_name):
            prose.append(source[kept : marker.start()])
            calls += found[0]
            closer = _CLOSER.match(source, found[1])
            kept = position = closer.end() if closer else found[1]
    return ("".join([*prose, source[kept:]]).strip(), calls) if calls else (text, [])


def read_arguments(written: Any) -> dict[str, Any]:
    """A call's arguments in any form that leaves no doubt. Nothing missing is ever guessed."""
    value = written
    for _ in range(3):  # Some servers encode them twice.
        if isinstance(value, str):
            value = _literal(_unfenced(value.strip())) if value.strip() else None
    if value is None or value == []:
        return {}
    if not isinstance(value, dict):
        raise BadCall("a call's arguments are not a JSON object")
    return value


def _literal(text: str) -> Any:
    try:
        return _JSON.decode(text)
    except (ValueError, RecursionError):
        pass
    try:  # Single quotes, or a comma before the closing brace.
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(text if len(text) <= MAX_PYTHON_LITERAL else "")
        return json.loads(json.dumps(value, allow_nan=False))
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        raise BadCall("a call is cut short or is not valid JSON") from None


def _unfenced(text: str) -> str:
    opening = _OPENING_FENCE.match(text)
    return text[opening.end() :].removesuffix("```").rstrip() if opening else text


def _bare_calls(text: str, tools: dict[str, ToolSpec]) -> list[Call]:
    """Without markup, it is a call only if the whole text is calls of offered tools."""
    calls: list[Call] = []
    position = 0
    while text.startswith(("{", "["), position):
        try:
            value, end = _JSON.raw_decode(text, position)
        except (ValueError, RecursionError):
            start = _START_OF_CALL.match(text, position)
            if calls or (start and start[1] in tools):
                raise BadCall("a call is cut short or is not valid JSON") from None
            return []
        items = [_unwrapped(item) for item in _listed(value)]
        if not all(_is_offered_call(item, tools) for item in items):
            return []
        calls += map(_call, items)
        position = _skip_space(text, end + text.startswith((";", ","), end))
    return calls if position == len(text) else []


def may_become_calls(start: str, tools: Collection[str]) -> bool:
    """Whether JSON that is still being written may yet turn out to be calls of these tools."""
    opening = _OPENING_FENCE.match(start)
    try:
        value = from_json(start[opening.end() if opening else 0 :], allow_partial=True)
    except ValueError:
        return True
    item: Any = next(map(_unwrapped, _listed(value)), {})
    if not isinstance(item, dict) or not item.keys() <= _CALL_KEYS:
        return False
    return "name" not in item or str(item["name"]) in tools


def _listed(value: Any) -> list[Any]:
    if isinstance(value, dict) and list(value) == ["tool_calls"]:
        value = value["tool_calls"]
    return value if isinstance(value, list) else [value]


def _unwrapped(item: Any) -> Any:
    return item["function"] if isinstance(item, dict) and isinstance(item.get("function"), dict) else item


def _is_offered_call(item: Any, tools: dict[str, ToolSpec]) -> bool:
    return (
        isinstance(item, dict)
        and str(item.get("name")) in tools
        and item.keys() <= _CALL_KEYS
        and any(key in item for key in _ARGUMENT_KEYS)
    )


def _call(item: Any) -> Call:
    if not isinstance(item, dict) or not isinstance(item.get("name"), str):
        raise BadCall("a call names no tool")
    beside_name = {key: value for key, value in item.items() if key not in _CALL_KEYS}
    written = next((item[key] for key in _ARGUMENT_KEYS if key in item), beside_name)
    return Call(item["name"], read_arguments(written))


def _marked_calls(text: str, marker: re.Match[str], tools: dict[str, ToolSpec]) -> _Found | None:
    """What follows a marker. None where the marker is only mentioned in a sentence."""
    if marker[0] == BRACKET_MARKER:
        return _bracket_call(text, marker.start(), tools)
    position = marker.start() if marker[0] == "<function=" else _skip_space(text, marker.end())
    if fence := _OPENING_FENCE.match(text, position):
        position = fence.end()
    if text.startswith(("{", "["), position):
        value, end = _value_at(text, position)
        return [_call(_unwrapped(item)) for item in _listed(value)], end
    if named := _FUNCTION.match(text, position):
        call, end = _tagged_call(text, named, tools)
        if not text.startswith("</function>", end):
            raise BadCall("a call is cut short")
        return [call], end + len("</function>")
    if named := _NAME_THEN_ARGUMENTS.match(text, position) or _NAME_THEN_TAGS.match(text, position):
        call, end = _tagged_call(text, named, tools)
        if text.startswith("{", named.end()) or _CLOSER.match(text, end):
            return [call], end
    elif (
        marker.start() and text[marker.start() - 1] != "\n" and text.startswith((" ", ".", ","), marker.end())
    ):
        return None
    raise BadCall("a call is cut short or is in an unknown form")


def _value_at(text: str, position: int) -> tuple[Any, int]:
    try:
        return _JSON.raw_decode(text, position)
    except (ValueError, RecursionError):
        raise BadCall("a call is cut short or is not valid JSON") from None


def _tagged_call(text: str, named: re.Match[str], tools: dict[str, ToolSpec]) -> tuple[Call, int]:
    """A name, then a JSON object or a tag for each argument."""
    name, position = named[1].strip("\"' "), named.end()
    if text.startswith("{", position):
        value, position = _value_at(text, position)
        return Call(name, value), _skip_space(text, position)
    arguments = {}
    while parameter := _PARAMETER.match(text, position):
        closing = "</parameter>" if parameter[1] else "</arg_value>"
        end = text.find(closing, parameter.end())
        if end < 0:
            raise BadCall("a call is cut short")
        key = (parameter[1] or parameter[2]).strip("\"' ")
        written = text[parameter.end() : end].removeprefix("\n").removesuffix("\n")
        arguments[key] = _typed(written, tools.get(name), key)
        position = _skip_space(text, end + len(closing))
    return Call(name, arguments), position


def _bracket_call(text: str, position: int, tools: dict[str, ToolSpec]) -> _Found:
    """`[TOOL:name:argument]`, where the argument is the first parameter, or a JSON object of them all."""
    named = _BRACKET.match(text, position)
    end = _closing_bracket(text, named.end()) if named else -1
    if not named or end < 0:
        raise BadCall("a call is cut short")
    tool, written = tools.get(named[1]), text[named.end() : end].strip()
    parameters = tool.parameters.get("properties", {}) if tool else {}
    if not written or not parameters:
        return [Call(named[1])], end + 1
    whole = _or_text(_JSON.decode, written)
    if isinstance(whole, dict) and whole.keys() <= parameters.keys():
        return [Call(named[1], whole)], end + 1
    first = next(iter(parameters))
    return [Call(named[1], {first: _typed(written, tool, first)})], end + 1


def _closing_bracket(text: str, position: int) -> int:
    depth = 1
    for bracket in re.compile(r"[\[\]]").finditer(text, position):
        depth += 1 if bracket[0] == "[" else -1
        if not depth:
            return bracket.start()
    return -1


def _typed(written: str, tool: ToolSpec | None, key: str) -> Any:
    """An untyped value is text wherever the schema has room for text, so that "007" stays as it is."""
    schema = tool.parameters.get("properties", {}).get(key) if tool else None
    options = [schema, *schema.get("anyOf", ())] if isinstance(schema, dict) else []
    if any(isinstance(option, dict) and "string" in option.get("type", ()) for option in options):
        return written
    return _or_text(_literal, written.strip())


def _or_text(parse: Callable[[str], Any], written: str) -> Any:
    try:
        return parse(written)
    except (ValueError, RecursionError, BadCall):
        return written


def _skip_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    return space.end() if space else position
