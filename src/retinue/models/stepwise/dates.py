"""The days that an English request names. A small model can neither count days nor rewrite a date."""

import re
from contextlib import suppress
from dataclasses import replace
from datetime import date, timedelta

from retinue.models.base import ToolSpec
from retinue.models.prompted.signatures import alternatives
from retinue.models.stepwise.phrasing import is_english

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = rf"({'|'.join(_MONTHS)})(?:uary|ruary|ch|il|e|y|ust|t|tember|ober|ember)?\b"
_DAY = r"(\d\d?)(?:st|nd|rd|th)?\b"
IN_WORDS = re.compile(rf"\b(?:{_DAY} (?:of )?{_MONTH}|{_MONTH} {_DAY})(?:,? (\d{{4}}))?", re.IGNORECASE)
_FROM_TODAY = re.compile(
    r"\b(today|tonight|now|ago|overdue|expired|late|until|since|(the|\d+\w\w) date|\d+(st|nd|rd|th)"
    r"|(this|next|last|coming|many|in \w+|for \w+) (\w*day|week|weekend|month|year|morning|evening)s?)\b",
    re.IGNORECASE,
)
_OTHER_DAYS = re.compile(
    r"\b(days?|weeks?|months?|years?|fortnight|after|before|later|earlier|last|next|today|tonight|now|same)\b"
    r"|\d[-/.]\d",
    re.IGNORECASE,
)


def depends_on_today(request: str) -> bool:
    return _lacks_year(request) or not is_english(request) or bool(_FROM_TODAY.search(request))


def named_days(request: str, today: date) -> dict[str, date]:
    """By the words that name them. A date with no year is left to the model."""
    days: dict[str, date] = {}
    for found in IN_WORDS.finditer(request):
        day, month = found[1] or found[4], _MONTHS.index((found[2] or found[3]).lower()) + 1
        with suppress(ValueError):
            days[found[0]] = date(int(found[5] or 0), month, int(day))
    near = {"tomorrow": today + timedelta(1), "yesterday": today - timedelta(1)}
    if not IN_WORDS.search(request):  # Or the weekday is part of that date.
        near |= {f"the coming {today + timedelta(n):%A}": today + timedelta(n) for n in range(1, 8)}
    return days | {words: day for words, day in near.items() if words.split()[-1].lower() in request.lower()}


def with_named_days(tool: ToolSpec, request: str, today: date) -> ToolSpec:
    """The tool with its only date limited to those named, unless the request may mean some other day."""
    properties = tool.parameters.get("properties", {})
    dates = [
        name
        for name, schema in properties.items()
        if any(option.get("format") == "date" for option in alternatives(schema, tool.parameters))
    ]
    days = named_days(request, today)
    if len(dates) != 1 or not days or _lacks_year(request) or _OTHER_DAYS.search(request):
        return tool
    named = {dates[0]: {"enum": [str(day) for day in days.values()]}}
    return replace(tool, parameters=tool.parameters | {"properties": properties | named})


def _lacks_year(request: str) -> bool:
    return any(not found[5] for found in IN_WORDS.finditer(request))
