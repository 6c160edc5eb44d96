"""The package of docs/plugins.md, installed into a folder and used from files."""

import json
import os
import re
import sys
import tomllib
from importlib import invalidate_caches
from pathlib import Path

import pytest

from retinue import Agent, InputError, Team
from retinue.config.schema import LLM
from retinue.testing import ScriptedModel, call
from tests.support import ROOT, retinue

PAGE = (ROOT / "docs/plugins.md").read_text(encoding="utf-8")

MORE = """
from retinue.plugins import Entry, Source, Tool, Transient

class Flaky:
    def __init__(self, failures): self.failures = failures
    async def complete(self, request):
        self.failures -= 1
        if self.failures >= 0: raise Transient("Busy.")
        return Reply("At last.")

def flaky(llm, failures: int, api_key: str = ""):
    return Flaky(failures)

class Counter(Source):
    def __init__(self, settings):
        super().__init__("whatever")
    async def refresh(self, context):
        self.entries = self.entries or {"count": Entry("count", "Count.", {"type": "object"})}
    def tool(self, name):
        async def run(arguments, context): return 7
        return Tool(name, "Count.", {"type": "object"}, run)
"""


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL)


def install(site, name, entry_points):
    """Lays out what an installer leaves of a package's metadata."""
    info = site / f"{name.replace('-', '_')}-1.0.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0\n")
    groups = (
        f"[{group}]\n" + "".join(f"{key} = {value}\n" for key, value in points.items())
        for group, points in entry_points.items()
    )
    (info / "entry_points.txt").write_text("\n".join(groups))
    invalidate_caches()


@pytest.fixture(autouse=True)
def site(tmp_path, monkeypatch):
    site, project = tmp_path / "site", tomllib.loads(*blocks("toml"))["project"]
    points = project["entry-points"]
    points["retinue.models"] |= {"flaky": "retinue_acme:flaky", "broken": "no_such_module:model"}
    points["retinue.tool_sources"] |= {"counter": "retinue_acme:Counter"}
    install(site, project["name"], points)
    (site / "retinue_acme.py").write_text("\n".join([*blocks("python"), MORE]))
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join([str(site), *sys.path]))
    Path("shop").mkdir()
    Path("shop/team.yaml").write_text(*blocks("yaml"))
    Path("shop/terms.json").write_text('{"tea": "A drink."}')
    yield site
    sys.modules.pop("retinue_acme", None)


def test_a_provider_answers_from_the_command_line():
    assert retinue("run", "shop", "there").stdout.strip() == "Hello: there"
    assert "acme" in (found := retinue("doctor", "shop")).stdout and found.returncode == 0


def test_a_scorer_takes_its_value_from_the_file_or_the_cases():
    Path("cases.csv").write_text("input,limit,short\none,1,9\none two three,9,9\n")
    Path("try.yaml").write_text(
        "team: shop/team.yaml\nvariants: {plain: {}}\ncases: cases.csv\n"
        "score: [short, {short: 1, name: fixed}, {short: {column: limit}, name: column}]"
    )
    done = retinue("experiment", "try.yaml", "--json")
    assert done.returncode == 0, done.stderr
    means = json.loads(done.stdout)["variants"][0]["means"]
    assert [means[name]["mean"] for name in ("short", "fixed", "column")] == [1, 0, 0.5]


async def test_a_source_of_functions_finds_its_file_beside_the_team():
    with ScriptedModel(call("define", term="tea"), "Done.") as model:
        await Team.load("shop", [{"llm": model}]).run("Tea?")
    assert model.requests[0].tools[0].description == "Look a term up."
    assert model.requests[1].messages[-1]["content"] == "A drink."


@pytest.mark.filterwarnings("ignore:.*without the scope")
async def test_scopes_and_approval_hold_for_a_source_that_ignores_them():
    model = ScriptedModel(call("count"), call("pass_on"), call("count"), "I may not.")
    team = Team(
        llm=model,
        tool_sources={"numbers": {"type": "counter", "approval": True}},
        agents=[Agent(name="a", tools=["numbers", "pass_on"], oauth_scopes=["numbers:use"])],
        tools={"pass_on": lambda: Agent(name="b", tools=["numbers"])},
    )
    assert [waiting.tool for waiting in (await team.run("Count.")).pending] == ["count"]
    assert (await team.run("Count.")).messages[-2]["content"].startswith("Refused")


async def test_a_provider_gets_retries_fallbacks_and_converted_options():
    flaky = {"provider": "flaky", "options": {"failures": "1"}}
    assert (await Team(llm=flaky, agents=[Agent(name="a")]).run("Hi")).output == "At last."
    llm = flaky | {"retries": 0, "fallbacks": [{"provider": "acme"}]}
    assert (await Team(llm=llm, agents=[Agent(name="a")]).run("you")).output == "Hi: you"


def test_a_providers_secret_is_neither_stored_nor_passed_to_another():
    Path("team.yaml").write_text(
        "llm: {provider: flaky, options: {failures: 0, api_key: made-up-key-123}}\nagents: [{name: a}]"
    )
    assert Team.load("team.yaml").run_sync("Hi").output == "At last."
    assert not any(
        b"made-up-key" in file.read_bytes() for file in Path(".retinue").glob("runs.db*") if file.is_file()
    )
    own, hosted = LLM(provider="flaky", api_key="a", options={"failures": 0}), LLM(preset="groq", api_key="b")
    assert LLM(preset="groq").over(own) == LLM(preset="groq")
    assert LLM(provider="acme").over(hosted) == LLM(provider="acme")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"llm": {"provider": "akme"}}, "no model provider 'akme'. Did you mean 'acme'"),
        ({"llm": {"provider": "acme", "options": {"greting": 1}}}, "'greting'. It takes greeting"),
        ({"llm": {"provider": "flaky", "options": {"failures": "many"}}}, "failures: .*valid integer"),
        ({"llm": {"provider": "broken"}}, "no_such_module.*reinstall"),
        ({"llm": {"model": "m", "preset": "ollama", "options": {"top_p": 1}}}, "'top_p'. It takes none"),
        ({"tool_sources": {"t": {"type": "glosary"}}}, "Did you mean 'glossary'"),
        ({"tool_sources": {"t": {"type": "glossary", "options": {"file": "x"}}}}, "FileNotFoundError"),
        ({"tool_sources": {"t": {"type": "mcp"}}}, "`mcp_servers`"),
    ],
)
def test_a_fault_names_its_cause(keys, words):
    with pytest.raises(InputError, match=words):
        Team(agents=[Agent(name="a")], **keys).run_sync("Hi")


def test_two_packages_cannot_share_a_name(site):
    install(site, "rival", {"retinue.models": {"acme": "rival:Model"}})
    with pytest.raises(InputError, match="retinue-acme and rival each provide"):
        Team.load("shop")
