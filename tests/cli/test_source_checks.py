"""`check` and `doctor` on the tools that agents list from MCP servers and OpenAPI documents."""

import json
import sys
from pathlib import Path

from tests.support import mcp_servers, retinue, write_team

SERVERS = {
    "s": {"command": sys.executable, "args": ["-I", mcp_servers.__file__, "plain"], "oauth_scopes": []}
}


def team_listing(model_server, *tools, **keys):
    document = {"openapi": "3.1.0", "paths": {"/a": {"get": {"operationId": "list_orders"}}}}
    Path("api.json").write_text(json.dumps(document))
    api = {"file": "api.json", "base_url": model_server.url, "oauth_scopes": []}
    write_team(agents=[{"name": "a", "tools": tools}], llm=model_server.llm, openapi={"api": api}, **keys)


def test_check_reads_a_document_and_names_what_it_lacks(model_server):
    team_listing(model_server, "list_orders", "api")
    assert (retinue("check", ".").stderr, Path(".retinue").exists()) == ("", False)
    team_listing(model_server, "list_order")
    done = retinue("check", ".")
    assert done.returncode == 2
    assert (
        "'a' lists the tool 'list_order', which no source offers. Did you mean 'list_orders'?" in done.stderr
    )


def test_only_doctor_can_tell_what_a_server_offers(model_server):
    model_server.otherwise = lambda body: "Hello."
    team_listing(model_server, "echo", "ecko", mcp_servers=SERVERS)
    done = retinue("check", ".")
    assert (done.returncode, Path("pid").exists()) == (0, False)
    assert "'ecko', which is unknown unless s offers it" in done.stderr
    findings = json.loads(retinue("doctor", ".", "--quick", "--json").stdout)
    [found] = [each for each in findings if each["subject"] == "Listed tools"]
    assert (found["verdict"], found["text"][-20:]) == ("failed", "Did you mean 'echo'?")
