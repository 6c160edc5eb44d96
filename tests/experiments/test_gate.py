import json
from pathlib import Path
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from retinue.errors import InputError
from retinue.experiments.export import render_junit, render_markdown
from retinue.experiments.gate import gate
from tests.experiments.test_reports import Page
from tests.support import retinue


def failures(findings, require=None, fail_if_worse=False):
    return [check.message for check in gate(findings, require or {}, {}, fail_if_worse) if not check.passed]


async def test_a_score_has_a_floor_and_a_usage_figure_a_ceiling(lab):
    lab.cases([{"input": f"q{number}", "expected": "yes" if number else "never"} for number in range(10)])
    findings = await lab.run(variants={"keen": lab.saying("yes")})
    assert failures(findings, {"contains": 0.9, "steps": 1, "failed": 0}) == []
    assert failures(findings, {"contains": 0.91, "steps": 0.5, "cost": 1}) == [
        "keen has 90% on contains, and at least 91% is required.",
        "keen has no known figure on cost, and at most $1 is required.",
        "keen has 1 on steps, and at most 0.5 is required.",
    ]


def test_a_requirement_names_a_metric(lab):
    with pytest.raises(InputError, match=r"no metric 'contain'.*contains"):
        lab.plan(require={"contain": 0.9})


@pytest.mark.parametrize("baseline", ["yes", "maybe"])
async def test_a_variant_that_passes_nothing_closes_the_gate_however_few_the_cases(lab, baseline):
    lab.cases(3)
    findings = await lab.run(variants={"baseline": lab.saying(baseline), "broken": {}})
    assert findings.comparisons[0].verdict == "undecided"
    assert failures(findings, fail_if_worse=True) == ["broken passes no case on contains."]


def test_one_case_that_must_pass_closes_the_gate_and_ci_is_told(lab):
    cases = [{"input": f"q{number}", "expected": "yes"} for number in range(3)]
    lab.cases([*cases, {"id": "vital", "input": "q", "expected": "yes sir", "must_pass": True}])
    file = lab.file(
        variants={"old": lab.saying("yes sir"), "new": lab.saying("yes")}, require={"contains": 0.5}
    )
    done = retinue("experiment", file, "--json", "--junit", "out.xml", "--markdown", "out.md")
    assert done.returncode == 1 and "new fails 1 of 1 case that must pass: vital." in done.stderr
    assert [check["passed"] for check in json.loads(done.stdout)["checks"]] == [True, True, True, False]
    root = ElementTree.parse("out.xml").getroot()
    failed = [(test.get("classname"), test.get("name")) for test in root.iterfind(".//testcase[failure]")]
    assert failed == [("experiment.gate", "new: must pass"), ("experiment.new", "vital")]
    assert (root.get("tests"), root.get("failures"), root.get("errors")) == ("12", "2", "0")
    summary = Path("out.md").read_text("utf-8")
    assert summary.index("**Failed**") < summary.index("Lost vital") < summary.index("| new | 75% |")


async def test_text_stays_text_in_junit_and_markdown(lab):
    name = "<img src=x> [a](b) | `c` \x1b\x00]]> @everyone https://example.com"
    lab.cases([{"id": name, "input": f"\n# {name}", "expected": "yes"}])
    findings = await lab.run(name=name, variants={"old": lab.saying("yes"), name: {}})
    assert len(ElementTree.fromstring(render_junit(findings)).findall(".//testcase")) == 2
    page = Page(MarkdownIt("commonmark").enable("table").render(render_markdown(findings)))
    assert not page.tags & {"img", "a", "code", "h1"} and "[a](b) | `c`" in page.text
    assert "@everyone" not in page.text and "https://" not in page.text
