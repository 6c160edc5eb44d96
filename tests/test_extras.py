"""Without an extra, whatever needs it names the install line."""

import ast
import re
import subprocess
import sys
import tomllib
from importlib.metadata import packages_distributions
from itertools import chain

import pytest

from tests.support import ROOT, free_port, write_team

NOWHERE = f"http://127.0.0.1:{free_port()}"
OPTIONAL = ["a2a", "httpx", "mcp", "nats", "openai", "opentelemetry", "psycopg", "xllamacpp", "onnxruntime"]
OPTIONAL += ["docx", "gepa", "pypdfium2", "scipy", "selectolax", "semantic_text_splitter"]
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
        ("documents", {"documents": {"help": {"path": "."}}}),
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


def test_init_says_that_its_team_needs_the_embedded_model_or_a_server():
    said = without_extras("from retinue.cli import main; main()", "init").stderr
    assert "pip install 'retinue[local]'" in said and "`llm`" in said


def test_the_banner_offers_only_the_protocols_that_are_installed(model_server):
    write_team(agents=[{"name": "a"}], llm=model_server.llm)
    command = [sys.executable, "-c", f"{HIDE}from retinue.cli import main; main()", "serve", ".", "--port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        banner = next((line for line in server.stderr if "REST" in line), "")
        server.kill()
    assert "/mcp" not in banner and re.findall(r"retinue\[(\w+)]", banner) == ["mcp", "a2a"]


def test_every_package_that_is_imported_is_declared():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    declared = {
        plain(line) for line in chain(project["dependencies"], *project["optional-dependencies"].values())
    }
    declared.add("pydantic-monty-client")  # What pydantic-monty installs, beside its program.
    imported = set()
    for file in (ROOT / "src").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0):
                imported.add((getattr(node, "module", None) or node.names[0].name).partition(".")[0])
    imported -= {"retinue", "annotationlib", *sys.stdlib_module_names}  # annotationlib is in Python 3.14
    providers = packages_distributions()
    assert [name for name in imported if not declared & set(map(plain, providers.get(name, ())))] == []


def plain(requirement):
    return re.sub("[_.]", "-", re.match(r"[\w.-]+", requirement)[0].lower())
