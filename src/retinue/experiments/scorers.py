"""Turns each entry under `score` into a function of a trial. A higher score is better."""

import inspect
import math
import re
import unicodedata
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from retinue.config.code import resolve
from retinue.config.entry_points import SCORERS
from retinue.config.faults import suggest
from retinue.config.reader import read
from retinue.errors import InputError
from retinue.experiments.cases import Case, as_text, column_name
from retinue.experiments.schema import Column, Score
from retinue.experiments.trial import Trial
from retinue.run.core.output import OutputShape
from retinue.run.core.result import Result
from retinue.run.runner import takes_caller
from retinue.tools.functions import call_function

MAX_SCORE = 1e100

_PLAIN_PUNCTUATION = str.maketrans("\u2018\u2019\u201c\u201d\u2010\u2013\u2212", "''\"\"---")


class Grade(NamedTuple):
    value: float | None
    """None if the trial failed, or the scorer did."""
    note: str = ""


@dataclass(frozen=True, slots=True)
class Scorer:
    grade: Callable[[Trial], Awaitable[Grade]]
    reads_deps: bool = False


@dataclass(frozen=True, slots=True)
class Known:
    """What a scorer's values are checked against, before anything is spent."""

    cases: list[Case]
    agents: list[str]


def scorer_for(score: Score, known: Known) -> Scorer:
    """Any scorer but the judge, which needs a journal. Raises `InputError` if it could not work."""
    if score.json_schema is not None:
        return _json_schema(score.json_schema)
    if score.function:
        return _function(resolve(score.function), score.function.rpartition(":")[2], _ARGUMENTS)
    function, arguments = SCORERS.load(score.kind), _ARGUMENTS
    if "wanted" in _parameters(function, score.kind):
        wanted = _wanted(score, known)
        arguments = arguments | {"wanted": lambda trial: wanted(trial.case)}
    elif score.wanted is not None:
        raise InputError(f"`{score.kind}` takes no value. Remove it.")
    return _function(function, score.kind, arguments)


def _folded(text: str) -> str:
    """Spreadsheets and models each curl quotes and lengthen hyphens as they please."""
    return " ".join(unicodedata.normalize("NFKC", text).translate(_PLAIN_PUNCTUATION).casefold().split())


def _items(wanted: Any) -> list[str]:
    return [as_text(each) for each in (wanted if isinstance(wanted, list) else [wanted])]


# The built-in scorers, written as a package would write its own. They are async only to spare a thread.


async def contains(said: str, wanted: Any) -> bool:
    return all(_folded(item) in _folded(said) for item in _items(wanted))


async def exact(output: Any, wanted: Any) -> bool:
    if as_text(output).strip() == as_text(wanted).strip():
        return True
    if isinstance(output, str) and isinstance(wanted, str):
        return False
    with suppress(ValueError):  # one side is JSON, whose spacing and order of keys mean nothing
        return bool(OutputShape({}).read(as_text(output)) == OutputShape({}).read(as_text(wanted)))
    return False


async def regex(said: str, wanted: Any) -> bool:
    return re.search(as_text(wanted), said) is not None


async def final_agent(result: Result, wanted: Any) -> bool:
    return _folded(result.agent) in map(_folded, _items(wanted))


async def tool_called(calls: list[dict[str, Any]], wanted: Any) -> bool:
    ran = [call for call in calls if call["arguments"] is not None]
    names = {name for item in _items(wanted) for name in _folded(item).replace(",", " ").split()}
    if names == {"none"}:
        return all(call["handoff"] for call in ran)
    return {name.removesuffix(":use") for name in names} <= {_folded(call["tool"]) for call in ran}


def _wanted(score: Score, known: Known) -> Callable[[Case], Any]:
    """Where the value to compare with comes from: the experiment file, or a column of the cases."""
    written = score.wanted if score.scorer else getattr(score, score.kind)
    if not isinstance(written, Column | None):
        _check_value(score.kind, written, known)
        return lambda case: written
    columns = dict.fromkeys(name for case in known.cases for name in case.columns)
    column = column_name(written.column) if written else score.kind if score.kind in columns else "expected"
    if column not in columns:
        remedy = suggest(column, columns) if written else "Add it, or choose another scorer."
        raise InputError(f"`{score.kind}` needs the column '{column}', which the cases lack. {remedy}")
    for case in known.cases:
        try:
            _check_value(score.kind, case.columns.get(column), known)
        except InputError as error:
            raise InputError(f"In {case.place}, column '{column}': {error}") from None
    return lambda case: case.columns[column]


