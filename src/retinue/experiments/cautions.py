"""What a reader of the findings should be warned of: failed trials, broken scorers and unfinished work."""

from collections.abc import Iterator

from retinue.experiments import wording
from retinue.experiments.conduct import Outcome
from retinue.experiments.findings import Metric, TrialRecord
from retinue.experiments.plan import Plan
from retinue.experiments.schema import CASE_SCORERS

CAUSES_SHOWN = 3


def cautions(
    plan: Plan, outcome: Outcome, by_variant: dict[str, list[TrialRecord]], metrics: list[Metric]
) -> Iterator[str]:
    if outcome.stopped_because:
        done = f"{len(outcome.trials):,} of {plan.trial_count:,} trials are done"
        yield f"{outcome.stopped_because} Only {done}; the same command goes on from there."
    yield from _failures(by_variant)
    if outcome.hit_turn_limit:
        yield (
            f"In {wording.counted(outcome.hit_turn_limit, 'trial')} the simulated user was not done after "
            f"{wording.counted(plan.file.simulator.max_turns, 'turn')}. Raise simulator.max_turns."
        )
    answered = [trial for trial in outcome.trials if trial.error is None]
    for score in plan.file.score:
        if score.kind in CASE_SCORERS and answered and not any(t.values[score.metric] for t in answered):
            yield (
                f"No trial passed '{score.metric}', so it cannot tell the variants apart. "
                f"Compare what it looks for with a trial: retinue show {answered[0].run_id}"
            )
    for metric, errors in outcome.unscored.items():
        count_in_words = wording.counted(len(errors), "trial")
        yield f"The scorer '{metric}' failed on {count_in_words}, which got the worst score. {min(errors)}"
    for each in metrics:
        if each.chance and not each.is_share:
            yield f"'{each.name}' is not set against chance, since it gave scores outside 0 to 1."


def _failures(by_variant: dict[str, list[TrialRecord]]) -> Iterator[str]:
    """How many trials of each variant failed, and why. Variants that failed alike share a line."""
    shares: dict[str, list[str]] = {}
    for name, trials in by_variant.items():
        if errors := [trial.error for trial in trials if trial.error]:
            whose = f"{len(errors):,} of {len(trials):,} trials of '{name}'"
            shares.setdefault(_causes(errors), []).append(whose)
    for causes, variants in shares.items():
        yield f"{', '.join(variants)} failed, and got the worst score: {causes}"


def _causes(errors: list[str]) -> str:
    """The commonest causes. Errors that differ only in a number or an id are one cause."""
    alike: dict[str, list[str]] = {}
    for error in errors:
        alike.setdefault(" ".join(w for w in error.split() if not any(map(str.isdigit, w))), []).append(error)
    groups = sorted(alike.values(), key=len, reverse=True)
    if len(groups) == 1:
        return errors[0]
    shown = [f"{group[0]} ({wording.counted(len(group), 'trial')})" for group in groups[:CAUSES_SHOWN]]
    others = sum(map(len, groups[CAUSES_SHOWN:]))
    return "; ".join(shown + [f"and {others:,} with other causes."] * bool(others))
