"""Finds and erases the copies that experiments keep of a run: its trials, and its text in reports."""

from collections.abc import Collection, Mapping

from retinue.experiments.conduct import FINISHED, PROPOSAL_LABEL
from retinue.experiments.findings import Findings
from retinue.experiments.records import SUMMARIES, load_experiment, save_experiment
from retinue.journal.events import TRIAL_LABEL, RunStarted
from retinue.journal.store import RunFilter, RunSummary, Store
from retinue.run.archive import pages
from retinue.run.stored import DEFINITIONS

ERASED = "(erased)"


async def trials_made_from(store: Store, run_ids: Collection[str]) -> dict[str, RunSummary]:
    """The trials of cases made from these runs, and the runs that may quote them.

    Those are the judges' and simulated users', and a search's reflections and trials of what it proposed.
    """
    made = [run async for page in pages(store, RunFilter(is_trial=True)) for run in page]
    trials = [run for run in made if run.run_id in run_ids or run.labels.get("case") in run_ids]
    judged = {*run_ids, *(run.run_id for run in trials), *(run.labels.get("case", "") for run in trials)}
    experiments = {run.labels[TRIAL_LABEL] for run in trials}
    searched = (run for run in made if run.labels.keys() & {"reflects_on", PROPOSAL_LABEL})
    trials += [run for run in searched if run.labels[TRIAL_LABEL] in experiments]
    judged |= {run.run_id for run in trials}
    sessions = {run.session for run in trials if run.session}
    trials += [
        run for run in made if run.labels.get("judges") in judged or run.labels.get("simulates") in sessions
    ]
    return {run.run_id: run for run in trials}


async def erase_proposals(store: Store, runs: Mapping[str, RunSummary]) -> None:
    """Delete the stored teams that a search made for these trials, whose prompts may quote any case."""
    for run in runs.values():
        if PROPOSAL_LABEL in run.labels:
            started = (await store.events(run.run_id))[0]
            assert isinstance(started, RunStarted)
            await store.delete(DEFINITIONS, started.definition or "")


async def erase_from_reports(store: Store, runs: Mapping[str, RunSummary]) -> None:
    """The scores stay, so that what an experiment found still stands."""
    for experiment_id, _ in await store.scan(SUMMARIES):
        if (findings := await load_experiment(store, experiment_id)) and _blank(findings, runs):
            await save_experiment(store, findings)
    for key, finished in await store.scan(FINISHED):
        if not runs.keys().isdisjoint(finished["runs"]):
            await store.delete(FINISHED, key)


def _blank(findings: Findings, runs: Mapping[str, RunSummary]) -> bool:
    cases = {index for index, case in enumerate(findings.cases) if case.name in runs}
    erased = [trial for trial in findings.trials if trial.run_id in runs]
    cases |= {trial.case for trial in erased}
    proposed = {trial.variant for trial in erased if PROPOSAL_LABEL in runs[trial.run_id].labels}
    for variant in findings.variants:
        if variant.name in proposed:
            variant.diff = [f" {ERASED}"]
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
