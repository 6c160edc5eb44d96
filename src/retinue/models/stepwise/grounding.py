"""What a conversation has shown, so that no code, name or figure in a call or a reply is made up."""

import json
import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date
from itertools import combinations
from typing import Any

from retinue.models.base import ToolSpec
from retinue.models.stepwise.conversation import Conversation
from retinue.models.stepwise.dates import named_days
from retinue.models.stepwise.grammar import worked_out
from retinue.models.stepwise.ids import CODE, DATE_OR_TIME
from retinue.models.stepwise.phrasing import is_english

MAX_OPERANDS = 24
"""A figure may be worked out from so many of the latest numbers."""
LARGEST_UNCHECKED_ARGUMENT = 60
"""Up to here, a number may stand for words, as in "a dozen" or "half an hour"."""

_NUMBER = re.compile(r"(?<![\w.])\d+(?:\.\d+)?")
_AMOUNT = re.compile(r"amount|price|cost|total|fee", re.IGNORECASE)
_COUNT = re.compile(r"quantity|qty|count$|[^su]s$", re.IGNORECASE)
_SMALL_IN_WORDS = re.compile(
    r"\b(one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|\w+ty|dozen|pair|couple|half"
    r"|both|twice|double|hour|day|week|fortnight|month|year)s?\b",
    re.IGNORECASE,
)
_EQUATION = re.compile(r"((\d+(?:\.\d+)?(?: ?[-+*/] ?\d+(?:\.\d+)?)+) ?= ?)\d+(?:\.\d+)?")
_NAME = re.compile(r"(?<=[a-z,] )[A-Z][a-z]{2,}")
_LARGE_IN_WORDS = re.compile(
    r"hundred|thousand|illion|\d[km]\b|ty\b|teen\b|\b(three|four|five|six|seven|eight|nine|ten|eleven|twelve)\b|hours?\b",
    re.IGNORECASE,
)
_MONTHS = {f"{date(2000, month, 1):%B}" for month in range(1, 13)}


class Grounding:
    def __init__(self, conversation: Conversation, today: date) -> None:
        self._conversation = conversation
        results = [step.result for step in conversation.steps]
        answers = [exchange.answer for exchange in conversation.earlier]
        answers += [reason for _, reason in conversation.current.corrections]
        self._facts = "\n".join([*conversation.said, *answers, *results])
        accepted = [json.dumps(step.arguments, ensure_ascii=False) for step in conversation.steps]
        days = named_days(conversation.current.request, today).values()
        self._shown = "\n".join([self._facts, *accepted, f"{today:%A} {today}", *map(str, days)])

    def made_up_argument(self, tool: ToolSpec, arguments: dict[str, Any], *, changes: bool) -> str | None:
        """A code or address that nothing has shown or, in a call with effects, such an amount."""
        known = f"{self._shown} {tool.description} {tool.parameters}"
        for key, value in arguments.items():
            if isinstance(value, str) and CODE.fullmatch(value) and _bare(value) not in _bare(known):
                if changes or "@" in value or "-" in value or len(value) > 4:  # Not H2O, or Q3 for a quarter.
                    return value
            elif (
                changes
                and isinstance(value, int | float)
                and (value > LARGEST_UNCHECKED_ARGUMENT or _AMOUNT.search(key))
                and not _LARGE_IN_WORDS.search(self._conversation.current.request)
                and round(value, 2) not in self._figures() | set(numbers_in(known))
            ):
                return f"{value:g}"
            elif changes and isinstance(value, int) and _COUNT.search(key) and not self._could_count(value):
                return f"{value} for {key}"
        return None

    def _could_count(self, count: int) -> bool:
        """Whether a count of things was shown, follows from the request's numbers, or may be in its words."""
        request = self._conversation.current.request
        has_numbers = _SMALL_IN_WORDS.search(request) or numbers_in(CODE.sub(" ", request))
        return bool(count <= 1 or has_numbers or not is_english(request) or count in numbers_in(self._facts))

    def made_up_name(self, arguments: dict[str, Any]) -> str | None:
        """A name or title to look up, of which no word has been shown."""
        shown = self._shown.lower()
        names = (value for value in arguments.values() if isinstance(value, str) and value[:1].isupper())
        return next((name for name in names if not any(word in shown for word in name.lower().split())), None)

    def supported(self, reply: str, *, checks_names: bool) -> tuple[str, str | None]:
        """The reply up to the first sentence that holds something made up, and that thing."""
        reply = _EQUATION.sub(lambda found: f"{found[1]}{_total(found[2])}", reply)
        for sentence in re.finditer(r".+?(?:[.!?](?=\s+[A-Z])|\Z)", reply, re.DOTALL):
            if len(sentence[0]) > 15 and sentence[0].strip() in reply[: sentence.start()]:
                return reply[: sentence.start()], None  # It has begun to go round in circles.
            name = self._new_name(sentence[0]) if checks_names else None
            if made_up := self.made_up_figure(_EQUATION.sub(r"\2", sentence[0])) or name:
                return reply[: sentence.start()], made_up
        return reply, None

    def made_up_figure(self, reply: str) -> str | None:
        """A code or number in the reply that was neither shown nor follows from what was."""
        if code := next(
            (code for code in CODE.findall(reply) if _bare(code) not in _bare(self._shown)), None
        ):
            return str(code)
        shown = {float(digits) for digits in re.findall(r"\d+", self._shown)} | self._figures()
        shown |= {hour - 12 for hour in map(float, re.findall(r"(\d\d):\d\d", self._shown))}
        claims = numbers_in(re.sub(r"^\s*\d+[.)] ", "", CODE.sub(" ", reply), flags=re.MULTILINE))
        return next((f"{number:g}" for number in claims if round(number, 2) not in shown), None)

    def _new_name(self, reply: str) -> str | None:
        shown = self._shown.lower()
        return next((n for n in _NAME.findall(reply) if n.lower() not in shown and n not in _MONTHS), None)

    def _figures(self) -> set[float]:
        """The numbers shown, the lengths of lists, and what one step of arithmetic makes of them."""
        numbers = numbers_in(DATE_OR_TIME.sub(" ", CODE.sub(" ", self._facts)))
        latest = numbers[-MAX_OPERANDS:]
        figures = {0.0, 1.0, 2.0, *numbers, *numbers_in(self._shown), *map(sum, combinations(latest, 3))}
        for a, b in combinations(latest, 2):
            figures |= {a + b, abs(a - b), a * b, a * b / 100, a / (b or 1), b / (a or 1), (a + b) / 2}
        figures |= {number / 2 for number in latest} | {number * 2 for number in latest}
        for step in self._conversation.steps:
            figures |= set(_totals(step.data))
        return {round(figure, 2) for figure in figures}


def _total(arithmetic: str) -> str:
    with suppress(ValueError):
        return f"{round(worked_out(arithmetic), 4)}"
    return "?"


def _bare(text: str) -> str:
    return re.sub(r"[\s-]", "", text.lower())


def numbers_in(text: str) -> list[float]:
    return [float(number) for number in _NUMBER.findall(re.sub(r"(?<=\d),(?=\d{3}\b)", "", text))]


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
