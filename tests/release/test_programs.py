"""The examples and the manual's programs of release 0.1 run unchanged.

The archive is `git archive` of that release's examples, and of its pages that hold a program or a file.
"""

import json
import re
import shlex
import shutil
import socket
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pytest

from retinue import Team
from retinue.config.load import load_team
from retinue.dialogue import Keys, Protocol
from retinue.experiments.plan import load_plan
from retinue.testing import call
from tests.examples.test_dialogue_examples import serving
from tests.support import free_port, needs, retinue
from tests.support import serving as served
from tests.support.manual import agreeable, blocks, run_programs
from tests.support.registry import needs_sandbox, results, run_approving
from tests.support.services import ports


@pytest.fixture(autouse=True)
def release(own_folder):
    with tarfile.open(Path(__file__).with_name("examples-and-docs-0.1.tar.gz")) as archive:
        archive.extractall(filter="data")


def shown(page, language):
    return blocks(Path(f"docs/{page}.md"), language)


def on_free_ports(team_file):
    """The text with its fixed ports replaced, and the new port for each."""
    fixed = re.findall(r"port: (\d+)", team_file)
    moved = dict(zip(fixed, ports(len(fixed)), strict=True))
    return re.sub(r"(?<=port: )\d+", lambda port: str(moved[port[0]]), team_file), moved


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def with_keys(example, monkeypatch, *agents):
    monkeypatch.chdir(f"examples/{example}")
    for agent in agents:
        Keys().generate(agent, "keys")


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/swarm.md"])
async def test_programs_that_ask_a_model(page, model_server, monkeypatch):
    await run_programs(Path(page), model_server, monkeypatch)
    assert model_server.requests


@pytest.mark.parametrize(("page", "printed"), [("models", "Hello"), ("dialogues", "agreed {'price': 60}")])
def test_programs_that_need_no_model(page, printed, capsys):
    exec(*shown(page, "python"), {})
    assert capsys.readouterr().out == f"{printed}\n"


def test_the_tutorial(model_server):
    model_server.otherwise = agreeable
    Path("cases.csv").write_text(*shown("tutorial", "csv"))
    for block in shown("tutorial", "yaml"):
        Path(block.split()[1]).write_text(block)
    run_id = "RUN"
    for line in "".join(shown("tutorial", "sh")).splitlines():
        done = retinue(*shlex.split(line.replace("RUN", run_id))[1:])
        assert done.returncode == (3 if "careful" in line else 0), done.stderr
        if " init " in line:
            with Path("shop/team.yaml").open("a") as team:
                team.write(f"llm: {json.dumps(model_server.llm)}\n")
        if "--json" in line:
            run_id = json.loads(done.stdout)["run_id"]
    assert "undecided" in done.stdout


def test_the_chat_client(model_server, capsys):
    model_server.script("Good day.")
    with served.serving(served.shop(model_server.llm)) as (_, client):
        (program,) = shown("serving", "python")
        exec(program.replace("http://localhost:8000", client.url), {})
    assert capsys.readouterr().out == "Good day.\n"


async def test_the_tool_service(model_server):
    team_file, moved = on_free_ports(*shown("services", "yaml"))
    Path("team.yaml").write_text(team_file)
    model_server.script(call("weather", city="Oslo"), "Mild.")
    with subprocess.Popen([sys.executable, "-c", *shown("services", "python")]) as service:
        try:
            while service.poll() is None and not is_listening(moved["8010"]):
                time.sleep(0.05)
            result = await Team.load(".", [{"llm": model_server.llm}]).run("And tomorrow?")
        finally:
            service.terminate()
    assert results(result) == ["Mild in Oslo, guide."]


def test_the_tool_registry(capsys):
    needs_sandbox()
    tool, program = shown("tool-sources", "python")
    (entry,) = shown("tool-sources", "json")
    for path, text in (("tools/word_count.py", tool), ("tools_registry/word_count.json", entry)):
        Path(path).parent.mkdir()
        Path(path).write_text(text)
    exec(program, {})
    assert capsys.readouterr().out.endswith("\n3\n")


