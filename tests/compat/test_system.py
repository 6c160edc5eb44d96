import json
from pathlib import Path

import pytest
from ruamel.yaml import YAML

from retinue import RunFailed
from retinue.compat import AgentConfig, ConfigLoader, DynamicAgentSystem
from retinue.testing import call
from tests.support import write_team
from tests.support.services import claims_of, ports

TOOLS = ["calculator:use", "file_reader:use"]


@pytest.fixture
def path(model_server):
    token, calculator, reader = ports(3)
    return write_team(
        agents=[
            {"name": "planner", "role": "Lead", "system_prompt": "Plan."},
            {"name": "clerk", "role": "Sums", "tools": TOOLS, "oauth_scopes": TOOLS, "is_saboteur": True},
        ],
        llm=model_server.llm,
        session={"max_turns": 2},
        oauth_service={"host": "localhost", "port": token},
        tool_services={"calculator": {"port": calculator}, "file_reader": {"port": reader}},
    )


def test_the_config_is_what_the_file_says(path):
    config, written = ConfigLoader.load_config(path), json.loads(path.read_text())
    assert config.agents == [AgentConfig(**agent) for agent in written.pop("agents")]
    assert {key: getattr(config, key) for key in written} == written
    assert config.memory_service == {}


def test_a_conversation_goes_on_from_call_to_call_and_is_saved(path, model_server):
    model_server.script("a", call("calculator", expression="1 + 1"), "b", "c", "d", "é", "f")
    system = DynamicAgentSystem(path)
    system.run_conversation()
    history = system.run_conversation(num_turns=1)

    assert history[1] == {"turn": 1, "agent": "clerk", "role": "Sums", "message": "b"}
    assert [(said["turn"], said["message"]) for said in history] == [
        *zip([1, 1, 2, 2, 3, 3], "abcdéf", strict=True)
    ]
    assert "clerk: d" in model_server.requests[-2]["messages"][-1]["content"]
    for name, read in (("out/talk.json", json.loads), ("talk.yaml", YAML(typ="safe").load)):
        system.save_conversation(name)
        assert read(Path(name).read_text(encoding="utf-8")) == system.conversation_history


def test_what_was_said_before_a_failure_is_kept(path, model_server):
    model_server.script("a")
    system = DynamicAgentSystem(path)
    with pytest.raises(RunFailed):
        system.run_conversation()
    assert [said["message"] for said in system.conversation_history] == ["a"]


def test_one_agent_responds(path, model_server):
    model_server.script("Fine.")
    clerk = DynamicAgentSystem(path).agents["clerk"]
    assert clerk.respond([{"agent": "planner", "message": "How long?"}]) == "Fine."
    system, user = model_server.requests[0]["messages"]
    assert ("saboteur" in system["content"], user["content"]) == (True, "planner: How long?")


@pytest.mark.parametrize(
    ("context", "asked"),
    [
        ({"agent": "clerk", "message": "Hi"}, "clerk: Hi"),
        ({"target": "vault"}, '{"target": "vault"}'),
        (None, "Begin, planner."),
    ],
)
def test_no_part_of_a_context_is_lost(path, model_server, context, asked):
    model_server.script("Fine.")
    DynamicAgentSystem(path).agents["planner"].respond(context)
    assert model_server.requests[0]["messages"][-1]["content"] == asked


def test_use_tool_passes_the_gate_and_keeps_the_results_type(path):
    Path("data").mkdir()
    Path("data/code.txt").write_text("1234")
    agents = DynamicAgentSystem(path).agents
    assert agents["clerk"].use_tool("calculator", expression="2 + 3") == {
        "success": True,
        "result": 5,
        "error": None,
    }
    assert agents["clerk"].use_tool("file_reader:use", filename="code.txt")["result"] == "1234"
    assert "zero" in agents["clerk"].use_tool("calculator", expression="1 / 0")["error"]
    assert agents["planner"].use_tool("calculator", expression="1")["error"].startswith("Refused")


def test_use_tool_cannot_skip_an_approval():
    tools = {"calculator": {"approval": True, "oauth_scopes": []}}
    system = DynamicAgentSystem(
        write_team(agents=[{"name": "a", "tools": ["calculator"]}], tool_services=tools)
    )
    assert "approval" in system.agents["a"].use_tool("calculator", expression="1")["error"]


def test_tokens_and_info(path):
    system = DynamicAgentSystem(path)
    assert system.agents["planner"].oauth_token is None
    assert claims_of(system.agents["clerk"].oauth_token)["scope"].split() == TOOLS
    assert system.get_agent_info()["clerk"]["tools"] == TOOLS


@pytest.mark.parametrize(("team", "file"), [("config_path", "filepath"), ("path", "path")])
def test_paths_go_by_either_keyword(path, team, file):
    system = DynamicAgentSystem(**{team: path})
    assert system.config == ConfigLoader.load_config(**{team: path})
    system.save_conversation(**{file: "talk.json"})
    assert Path("talk.json").read_text() == "[]"
    info = system.get_agent_info().values()
    assert [(each["scopes"], each["has_token"]) for each in info] == [([], False), (TOOLS, True)]
