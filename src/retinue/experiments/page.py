"""The report as one HTML page, with no script and nothing to fetch."""

from collections.abc import Callable
from datetime import UTC, datetime
from importlib.resources import files
from typing import Any

from minijinja import Environment

from retinue.experiments import plots, wording
from retinue.experiments.findings import Findings, Metric, Side, VariantFindings

COLOURS = 8
"""How many the style sheet has for telling variants apart."""


def render_page(
    findings: Findings, run_url: Callable[[str], str] | None = None, theme: str | None = None
) -> str:
    """With `run_url`, each transcript links to its run. `theme` is light or dark, or else the reader's."""
    folder = files(__package__) / "templates"
    # The template's name ends in .html, which is what makes it escape every value.
    environment = Environment(
        loader=lambda name: (folder / name).read_text(encoding="utf-8"), trim_blocks=True, lstrip_blocks=True
    )
    return environment.render_template(
        "report.html",
        name=findings.name,
        team=findings.team,
        headline=findings.headline,
        warnings=findings.warnings,
        checks=[check.model_dump() for check in sorted(findings.checks, key=lambda check: check.passed)],
        asides=wording.asides(findings),
        date=f"{datetime.fromtimestamp(findings.finished_at, UTC):%Y-%m-%d %H:%M} UTC",
        size=wording.size(len(findings.variants), len(findings.cases), findings.repeats),
        trials=wording.counted(len(findings.trials), "trial"),
        together=len(findings.score_comparisons),
        variants=[_variant(findings, index, run_url) for index in range(len(findings.variants))],
        scores=[_score(findings, metric) for metric in findings.scores],
        usage=[_metric(findings, metric) for metric in findings.metrics if not metric.is_score],
        misses=_misses(findings, run_url),
        theme=theme,
    )


def _score(findings: Findings, metric: Metric) -> dict[str, Any]:
    return _metric(findings, metric) | {
        "unit": ", in points" if metric.is_share else "",
        "chance": metric.chance and wording.amount(metric.chance, metric),
        "differences": plots.difference_plot(findings, metric),
        "against_chance": plots.chance_plot(findings, metric),
        "against_cost": plots.cost_plot(findings, metric),
    }


def _metric(findings: Findings, metric: Metric) -> dict[str, Any]:
    cells = {variant.name: _cell(findings, variant, metric) for variant in findings.variants}
    return {"name": metric.name, "model_judged": metric.model_judged, "cells": cells}


def _cell(findings: Findings, variant: VariantFindings, metric: Metric) -> dict[str, Any]:
    cell: dict[str, Any] = {"mean": "unknown", "pass_k": wording.pass_k(variant, metric)}
    if metric.name in variant.changes:
        lost, gained = variant.changes[metric.name]
        cell |= {"lost": lost, "changes": wording.lost_and_gained(lost, gained)}
    if mean := variant.means.get(metric.name):
        cell["mean"] = wording.amount(mean.mean, metric)
        cell |= {"chance_verdict": mean.against_chance, "against_chance": wording.against_chance(mean)}
    if comparison := findings.comparison(variant.name, metric.name):
        cell |= {
            "difference": wording.difference(comparison, metric),
            "interval": wording.interval(comparison, metric),
            "verdict": comparison.verdict,
            "due_to_failures": comparison.due_to_failures,
            "settle": wording.what_would_settle(comparison, variant),
        }
    return cell


def _side(findings: Findings, side: Side, run_url: Callable[[str], str] | None) -> dict[str, Any]:
    scores = [[wording.title(m), wording.amount(side.scores[m.name], m)] for m in findings.scores]
    return side.model_dump() | {"url": run_url and run_url(side.run_id), "scores": scores}


def _misses(findings: Findings, run_url: Callable[[str], str] | None) -> dict[str, Any]:
    shown = [
        {"case": findings.cases[miss.case].model_dump(), "sides": [_side(findings, miss.baseline, run_url)]}
        for miss in findings.misses
    ]
    return {"title": wording.misses(findings), "count": findings.missed, "shown": shown}


def _variant(findings: Findings, index: int, run_url: Callable[[str], str] | None) -> dict[str, Any]:
    variant = findings.variants[index]
    contrasts = []
    for contrast in findings.contrasts:
        if contrast.variant.variant == variant.name:
            sides = [_side(findings, side, run_url) for side in (contrast.baseline, contrast.variant)]
            case = findings.cases[contrast.case].model_dump()
            label = "gained" if contrast.is_gain else "mixed" if contrast.is_mixed else "lost"
            contrasts.append({"case": case, "label": label, "sides": sides})
    return variant.model_dump() | {
        "number": index + 1,
        "colour": index % COLOURS,
        "contrasts": contrasts,
        "changes": wording.changes(variant),
        "differing": findings.differing.get(variant.name, 0),
    }