def test_the_simulation_finds_its_bug():
    Path("simulation.yaml").write_text(*shown("simulation", "yaml"))
    Path("shop.py").write_text(*shown("simulation", "python"))
    assert retinue("simulate", "simulation.yaml").stdout.endswith("a crate was sold twice\n")


def test_the_protocol_loads():
    for name, text in zip(("pickup", "logistics"), shown("protocols", "yaml"), strict=True):
        Path(f"{name}.yaml").write_text(text)
    Path("acme.yaml").write_text("{name: acme, version: 1, concepts: {Shipment: {type: object}}}")
    assert Protocol.load("pickup.yaml").ontology.read("Pickup", {"product_sku": "x"}, "acme@1") == {
        "item_id": "x"
    }


def test_every_team_overlay_and_experiment_of_the_examples_loads():
    teams, overlays = [*Path().glob("examples/*/team.yaml")], [*Path("examples/heist/overlays").iterdir()]
    experiments = [
        *Path().glob("examples/heist/experiments/*.yaml"),
        Path("examples/studio/experiment/routing.yaml"),
    ]
    assert (len(teams), len(experiments)) == (5, 5)
    for team, laid_over in [*((team, []) for team in teams), *(("examples/heist", [o]) for o in overlays)]:
        assert load_team(team, laid_over).warnings == []
    assert all(load_plan(experiment).trial_count for experiment in experiments)


async def test_the_studio_saves_its_answer(model_server):
    model_server.script(call("transfer_to_brainstormer"), call("save_markdown", filename="ideas"), "# Ideas")
    await Team.load("examples/studio", [{"llm": model_server.llm}]).run("Save.", context={"output": "out"})
    assert Path("out/ideas.md").read_text() == "# Ideas\n"


def test_the_heist_through_the_compat_program(model_server, capsys):
    team_file = Path("examples/heist/team.yaml")
    text, _ = on_free_ports(team_file.read_text())
    team_file.write_text(re.sub(r"(?m)^llm:$", f"llm:\n  base_url: {model_server.url}\n  model: test", text))
    model_server.otherwise = agreeable
    exec(*shown("compat", "python"), {})
    printed = capsys.readouterr().out
    assert printed.startswith("{'success': True, 'result': 17, 'error': None}")
    assert printed.count("Done.") == Path("conversation.json").read_text().count("Done.") == 4


async def test_the_researcher_finds_its_tool(model_server):
    needs_sandbox()
    search = call("search_tools", query="news about a company")
    model_server.script(call("search_articles", query="brine battery"), search)
    model_server.script(call("company_news", company="Quillmere"), "An answer.")
    team = Team.load("examples/research", [{"llm": model_server.llm}])
    assert "factory in Norway" in results(await run_approving(team))[2]


def test_the_pickup_is_agreed(model_server, monkeypatch):
    with_keys("pickup", monkeypatch, "picker", "carrier")
    env = {"PICKER_PORT": str(free_port()), "CARRIER_PORT": str(free_port())}
    window = {"start": "2027-01-04T09:30:00+01:00", "end": "2027-01-04T10:00:00+01:00"}
    opening = call("propose_pickup", item_id="crate-9", location="bay-2", pickup_window=window)
    model_server.script(opening, call("accept"), lambda body: body["messages"][-1]["content"])
    scripted = [f"--set=llm.base_url={model_server.url}", "--set=llm.model=test"]
    with serving("carrier.yaml", env):
        done = retinue("run", ".", "Book crate-9.", *scripted, env=env)
    assert done.stdout.startswith("Outcome with carrier: agreed."), done.stderr


def test_the_javascript_agent_haggles_with_todays_keys_and_messages(nats_server, monkeypatch):
    needs(shutil.which("node"), "Node.js")
    with_keys("javascript", monkeypatch, "buyer", "seller")
    with serving("team.yaml", {"NATS_PORT": str(nats_server.port)}):
        command = ["node", "haggler.mjs", str(nats_server.port), "keys", "buyer", "seller"]
        assert subprocess.check_output(command, text=True, timeout=30).endswith("agreed\n")


def test_the_drones_finish_their_jobs():
    done = retinue("simulate", "examples/drones/simulation.yaml", "--json", "--seeds=1")
    assert (done.returncode, json.loads(done.stdout)["figures"]["jobs"]) == (0, 60)
