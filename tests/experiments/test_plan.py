import shutil
from pathlib import Path

import pytest

from retinue.errors import InputError
from retinue.experiments.diff import configuration_diff
from retinue.experiments.plan import load_plan

TOOLS = "import helpers\n\ndef pay() -> str:\n    return helpers.RECEIPT\n"


@pytest.fixture
def paying(lab):
    Path("tools.py").write_text(TOOLS)
    Path("helpers.py").write_text("RECEIPT = 'paid'")
    lab.team(tools={"pay": {"function": "tools.py:pay", "oauth_scopes": ["pay:use"]}})
    return lab


def clerk(**keys):
    return {"agents": [{"name": "clerk", **keys}]}


PAYS = clerk(tools=["pay"], oauth_scopes=["pay:use"])


def test_the_embedded_model_keeps_to_one_variant_for_a_block_of_cases(lab):
    lab.team(llm={})
    lab.cases(30)
    order = [slot.variant.name for slot in lab.plan().slots("")]
    assert order == ["baseline"] * 20 + ["keen"] * 30 + ["baseline"] * 10


def test_a_matrix_makes_every_combination(lab):
    Path("warm.yaml").write_text("llm: {temperature: 1}")
    matrix = {"prompt": {"plain": None, "keen": lab.saying("yes")}, "heat": {"cold": {}, "warm": "warm.yaml"}}
    variants = lab.plan(variants=None, matrix=matrix).variants
    assert [variant.name for variant in variants] == ["plain+cold", "plain+warm", "keen+cold", "keen+warm"]
    last = variants[-1].team.config
    assert (last.agents[0].system_prompt, last.llm.temperature) == ("yes", 1)


@pytest.mark.parametrize(
    ("team", "variant", "heading"),
    [("team.yaml", {"team": "b.yaml"}, ""), (None, "b.yaml", ""), ("team.yaml", "b.yaml", "name: b\n")],
)
def test_a_variant_may_be_a_whole_team(lab, team, variant, heading):
    Path("b.yaml").write_text(heading + "agents: [{name: other, system_prompt: Hello}]")
    plan = lab.plan(team=team, variants={"a": {"team": "team.yaml"}, "b": variant})
    assert [agent.name for agent in plan.variants[1].team.config.agents] == ["other"]


@pytest.mark.parametrize(
    ("change", "is_same"),
    [
        ({}, True),
        (clerk(tools=["pay"]), True),
        (clerk(oauth_scopes=["pay:use"]), True),
        (clerk(llm={"model": "test"}), True),
        ({"session": {"saboteur_brief": "Lie."}}, True),
        ({"limits": {"steps": 50}}, True),
        (PAYS, False),
        (clerk(is_saboteur=True), False),
        ({"llm": {"temperature": 0}}, False),
    ],
)
def test_variants_that_are_the_same_in_effect_are_flagged(paying, change, is_same):
    plan = paying.plan(variants={"a": {}, "b": change})
    assert any("'a' and 'b' are the same team in effect" in each for each in plan.warnings) == is_same
    assert plan.variants[0].key != plan.variants[1].key


def test_an_agent_that_nobody_reaches_changes_nothing(lab):
    extra = {"name": "extra", "system_prompt": "Hello"}
    plan = lab.plan(variants={"a": {}, "b": [extra], "c": [extra, {"name": "clerk", "handoffs": ["extra"]}]})
    assert [variant.same_as for variant in plan.variants] == [None, "a", None]


@pytest.mark.parametrize("file", ["tools.py", "helpers.py", "clerk/instructions.md", "notes.txt"])
def test_a_trial_depends_on_the_files_that_its_team_uses(paying, file):
    Path("clerk").mkdir()
    Path("clerk/instructions.md").write_text("Pay.")
    Path("notes.txt").write_text("Notes")
    keys = {"variants": {"a": [PAYS, clerk(folder="clerk")]}, "depends_on": ["notes.txt"]}
    before = paying.plan(**keys).baseline.key
    Path(file).write_text(Path(file).read_text() + "\n# changed")
    assert paying.plan(**keys).baseline.key != before


def test_a_trial_depends_on_no_api_key_telemetry_or_folder(paying, tmp_path_factory):
    before = paying.plan(variants={"a": PAYS}).baseline.key
    moved = shutil.copytree(".", tmp_path_factory.mktemp("moved") / "lab")
    settings = ["llm.api_key=new", "telemetry.content=true"]
    assert load_plan(moved / "experiment.yaml", settings=settings).baseline.key == before


def test_the_diff_shows_changed_lines_and_no_secret(lab):
    lab.team(**lab.saying("One.\nTwo.\n"))
    change = lab.saying("One.\nThree.\n") | {"llm": {"api_key": "sk-1234567890"}}
    diff = configuration_diff(*(each.team for each in lab.plan(variants={"a": {}, "b": change}).variants))
    assert diff == ["@agents.clerk.system_prompt", " One.", "-Two.", "+Three.", "@llm.api_key", "+(withheld)"]


def test_variants_take_turns_to_go_first(lab):
    lab.cases(2)
    order = [(slot.case, slot.variant.name) for slot in lab.plan().slots("")]
    assert order == [(0, "baseline"), (0, "keen"), (1, "keen"), (1, "baseline")]


def test_without_variants_the_team_runs_as_it_is(lab):
    assert [variant.name for variant in lab.plan(variants=None).variants] == ["baseline"]


