"""Expressions mean what they seem to mean, also where MiniJinja alone would silently do otherwise."""

import pytest

from retinue.config.expressions import fill, holds, paths_in
from retinue.config.templates import render
from retinue.errors import InputError
from tests.support.workflows import Echo, team_of

CELLS = {"amount": "12.5", "used": "9", "limit": "10", "vip": "FALSE", "code": "007", "said": "a > b"}


@pytest.mark.parametrize(
    "condition",
    [
        "amount < 100",
        "not amount > 100",
        "10 < amount <= 12.5",
        "amount == 12.5 and amount != 3",
        "used < limit",
        "code != '7'",
        "not vip",
        "not (vip or missing)",
        "vip == false",
        "vip is not none and vip not in ['x']",
        "said and said == 'a > b' and said != 3",
        "[amount > 100] == [false]",
    ],
)
def test_text_counts_as_what_it_spells(condition):
    assert holds(condition, CELLS)
    assert not holds(f"not ({condition})", CELLS)


@pytest.mark.parametrize("filled", [fill, render])
def test_so_it_does_in_templates_and_prompts(filled):
    template = "{%- if amount > 100 -%}big{% elif amount>10 %}mid{% endif %} {% raw %}{{ a > 1 }}{% endraw %}"
    assert filled(template, CELLS) == "mid {{ a > 1 }}"
    assert filled("{{ vip if vip }}!", CELLS) == "FALSE!"


@pytest.mark.parametrize("cell", ["1,200", "", "n/a", "nan"])
def test_other_text_is_not_ordered_with_a_number(cell):
    with pytest.raises(InputError, match=f"{cell!r} is compared with a number"):
        holds("amount > 100", {"amount": cell})


def test_a_name_with_no_value_is_still_named():
    with pytest.raises(InputError, match="`missing` has no value"):
        holds("missing > 1", {})


@pytest.mark.parametrize(
    ("template", "value"),
    [
        ("{{ plan.topics[:2] }}", ["b", "a"]),
        ("{{ plan.topics[n:plan.ends[0]] | join }}", "a"),
        ("Cut: {{ text[::-1][:2] }}", "Cut: ol"),
        ("{% set text = text | default('none') %}{{ text }}", "hello"),
    ],
)
def test_a_template_gets_every_name_that_it_reads(template, value):
    assert (
        fill(template, {"plan": {"topics": ["b", "a", "c"], "ends": [2]}, "text": "hello", "n": 1}) == value
    )


def test_what_is_sliced_is_checked():
    assert paths_in("{{ plan.topcs[:n] }}") == {"plan.topcs", "n"}


async def test_a_workflow_branches_on_cells_and_goes_through_a_slice():
    steps = [
        {"if": "context.amount > 100 or context.vip", "then": [{"output": "escalated"}]},
        {"for_each": "context.topics[:2]", "steps": [{"agent": "a"}]},
    ]
    result = await team_of(steps, Echo()).run("Go.", context=CELLS | {"topics": ["x", "y", "z"]})
    assert result.output == ["a(x)", "a(y)"]
