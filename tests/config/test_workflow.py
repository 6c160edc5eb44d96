"""What is wrong with a workflow is found when it is loaded, and overlays change its steps by name."""

from pathlib import Path

import pytest

from retinue import Team
from retinue.config.faults import ConfigError
from retinue.config.load import load_team, restore_team
from tests.support.workflows import Echo

HEAD = """\
tools:
  publish: {function: code.py:publish, oauth_scopes: [press]}
  count: code.py:count
agents:
  - {name: sorter, output_schema: code.py:Triage}
  - {name: critic, output_schema: {type: object, properties: {passed: {type: boolean}, advice: {}}}}
  - {name: writer, tools: [publish], oauth_scopes: [press]}
  - {name: intern, tools: [publish]}
  - {name: router, handoffs: [critic]}
workflow:
"""
CODE = """
from typing import Literal
from pydantic import BaseModel
from retinue import Context

class Topic(BaseModel):
    title: str

class Triage(BaseModel):
    topics: list[Topic]
    lead: Topic | None
    urgent: bool
    kind: Literal["bug", "wish"] | None

def publish(text: str, context: Context, draft: bool = False): ...
def count(**anything): ...
def plain(flow): ...
"""
TRIAGE = "{name: triage, agent: sorter}"
DRAFT = "{name: draft, agent: writer}"
REVIEW = "{name: review, agent: critic}"


def load(*steps, overlays=(), settings=()):
    Path("code.py").write_text(CODE)
    Path("team.yaml").write_text(HEAD + "".join(f"  - {step}\n" for step in steps))
    return load_team("team.yaml", overlays, settings)


def reading(expression, more=""):
    return f'{{agent: writer, input: "{{{{ {expression} }}}}"{more}}}'


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (["{agent: writter}"], "Unknown agent 'writter'. Did you mean 'writer'?"),
        (["{agnet: writer}"], "Unknown key. Did you mean 'agent'?"),
        (["{name: idle}"], "This step does nothing"),
        (["writer"], "Expected a mapping"),
        ([DRAFT, reading("drafft")], "Unknown name 'drafft'. Did you mean 'draft'?"),
        ([reading("customer")], "A context variable is written context.customer"),
        ([reading("own", ", name: own")], "'own' cannot have a value here"),
        ([f"{{parallel: [{DRAFT}, {reading('draft')}]}}"], "'draft' cannot have a value here"),
        ([f"{{for_each: [1], steps: [{DRAFT}]}}", reading("draft")], "'draft' cannot have a value here"),
        (
            [f"{{repeat: [{reading('review.advice')}, {REVIEW}], at_most: 2}}"],
            "{{ review.advice if review }}",
        ),
        ([TRIAGE, reading("triage.urgnet")], "`triage` has no field 'urgnet'. Did you mean 'urgent'?"),
        ([TRIAGE, reading("triage.lead.titel")], "`triage.lead` has no field 'titel'"),
        ([TRIAGE, f"{{for_each: triage.topics, steps: [{reading('item.name')}]}}"], "`item` has no field"),
        ([f"{{repeat: [{REVIEW}], until: review.pased, at_most: 2}}"], "Did you mean 'passed'?"),
        ([TRIAGE, reading("triage['topics'][0].titel")], "`triage.topics[n]` has no field 'titel'"),
        ([TRIAGE, "{ask: '{% for t in triage.topics %}{{ t.titel }}{% endfor %}'}"], "Did you mean 'title'?"),
        ([DRAFT, reading("draft.title")], "`draft` is text, so it has no field 'title'"),
        ([DRAFT, f"{{for_each: draft, steps: [{REVIEW}]}}"], "`draft` is text, not a list"),
        ([f"{{name: both, parallel: [{DRAFT}]}}", reading("both.drat")], "Did you mean 'draft'?"),
        ([f"{{repeat: [{REVIEW}], until: review.passed}}"], "This loop has no bound. Add `at_most`"),
        ([f"{{repeat: [{REVIEW}], at_most: 0}}"], "greater than 0"),
        (["{tool: publsh, agent: writer}"], "Unknown tool 'publsh'. Did you mean 'publish'?"),
        (["{tool: publish, arguments: {text: x}, agent: critic}"], "'critic' may not call 'publish'. Add"),
        (["{tool: publish, arguments: {text: x}, agent: intern}"], "without the scope press"),
        (["{tool: publish, arguments: {text: x}}"], "Only an agent may call 'publish'"),
        (["{tool: publish, arguments: {txt: x}, agent: writer}"], "no argument 'txt'. Did you mean 'text'?"),
        (["{tool: publish, agent: writer}"], "'publish' needs the argument 'text'"),
        (["{agent: writer, until: x}"], "This does not go with `agent`. It goes with `repeat`."),
        (["{if: input}"], "`if` needs `then`"),
        ([f"{{if: 'input ==', then: [{DRAFT}]}}"], "This is not a valid expression"),
        ([reading("input |")], "This is not a valid template"),
        ([reading("input | uper")], "there is no filter 'uper'"),
        ([reading("input is not strng")], "there is no test 'strng'"),
        ([DRAFT, reading("draft.uper()")], "`draft` is text, which has no method 'uper'"),
        ([TRIAGE, reading("triage.topcs[:2]")], "Did you mean 'topics'?"),
        (
            [TRIAGE, reading("1 if 'bugg' == triage.kind")],
            "`triage.kind` is never 'bugg'. Did you mean 'bug'?",
        ),
        ([TRIAGE, f"{{if: \"triage.kind not in ['bug', 'Wish']\", then: [{DRAFT}]}}"], "is never 'Wish'"),
        ([f"{{repeat: [{REVIEW}], until: review, at_most: 2}}"], "always true. Name one of its fields"),
        ([f"{{if: input.urgent, then: [{DRAFT}]}}"], "and write context.urgent"),
        ([DRAFT, DRAFT], "Two steps here are named 'draft'"),
        (["{name: first-draft, agent: writer}"], "as in 'first_draft'"),
        (["{name: input, agent: writer}"], "already have the word 'input'"),
        (["{output: x}", DRAFT], "This step is never reached"),
    ],
)
def test_a_fault_is_named_once_with_its_line_and_remedy(steps, message):
    with pytest.raises(ConfigError) as raised:
        load(*steps)
    (fault,) = raised.value.faults
    assert message in fault.message
    assert str(fault.place) == f"team.yaml:{len(HEAD.splitlines()) + len(steps)}"


