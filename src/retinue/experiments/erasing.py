"""Finds and erases the copies that experiments keep of a run: its trials, and its text in reports."""

from collections.abc import Collection, Set

from retinue.experiments.conduct import FINISHED
from retinue.experiments.findings import Findings
from retinue.experiments.records import SUMMARIES, load_experiment, save_experiment
from retinue.journal.events import TRIAL_LABEL
from retinue.journal.store import RunFilter, RunSummary, Store
from retinue.run.archive import pages

ERASED = "(erased)"


async def trials_made_from(store: Store, run_ids: Collection[str]) -> dict[str, RunSummary]:
    """The trials of cases made from these runs, the judges' runs on either, and reflections on them."""
    made = [run async for page in pages(store, RunFilter(is_trial=True)) for run in page]
    trials = [run for run in made if run.run_id in run_ids or run.labels.get("case") in run_ids]
    judged = {*run_ids, *(run.run_id for run in trials), *(run.labels.get("case", "") for run in trials)}
    experiments = {run.labels[TRIAL_LABEL] for run in trials}
    trials += [
        run
        for run in made
        if run.labels.get("judges") in judged
        or ("reflects_on" in run.labels and run.labels[TRIAL_LABEL] in experiments)
    ]
    return {run.run_id: run for run in trials}


async def erase_from_reports(store: Store, run_ids: Set[str]) -> None:
    """The scores stay, so that what an experiment found still stands."""
    for experiment_id, _ in await store.scan(SUMMARIES):
        if (findings := await load_experiment(store, experiment_id)) and _blank(findings, run_ids):
            await save_experiment(store, findings)
    for key, finished in await store.scan(FINISHED):
        if not run_ids.isdisjoint(finished["runs"]):
            await store.delete(FINISHED, key)


def _blank(findings: Findings, run_ids: Set[str]) -> bool:
    cases = {index for index, case in enumerate(findings.cases) if case.name in run_ids}
    cases |= {trial.case for trial in findings.trials if trial.run_id in run_ids}
    for index in cases:
        findings.cases[index].input = findings.cases[index].expected = ERASED
    for trial in findings.trials:
        if trial.case in cases:
            if trial.error:  # A warning may quote it.
                findings.warnings = [each for each in findings.warnings if trial.error[:40] not in each]
            trial.output, trial.error, trial.notes = ERASED, trial.error and ERASED, {}
    findings.contrasts = [contrast for contrast in findings.contrasts if contrast.case not in cases]
    findings.misses = [miss for miss in findings.misses if miss.case not in cases]
    return bool(cases)
