"""The search. GEPA chooses what to try next, and every trial and reflection is a journaled run.

All that is random is seeded, so searching again retraces the same path from the journal at no cost,
and goes on from where that ends.
"""

import json
import random
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace

from retinue.errors import InputError, ModelError
from retinue.experiments.cases import Case, as_text
from retinue.experiments.conduct import Outcome, conduct
from retinue.experiments.contrasts import events_of, transcript
from retinue.experiments.diff import configuration_diff
from retinue.experiments.effect import digest, fingerprint
from retinue.experiments.improve.examples import available, has_exact_answers, with_more
from retinue.experiments.improve.reflection import Evidence, reflecting_team, reflection_request
from retinue.experiments.improve.split import Split
from retinue.experiments.improve.texts import Candidate, Text, keeps_placeholders, overlay_for
from retinue.experiments.journaled import Allowance, BudgetSpent, Job, JournaledRuns
from retinue.experiments.plan import Plan
from retinue.experiments.progress import Progress
from retinue.experiments.variants import Variant
from retinue.journal.events import TRIAL_LABEL
from retinue.journal.store import Store
from retinue.run.runner import Runner

MINIBATCH = 5
MAX_TEXT_GROWTH = 6000
"""Characters by which a rewrite may be longer than the original."""
REFLECTIONS_TRIED = 3
"""If this many fail and none has worked, the reflecting model is taken to be out of reach."""


