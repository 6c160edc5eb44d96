"""Divides the cases into those that the search learns from and those that judge its result."""

from dataclasses import dataclass

from pydantic import BaseModel

from retinue.errors import InputError
from retinue.experiments.cases import Case, as_text
from retinue.experiments.effect import digest
from retinue.experiments.plan import Plan
from retinue.experiments.wording import counted
from retinue.journal.store import Store

USES = "improve_cases.v1"
MIN_CASES = 10
"""On each side. With fewer, hardly any gain could be shown."""


class Uses(BaseModel):
    """What earlier searches did with a team's cases. A case is known by `_group`."""

    searched: set[str] = set()
    judged: dict[str, set[str]] = {}
    """By the key of each team that was judged, the cases that judged it."""


@dataclass(frozen=True)
class Split:
    search: list[Case]
    held_out: list[Case]
    search_trials: int
    """What `improve.trials` leaves once the held-out cases are provided for."""


async def split_cases(plan: Plan, store: Store) -> Split:
    """A case that any earlier search saw is never held out. Raises `InputError` if there are too few."""
    settings, uses = plan.file.improve, await _uses(plan, store)
    groups: dict[str, list[Case]] = {}
    for case in sorted(plan.cases, key=lambda case: (_group(case), -len(case.turns), case.key)):
        groups.setdefault(_group(case), []).append(case)
    unseen = [group for group in groups if group not in uses.searched]
    kept_back = unseen[: round(len(groups) * settings.held_out)]
    if min(len(kept_back), len(groups) - len(kept_back)) < MIN_CASES:
        seen = len(groups) - len(unseen)
        raise InputError(
            f"There are too few cases for an honest verdict: of {counted(len(groups), 'different case')}, "
            f"{len(kept_back)} can be held out and {len(groups) - len(kept_back)} searched"
            f"{f', since an earlier search saw {seen}' if seen else ''}. "
            f"Each side needs {MIN_CASES}, and 50 to show a modest gain. Add cases; nothing was spent."
        )
    trials_per_case = 2 * plan.file.repeats
    affordable = settings.trials // 2 // trials_per_case
    if affordable < MIN_CASES:
        needed = 2 * MIN_CASES * trials_per_case
        raise InputError(f"improve.trials is too few to search and to judge. Raise it to {needed} or more.")
    # Cases of one group are much the same evidence, so the longest stands for them all.
    held_out = [groups.pop(group)[0] for group in kept_back][:affordable]
    search = [case for group in groups.values() for case in {case.key: case for case in group}.values()]
    return Split(search, held_out, settings.trials - len(held_out) * trials_per_case)


async def mark_searched(plan: Plan, split: Split, store: Store) -> None:
    uses = await _uses(plan, store)
    uses.searched |= set(map(_group, split.search))
    await store.put(USES, plan.baseline.team.config.name, uses.model_dump(mode="json"))


async def mark_judged(plan: Plan, split: Split, variant_key: str, store: Store) -> int:
    """Returns how many teams any of these held-out cases have judged, this one included."""
    uses, held_out = await _uses(plan, store), set(map(_group, split.held_out))
    uses.judged[variant_key] = uses.judged.get(variant_key, set()) | held_out
    await store.put(USES, plan.baseline.team.config.name, uses.model_dump(mode="json"))
    return sum(bool(cases & held_out) for cases in uses.judged.values())


async def _uses(plan: Plan, store: Store) -> Uses:
    return Uses.model_validate(await store.get(USES, plan.baseline.team.config.name) or {})


def _group(case: Case) -> str:
    """The same for copies of a case and for the turns of one conversation, which must share a side."""
    variables = {name: value for name, value in case.variables.items() if name.lower() not in ("id", "note")}
    history = case.turns[0].history if case.turns else []
    return digest(as_text(case.input).casefold().split(), history, case.brief, variables)
