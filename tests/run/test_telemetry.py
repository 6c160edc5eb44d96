"""The real exporter, in a process of its own, against a receiver that decodes OTLP's protobuf."""

import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from retinue.config.load import load_team
from retinue.errors import InputError
from retinue.testing import call
from tests.support import free_port, retinue, write_team

SCRIPT = (
    call("transfer_to_clerk"),
    call("shout", text="private argument"),
    call("invented"),
    call("ask_intern", request="private request"),
    "private advice",
    "private answer",
)


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self.server.posts.append((self.path, self.headers, body))
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def receiver():
    with ThreadingHTTPServer(("127.0.0.1", 0), Receiver) as server:
        server.posts, server.url = [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def spans_at(receiver):
    batches = [ExportTraceServiceRequest.FromString(body) for _, _, body in receiver.posts]
    scopes = [scope for batch in batches for each in batch.resource_spans for scope in each.scope_spans]
    return sorted((span for scope in scopes for span in scope.spans), key=lambda s: s.start_time_unix_nano)


def attributes(span):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in span.attributes}


def outline(spans, parent=b"", depth=0):
    for span in spans:
        if span.parent_span_id == parent:
            yield "  " * depth + span.name
            yield from outline(spans, span.span_id, depth + 1)


def shop(model_server, *, approval=False, **keys):
    Path("tools.py").write_text("def shout(text: str) -> str:\n    return text + '!'\n")
    agents = [
        {"name": "desk", "system_prompt": "private prompt", "handoffs": ["clerk"]},
        {"name": "clerk", "tools": ["shout"], "delegates": ["intern"]},
        {"name": "intern"},
    ]
    tools = {"shout": {"function": "tools.py:shout", "approval": approval}}
    return write_team(name="shop", llm=model_server.llm, tools=tools, agents=agents, **keys)


def test_a_run_is_one_trace_with_no_content(model_server, receiver):
    model_server.script(*SCRIPT)
    team = shop(model_server, telemetry={"endpoint": receiver.url, "headers": {"x-key": "${KEY}"}})
    done = retinue("run", team, "private input", "--session", "ada", "--json", env={"KEY": "open-sesame"})
    result, spans = json.loads(done.stdout), spans_at(receiver)

    assert list(outline(spans)) == [
        "invoke_workflow shop",
        "  invoke_agent desk",
        "    chat test",
        "    execute_tool transfer_to_clerk",
        "  invoke_agent clerk",
        "    chat test",
        "    execute_tool shout",
        "    chat test",
        "    execute_tool invented",
        "    chat test",
        "    execute_tool ask_intern",
        "      invoke_agent intern",
        "        chat test",
        "    chat test",
    ]
    assert len({span.trace_id for span in spans}) == 1
    chats = [attributes(span) for span in spans if span.kind == Span.SPAN_KIND_CLIENT]
    assert sum(chat["gen_ai.usage.input_tokens"] for chat in chats) == result["usage"]["input_tokens"]
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "test",
        "gen_ai.conversation.id": "ada",
        "retinue.run.id": result["run_id"],
    }
    assert {name: chats[0][name] for name in expected} == expected
    failed = [span for span in spans if span.status.code == Status.STATUS_CODE_ERROR]
    assert [(span.name, attributes(span)["error.type"]) for span in failed] == [
        ("execute_tool invented", "refused")
    ]
    for path, headers, body in receiver.posts:
        assert (path, headers["x-key"]) == ("/v1/traces", "open-sesame")
        assert b"private" not in body


def test_content_is_sent_on_request_and_a_replay_sends_nothing(model_server, receiver):
    model_server.script(*SCRIPT)
    team, env = shop(model_server, telemetry={"content": True}), {"OTEL_EXPORTER_OTLP_ENDPOINT": receiver.url}
    run_id = json.loads(retinue("run", team, "private input", "--json", env=env).stdout)["run_id"]
    spans = spans_at(receiver)

    chat = attributes(next(span for span in spans if span.name == "chat test"))
    assert json.loads(chat["gen_ai.input.messages"]) == [
        {"role": "system", "parts": [{"type": "text", "content": "private prompt"}]},
        {"role": "user", "parts": [{"type": "text", "content": "private input"}]},
    ]
    [reply] = json.loads(chat["gen_ai.output.messages"])
    assert (reply["parts"][0]["name"], reply["finish_reason"]) == ("transfer_to_clerk", "tool_call")
    tool = attributes(next(span for span in spans if span.name == "execute_tool shout"))
    assert json.loads(tool["gen_ai.tool.call.arguments"]) == {"text": "private argument"}
    assert tool["gen_ai.tool.call.result"] == "private argument!"

    assert retinue("replay", run_id, env=env).returncode == 0
    assert spans_at(receiver) == spans


def test_a_resumed_run_is_a_second_trace_and_a_failure_is_marked(model_server, receiver):
    model_server.script(*SCRIPT[:2])
    team = shop(model_server, approval=True, telemetry={"endpoint": f"{receiver.url}/v1/traces"})
    run_id = json.loads(retinue("run", team, "Hi", "--json").stdout)["run_id"]
    assert attributes(spans_at(receiver)[0])["retinue.run.status"] == "waiting"
    receiver.posts.clear()
    retinue("approve", run_id)
    retinue("resume", run_id)

    assert [
        (span.name, attributes(span).get("error.type"))
        for span in spans_at(receiver)
        if span.name != "invoke_agent clerk"
    ] == [
        ("invoke_workflow shop", "failed"),
        ("execute_tool shout", None),
        ("chat test", "failed"),
    ]


def test_without_the_section_nothing_is_sent_or_even_imported(model_server, receiver, monkeypatch):
    model_server.script("Hello.")
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", receiver.url)
    program = (
        f"import sys, retinue; retinue.Team.load('{shop(model_server)}').run_sync('Hi'); print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert "retinue.run.runner" in modules
    assert "opentelemetry" not in modules
    assert not receiver.posts


def test_a_receiver_that_is_down_does_not_fail_the_run(model_server):
    model_server.script("Hello.")
    team = shop(model_server, telemetry={"endpoint": f"http://127.0.0.1:{free_port()}"})
    done = retinue("run", team, "Hi", env={"OTEL_EXPORTER_OTLP_TIMEOUT": "0.2"})
    assert (done.returncode, done.stdout) == (0, "Hello.\n")


def test_an_endpoint_without_a_scheme_is_refused_with_an_example(model_server):
    with pytest.raises(InputError, match="such as http://localhost:4318"):
        load_team(shop(model_server, telemetry={"endpoint": "localhost:4318"}))


def test_a_workflow_has_a_span_for_each_step_and_item(model_server, receiver):
    model_server.otherwise = "done"
    body = [{"agent": "intern"}, {"tool": "shout", "arguments": {"text": "x"}}]
    workflow = [{"name": "all", "for_each": [1, 2], "concurrency": 1, "steps": body}]
    retinue("run", shop(model_server, workflow=workflow, telemetry={"endpoint": receiver.url}), "go")
    spans = spans_at(receiver)
    item = ["step intern", "  invoke_agent intern", "    chat test"]
    item += ["step shout", "  invoke_agent the workflow", "    execute_tool shout"]
    assert list(outline(spans)) == [
        "invoke_workflow shop",
        "  step all",
        *(f"    {line}" for line in item * 2),
    ]
    assert [attributes(span)["retinue.step.item"] for span in spans if span.name == "step shout"] == [
        "1",
        "2",
    ]
