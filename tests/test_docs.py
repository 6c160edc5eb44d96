"""The manual's examples run, and its links lead somewhere."""

import json
import re
import runpy
import shlex
from pathlib import Path

import pytest

from tests.support import ROOT, retinue
from tests.support.manual import agreeable, blocks, run_programs

PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")])


@pytest.mark.parametrize(
    "page", ["README.md", "docs/python.md", "docs/swarm.md", "docs/migrating.md", "docs/workflows.md"]
)
async def test_python_examples_run(page, model_server, monkeypatch):
    await run_programs(ROOT / page, model_server, monkeypatch)
    assert model_server.requests


def clerk(body):
    """Sends the message that the tutorial guards, and is otherwise agreeable."""
    if '"send_message"' in json.dumps(body.get("tools")) and "Tell Ben" in json.dumps(body["messages"]):
        body = body | {
            "tools": [tool for tool in body["tools"] if tool["function"]["name"] == "send_message"]
        }
    return agreeable(body)


def test_the_tutorial_can_be_followed(model_server):
    model_server.otherwise = clerk
    page = ROOT / "docs/tutorial.md"
    for block in blocks(page, "yaml"):
        Path(block.split()[1]).write_text(block)
    run_id = "RUN"
    for line in "".join(blocks(page, "sh")).splitlines():
        command, _, file = line.replace("RUN", run_id).partition(" > ")
        done = retinue(*shlex.split(command)[1:])
        if file:
            Path(file).write_text(done.stdout + "".join(blocks(page, "jsonl")))
        assert done.returncode == (3 if "careful" in line else 0), done.stderr
        if " init " in line:
            with Path("shop/team.yaml").open("a") as team:
                team.write(f"llm: {json.dumps(model_server.llm)}\n")
        if "--json" in line:
            run_id = json.loads(done.stdout)["run_id"]
    assert "undecided" in done.stdout and "3 cases" in done.stderr


def test_the_team_for_users_of_crewai_runs(model_server):
    model_server.script("Tea is a leaf.", "A brief.")
    page = ROOT / "docs/migrating.md"
    Path("team.yaml").write_text(f"{blocks(page, 'yaml')[0]}llm: {json.dumps(model_server.llm)}\n")
    assert retinue(*shlex.split(blocks(page, "sh")[0])[1:]).stdout == "A brief.\n"
    assert model_server.requests[1]["messages"][-1]["content"].endswith(
        "tea from these notes: Tea is a leaf."
    )


def test_the_workflow_in_the_manual_runs_with_and_without_its_overlay(model_server):
    model_server.otherwise = agreeable
    team, _, overlay = blocks(ROOT / "docs/workflows.md", "yaml")
    Path("team.yaml").write_text(f"{team}llm: {json.dumps(model_server.llm)}\n")
    Path("lean.yaml").write_text(overlay)
    for options, last_step in (([], "review"), (["--overlay", "lean.yaml"], "polish")):
        result = json.loads(retinue("run", "team.yaml", "Tea", "--json", *options).stdout)
        assert (result["output"], last_step in result["steps"]) == ("Done.", True)


@pytest.mark.parametrize("page", ["reference", "api"])
def test_a_reference_is_made_from_the_present_source(page, capsys):
    runpy.run_path(str(ROOT / f"docs/write_{page}.py"), run_name="__main__")
    assert capsys.readouterr().out == (ROOT / f"docs/{page}.md").read_text(encoding="utf-8"), "run make docs"


def test_the_index_leads_to_every_page():
    index = (ROOT / "docs/README.md").read_text(encoding="utf-8")
    assert [page.name for page in ROOT.glob("docs/*.md") if f"]({page.name}" not in index] == ["README.md"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text(encoding="utf-8")):
        file, _, anchor = target.partition("#")
        linked = page.parent / file if file else page
        assert linked.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings
            ], target
