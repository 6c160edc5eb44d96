"""`experiment`."""

import re
from contextlib import aclosing
from pathlib import Path
from typing import Annotated

import typer

from retinue.cli import options
from retinue.cli.findings import print_findings
from retinue.cli.progress_bar import progress_bar
from retinue.cli.running import exit_after
from retinue.cli.terminal import reserve_stdout, say, say_error, say_warning, write, write_json
from retinue.config.faults import shown
from retinue.errors import InputError, RetinueError
from retinue.experiments import wording
from retinue.experiments.analysis import analyse
from retinue.experiments.conduct import Outcome, conduct, count_reusable, start_afresh
from retinue.experiments.export import render_csv, render_junit, render_markdown
from retinue.experiments.findings import Findings
from retinue.experiments.gate import gate
from retinue.experiments.page import render_page
from retinue.experiments.plan import Plan, load_plan
from retinue.experiments.progress import Progress, published
from retinue.experiments.records import save_experiment
from retinue.journal.open import home, open_store
from retinue.journal.store import Store

Html = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Write the report here, not in .retinue/reports.")
]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would run, and run nothing.")]


def experiment(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The experiment file.")],
    html: Html = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Write each trial as a row.")] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML, for CI.")] = None,
    markdown: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write a summary for a pull request.")
    ] = None,
    fail_if_worse: Annotated[
        bool, typer.Option("--fail-if-worse", help="Exit with 1 if a variant is worse, or passes no case.")
    ] = False,
    dry_run: DryRun = False,
    fresh: Annotated[bool, typer.Option("--fresh", help="Reuse no earlier trial.")] = False,
    retry_failed: Annotated[bool, typer.Option("--retry-failed", help="Run failed trials again.")] = False,
    overlays: options.Overlays = None,
    settings: options.Settings = None,
    database: options.DatabaseOption = None,
    as_json: options.AsJson = False,
) -> None:
    """Run variants of a team on the same cases, and say which is better."""
    if as_json:
        reserve_stdout()
    plan = load_plan(file, overlays, settings)
    check_outputs([html, csv, junit, markdown], file, plan)
    for warning in plan.warnings:
        say_warning(warning)
    store = journal_of(plan, database)

    async def work() -> int:
        async with aclosing(store):
            reusable = 0 if fresh else await count_reusable(plan, store, retry_failed=retry_failed)
            if dry_run:
                return _print_plan(plan, reusable, as_json)
            say(_in_words(plan, reusable))
            if fresh:
                await start_afresh(plan, store)
            async with published(Progress(plan, "experiment", plan.trial_count), store) as progress:
                outcome = await _conduct_in_view(plan, store, progress, retry_failed)
                findings = await analyse(plan, outcome, store)
                findings.checks = gate(findings, plan.file.require, outcome.unscored, fail_if_worse)
                await save_experiment(store, findings)
        for warning in findings.warnings[len(plan.warnings) :]:
            say_warning(warning)
        if as_json:
            write_json(findings.model_dump(mode="json", exclude={"contrasts", "misses"}))
        else:
            print_findings(findings)
        write_report(findings, html)
        if csv:  # without the byte order mark, Excel would not read it as UTF-8
            write_file("Trials", csv, render_csv(findings).encode("utf-8-sig"))
        if junit:
            write_file("JUnit", junit, render_junit(findings))
        if markdown:
            write_file("Summary", markdown, render_markdown(findings).encode())
        failed = [check for check in findings.checks if not check.passed]
        for check in failed:
            say_error(check.message)
        return 1 if failed else 0

    exit_after(work())


async def _conduct_in_view(plan: Plan, store: Store, progress: Progress, retry_failed: bool) -> Outcome:
    with progress_bar(plan.trial_count, "trials") as advance:

        def on_trial(so_far: Outcome) -> None:
            progress.trials = so_far.trials
            advance(so_far.trials[-1].error is not None)

        return await conduct(plan, store, retry_failed=retry_failed, on_trial=on_trial)


def journal_of(plan: Plan, database: str | None) -> Store:
    own = plan.baseline.team.config.database
    return options.store_at(database, must_exist=False) if database else open_store(own)


def check_outputs(outputs: list[Path | None], file: Path, plan: Plan) -> None:
    """Refuse to write over the experiment, its cases or a file of its teams."""
    teams = (path for variant in plan.variants for path in variant.team.files)
    taken = {path.resolve() for path in (file, plan.file.cases, *teams)}
    for path in filter(None, outputs):
        if path.resolve() in taken or path.is_dir():
            raise InputError(f"{path} is a folder, or a file that this command uses. Choose another name.")
        taken.add(path.resolve())


def _in_words(plan: Plan, reusable: int) -> str:
    size = wording.size(len(plan.variants), len(plan.cases), plan.file.repeats)
    reused = f", and {reusable:,} already in the journal" if reusable else ""
    return f"{plan.name}: {size}. {wording.counted(plan.trial_count - reusable, 'trial')} to run{reused}."


def _print_plan(plan: Plan, reusable: int, as_json: bool) -> int:
    names = [variant.name for variant in plan.variants]
    if as_json:
        counts = {"cases": len(plan.cases), "trials": plan.trial_count, "reusable": reusable}
        write_json({"name": plan.name, "variants": names, **counts, "warnings": plan.warnings})
    else:
        write("\n  ".join([_in_words(plan, reusable), f"{names[0]} (baseline)", *names[1:]]))
    return 0


def write_report(findings: Findings, html: Path | None, suffix: str = "") -> None:
    name = re.sub(r"[^\w-]+", "-", findings.name)[:50]
    write_file("Report", html or home() / "reports" / f"{name}{suffix}.html", render_page(findings).encode())


def write_file(label: str, path: Path, content: bytes) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
    except OSError as error:
        raise RetinueError(
            f"{path} cannot be written: {error.strerror}. The trials are kept, so try another path."
        ) from None
    say(f"{label}: {shown(path)}", dim=True)