@dataclass
class Search:
    """What GEPA is given to work with: a way to try a candidate, and ways to change one."""

    plan: Plan
    split: Split
    texts: dict[str, Text]
    store: Store
    runs: JournaledRuns
    allowance: Allowance
    report: Callable[[str], None]
    """Told of each step, in words."""
    progress: Progress
    failed_reflections: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        cases, self._random = self.split.search, random.Random(0)
        size = min(len(cases) // 2, max(MINIBATCH, self.split.search_trials // 6))
        self.validation, self.training = cases[:size], cases[size:]
        self.seed = {name: text.original for name, text in self.texts.items()}
        self.scored: list[tuple[float, Candidate]] = []
        """Each candidate that was tried on all of `validation`, with its mean score. The seed is first."""
        self._reflector = Runner(
            reflecting_team(self.plan.file.improve.llm, self.plan.baseline.team.config), self.store
        )
        self._has_reflected = False
        self._tried: dict[tuple[str, str], Evidence] = {}
        self._steps = self._reflections = 0

    @property
    def trials(self) -> int:
        return len(self._tried)

    @property
    def is_over(self) -> bool:
        """Whether another step could take more trials than are left, or rewrites keep coming to nothing."""
        limit = self.split.search_trials
        return (
            self.trials + 2 * MINIBATCH + len(self.validation) > limit
            or self._reflections * MINIBATCH >= limit
        )

    @property
    def best(self) -> Candidate:
        """Of equals the latest, which did better on some other cases than the one that it came from."""
        return max(reversed(self.scored), key=lambda each: each[0])[1] if self.scored else self.seed

    def variant(self, candidate: Candidate) -> Variant:
        overlay = overlay_for(candidate, self.texts)
        return self.plan.baseline.proposal("improved", overlay) if overlay else self.plan.baseline

    async def evaluate(self, candidate: Candidate, cases: list[Case]) -> list[Evidence]:
        key = digest(candidate)
        if new := {case.key: case for case in cases if (key, case.key) not in self._tried}:
            for evidence in await self._try(candidate, list(new.values())):
                self._tried[key, evidence.case.key] = evidence
        self.progress.searched = self.trials
        found = [self._tried[key, case.key] for case in cases]
        if cases == self.validation:
            self._note_score(candidate, found)
        return found

    async def _try(self, candidate: Candidate, cases: list[Case]) -> list[Evidence]:
        once = self.plan.file.model_copy(update={"repeats": 1})
        plan = replace(self.plan, file=once, variants=[self.variant(candidate)], cases=cases)
        outcome = await conduct(plan, self.store, allowance=self.allowance)
        if outcome.stopped_because:
            raise BudgetSpent(outcome.stopped_because)
        if not self._tried:
            _check_is_measurable(outcome)
        return [
            Evidence(
                cases[trial.case],
                trial,
                {
                    score.metric: self._or_worst(score.metric, trial.values[score.metric])
                    for score in once.score
                },
                transcript(await events_of(self.store, trial)),
            )
            for trial in sorted(outcome.trials, key=lambda trial: trial.case)
        ]

    def _or_worst(self, metric: str, value: float | None) -> float:
        return min([0.0, *(each.scores[metric] for each in self._tried.values())]) if value is None else value

    def _note_score(self, candidate: Candidate, trials: list[Evidence]) -> None:
        score = sum(each.score for each in trials) / len(trials)
        if self.scored and score > max(earlier for earlier, _ in self.scored):
            self._steps -= 1  # so that the next step changes the same kind of text
        is_new = all(candidate != earlier for _, earlier in self.scored)
        self.scored.append((score, candidate))
        self.progress.proposal = configuration_diff(self.plan.baseline.team, self.variant(self.best).team)
        changed = [name for name in candidate if candidate[name] != self.seed[name]]
        whose = f"With new {' and '.join(changed)}, the team" if changed else "The team as it is"
        spent = f"{self.trials:,} of {self.split.search_trials:,} trials"
        if is_new:
            self.report(f"{whose} scores {score:.2f} on {len(trials):,} of the search's cases ({spent}).")

    def choose(self, trials: list[Evidence]) -> Text | None:
        """Which text to change next, of those that failing agents read: each kind while it helps."""
        # Scores above 1 have no known best, so then any trial might be bettered.
        failing = [each for each in trials if set(each.scores.values()) != {1}]
        agents = {
            name for each in failing for name in (each.trial.agent, *(x.agent for x in each.transcript))
        }
        read = [text for text in self.texts.values() if text.readers & agents]
        if not (kinds := list(dict.fromkeys(text.kind for text in read))):
            return None
        kind, self._steps = kinds[self._steps % len(kinds)], self._steps + 1
        return self._random.choice([text for text in read if text.kind == kind])

    async def propose(self, candidate: Candidate, text: Text, trials: list[Evidence]) -> str | None:
        """A new value for one text, or None if there is none worth trying."""
        current = candidate[text.name]
        proposed = (
            self._examples(text, current, trials)
            if text.is_examples
            else await self._reflect(text, current, trials)
        )
        if not proposed or proposed == current:
            return None
        try:
            self.variant(candidate | {text.name: proposed})
        except InputError:  # such as a prompt that is no longer a valid template
            return None
        return proposed

    def _examples(self, text: Text, current: str, trials: list[Evidence]) -> str:
        """An answer that the team did not find itself must not come from the cases that will try it."""
        judging, tried = {each.case.key for each in trials}, list(self._tried.values())
        labelled = (
            [case for case in self.training if case.key not in judging]
            if has_exact_answers(self.plan)
            else []
        )
        missed = {as_text(each.case.expected) for each in trials if not each.passed}
        return json.dumps(
            with_more(json.loads(current), available(text, tried, labelled), missed, self._random)
        )

    async def _reflect(self, text: Text, current: str, trials: list[Evidence]) -> str | None:
        request = reflection_request(text, current, trials)
        self._reflections += 1
        job = Job(
            key=digest(fingerprint(self._reflector.loaded), request),
            runner=self._reflector,
            input=request,
            context={},
            labels={TRIAL_LABEL: self.plan.name, "reflects_on": text.name},
            retries_failure=True,
        )
        result, _ = await self.runs.result(job)
        if result.status != "completed":
            self.failed_reflections.append(f"{result.error}")
            if len(self.failed_reflections) >= REFLECTIONS_TRIED and not self._has_reflected:
                raise ModelError(f"The reflecting model fails; see improve.llm. {result.error}")
            return None
        self._has_reflected = True
        proposed = _between_fences(result.output)
        is_fit = len(proposed) <= len(text.original) + MAX_TEXT_GROWTH and not result.truncated
        return proposed if is_fit and keeps_placeholders(text, proposed) else None


def _between_fences(reply: str) -> str:
    """From the first fence to the last, since the text may hold fences of its own."""
    fenced = re.search(r"```(?:\w*\n)?(.*)```", reply, re.DOTALL)
    return "\n".join(
        line.rstrip() for line in (fenced[1] if fenced else reply.strip("`")).strip().splitlines()
    )


def _check_is_measurable(outcome: Outcome) -> None:
    if not any(trial.values["steps"] for trial in outcome.trials):
        raise ModelError(f"No trial of the team as it is got a reply. {outcome.trials[0].error}")
    for metric, errors in outcome.unscored.items():
        if len(errors) == len(outcome.trials):
            raise InputError(f"The scorer '{metric}' failed on every trial. {min(errors)}")
