"""What a conversation has shown, so that no id, address or figure in a call or a reply is made up."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import date
from itertools import combinations, pairwise
from typing import Any

from retinue.models.base import ToolSpec
from retinue.models.stepwise.conversation import Conversation, Step
from retinue.models.stepwise.grammar import worked_out

MAX_IDS = 200
"""For one parameter. The latest are kept."""
MAX_OPERANDS = 24
"""A figure may be worked out from so many of the latest numbers."""
LARGEST_UNCHECKED_ARGUMENT = 60
"""Up to here, a number may stand for words, as in "a dozen" or "half an hour"."""

_ID_WORDS = {"id", "ref", "sku", "uuid"}
_TOKEN = re.compile(r"\w(?:[\w.@/+-]*\w)?")
_QUOTED = re.compile(r"""(?<!\w)["'`]([^\s"'`]+)["'`](?!\w)""")
_NUMBER = re.compile(r"(?<![\w.])\d+(?:\.\d+)?")
_DATE_OR_TIME = re.compile(r"\d{4}-\d\d-\d\d(?:T[\d:.]+Z?)?|\b\d\d?:\d\d\b")
_CODE = re.compile(r"\b[A-Z]+-?\d[\w-]*|\b[\w.+-]+@[\w-]+\.[\w.-]*\w")
_FLAT = re.compile(r"[^{}]*(?:\{[^{}]*\}[^{}]*)*")
_AMOUNT = re.compile(r"amount|price|cost|total|fee", re.IGNORECASE)
_EQUATION = re.compile(r"((\d+(?:\.\d+)?(?: ?[-+*/] ?\d+(?:\.\d+)?)+) ?= ?)\d+(?:\.\d+)?")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)(uary|ruary|ch|il|e|y|ust|tember|ober|ember)?\b"
_QUANTITY = re.compile(
    rf"\b\d\d?(st|nd|rd|th)? (of )?{_MONTH}(,? \d{{4}})?|\b{_MONTH} \d\d?(st|nd|rd|th)?\b(,? \d{{4}})?"
    r"|(\b(than|over|under|above|below|least|most) |[$£€])\d[\d,.]*"
    r"|(?<![\w-])\d[\d,.]* ?(%|([ap]m|kg|km|(minute|hour|day|week|month|year|euro|dollar|pound)s?)\b)",
    re.IGNORECASE,
)
"""Numbers that are no ids: those of a date in words, a comparison, a price or a measure."""
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]{2,}")
_LARGE_IN_WORDS = re.compile(
    r"hundred|thousand|illion|\d[km]\b|ty\b|teen\b|\b(three|four|five|six|seven|eight|nine|ten|eleven|twelve)\b|hours?\b",
    re.IGNORECASE,
)
_MONTHS = {f"{date(2000, month, 1):%B}" for month in range(1, 13)}


class Grounding:
    def __init__(self, conversation: Conversation, tools: Sequence[ToolSpec], today: date) -> None:
        self._conversation = conversation
        self._kinds = {kind for tool in tools for kind in _id_parameters(tool).values()}
        self._said = [conversation.instructions, *(exchange.request for exchange in conversation.exchanges)]
        results = [step.result for step in conversation.steps]
        answers = [exchange.answer for exchange in conversation.earlier]
        answers += [reason for _, reason in conversation.current.corrections]
        self._facts = "\n".join([*self._said, *answers, *results])
        accepted = [json.dumps(step.arguments, ensure_ascii=False) for step in conversation.steps]
        self._shown = "\n".join([self._facts, *accepted, f"{today:%A} {today}"])
        self._ids = _by_family(list(self._find_ids()))

    def labelled(self, step: Step) -> Step:
        """The step, with a bare `id` in its result named as the parameters that take it are."""
        if len(subject := self._subject(step)) != 1 or not _FLAT.fullmatch(step.result):
            return step
        return replace(step, result=step.result.replace('"id":', f'"{subject.pop()}_id":'))

    def narrowed(self, tool: ToolSpec) -> ToolSpec | None:
        """The tool with each id limited to those shown, or None while one that it needs is unknown."""
        properties = dict(tool.parameters.get("properties", {}))
        for name, kind in _id_parameters(tool).items():
            values = self._values(kind, properties[name])
            if len(properties) == 1:
                made = self._conversation.current.steps
                used = [
                    step.arguments.get(name) for step in made if step.tool == tool.name and is_final(step)
                ]
                values = [value for value in values if value not in used]
            if values:
                properties[name] = {"enum": values}
            elif name in tool.parameters.get("required", ()):
                return None
            else:
                del properties[name]
        return replace(tool, parameters=tool.parameters | {"properties": properties}) if properties else tool

    def missing_ids(self, tool: ToolSpec) -> list[str]:
        properties, required = tool.parameters.get("properties", {}), tool.parameters.get("required", ())
        wanted = ((name, kind) for name, kind in _id_parameters(tool).items() if name in required)
        return [name for name, kind in wanted if not self._values(kind, properties[name])]

    def made_up_argument(self, tool: ToolSpec, arguments: dict[str, Any], *, changes: bool) -> str | None:
        """A code or address that nothing has shown or, in a call with effects, such an amount."""
        known = f"{self._shown} {tool.description} {tool.parameters}"
        for key, value in arguments.items():
            if isinstance(value, str) and _CODE.fullmatch(value) and _bare(value) not in _bare(known):
                if changes or "@" in value or "-" in value or len(value) > 4:  # Not H2O, or Q3 for a quarter.
                    return value
            elif (
                changes
                and isinstance(value, int | float)
                and (value > LARGEST_UNCHECKED_ARGUMENT or _AMOUNT.search(key))
                and not _LARGE_IN_WORDS.search(self._conversation.current.request)
                and round(value, 2) not in self._figures() | set(_numbers(known))
            ):
                return f"{value:g}"
        return None

    def is_needless_lookup(self, arguments: dict[str, Any], others: Iterable[ToolSpec]) -> bool:
        """Whether another tool has an id to go on, while this call takes it, or an invention, as a name."""
        ids = [
            value
            for tool in others
            for key, schema in tool.parameters.get("properties", {}).items()
            if _ID_WORDS & set(_words(key)) and isinstance(schema, dict)
            for value in schema.get("enum", ())
        ]
        shown = self._shown.lower()
        names = (str(value) for key, value in arguments.items() if _words(key)[-1:] == ["name"])
        return bool(ids) and any(
            (name in ids and _CODE.fullmatch(name)) or not any(word in shown for word in name.lower().split())
            for name in names
        )

    def supported(self, reply: str, *, checks_names: bool) -> tuple[str, str | None]:
        """The reply up to the first sentence that holds something made up, and that thing."""
        reply = _EQUATION.sub(lambda found: f"{found[1]}{_total(found[2])}", reply)
        for sentence in re.finditer(r".+?(?:[.!?](?=\s+[A-Z])|\Z)", reply, re.DOTALL):
            name = self._made_up_name(sentence[0]) if checks_names else None
            if made_up := self.made_up_figure(_EQUATION.sub(r"\2", sentence[0])) or name:
                return reply[: sentence.start()], made_up
        return reply, None

    def made_up_figure(self, reply: str) -> str | None:
        """A code or number in the reply that was neither shown nor follows from what was."""
        if code := next(
            (code for code in _CODE.findall(reply) if _bare(code) not in _bare(self._shown)), None
        ):
            return str(code)
        shown = {float(digits) for digits in re.findall(r"\d+", self._shown)} | self._figures()
        shown |= {hour - 12 for hour in map(float, re.findall(r"(\d\d):\d\d", self._shown))}
        claims = _numbers(re.sub(r"^\s*\d+[.)] ", "", _CODE.sub(" ", reply), flags=re.MULTILINE))
        return next((f"{number:g}" for number in claims if round(number, 2) not in shown), None)

    def _made_up_name(self, reply: str) -> str | None:
        shown = self._shown.lower()
        return next((n for n in _NAME.findall(reply) if n.lower() not in shown and n not in _MONTHS), None)

    def _figures(self) -> set[float]:
        """The numbers shown, the lengths of lists, and what one step of arithmetic makes of them."""
        numbers = _numbers(_DATE_OR_TIME.sub(" ", _CODE.sub(" ", self._facts)))
        latest = numbers[-MAX_OPERANDS:]
        figures = {0.0, 1.0, 2.0, *numbers, *_numbers(self._shown), *map(sum, combinations(latest, 3))}
        for a, b in combinations(latest, 2):
            figures |= {a + b, abs(a - b), a * b, a * b / 100, a / (b or 1), b / (a or 1), (a + b) / 2}
        figures |= {number / 2 for number in latest} | {number * 2 for number in latest}
        for step in self._conversation.steps:
            figures |= set(_totals(_parsed(step.result)))
        return {round(figure, 2) for figure in figures}

    def _values(self, kind: str, schema: dict[str, Any]) -> list[Any]:
        texts = [text for text, kinds in self._ids if kind in kinds or not kinds]
        values: list[Any] = texts if "string" in _types(schema) else [int(t) for t in texts if t.isdecimal()]
        return list(dict.fromkeys(reversed(values)))[:MAX_IDS]

    def _find_ids(self) -> Iterator[tuple[str, set[str]]]:
        """Whatever could be an id, with the kinds that its key or the word before it names."""
        for text in self._said:
            yield from self._ids_in_text(text)
        for step in self._conversation.steps:
            for key, value in () if step.failed else step.arguments.items():
                if isinstance(value, str) and _CODE.fullmatch(value) and _ID_WORDS & set(_words(key)):
                    yield value, set(_words(key)) & self._kinds
            subject = self._subject(step)
            if _TOKEN.fullmatch(step.result) and subject - _given(step):  # A lookup that returns a bare id.
                yield step.result, subject
            yield from self._ids_in_value(_parsed(step.result), [], subject)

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
        elif key and key[-1] in {*_ID_WORDS, "number"} and (key != ["id"] or " " not in str(value)):
            yield str(value), named or (subject if len(key) == 1 else set())
        elif isinstance(value, int):
            yield from [(str(value), named)] if named or not key or value >= 100 else ()
        else:
            yield from ((text, kinds or named) for text, kinds in self._ids_in_text(value))
            if _TOKEN.fullmatch(value) and (named or key == ["id"]) and value.islower():
                yield value, named

    def _ids_in_text(self, text: str) -> Iterator[tuple[str, set[str]]]:
        yield from ((quoted, set()) for quoted in _QUOTED.findall(text))
        text = _QUANTITY.sub(".", _DATE_OR_TIME.sub(".", text))
        for previous, found in pairwise([None, *_TOKEN.finditer(text)]):
            assert found
            is_adjacent = previous and not text[previous.end() : found.start()].strip(" :#")
            before, token = previous[0] if previous and is_adjacent else "", found[0]
            named = {_singular(before.lower())} & self._kinds
            is_code = re.search(r"\d|[_@]", token) or (token.isupper() and len(token) > 2)
            is_label = before.lower() in _ID_WORDS or (named and _is_label(token, before))
            if (is_code or is_label) and not re.fullmatch(r"\d+\.\d+", token):
                yield token, named


def _by_family(ids: list[tuple[str, set[str]]]) -> list[tuple[str, set[str]]]:
    """Codes that start with the same letters, as O-17 and O-52 do, are of the same kinds."""
    families: dict[str, set[str]] = {}
    shared = []
    for text, kinds in ids:
        letters = re.match(r"[A-Z]+(?=-?\d+$)", text)
        family = families.setdefault(letters[0], set()) if letters else set()
        family |= kinds
        shared.append((text, family))
    return shared


def _total(arithmetic: str) -> str:
    with suppress(ValueError):
        return f"{round(worked_out(arithmetic), 4)}"
    return "?"


def _given(step: Step) -> set[str]:
    return {word for key in step.arguments for word in _words(key)}


def _is_label(token: str, noun: str) -> bool:
    """As in "room B" or "user ann". After other nouns, a plain word is seldom an id."""
    is_login = noun.lower() == "user" and token.islower() and not token.endswith(("s", "ed"))
    return is_login or bool(re.fullmatch(r"[A-Z]|\w+-.+", token))


def is_final(step: Step) -> bool:
    """Whether the same call again could only give the same result, unlike a poll or a transient failure."""
    waiting = r"\b(pending|running|queued|in.progress|not (yet|ready)|try again|timed out)\b"
    return not (len(step.result) < 200 and re.search(waiting, step.result, re.IGNORECASE))


def _id_parameters(tool: ToolSpec) -> dict[str, str]:
    """The parameters that take an id, each with the kind of thing that it identifies."""
    found = {}
    for name, schema in tool.parameters.get("properties", {}).items():
        *owner, last = _words(name) or [""]
        types = _types(schema)
        if types & {"string", "integer"} and (
            last in _ID_WORDS or (owner and last == "number" and "string" in types)
        ):
            found[name] = (owner or _words(tool.name) or [""])[-1]
    return found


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


def _bare(text: str) -> str:
    return re.sub(r"[\s-]", "", text.lower())


def _numbers(text: str) -> list[float]:
    return [float(number) for number in _NUMBER.findall(re.sub(r"(?<=\d),(?=\d{3}\b)", "", text))]


def _parsed(result: str) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(result)
    return result


def _totals(value: Any) -> Iterable[float]:
    """The length of each list in a result, and the sum of each of its columns."""
    if isinstance(value, dict):
        return [len(value), *(total for part in value.values() for total in _totals(part))]
    if not isinstance(value, list):
        return [len(value.splitlines()), value.count(",") + 1] if isinstance(value, str) else []
    sums: dict[str, float] = {}
    for row in value:
        for key, cell in (row if isinstance(row, dict) else {"": row}).items():
            if isinstance(cell, int | float):
                sums[key] = sums.get(key, 0) + cell
    return [len(value), *sums.values()]
