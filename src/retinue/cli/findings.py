"""An experiment's findings in the terminal, as tables."""

import sys

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from retinue.cli.terminal import printable, write
from retinue.experiments import wording
from retinue.experiments.findings import Findings, Metric, VariantFindings

WIDTH_OF_A_PIPE = 200

_COLOURS = {"better": "bold green", "worse": "bold red", "undecided": "yellow"}


def print_findings(findings: Findings) -> None:
    console = Console()
    if not console.is_terminal:
        console.width = WIDTH_OF_A_PIPE
    for table in (*(_score_table(findings, metric) for metric in findings.scores), _usage_table(findings)):
        console.print(table)
        console.print()
    changes = [
        f"{each.name}: {wording.changes(each)}." for each in findings.variants if each.lost or each.gained
    ]
    for line in (*wording.asides(findings), *changes, findings.headline):
        write(line)


def _score_table(findings: Findings, metric: Metric) -> Table:
    chance = [f"chance is {wording.amount(metric.chance, metric)}"] if metric.chance else []
    table = _table(wording.title(metric), "mean", "difference", "95% interval", "verdict", *chance)
    for variant in findings.variants:
        row = [_text(variant.name), _mean(variant, metric), Text(), Text(), Text("baseline", "dim")]
        if steady := wording.pass_k(variant, metric):
            row[1].append(f" ({steady})", "dim")
        if comparison := findings.comparison(variant.name, metric.name):
            verdict = Text(comparison.verdict, _COLOURS[comparison.verdict])
            if settle := wording.what_would_settle(comparison, variant):
                verdict.append(f" ({settle})", "dim")
            row[2:] = [
                Text(wording.difference(comparison, metric)),
                Text(wording.interval(comparison, metric)),
                verdict,
            ]
        elif variant is not findings.variants[0]:
            row[4] = Text("not run", "dim")
        if chance and (mean := variant.means.get(metric.name)):
            row.append(Text(wording.against_chance(mean)))
        table.add_row(*row)
    return table


def _usage_table(findings: Findings) -> Table:
    metrics = [metric for metric in findings.metrics if not metric.is_score]
    table = _table("per trial", *(metric.name.replace("_", " ") for metric in metrics))
    for variant in findings.variants:
        cells = [_mean(variant, metric) for metric in metrics]
        for cell, metric in zip(cells, metrics, strict=True):
            comparison = findings.comparison(variant.name, metric.name)
            if comparison and comparison.due_to_failures:
                cell.append(f" ({wording.what_would_settle(comparison, variant)})", "dim")
            elif comparison and comparison.verdict != "undecided":
                cell.append(f" {comparison.verdict}", _COLOURS[comparison.verdict])
        table.add_row(_text(variant.name), *cells)
    return table


def _table(*headings: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for heading in headings:
        table.add_column(_text(heading), overflow="fold")
    return table


def _mean(variant: VariantFindings, metric: Metric) -> Text:
    mean = variant.means.get(metric.name)
    return Text(wording.amount(mean.mean, metric)) if mean else Text("unknown", "dim")


def _text(name: str) -> Text:
    """A name from the user's file, which must not be read as markup, nor be more than stdout can encode."""
    encoding = sys.stdout.encoding
    return Text(printable(name).encode(encoding, "backslashreplace").decode(encoding))