def _check_value(kind: str, value: Any, known: Known) -> None:
    if (
        kind in SCORERS.built_in
        and kind != "exact"
        and not all(item.strip() for item in _items(value) or [""])
    ):
        raise InputError(f"The value is empty, so `{kind}` has nothing to look for. Fill it in.")
    if value is None:
        raise InputError("The value is missing. Fill it in.")
    if kind == "regex":
        try:
            re.compile(as_text(value))
        except (re.error, RecursionError, OverflowError) as error:
            raise InputError(f"This is not a regular expression: {error}. Correct it.") from None
    for name in _items(value) if kind == "final_agent" else ():
        if _folded(name) not in map(_folded, known.agents):
            raise InputError(f"No variant has an agent '{name[:200]}'. {suggest(name, known.agents)}")


def _json_schema(written: dict[str, Any] | Path) -> Scorer:
    schema = read(written, []).plain() if isinstance(written, Path) else written
    if not isinstance(schema, dict):
        raise InputError('A JSON Schema is a mapping, such as {"type": "object"}.')
    try:
        shape = OutputShape(schema)
    except InputError as error:
        raise InputError(str(error).replace("`output_schema`", "This")) from None

    async def grade(trial: Trial) -> Grade:
        try:
            shape.read(trial.text)
        except ValueError as fault:
            return Grade(0, str(fault))
        return Grade(1)

    return Scorer(grade)


_ARGUMENTS: dict[str, Callable[[Trial], Any]] = {
    "output": lambda trial: trial.result.output,
    "said": lambda trial: trial.said,
    "expected": lambda trial: trial.case.expected,
    "input": lambda trial: trial.case.input,
    "case": lambda trial: trial.case.row,
    "result": lambda trial: trial.result,
    "calls": lambda trial: trial.calls,
    "messages": lambda trial: trial.messages,
    "deps": lambda trial: trial.deps,
    "events": lambda trial: trial.events,
    "team": lambda trial: trial.team,
}


def _parameters(function: Any, label: str) -> Mapping[str, inspect.Parameter]:
    try:
        return inspect.signature(function).parameters
    except (TypeError, ValueError):
        raise InputError(f"{label} is not a Python function. Name one that returns a score.") from None


def _wanted_arguments(function: Any, label: str, offered: Collection[str]) -> list[str]:
    """A function's parameters say, by name, what it wants to see."""
    parameters = _parameters(function, label).values()
    for each in parameters:
        if each.name not in offered and each.default is each.empty and each.kind != each.VAR_KEYWORD:
            raise InputError(
                f"{label} asks for '{each.name}'. Its parameters are among: {', '.join(offered)}."
            )
    return [each.name for each in parameters if each.name in offered]


def _function(function: Any, label: str, arguments: Mapping[str, Callable[[Trial], Any]]) -> Scorer:
    names = _wanted_arguments(function, label, arguments)

    async def grade(trial: Trial) -> Grade:
        returned = await call_function(function, **{name: arguments[name](trial) for name in names})
        value, note = returned if isinstance(returned, tuple) and len(returned) == 2 else (returned, "")
        if not hasattr(value, "__float__") or math.isnan(value) or abs(value) > MAX_SCORE:
            raise ValueError(f"it returned {returned!r:.100}, which is not true, false or a finite number")
        return Grade(float(value), str(note or ""))

    return Scorer(grade, reads_deps="deps" in names)


def deps_maker(code: str, *, is_teams: bool = False) -> Callable[[Case], Awaitable[Any]]:
    """Calls a `deps` function for a case. A team's takes the user; an experiment's names its own."""
    function, label = resolve(code), code.rpartition(":")[2]
    names = [] if is_teams else _wanted_arguments(function, label, ("case", "user"))
    caller = [None] if takes_caller(function) else []

    async def make(case: Case) -> Any:
        offered = {"case": deepcopy(case.row), "user": case.user}
        try:  # Not in a thread, since a database connection may be tied to the thread that made it.
            made = (
                function(case.user, *caller)
                if is_teams
                else function(**{name: offered[name] for name in names})
            )
            return await made if inspect.isawaitable(made) else made
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"{label} could not make the deps for {case.place}: {cause}") from None

    return make
