"""The ids that a conversation has shown, and the kind of thing that each identifies."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any

from retinue.models.base import ToolSpec
from retinue.models.stepwise.conversation import Conversation, Step
from retinue.models.stepwise.dates import IN_WORDS

MAX_IDS = 200
"""For one parameter. The latest are kept."""

_ID_WORDS = {"id", "ref", "sku", "uuid"}
_NUMBER_WORDS = {"number", "no", "num", "nr", "code"}
"""These make an id of a thing that some tool is named after, but not of a phone or a page."""
_TOKEN = re.compile(r"\w(?:[\w.@/+-]*\w)?")
_QUOTED = re.compile(r"""(?<!\w)["'`]([^\s"'`]+)["'`](?!\w)""")
DATE_OR_TIME = re.compile(r"\d{4}-\d\d-\d\d(?:T[\d:.]+Z?)?|\b\d\d?:\d\d\b")
CODE = re.compile(r"\b[A-Z]+-?\d[\w-]*|\b[\w.+-]+@[\w-]+\.[\w.-]*\w")
_NUMBERED = re.compile(r"\b([a-z]+) (?:no|number|nr|id|code|ref)\b[.:# ]+(?=\S*\d)", re.IGNORECASE)
_FLAT = re.compile(r"[^{}]*(?:\{[^{}]*\}[^{}]*)*")
_QUANTITY = re.compile(
    r"(\b(than|over|under|above|below|least|most) |[$£€])\d[\d,.]*"
    r"|(?<![\w-])\d[\d,.]* ?(%|([ap]m|kg|km|(minute|hour|day|week|month|year|euro|dollar|pound)s?)\b)",
    re.IGNORECASE,
)
"""Numbers that are no ids: those of a comparison, a price or a measure."""
_MEASURE = "a number under another name"
"""A kind for such as `"mileage": 1820`. It may still be an id, but not one that is text."""


class Ids:
    def __init__(
        self, conversation: Conversation, tools: Sequence[ToolSpec], reads: Sequence[ToolSpec]
    ) -> None:
        """`reads` are those of the tools that change nothing."""
        self._conversation = conversation
        self._things = {word for tool in tools for word in _words(tool.name)}
        self._kinds = {kind for tool in tools for kind in self._parameters(tool).values()}
        self._readable = {kind for tool in reads for kind in self._parameters(tool).values()}
        self._ids = [(text, kinds or self._guess(text)) for text, kinds in _by_family([*self._find_ids()])]

    def labelled(self, step: Step) -> Step:
        """The step, with a bare `id` in its result named as the parameters that take it are."""
        if len(subject := self._subject(step)) != 1 or not _FLAT.fullmatch(step.result):
            return step
        return replace(step, result=step.result.replace('"id":', f'"{subject.pop()}_id":'))

    def narrowed(self, tool: ToolSpec) -> ToolSpec | None:
        """The tool with each id limited to those shown, or None while one that it needs is unknown."""
        properties = dict(tool.parameters.get("properties", {}))
        for name, kind in self.parameters(tool).items():
            values = self._values(kind, properties[name])
            if len(properties) == 1:
                made = self._conversation.current.steps
                used = [step.arguments.get(name) for step in made if step.tool == tool.name and step.is_final]
                values = [value for value in values if value not in used]
            if values:
                properties[name] = {"enum": values}
            elif name in tool.parameters.get("required", ()):
                return None
            else:
                del properties[name]
        return replace(tool, parameters=tool.parameters | {"properties": properties}) if properties else tool

    def parameters(self, tool: ToolSpec) -> dict[str, str]:
        """The parameters that take an id, each with its kind.

        One that is named just `tank` may take a name, so it counts only once a tank's code has been shown.
        """
        coded = {kind for text, kinds in self._ids if _family(text) for kind in kinds}
        found = self._parameters(tool).items()
        return {name: kind for name, kind in found if kind in {*coded, *_ID_WORDS} or _words(name) != [kind]}

    def _parameters(self, tool: ToolSpec) -> dict[str, str]:
        found = {}
        for name, schema in tool.parameters.get("properties", {}).items():
            types = _types(schema)
            if types & {"string", "integer"} and (kind := self._kind_of(name, tool, "string" in types)):
                found[name] = kind
        return found

    def _kind_of(self, parameter: str, tool: ToolSpec, is_text: bool) -> str | None:
        *owner, last = _words(parameter) or [""]
        if not owner:
            is_thing = last in _ID_WORDS or (is_text and last in self._things - {"name"})
            return (_words(tool.name) or [last])[-1] if last == "id" else last if is_thing else None
        is_number = last in _NUMBER_WORDS and (owner[-1] in self._things or (is_text and last == "number"))
        return owner[-1] if last in _ID_WORDS or is_number else None

    def missing(self, tool: ToolSpec) -> list[str]:
        properties, required = tool.parameters.get("properties", {}), tool.parameters.get("required", ())
        wanted = ((name, kind) for name, kind in self.parameters(tool).items() if name in required)
        return [name for name, kind in wanted if not self._values(kind, properties[name])]

    def untried(self, tool: ToolSpec) -> dict[Any, str]:
        """The ids on offer in a narrowed tool that are surely of its kinds, each with its parameter."""
        offers = tool.parameters.get("properties", {}).items()
        asked_about = self._conversation.current.request
        return {
            value: name
            for name, schema in offers
            if (kind := self._kind_of(name, tool, is_text=True)) and isinstance(schema, dict)
            for value in schema.get("enum", ())
            if any(text == str(value) and (kind in kinds or text in asked_about) for text, kinds in self._ids)
        }

    def _guess(self, text: str) -> set[str]:
        """SH-7 is probably a shipment. The guess stands until a lookup, which does no harm, has failed."""
        letters = _family(text).lower()
        if not letters or any(s.failed and text in s.arguments.values() for s in self._conversation.steps):
            return set()
        return {kind for kind in self._readable if re.match(".*".join(letters), kind)}

    def _values(self, kind: str, schema: dict[str, Any]) -> list[Any]:
        fitting = {kind, _MEASURE} if "integer" in _types(schema) else {kind}
        texts = [text for text, kinds in self._ids if kinds & fitting or not kinds]
        values: list[Any] = texts if "string" in _types(schema) else [int(t) for t in texts if t.isdecimal()]
        return list(dict.fromkeys(reversed(values)))[:MAX_IDS]

    def _find_ids(self) -> Iterator[tuple[str, set[str]]]:
        """Whatever could be an id, with the kinds that its key or the word before it names."""
        for text in self._conversation.said:
            yield from self._ids_in_text(text)
        for step in self._conversation.steps:
            for key, value in () if step.failed else step.arguments.items():
                if isinstance(value, str) and CODE.fullmatch(value) and _ID_WORDS & set(_words(key)):
                    yield value, set(_words(key)) & self._kinds
            subject = self._subject(step)
            if _TOKEN.fullmatch(step.result) and subject - _given(step):  # A lookup that returns a bare id.
                yield step.result, subject
            echoed = {*map(str, step.arguments.values())} if step.failed else ()
            yield from (
                found for found in self._ids_in_value(step.data, [], subject) if found[0] not in echoed
            )

    def _subject(self, step: Step) -> set[str]:
        """What a tool returns, going by its name: member_loans(member_id) returns loans."""
        named = set(_words(step.tool)) & self._kinds
        return named - _given(step) or named

    def _ids_in_value(self, value: Any, key: list[str], subject: set[str]) -> Iterator[tuple[str, set[str]]]:
        named = set(key) & self._kinds
        if isinstance(value, dict):
            for name, part in value.items():
                yield from self._ids_in_text(name) if not name.isidentifier() else ()
                yield from self._ids_in_value(part, _words(name), named or subject)
        elif isinstance(value, list):
            for part in value:
                yield from self._ids_in_value(part, key or ["id"], subject)
        elif isinstance(value, bool | float | None):
            return
        elif key and key[-1] in _ID_WORDS | _NUMBER_WORDS and (key != ["id"] or " " not in str(value)):
            yield str(value), named or (subject if len(key) == 1 else set())
        elif isinstance(value, int):
            kinds = named or ({_MEASURE} if key else set())
            yield from [(str(value), kinds)] if named or not key or value >= 100 else ()
        else:
            yield from ((text, kinds or named) for text, kinds in self._ids_in_text(value))
            if _TOKEN.fullmatch(value) and (named or key == ["id"]) and value.islower():
                yield value, named

    def _ids_in_text(self, text: str) -> Iterator[tuple[str, set[str]]]:
        yield from ((quoted, set()) for quoted in _QUOTED.findall(text))
        text = _QUANTITY.sub(".", IN_WORDS.sub(".", DATE_OR_TIME.sub(".", text)))
        text = _NUMBERED.sub(lambda m: f"{m[1]} " if _singular(m[1].lower()) in self._kinds else m[0], text)
        for previous, found in pairwise([None, *_TOKEN.finditer(text)]):
            assert found
            is_adjacent = previous and not text[previous.end() : found.start()].strip(" :#")
            before, token = previous[0] if previous and is_adjacent else "", found[0]
            named = {_singular(before.lower())} & self._kinds
            is_code = re.search(r"\d|[_@]", token) or (token.isupper() and len(token) > 2)
            is_label = before.lower() in _ID_WORDS or (named and _is_label(token, before))
            if not (is_code or is_label) or re.fullmatch(r"\d+\.\d+", token):
                continue
            is_measure = (
                before and token.isdecimal() and not is_label and text[: found.start()].endswith(": ")
            )
            yield token, named or ({_MEASURE} if is_measure else set())


def _by_family(ids: list[tuple[str, set[str]]]) -> list[tuple[str, set[str]]]:
    """Codes that start with the same letters, as O-17 and O-52 do, are of the same kinds."""
    families: dict[str, set[str]] = {}
    shared = []
    for text, kinds in ids:
        family = families.setdefault(letters, set()) if (letters := _family(text)) else set()
        family |= kinds
        shared.append((text, family))
    return shared


def _family(code: str) -> str:
    letters = re.match(r"[A-Za-z]+(?=[-_]?\d+$)", code)
    return letters[0] if letters else ""


def _given(step: Step) -> set[str]:
    return {word for key in step.arguments for word in _words(key)}


def _is_label(token: str, noun: str) -> bool:
    """As in "room B" or "user ann". After other nouns, a plain word is seldom an id."""
    is_login = noun.lower() == "user" and token.islower() and not token.endswith(("s", "ed"))
    return is_login or bool(re.fullmatch(r"[A-Z]|\w+-.+", token))


def _types(schema: Any) -> set[str]:
    """Empty where the schema lists its values itself."""
    if not isinstance(schema, dict) or schema.keys() & {"enum", "const"}:
        return set()
    declared = schema.get("type", ())
    return {*([declared] if isinstance(declared, str) else declared)}.union(
        *map(_types, schema.get("anyOf", ()))
    )


def _words(name: str) -> list[str]:
    return [_singular(word.lower()) for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def _singular(word: str) -> str:
    return re.sub(r"(?<=ss)es$|(?<!s)s$", "", re.sub(r"ies$", "y", word))