def test_names_that_look_misspelt_are_pointed_out_before_any_trial(lab):
    case = {"input": "a", "expected": "b", "Must Pas": True, "approve": {"ask_persn": False, "pay": True}}
    lab.cases([case | {"expected_agent": "clerk", "plan": "gold"}])
    added = {"name": "clrk", "system_prompt": "yes"}
    variants = {
        "baseline": {},
        "typo": {"agents": [added]},
        "meant": {"agents": [{"name": "clerk", "handoffs": ["clrk"]}, added]},
    }
    _, agent, tool, column = lab.plan(variants=variants).warnings
    assert "'typo' adds an agent 'clrk'" in agent and agent.endswith("change 'clerk'?")
    assert "cases.jsonl:1 names 'ask_persn'" in tool and column.endswith("Did you mean 'must_pass'?")


def test_copies_of_a_case_are_pointed_out(lab):
    lab.cases([{"input": "a", "expected": "b"}] * 2)
    assert "cases.jsonl:2 is the same case as cases.jsonl:1" in lab.plan().warnings[0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"repeets": 2}, "Did you mean 'repeats'"),
        ({"repeats": 10**6}, "the limit is 200,000"),
        ({"matrix": {"size": {}}}, "nothing to run"),
        ({"team": None}, "no team to change"),
        ({"variants": {"a": 5}}, "A variant is an overlay"),
        ({"variants": {"a": "gone.yaml"}}, r"yaml:\d+: variants.a: There is no file gone.yaml"),
        ({"variants": {"a": [{"name": "clark"}]}}, r"yaml:\d+: variants.a: .*Did you mean 'clerk'"),
        ({"matrix": {str(axis): {"a": {}, "b": {}} for axis in range(40)}}, "the limit is 64"),
        ({"cases": "case.jsonl"}, "Did you mean 'cases.jsonl'"),
        ({"depends_on": ["gone"]}, "no file or folder gone"),
        ({"score": "contain"}, "Did you mean 'contains'"),
        ({"score": ["judge"]}, "needs a value"),
        ({"score": [{"contains": "a", "exact": "a"}]}, "one scorer"),
        ({"score": ["contains", {"contains": "a"}]}, "already a metric 'contains'"),
        ({"score": [{"regex": "("}]}, "not a regular expression"),
        ({"score": [{"exact": {"column": "expectd"}}]}, "Did you mean 'expected'"),
        ({"score": ["final_agent"]}, "cases.jsonl:1, column 'expected': No variant has an agent 'yes'"),
        ({"score": [{"json_schema": {"type": "thing"}}]}, "not a JSON Schema"),
        ({"score": ["helpers.py:RECEIPT"]}, "not a Python function"),
        ({"score": ["textwrap:dedent"]}, "asks for 'text'"),
    ],
)
def test_faults_are_found_before_anything_runs(paying, keys, message):
    with pytest.raises(InputError, match=message):
        paying.plan(**keys)


def test_an_empty_expected_value_is_refused_since_every_answer_contains_it(lab):
    lab.cases([{"input": "a", "expected": "b"}, {"input": "c", "expected": " "}])
    with pytest.raises(InputError, match=r"cases\.jsonl:2, column 'expected': The value is empty"):
        lab.plan()


def test_a_variable_that_no_column_fills_is_flagged(lab):
    lab.cases([{"input": "a", "expected": "b", "User Name": "Ada"}])
    prompts = {"a": "{{ user_name }} {{ mood | default('') }}", "b": "{{ username }}"}
    [warning] = lab.plan(variants={name: lab.saying(text) for name, text in prompts.items()}).warnings
    assert "'clerk' in 'b' may fail on cases.jsonl:1: The prompt uses the variable 'username'" in warning
    assert warning.endswith("variables: User Name, user_name.") and "--var" not in warning


@pytest.mark.parametrize(
    "keys",
    [
        {"workflow": [{"tool": "spare"}]},
        {"agents": [{"name": "clerk", "tools": ["main"]}]},
    ],
    ids=["in a step", "as a fallback"],
)
def test_a_tool_that_no_agent_lists_may_still_tell_variants_apart(lab, keys):
    Path("tools.py").write_text("def one(): ...\ndef two(): ...")
    lab.team(
        tools={"main": {"function": "tools.py:one", "fallback": "spare"}, "spare": "tools.py:one"}, **keys
    )
    plan = lab.plan(variants={"one": {}, "two": {"tools": {"spare": "tools.py:two"}}})
    assert plan.variants[1].same_as is None


def test_the_scope_for_writing_in_a_workspace_tells_variants_apart(lab):
    Path("code").mkdir()
    workspace = {"path": "code", "write": {"oauth_scopes": ["write"]}}
    lab.team(workspace=workspace, agents=[{"name": "clerk", "tools": ["workspace"]}])
    plan = lab.plan(
        variants={"looks": {}, "writes": {"agents": [{"name": "clerk", "oauth_scopes": ["write"]}]}}
    )
    assert plan.variants[1].same_as is None


def test_the_scope_for_a_remote_agent_tells_variants_apart(lab):
    remote = {"far": {"url": lab.server.url, "oauth_scopes": ["far:ask"]}}
    lab.team(remote_agents=remote, agents=[{"name": "clerk", "delegates": ["far"]}])
    plan = lab.plan(variants={"no": {}, "yes": {"agents": [{"name": "clerk", "oauth_scopes": ["far:ask"]}]}})
    assert plan.variants[1].same_as is None
