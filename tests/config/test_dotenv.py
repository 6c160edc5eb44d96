import os
from unittest import mock

import pytest

from retinue import Team
from retinue.config.load import restore_team

TEAM = "llm: {model: m, api_key: '${SHOP_KEY}'}\nagents: [{name: a}]"


@pytest.fixture(autouse=True)
def own_environment():
    with mock.patch.dict(os.environ):
        yield


@pytest.mark.parametrize(
    "text",
    [
        b"SHOP_KEY=made-up-key",
        b'\xef\xbb\xbf# Keys\r\n\r\nexport SHOP_KEY = "made-up-key"  # the shop\r\n',
        b"STEM=made-up\nSHOP_KEY=${STEM}-key\nBARE\n",
    ],
)
def test_variables_come_from_the_file_beside_the_team(write, load, text):
    write(".env", text)
    loaded = load(TEAM)
    assert (loaded.config.llm.api_key, loaded.warnings) == ("made-up-key", [])
    assert "made-up-key" not in str(loaded.definition)


def test_the_environment_wins_and_a_resume_reads_the_file_afresh(write, load):
    write(".env", "SHOP_KEY=first-key\nTOOL_TOKEN=for-a-tool\nREGION=europe-west")
    os.environ["REGION"] = "mine"
    loaded = load(TEAM)
    assert (os.environ["REGION"], os.environ["TOOL_TOKEN"]) == ("mine", "for-a-tool")
    assert loaded.secrets == {"first-key", "for-a-tool"}
    write(".env", "SHOP_KEY=rotated-key")
    assert restore_team(loaded.definition).config.llm.api_key == "rotated-key"


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        (b"A=1\nB secret words\n", ".env:2: This line is not NAME=VALUE"),
        ("A=1".encode("utf-16"), ".env:1: This is not UTF-8 text"),
        (b"RETINUE_HOME=elsewhere", ".env:1: RETINUE_HOME is skipped"),
    ],
)
def test_a_fault_in_it_is_a_warning_that_quotes_no_value(write, load, text, warning):
    write(".env", text)
    [said] = load("agents: [{name: a}]").warnings
    assert said.startswith(warning) and "secret words" not in said


def test_a_virtualenv_of_that_name_is_ignored(write, load):
    write(".env/pyvenv.cfg", "")
    assert load("agents: [{name: a}]").warnings == []


async def test_a_model_finds_its_address_and_key_there(write, model_server):
    write("shop/.env", f"OPENAI_API_KEY=made-up-key\nOPENAI_BASE_URL={model_server.llm['base_url']}")
    model_server.script("Hello.")
    team = Team.load(write("shop/team.yaml", "llm: {model: m}\nagents: [{name: a}]"))
    assert (await team.run("Hi")).output == "Hello."
    assert os.environ["OPENAI_API_KEY"] == "made-up-key"
