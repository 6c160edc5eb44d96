"""Findings for other programs: the trials as CSV, JUnit XML for CI, and Markdown for a pull request."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import groupby
from xml.etree import ElementTree

from retinue.experiments import wording
from retinue.experiments.findings import Findings, Metric, TrialRecord

LOSSES_LISTED = 10
MAX_MARKDOWN_CHARACTERS = 60_000
"""GitHub takes 65,536 in a comment."""

_STARTS_A_FORMULA = ("=", "+", "-", "@")
_NOT_IN_XML = re.compile(r"[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")
_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]<>|~&#$]")
_LINKS_ITSELF = re.compile(r"@|:(?=//)|www(?=\.)")


def render_csv(findings: Findings) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    headings = [
        "variant",
        "case",
        "repeat",
        "input",
        "expected",
        "output",
        "agent",
        "status",
        "error",
        "run_id",
    ]
    writer.writerow(map(spreadsheet_cell, [*headings, *map(wording.title, findings.metrics)]))
    for trial in findings.trials:
        case = findings.cases[trial.case]
        row = [trial.variant, case.name, trial.repeat, case.input, case.expected, trial.output, trial.agent]
        row += [trial.status, trial.error, trial.run_id, *(trial.values[m.name] for m in findings.metrics)]
        writer.writerow(map(spreadsheet_cell, row))
    return text.getvalue()


def spreadsheet_cell(value: object) -> object:
    """An apostrophe keeps a spreadsheet from running text as a formula. Numbers stay numbers."""
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    if isinstance(value, str) and (
        value.lstrip().startswith(_STARTS_A_FORMULA) or value.startswith(("\t", "\r"))
    ):
        return f"'{value}"
    return value


def render_junit(findings: Findings) -> bytes:
    """A suite for the gate's checks, and one for each variant with a test for each case."""
    root = ElementTree.Element("testsuites", name=findings.name)
    if findings.checks:
        suite = ElementTree.SubElement(root, "testsuite", name=f"{findings.name}.gate")
        for check in findings.checks:
            test = ElementTree.SubElement(suite, "testcase", classname=suite.attrib["name"], name=check.name)
            if not check.passed:
                ElementTree.SubElement(test, "failure", message=check.message)
    for variant, trials in groupby(findings.trials, lambda trial: trial.variant):
        suite = ElementTree.SubElement(root, "testsuite", name=f"{findings.name}.{variant}")
        for _, repeats in groupby(trials, lambda trial: trial.case):
            _add_test(suite, findings, list(repeats))
    for group in (root, *root):
        for count, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
            group.set(count, str(len(list(group.iter(tag)))))
    ElementTree.indent(root)
    text = ElementTree.tostring(root, encoding="unicode")
    return ('<?xml version="1.0" encoding="UTF-8"?>\n' + _NOT_IN_XML.sub("\ufffd", text) + "\n").encode()


def _add_test(suite: ElementTree.Element, findings: Findings, repeats: list[TrialRecord]) -> None:
    case, seconds = findings.cases[repeats[0].case], sum(each.values["seconds"] or 0 for each in repeats)
    test = ElementTree.SubElement(
        suite, "testcase", classname=suite.attrib["name"], name=case.name, time=f"{seconds:.3f}"
    )
    if failing := [trial for trial in repeats if findings.fails(trial)]:
        trial = failing[0]
        message = trial.error or f"Did not pass {', '.join(findings.failed_scores(trial))}."
        message += f" ({len(failing)} of {len(repeats)} repeats)" * (len(repeats) > 1)
        details = {"input": case.input, "expected": case.expected, "output": trial.output, **trial.notes}
        lines = [f"{key}: {value}" for key, value in details.items() if value]
        problem = ElementTree.SubElement(test, "error" if trial.error else "failure", message=message)
        problem.text = "\n".join([*lines, f"retinue show {trial.run_id}"])


