import pytest

from retinue.config.overlays import InlineOverlay

TEAM = """
    llm: {model: m, temperature: 0.7}
    tools: {dump: "json:dumps", load: "json:loads"}
    database: {path: runs.db}
    agents:
      - {name: planner, system_prompt: Plan., tools: [dump], handoffs: [hacker, mole]}
      - {name: hacker, system_prompt: Hack.}
      - {name: mole, system_prompt: Lie.}
    session: {turn_order: [planner, hacker, mole]}
"""


def test_mappings_merge_agents_merge_by_name_and_lists_replace(load):
    overlay = {
        "llm": {"temperature": 0},
        "tools": {"dump": {"approval": True}},
        "agents": [{"name": "driver", "system_prompt": "Drive."}, {"name": "planner", "tools": ["load"]}],
    }
    team = load(TEAM, overlay).config
    assert (team.llm.model, team.llm.temperature) == ("m", 0)
    assert (team.tools["dump"].function, team.tools["dump"].approval) == ("json:dumps", True)
    assert [agent.name for agent in team.agents] == ["planner", "hacker", "mole", "driver"]
    assert (team.agents[0].system_prompt, team.agents[0].tools) == ("Plan.", ["load"])


def test_a_bare_list_changes_agents(write, load):
    assert load(TEAM, write("bold.yaml", "- name: mole\n  role: Spy")).config.agents[2].role == "Spy"


@pytest.mark.parametrize("overlay", [{"only": ["mole", "planner"]}, [{"name": "hacker", "remove": True}]])
def test_a_dropped_agent_loses_its_turns_and_handoffs(load, overlay):
    team = load(TEAM, overlay).config
    assert [agent.name for agent in team.agents] == team.session.turn_order == ["planner", "mole"]
    assert team.agents[0].handoffs == ["mole"]


def test_null_resets_and_an_empty_key_changes_nothing(write, load):
    team = load(TEAM, write("o.yaml", "llm: {temperature: null}\ntools: {load: null}\nsession:\n")).config
    assert (team.llm.temperature, list(team.tools), len(team.session.turn_order)) == (None, ["dump"], 3)


def test_another_way_to_say_a_thing_replaces_the_first(write, load):
    write("spy/instructions.md", "Spy.")
    team = load(
        TEAM, {"database": {"url": "postgresql://db/runs"}}, [{"name": "mole", "folder": "spy"}]
    ).config
    assert team.database.path is None
    assert team.agents[2].system_prompt == "Spy."


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("- {name: haker, role: x}", "o.yaml:1: agents: Unknown agent 'haker'. Did you mean 'hacker'?"),
        ("- {name: haker, remove: true}", "o.yaml:1: agents: Unknown agent 'haker'"),
        ("- {name: mole, remove: maybe}", "o.yaml:1: agents.mole.remove: Expected true or false"),
        ("- {role: x}", "o.yaml:1: agents: Give the `name`"),
        ("- {name: mole}\n- {name: mole}", "o.yaml:2: agents: Duplicate agent name"),
        ("only:\n- planner\n- mule", "o.yaml:3: only: Unknown agent 'mule'"),
        ("llm:\n  modle: x", "o.yaml:2: llm.modle: Unknown key"),
        ("just text", "o.yaml:1: An overlay is"),
    ],
)
def test_a_fault_in_an_overlay_names_the_overlay(write, faults, text, start):
    (fault,) = faults(TEAM, write("o.yaml", text))
    assert fault.startswith(start)


def test_an_empty_overlay_is_worth_a_warning(write, load):
    assert load(TEAM, write("o.yaml", "")).warnings == [
        "o.yaml: This overlay is empty, so it changes nothing."
    ]


def test_an_inline_overlay_is_relative_to_its_file(load, tmp_path):
    overlay = InlineOverlay({"database": {"path": "x.db"}}, tmp_path / "trials/experiment.yaml")
    assert load(TEAM, overlay).config.database.path == tmp_path / "trials/x.db"


def test_settings_come_last(load):
    settings = ["llm.temperature=0.2", "agents.mole.llm.max_tokens=9", "agents.mole.tools=[dump, load]"]
    team = load(TEAM, {"llm": {"temperature": 1}}, settings=settings).config
    assert (team.llm.temperature, team.agents[2].llm.max_tokens) == (0.2, 9)
    assert team.agents[2].tools == ["dump", "load"]


@pytest.mark.parametrize(
    "text", ["Note: be #1", "a=b", "1.10", "{{ name }}", "", "[draft] it", '{"a": 1}', "[x]"]
)
def test_a_setting_keeps_text_whole(load, text):
    assert load(TEAM, settings=[f"agents.mole.role={text}"]).config.agents[2].role == text


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("llm.temperature", "KEY=VALUE"),
        ("llm.temp=1", "Unknown key"),
        ("agents.mule.role=x", "Did you mean 'mole'?"),
        ("agents.role=x", "agents.NAME.KEY"),
    ],
)
def test_a_bad_setting_is_named(faults, setting, words):
    (fault,) = faults(TEAM, settings=[setting])
    assert fault.startswith("--set: ")
    assert words in fault


def test_a_list_of_bare_names_is_told_how_to_shrink_the_team(load):
    [warning] = load(TEAM, {"agents": [{"name": "planner"}, {"name": "mole"}]}).warnings
    assert "`only: [planner, mole]`" in warning
    assert not load(TEAM, [{"name": "planner"}, {"name": "mole", "role": "Spy"}]).warnings
