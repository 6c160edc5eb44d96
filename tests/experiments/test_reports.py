import csv
import io
import json
from contextlib import aclosing
from html.parser import HTMLParser
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from retinue.config.schema import Database
from retinue.errors import InputError
from retinue.experiments.export import render_csv, render_markdown
from retinue.experiments.page import render_page
from retinue.experiments.plots import Axis
from retinue.experiments.records import FINDINGS, list_experiments, load_experiment, save_experiment
from retinue.journal.open import open_store

MARKUP = '"><script>alert(1)</script><img src=x>'


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, data):
        self.text += data


async def test_the_page_stands_alone_and_text_stays_text(lab):
    lab.cases([{"id": MARKUP, "input": f"{MARKUP} {number}", "expected": "yes"} for number in range(8)])
    variants = {"baseline": {}, MARKUP: lab.saying(f"yes {MARKUP}")}
    score = [{"contains": None, "name": MARKUP, "chance": 0.5}]
    page = Page(render_page(await lab.run(name=MARKUP, variants=variants, score=score)))
    assert "svg" in page.tags
    assert not page.tags & {"script", "img", "link"} and not page.attributes & {"src", "href"}
    assert f"+ yes {MARKUP}" in page.text
    assert f"no {MARKUP} 0" in page.text and f"yes {MARKUP} {MARKUP} 0" in page.text


@pytest.mark.parametrize(
    "keys",
    [{"variants": {"only": {}}}, {"budget": {"tokens": 1}, "concurrency": 1}, {"score": "s.py:far"}],
)
async def test_a_page_can_be_made_of_very_little(lab, keys):
    Path("s.py").write_text("def far(output):\n    return -1e9 * len(output)")
    lab.cases(1)
    findings = await lab.run(**keys)
    assert findings.headline in Page(render_page(findings)).text
    json.dumps(findings.model_dump(), allow_nan=False)


@given(st.lists(st.floats(-1e9, 1e9).map(lambda value: round(value, 9))))
def test_an_axis_holds_its_values_in_a_few_ticks(values):
    axis = Axis.over(values)
    assert all(0 <= axis.at(value) <= 100 for value in values)
    assert 2 <= len(axis.ticks) <= 7


async def test_the_export_keeps_formulas_as_text_and_numbers_as_numbers(lab):
    Path("s.py").write_text("def loss():\n    return -0.5")
    lab.cases([{"input": "@sum, é", "expected": "-1+1"}])
    findings = await lab.run(variants={"+one": lab.saying("=A1")}, score="s.py:loss")
    [row] = csv.DictReader(io.StringIO(render_csv(findings)))
    cells = [row[key] for key in ("variant", "input", "expected", "output", "loss", "cost")]
    assert cells == ["'+one", "'@sum, é", "'-1+1", "'=A1 @sum, é", "-0.5", ""]


async def test_findings_are_kept_once_for_the_same_trials(lab):
    async with aclosing(open_store(Database())) as store:
        for name in ("first", "second", "second"):
            findings = await lab.run(name=name)
            await save_experiment(store, findings)
        listed = await list_experiments(store)
        assert [summary["name"] for summary in listed] == ["second", "first"]
        assert await load_experiment(store, listed[0]["id"]) == findings
        assert await load_experiment(store, "other") is None


async def test_format_1_stays_readable_and_a_later_one_is_refused():
    stored = json.loads(Path(__file__).with_name("findings-v1.json").read_text(encoding="utf-8"))
    async with aclosing(open_store(Database())) as store:
        await store.put(FINDINGS, "old", stored)
        page = render_page(await load_experiment(store, "old"), run_url=lambda run_id: f"#{run_id}")
        assert f'href="#{stored["trials"][0]["run_id"]}"' in page
        await store.put(FINDINGS, "new", stored | {"version": 2})
        with pytest.raises(InputError, match="Upgrade Retinue"):
            await load_experiment(store, "new")


async def test_losses_are_counted_and_shown_before_any_gain(lab, monkeypatch):
    monkeypatch.setattr("retinue.experiments.contrasts.MAX_CONTRASTS", 10)
    lab.cases([{"input": f"q{number}", "expected": "yes" if number < 12 else "no"} for number in range(15)])
    findings = await lab.run()
    assert (findings.variants[1].lost, findings.variants[1].gained) == (3, 12)
    assert [contrast.is_gain for contrast in findings.contrasts] == [False] * 3 + [True] * 7
    assert "3 lost, 12 gained; 10 are shown" in Page(render_page(findings)).text


async def test_a_case_that_falls_on_any_score_is_no_gain(lab):
    lab.cases(1)
    findings = await lab.run(score=["contains", {"regex": "no"}])
    assert (findings.variants[1].lost, findings.variants[1].gained) == (1, 0)
    assert (findings.contrasts[0].is_gain, findings.contrasts[0].is_mixed) == (False, True)


async def test_failures_are_totalled_and_what_they_save_is_not_better(lab):
    Path("hooks.py").write_text(
        "def picky(text, context):\n    if int(text[1:]) % 3:\n        raise ValueError(f'{text} lost')"
    )
    lab.cases(18)
    findings = await lab.run(
        variants={"baseline": {}, "flaky": {"hooks": {"input": "hooks.py:picky"}}}, score=[{"regex": "q"}]
    )
    [warning] = findings.warnings
    assert warning.startswith("12 of 18 trials of 'flaky' failed") and warning.count("lost") == 1
    assert findings.headline.startswith("flaky failed 12 of 18 trials.")
    tokens = findings.comparison("flaky", "tokens")
    assert tokens.high < 0 and (tokens.verdict, tokens.due_to_failures) == ("undecided", True)
    assert "change better" not in render_page(findings)


async def test_a_continued_experiment_is_one_report_and_other_expectations_make_another(lab):
    stopped, continued = await lab.run(budget={"tokens": 1}, concurrency=1), await lab.run()
    lab.cases([{"input": f"q{number}", "expected": "no"} for number in range(8)])
    assert stopped.id == continued.id != (await lab.run()).id


async def test_a_lone_variant_has_its_score_as_the_headline_and_its_failing_cases_shown(lab):
    Path("why.py").write_text("def fair(output):\n    return 'q0' in output, 'It wanders <off>.'\n")
    cases = [{"id": f"c{number}", "input": f"q{number}", "expected": "no"} for number in range(3)]
    lab.cases([*cases, {"id": "vital", "input": "q9", "expected": "no", "must_pass": True}])
    findings = await lab.run(variants=None, score=["contains", "why.py:fair"])
    assert findings.headline == "baseline has 100% on contains; 25% on fair."
    page = Page(render_page(findings))
    assert "Cases that fail 3" in page.text and "no q1" in page.text and "no q0" not in page.text
    assert "fair: It wanders <off>." in page.text
    assert "**Cases that fail**: 3.\n\n- vital: q9\n- c1: q1\n" in render_markdown(findings)


async def test_each_score_counts_its_own_losses_and_a_case_that_all_fail_is_shown(lab):
    lab.cases([{"input": "q", "expected": "yes"}, {"id": "hard", "input": "r", "expected": "never"}])
    findings = await lab.run(score=["contains", {"regex": "yes|no r", "name": "other"}, {"regex": "q|no"}])
    assert findings.variants[1].changes == {"contains": (0, 1), "other": (0, 1), "regex": (1, 0)}
    text = Page(render_page(findings)).text
    assert "0 lost, 1 gained" in text and "1 lost, 0 gained" in text
    assert "Cases that no variant passes 1" in text
    assert "- Lost hard on regex: r" in render_markdown(findings)
