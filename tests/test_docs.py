"""The manual's examples run, and its links lead somewhere."""

import ast
import inspect
import json
import re
import runpy
import shlex
from pathlib import Path

import pytest

from retinue.config.schema import LLM
from retinue.models.connect import open_model
from retinue.testing import call
from tests.support import ROOT, retinue

PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*/README.md")])


def blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL
    )


def made_up(schema):
    if "properties" in schema:
        return {name: made_up(schema["properties"][name]) for name in schema.get("required", ())}
    return {"integer": 2, "number": 2, "array": ["tea"], "boolean": True}.get(schema.get("type"), "tea")


def agreeable(body):
    """Calls the first tool on offer, once, and then answers."""
    if body.get("tools"):
        tool = body["tools"][0]["function"]
        made = [
            c["function"]["name"] for message in body["messages"] for c in message.get("tool_calls") or ()
        ]
        if tool["name"] not in made:
            return call(tool["name"], **made_up(tool["parameters"]))
    if shape := body.get("response_format"):
        return json.dumps(made_up(shape["json_schema"]["schema"]))
    return "Done."


@pytest.mark.parametrize("page", ["README.md", "docs/python.md", "docs/swarm.md", "docs/workflows.md"])
async def test_python_examples_run(page, model_server, monkeypatch):
    model_server.otherwise = agreeable
    monkeypatch.setattr(
        "retinue.models.embedded.open_embedded", lambda llm: open_model(LLM(**model_server.llm))
    )
    monkeypatch.setenv("OPENAI_BASE_URL", model_server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    namespace = {}
    for block in blocks(ROOT / page, "python"):
        outcome = eval(compile(block, page, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), namespace)
        if inspect.isawaitable(outcome):
            await outcome
    assert model_server.requests


def test_the_tutorial_can_be_followed(model_server):
    model_server.otherwise = agreeable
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


def test_the_workflow_in_the_manual_runs_with_and_without_its_overlay(model_server):
    model_server.otherwise = agreeable
    team, _, overlay = blocks(ROOT / "docs/workflows.md", "yaml")
    Path("team.yaml").write_text(f"{team}llm: {json.dumps(model_server.llm)}\n")
    Path("lean.yaml").write_text(overlay)
    for options, last_step in (([], "review"), (["--overlay", "lean.yaml"], "polish")):
        result = json.loads(retinue("run", "team.yaml", "Tea", "--json", *options).stdout)
        assert (result["output"], last_step in result["steps"]) == ("Done.", True)


def test_the_reference_is_the_present_schema(capsys):
    runpy.run_path(str(ROOT / "docs/write_reference.py"), run_name="__main__")
    assert capsys.readouterr().out == (ROOT / "docs/reference.md").read_text(encoding="utf-8"), (
        "run make docs"
    )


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