def render_markdown(findings: Findings) -> str:
    """A summary that puts failed checks and lost cases first."""
    size = wording.size(len(findings.variants), len(findings.cases), findings.repeats)
    checks = sorted(findings.checks, key=lambda check: check.passed)
    blocks = [
        f"## {_plain(findings.name)}",
        f"**{_plain(findings.headline)}** {size}.",
        "\n".join(f"- {'Passed' if c.passed else '**Failed**'}: {_plain(c.message)}" for c in checks),
        "\n".join(f"- Warning: {_plain(warning)}" for warning in findings.warnings),
        *_losses(findings),
        _misses(findings),
        *(_table(_score_rows(findings, metric)) for metric in findings.scores),
        _table(_usage_rows(findings)),
        *map(_plain, wording.asides(findings)),
    ]
    text = "\n\n".join(filter(None, blocks))
    if len(text) > MAX_MARKDOWN_CHARACTERS:
        text = text[:MAX_MARKDOWN_CHARACTERS].rpartition("\n")[0] + "\n\nThe HTML report has the rest."
    return text + "\n"


def _losses(findings: Findings) -> Iterator[str]:
    for variant in (variant for variant in findings.variants if variant.lost):
        lost = [c for c in findings.contrasts if c.variant.variant == variant.name and not c.is_gain]
        lines = []
        for contrast in lost[:LOSSES_LISTED]:
            case, before = findings.cases[contrast.case], contrast.baseline.scores
            fell = [score for score, value in contrast.variant.scores.items() if value < before[score]]
            on = f" on {', '.join(fell)}" * (len(before) > 1)
            lines.append(f"Lost {case.name}{on}: {case.input[:100]}")
        yield _list(f"**{_plain(variant.name)}**: {wording.changes(variant)}.", lines, variant.lost or 0)


def _misses(findings: Findings) -> str:
    cases = [findings.cases[miss.case] for miss in findings.misses[:LOSSES_LISTED]]
    lines = [f"{case.name}: {case.input[:100]}" for case in cases]
    title = f"**{wording.misses(findings)}**: {findings.missed:,}."
    return _list(title, lines, findings.missed) if findings.missed else ""


def _list(title: str, lines: list[str], total: int) -> str:
    more = [f"and {total - len(lines):,} more"] * (total > len(lines))
    return "\n".join([f"{title}\n", *(f"- {_plain(line)}" for line in lines + more)])


def _score_rows(findings: Findings, metric: Metric) -> Iterator[list[str]]:
    yield [wording.title(metric), "mean", "difference", "95% interval", "verdict"]
    for variant in findings.variants:
        mean, steady = variant.means.get(metric.name), wording.pass_k(variant, metric)
        row = [
            variant.name,
            wording.amount(mean.mean, metric) + f" ({steady})" * bool(steady) if mean else "",
        ]
        if found := findings.comparison(variant.name, metric.name):
            yield [*row, wording.difference(found, metric), wording.interval(found, metric), found.verdict]
        else:
            yield [*row, "", "", "baseline" if variant is findings.variants[0] else "not run"]


def _usage_rows(findings: Findings) -> Iterator[list[str]]:
    metrics = [metric for metric in findings.metrics if not metric.is_score]
    yield ["per trial", *(metric.name.replace("_", " ") for metric in metrics)]
    for variant in findings.variants:
        means = [(variant.means.get(metric.name), metric) for metric in metrics]
        yield [variant.name, *(wording.amount(mean.mean, m) if mean else "unknown" for mean, m in means)]


def _table(rows: Iterator[list[str]]) -> str:
    head, *body = [list(map(_plain, row)) for row in rows]
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body))


def _plain(text: str) -> str:
    """Text that Markdown shows as it is. A zero-width space keeps it from linking or mentioning anyone."""
    return _LINKS_ITSELF.sub("\\g<0>\u200b", _MARKDOWN_SYNTAX.sub(r"\\\g<0>", " ".join(text.split())))
