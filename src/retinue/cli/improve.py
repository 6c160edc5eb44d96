"""`improve`."""

import asyncio
from contextlib import aclosing
from pathlib import Path
from typing import Annotated, Any

import typer

from retinue.cli import options
from retinue.cli.experiment import DryRun, Html, check_outputs, journal_of, write_file, write_report
from retinue.cli.findings import print_findings
from retinue.cli.running import exit_after
from retinue.cli.terminal import reserve_stdout, say, say_warning, write, write_json
from retinue.experiments import wording
from retinue.experiments.improve.split import Split, split_cases
from retinue.experiments.improve.texts import as_yaml
from retinue.experiments.improve.verdict import Improvement, texts_to_improve
from retinue.experiments.improve.verdict import improve as search_and_judge
from retinue.experiments.plan import Plan, load_plan


def improve(
    file: Annotated[Path, typer.Argument(metavar="EXPERIMENT", help="The experiment file.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Write the overlay here.")] = Path(
        "improved.yaml"
    ),
    html: Html = None,
    dry_run: DryRun = False,
    overlays: options.Overlays = None,
    settings: options.Settings = None,
    database: options.DatabaseOption = None,
    as_json: options.AsJson = False,
) -> None:
    """Search for better instructions, and judge them on cases that the search never saw."""
    if as_json:
        reserve_stdout()
    plan = load_plan(file, overlays, settings, only_baseline=True)
    check_outputs([out, html], file, plan)
    texts = list(texts_to_improve(plan))
    for warning in plan.warnings:
        say_warning(warning)

    async def work() -> int:
        async with aclosing(journal_of(plan, database)) as store:
            split = await split_cases(plan, store)
            held_out = [case.name for case in split.held_out]
            say(
                f"{plan.name}: up to {split.search_trials:,} trials to search {len(split.search):,} cases, "
                f"with {len(held_out):,} held out. It may change the {', '.join(texts)}."
            )
            if dry_run:
                if as_json:
                    write_json({"texts": texts, "held_out": held_out, "search_trials": split.search_trials})
                return 0
            try:
                found = await search_and_judge(plan, split, store, lambda step: say(step, dim=True))
            except asyncio.CancelledError:
                say("Interrupted. The same command goes on from here.")
                raise
        for warning in found.warnings:
            say_warning(warning)
        conclusion = _conclusion(found)
        if as_json:
            write_json(_as_json(found, split))
        else:
            if found.findings:
                print_findings(found.findings)
            write(conclusion)
        # An earlier overlay may have earned its verdict.
        is_spared = out.exists() and not (found.complete and found.overlay)
        place = out.with_stem(f"{out.stem}-unproven") if is_spared else out
        write_file("Overlay", place, as_yaml(found.overlay, [_origin(plan), conclusion]).encode())
        if found.findings:
            write_report(found.findings, html, suffix="-improved")
        return 0

    exit_after(work())


def _origin(plan: Plan) -> str:
    return (
        f"Written by `retinue improve`, to lay over '{plan.baseline.name}' of the experiment '{plan.name}'."
    )


def _conclusion(found: Improvement) -> str:
    if not found.complete:
        return "Verdict: undecided. The search is not finished, and this is its best so far."
    if not (found.findings and (comparison := found.comparison)):
        return "Verdict: undecided. The search found nothing better, so the overlay changes nothing."
    metric = next(each for each in found.findings.scores if each.name == comparison.metric)
    return (
        f"Verdict: {found.verdict}. {wording.difference(comparison, metric)} on {metric.name} "
        f"(95% interval {wording.interval(comparison, metric)}), over {comparison.cases:,} held-out cases."
    )


def _as_json(found: Improvement, split: Split) -> dict[str, Any]:
    # A team that was not changed differs from itself by exactly nothing.
    figures = {"metric": None} | dict.fromkeys(("difference", "low", "high"), 0 if found.complete else None)
    if found.comparison:
        figures = found.comparison.model_dump(include=set(figures))
    return {
        "verdict": found.verdict,
        **figures,
        "held_out": [case.name for case in split.held_out],
        "complete": found.complete,
        "trials": found.trials,
        "overlay": found.overlay,
        "warnings": found.warnings,
    }
