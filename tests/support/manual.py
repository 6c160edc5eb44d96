"""Reads and runs the code on a page of the manual."""

import ast
import inspect
import json
import re

from retinue.config.schema import LLM
from retinue.models.connect import open_model
from retinue.testing import call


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


async def run_programs(page, model_server, monkeypatch):
    """Runs a page's Python blocks in order, with the scripted server in place of every model."""
    model_server.otherwise = agreeable
    monkeypatch.setattr(
        "retinue.models.embedded.open_embedded", lambda llm: open_model(LLM(**model_server.llm))
    )
    monkeypatch.setenv("OPENAI_BASE_URL", model_server.url)
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    namespace = {}
    for block in blocks(page, "python"):
        outcome = eval(compile(block, page, "exec", flags=ast.PyCF_ALLOW_TOP_LEVEL_AWAIT), namespace)
        if inspect.isawaitable(outcome):
            await outcome
