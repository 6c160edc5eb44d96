"""Without an extra, whatever needs it names the install line."""

import re
import subprocess
import sys

import pytest

from tests.support import free_port, write_team

NOWHERE = f"http://127.0.0.1:{free_port()}"
OPTIONAL = ["a2a", "httpx", "mcp", "nats", "openai", "opentelemetry", "psycopg", "xllamacpp", "onnxruntime"]
HIDE = f"import sys; sys.modules.update(dict.fromkeys({OPTIONAL}))\n"


def without_extras(code, *arguments):
    command = [sys.executable, "-c", HIDE + code, *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", stdin=subprocess.DEVNULL)


def run_team(**keys):
    write_team(agents=[{"name": "a"}], **keys)
    return without_extras("from retinue.cli import main; main()", "run", ".", "Hi")


def test_a_team_on_a_model_server_needs_none(model_server):
    model_server.script("Hello.")
    assert run_team(llm=model_server.llm).stdout == "Hello.\n"


@pytest.mark.parametrize(
    ("extra", "keys"),
    [
        ("local", {"llm": {}}),
        ("mcp", {"mcp_servers": {"time": {"command": "serve-time"}}}),
        ("a2a", {"remote_agents": {"far": {"url": NOWHERE}}}),
        ("cluster", {"database": {"url": NOWHERE.replace("http", "postgresql")}}),
        ("otel", {"telemetry": {"endpoint": NOWHERE}}),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_team_file_names_its_extra(model_server, extra, keys):
    done = run_team(**{"llm": model_server.llm} | keys)
    assert f"pip install 'retinue[{extra}]'" in done.stderr
    assert "Traceback" not in done.stderr
    checked = without_extras("from retinue.cli import main; main()", "check", ".")
    assert f"pip install 'retinue[{extra}]'" in checked.stderr


def test_doctor_names_every_missing_extra(model_server):
    keys = {"mcp_servers": {"time": {"command": "serve-time"}}, "telemetry": {"endpoint": NOWHERE}}
    write_team(agents=[{"name": "a"}], llm=model_server.llm, **keys)
    model_server.otherwise = lambda body: "Hello."
    done = without_extras("from retinue.cli import main; main()", "doctor", ".", "--quick")
    assert (done.returncode, re.findall(r"retinue\[(\w+)]", done.stdout)) == (1, ["mcp", "otel"])


@pytest.mark.parametrize(
    ("extra", "code"), [("swarm", "import retinue.swarm"), ("cluster", "from retinue.dialogue import Nats")]
)
def test_an_import_names_its_extra(extra, code):
    assert without_extras(code).stderr.endswith(f"pip install 'retinue[{extra}]'\n")
