import json
import os
import shutil
import subprocess
from contextlib import contextmanager

from retinue.dialogue import Keys
from retinue.testing import call
from tests.support import RETINUE, ROOT, free_port, needs, retinue
from tests.support.nats import nats_server  # noqa: F401

EXAMPLES = ROOT / "examples"


def copy_with_keys(example, *agents):
    shutil.copytree(EXAMPLES / example, ".", dirs_exist_ok=True, ignore=shutil.ignore_patterns("keys", ".*"))
    for agent in agents:
        Keys().generate(agent, "keys")


@contextmanager
def serving(team, env):
    command = [*RETINUE, "protocol", "serve", team]
    with subprocess.Popen(command, env=os.environ | env, stderr=subprocess.PIPE, text=True) as server:
        try:
            assert server.stderr.readline().startswith("Ready")
            yield
        finally:
            server.terminate()
    assert server.returncode == 0


def test_a_model_negotiates_a_pickup_with_a_coded_carrier_in_another_process(model_server):
    copy_with_keys("pickup", "picker", "carrier")
    env = {"PICKER_PORT": str(free_port()), "CARRIER_PORT": str(free_port())}
    window = {"start": "2027-01-04T09:30:00+01:00", "end": "2027-01-04T10:00:00+01:00"}
    opening = call("propose_pickup", item_id="crate-9", location="bay-2", pickup_window=window)
    model_server.script(opening, call("accept"), lambda body: body["messages"][-1]["content"])
    scripted = [f"--set=llm.base_url={model_server.url}", "--set=llm.model=test"]
    with serving("carrier.yaml", env):
        done = retinue("run", ".", "Book crate-9.", *scripted, env=env)
    assert done.stdout.startswith("Outcome with carrier: agreed."), done.stderr
    assert '{"start": "2027-01-04T10:00:00Z", "end": "2027-01-04T10:30:00Z"}' in done.stdout


def test_a_javascript_agent_haggles_with_a_python_one(nats_server):  # noqa: F811
    needs(shutil.which("node"), "Node.js")
    copy_with_keys("javascript", "buyer", "seller")
    with serving("team.yaml", {"NATS_PORT": str(nats_server.port)}):
        command = ["node", "haggler.mjs", str(nats_server.port), "keys", "buyer", "seller"]
        said, again = (subprocess.check_output(command, text=True, timeout=30) for _ in range(2))
    assert said == again
    assert said.splitlines()[-3:] == [
        'seller: propose_counter {"price":76}',
        'buyer: accept {"price":76}',
        "agreed",
    ]


def simulate(file, *arguments, env=None):
    done = retinue("simulate", EXAMPLES / "drones" / file, "--json", *arguments, env=env)
    return done.returncode, json.loads(done.stdout)


def test_the_drones_share_pads_and_finish_their_jobs():
    status, result = simulate("simulation.yaml", "--seeds=3")
    assert (status, result["figures"]["jobs"]) == (0, 180)


def test_the_planted_bug_is_caught_and_its_seed_replays_in_another_process():
    status, found = simulate(
        "simulation.yaml", "--seeds=100", "--parameter=bug=true", env={"PYTHONHASHSEED": "1"}
    )
    assert status == 1 and "no_pad_is_held_twice" in found["fault"]
    _, again = simulate(
        "simulation.yaml", f"--seed={found['seed']}", "--parameter=bug=true", env={"PYTHONHASHSEED": "2"}
    )
    assert (again["fault"], again["digest"]) == (found["fault"], found["digest"])


def test_reputation_halves_the_harm_that_liars_do():
    wary, naive = (
        simulate("liars.yaml", "--seeds=1", f"--parameter=reputation={on}")[1] for on in ("true", "false")
    )
    assert 2 * wary["figures"]["failed or late"] <= naive["figures"]["failed or late"]
    assert wary["figures"]["honest drones blacklisted"] == 0
