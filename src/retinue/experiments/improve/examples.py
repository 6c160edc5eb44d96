"""Chooses examples for an agent: trials that passed, and cases whose exact answer is known."""

import random
from collections.abc import Iterator
from typing import NamedTuple

from retinue.experiments.cases import Case, as_text
from retinue.experiments.findings import Line
from retinue.experiments.improve.reflection import Evidence
from retinue.experiments.improve.texts import LEADS, Text, literal
from retinue.experiments.plan import Plan

ADDED_AT_ONCE = 8
MAX_EXAMPLES = 16
MAX_CHARACTERS = 6000
"""Of one agent's examples together."""


class Example(NamedTuple):
    text: str
    answer: str
    """The case's `expected`, by which examples are spread over the kinds of request."""


def available(text: Text, trials: list[Evidence], labelled: list[Case]) -> list[Example]:
    """The examples that the passing trials and the labelled cases offer for this text."""
    shown = {each.case.key: (each.case, each.transcript) for each in trials if each.passed}
    for case in labelled:
        shown.setdefault(case.key, (case, [Line(kind="said", agent=text.owner, text=as_text(case.expected))]))
    return [example for case, lines in shown.values() for example in _example(text, case, lines)]


def has_exact_answers(plan: Plan) -> bool:
    """Whether `expected` is all that the team should say, with no step that an example would skip."""
    team = plan.baseline.team.config
    agent = team.agents[0]
    is_plain = len(team.agents) == 1 and not (agent.tools or agent.discover or team.workflow)
    is_exact = any(score.kind == "exact" and score.exact is None for score in plan.file.score)
    return is_plain and is_exact and not any("exact" in case.columns for case in plan.cases)


def with_more(kept: list[str], pool: list[Example], missed: set[str], chance: random.Random) -> list[str]:
    """Add examples, first of answers that were missed, then of those not yet shown. The oldest make room."""
    shown = {example.answer for example in pool if example.text in kept}
    pool = [example for example in chance.sample(pool, len(pool)) if example.text not in kept]
    added: list[str] = []
    while pool and len(added) < ADDED_AT_ONCE:
        best = min(pool, key=lambda example: (example.answer not in missed, example.answer in shown))
        pool = [example for example in pool if example.text != best.text]
        added.append(best.text)
        missed, shown = missed - {best.answer}, shown | {best.answer}
    chosen = [*kept, *reversed(added)][-max(MAX_EXAMPLES, len(kept)) :]
    while sum(map(len, chosen)) > MAX_CHARACTERS:
        del chosen[0]
    return chosen


def _example(text: Text, case: Case, transcript: list[Line]) -> Iterator[Example]:
    """None if the agent took no part or met a problem, or if it would take too much room."""
    own = [line for line in transcript if line.agent == text.owner]
    if case.is_conversation or not own or any(line.kind not in LEADS for line in own):
        return
    steps = [f"User: {case.request}", *(LEADS[line.kind] + line.text for line in own)]
    example = case.request if text.kind == "typical requests" else "\n".join(steps)
    if len(example) <= MAX_CHARACTERS // 4:
        yield Example(literal(example), as_text(case.expected))
