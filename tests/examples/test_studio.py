from pathlib import Path

import pytest

from retinue import Team
from retinue.testing import call
from tests.support import ROOT

STUDIO = ROOT / "examples/studio"

# As the embedded model wrote it.
EDITED = "We are writing to inform you that due to ongoing repairs, the office will be closed on Friday."


@pytest.fixture
def studio(model_server):
    return Team.load(STUDIO, overlays=[{"llm": model_server.llm}])


async def save(studio, model_server, filename):
    model_server.script(
        call("transfer_to_brainstormer"), call("save_markdown", filename=filename, text="# Ideas"), "Saved."
    )
    await studio.run("Save some ideas.", context={"output": "out"})
    return model_server.requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize(
    ("name", "tool", "rule", "temperature"),
    [("editor", "style_guide", "active voice", 0.2), ("programmer", "coding_conventions", "type hints", 0.1)],
)
async def test_a_specialist_reads_its_rules_with_its_own_settings(
    studio, model_server, name, tool, rule, temperature
):
    model_server.script(call(f"transfer_to_{name}"), call(tool), EDITED)
    result = await studio.run("Tighten this.")

    assert (result.agent, result.output) == (name, EDITED)
    routing, reading, answering = model_server.requests
    assert routing["tool_choice"] == "required"
    assert (reading["tool_choice"]["function"]["name"], reading["temperature"]) == (tool, temperature)
    assert rule in answering["messages"][-1]["content"]


async def test_saving_replaces_no_file_and_follows_no_link(studio, model_server):
    assert await save(studio, model_server, "ideas") == "Saved as ideas.md."
    Path("out/ideas-2.md").symlink_to("../outside.md")
    assert await save(studio, model_server, "ideas.md") == "Saved as ideas-3.md."
    assert Path("out/ideas-3.md").read_text() == "# Ideas\n"
    assert not Path("outside.md").exists()


@pytest.mark.parametrize("filename", ["../ideas.md", "..\\ideas.md", "a/../../ideas.md", "C:ideas.md", ""])
async def test_saving_stays_inside_the_output_folder(studio, model_server, filename):
    assert "plain file name" in await save(studio, model_server, filename)
    assert not list(Path().rglob("*.md"))