@pytest.mark.parametrize(
    "steps",
    [
        [f"{{repeat: [{reading('review.advice if review')}, {REVIEW}], until: review.passed, at_most: 2}}"],
        [f"{{repeat: [{{if: review, then: [{reading('review.advice')}]}}, {REVIEW}], at_most: 2}}"],
        [DRAFT, f"{{repeat: [{reading('draft', ', name: draft')}], at_most: 2}}", reading("draft.strip()")],
        [f"{{if: input, then: [{DRAFT}], else: [{DRAFT}]}}", reading("draft | upper")],
        [TRIAGE, reading("triage.kind in ['bug', none] or triage.kind | upper == 'WISH' or input is string")],
        ["{name: routed, agent: router}", reading("routed.passed")],
        [TRIAGE, "{ask: '{% for t in triage.topics %}{{ t.title.upper() }} t.x{% endfor %}{{ input[0] }}'}"],
        ["{tool: count, arguments: {key: '{{ input }}'}}"],
        [REVIEW, reading("review.advice.anything")],
        ["{name: n, tool: count, arguments: {a: 1}}", reading("n.whatever ~ context.user ~ range(2)")],
        [f"{{agent: writer, fallback: [{reading('error')}]}}"],
        ['{agent: writer, input: \'Give {"a": {"b": 1}} or {{"a": 1}}.\'}'],
    ],
)
def test_a_sound_workflow_loads_and_is_stored_whole(steps):
    loaded = load(*steps)
    assert not loaded.definition["withheld"]
    assert restore_team(loaded.definition).config.workflow == loaded.config.workflow


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("workflow=code.py:plain", "Define it with `async def`"),
        ("workflow=code.py:main", "does not define 'main'"),
        ("workflow=main", "a list of steps"),
        ("session.max_turns=2", "The workflow decides who works next"),
    ],
)
def test_other_faults(setting, message):
    with pytest.raises(ConfigError, match=message):
        load(DRAFT, settings=[setting])


def test_a_name_in_single_braces_gets_a_warning():
    _, warning = load(DRAFT, "{agent: writer, input: 'Shorten {draft} to {other}: {{draft}}'}").warnings
    assert "{draft} is plain text. To insert its value, write {{ draft }}." in warning


def test_a_misspelt_argument_in_a_condition_for_approval_gets_a_warning():
    warning, _ = load(DRAFT, settings=["tools.publish.approval=not drat and user != 'ada'"]).warnings
    assert "'publish' has no argument 'drat', so every call will wait" in warning


PIPELINE = [
    "{repeat: [{name: draft, agent: writer, input: '{{ input }}{{ review.advice if review }}'}, "
    f"{REVIEW}], until: review.passed, at_most: 3}}",
    "{output: '{{ draft }}'}",
]


@pytest.mark.parametrize(
    ("change", "asked"),
    [
        ({"name": "draft", "agent": "intern"}, ["intern", "critic"]),
        ({"name": "review", "remove": True}, ["writer"]),
        ({"name": "polish", "after": "draft", "agent": "intern"}, ["writer", "intern", "critic"]),
        ({"name": "plan", "before": "draft", "agent": "intern"}, ["intern", "writer", "critic"]),
        ({"name": "last", "agent": "intern"}, ["writer", "critic", "intern"]),
        ({"name": "draft", "output": "fixed"}, ["critic"]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*without the scope")
async def test_an_overlay_changes_removes_or_adds_a_step(change, asked):
    load(*PIPELINE)
    model = Echo(critic=lambda _: '{"passed": true}')
    await Team.load("team.yaml", [{"workflow": [change], "llm": model}]).run("x")
    assert [agent for agent, _ in model.asked] == asked


def test_a_setting_changes_a_step():
    loop, _ = load(*PIPELINE, settings=["workflow.draft.retries=2"]).config.workflow
    assert loop.repeat[0].retries == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "reveiw", "remove": True}, "Unknown step 'reveiw'. Did you mean 'review'?"),
        ({"name": "new", "agent": "writer", "after": "drat"}, "Unknown step 'drat'"),
        ({"agent": "writer"}, "Give the `name`"),
        ({"name": "draft", "remove": True}, "'draft' has no value here: its step is removed"),
    ],
)
def test_an_overlay_at_fault(change, message):
    with pytest.raises(ConfigError, match=message):
        load(*PIPELINE, overlays=[{"workflow": [change]}])
