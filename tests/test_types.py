"""A type checker accepts the manual's examples, and catches a user's mistakes."""

import re
import textwrap
from pathlib import Path

import pytest
from mypy import api

from retinue.config.schema import Agent, TeamConfig
from retinue.config.schema.agent import AgentKeywords
from retinue.config.schema.team import TeamKeywords
from tests.support import ROOT

PAGES = ["README.md", "docs/python.md", "docs/migrating.md", "docs/plugins.md", "docs/workflows.md"]

MISTAKES = """
from typing import Literal, assert_type

from pydantic import BaseModel

from retinue import Agent, Context, Result, Team
from retinue.testing import ScriptedModel

class Verdict(BaseModel):
    passed: bool

def tool(context: Context[Verdict]) -> None:
    assert_type(context.deps.passed, bool)
    context.deps.pased  # attr-defined

clerk = Agent(name="clerk", tools=[tool, "other"], llm={"temperature": 0}, folder="clerk")
team = Team(agents=[Agent(name="a", handoffs=[clerk]), clerk], llm=ScriptedModel())
Team(agnts=3)  # call-arg
Team(agents=3)  # arg-type
Team(agents=[clerk], llm="gpt")  # arg-type
Agent(role="nameless")  # call-arg
Agent(name="a", tols=[tool])  # call-arg
Agent(name="a", tools=[3])  # list-item
assert_type(team.run_sync("?", output=Verdict), Result[Verdict])
assert_type((await team.run("?", output=list[Verdict])).output, list[Verdict])
assert_type((await team.result("id", output=Verdict)).output, Verdict)
assert_type((await team.resume("id", output=Verdict)).output, Verdict)
team.run_sync("?", output=Literal["yes", "no"])
team.run_sync("?", output={"type": "object"})
team.run_sync("?").output.anything
team.run_sync("?", output=Verdict).output.pased  # attr-defined
team.run_sync("?", sesion="s")  # call-arg
"""


def as_module(code):
    return f"async def page() -> None:\n{textwrap.indent(code, '    ')}"


@pytest.fixture(scope="module")
def errors(tmp_path_factory):
    """One run of mypy as a user has it: strict, and without this project's settings."""
    folder = tmp_path_factory.mktemp("types")
    sources = {"mistakes": MISTAKES}
    for page in PAGES:
        text = (ROOT / page).read_text(encoding="utf-8")
        sources[Path(page).stem] = "\n".join(re.findall(r"^```python\n(.*?)^```", text, re.M | re.S))
    files = [folder / f"page_{name}.py" for name in sources]
    for file, code in zip(files, sources.values(), strict=True):
        file.write_text(as_module(code), encoding="utf-8")
    options = ["--strict", "--config-file=", f"--cache-dir={ROOT / '.mypy_cache/as_a_user'}"]
    report, failure, _ = api.run([*options, *map(str, files)])
    assert not failure
    return [line for line in report.splitlines() if ": error: " in line]


def test_the_manuals_examples_pass(errors):
    assert [error for error in errors if "page_mistakes" not in error] == []


def test_each_mistake_is_caught_and_nothing_else(errors):
    found = {
        re.search(r":(\d+): error.*\[(.+)\]$", error).groups() for error in errors if "page_mistakes" in error
    }
    lines = enumerate(as_module(MISTAKES).splitlines(), 1)
    assert found == {(str(number), line.partition("  # ")[2]) for number, line in lines if "  # " in line}


@pytest.mark.parametrize(("keywords", "section"), [(AgentKeywords, Agent), (TeamKeywords, TeamConfig)])
def test_every_key_is_a_typed_keyword(keywords, section):
    assert keywords.__annotations__.keys() == section.model_fields.keys()
