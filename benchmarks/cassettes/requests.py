"""What a request's body asks for, in one form for all three APIs, so that two bodies can be compared."""

import json
from dataclasses import dataclass, field

OPAQUE = ("parameters", "input_schema", "schema", "arguments")
"""Fields whose keys are the user's, not the API's."""


class NotComparable(Exception):
    """The request uses something that Retinue never sends, such as a document or a server's own tool."""


@dataclass
class Asked:
    messages: list = field(default_factory=list)
    """In the form of chat completions."""
    tools: list = field(default_factory=list)
    """Each a name, a description and a schema."""
    tool_choice: str | None = None
    output_schema: dict | None = None
    temperature: float | None = None
    max_tokens: int | None = None

    def conversation(self):
        """Every piece in order, however the pieces are grouped into messages."""
        pieces = []
        for message in self.messages:
            parts = [part.get("text") or part["image_url"]["url"][-80:] for part in message["content"]]
            pieces += [(message["role"], "".join(part.split())) for part in parts]
            pieces += [
                ("call", [call["function"]["name"], json.loads(call["function"]["arguments"] or "{}")])
                for call in message.get("tool_calls", ())
            ]
        joined = []
        for role, piece in pieces:
            if joined and joined[-1][0] == role != "call":
                piece = joined.pop()[1] + piece
            joined.append((role, piece))
        return joined


def read_request(api, body):
    if body.keys() & {"previous_response_id", "conversation", "mcp_servers", "container"}:
        raise NotComparable
    asked = Asked(
        temperature=body.get("temperature"), tools=[_tool(tool) for tool in body.get("tools") or ()]
    )
    asked.max_tokens = (
        body.get("max_tokens") or body.get("max_completion_tokens") or body.get("max_output_tokens")
    )
    asked.tool_choice = _choice(body.get("tool_choice")) if asked.tools else None
    form = (
        body.get("response_format")
        or (body.get("text") or body.get("output_config") or {}).get("format")
        or {}
    )
    asked.output_schema = form.get("json_schema", form).get("schema")
    if instructions := body.get("system") or body.get("instructions"):
        asked.messages.append({"role": "system", "content": _parts(instructions)})
    for item in body["input" if api == "responses" else "messages"]:
        {"chat": _chat, "responses": _responses, "anthropic": _anthropic}[api](item, asked.messages)
    return asked


def fields_in(value, path=""):
    """The path of every field in a body, with the value of each `type` and `role`."""
    if isinstance(value, list):
        for item in value:
            yield from fields_in(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, item in value.items():
            yield f"{path}.{key}={item}" if key in ("type", "role") else f"{path}.{key}"
            if key not in OPAQUE and not (key == "input" and path):
                yield from fields_in(item, f"{path}.{key}")


def reasoning_in(value):
    """The signatures and encrypted reasoning that a body holds."""
    if isinstance(value, list):
        return {found for item in value for found in reasoning_in(item)}
    if not isinstance(value, dict):
        return set()
    keys = ("signature", "encrypted_content", "reasoning_content", "thought_signature")
    return {value[key] for key in keys if value.get(key)} | reasoning_in(list(value.values()))


def _tool(tool):
    if tool.get("type", "function") != "function" or tool.get("defer_loading"):
        raise NotComparable
    tool = tool.get("function", tool)
    return (
        tool["name"],
        tool.get("description") or "",
        tool.get("parameters") or tool.get("input_schema") or {},
    )


def _choice(choice):
    if isinstance(choice, dict):
        choice = choice.get("function", choice).get("name") or choice["type"]
    if choice == "allowed_tools":
        raise NotComparable
    return {"any": "required", "auto": None}.get(choice, choice)


def _parts(content):
    if not isinstance(content, list):
        content = [{"type": "text", "text": content or ""}]
    parts = (_part(part) for part in content if part["type"] not in ("thinking", "redacted_thinking"))
    return [part for part in parts if part.get("text", "image").strip()]


def _part(part):
    match part:
        case {"type": "text" | "input_text" | "output_text", "text": text}:
            return {"type": "text", "text": text}
        case (
            {"image_url": {"url": url}} | {"image_url": str(url)} | {"type": "image", "source": {"url": url}}
        ):
            return {"type": "image_url", "image_url": {"url": url}}
        case {"type": "image", "source": {"media_type": kind, "data": data}}:
            return {"type": "image_url", "image_url": {"url": f"data:{kind};base64,{data}"}}
    raise NotComparable


def _chat(item, messages):
    message = {"role": item["role"].replace("developer", "system"), "content": _parts(item.get("content"))}
    messages.append(message | {key: item[key] for key in ("tool_calls", "tool_call_id") if item.get(key)})


def _responses(item, messages):
    match item.get("type", "message"):
        case "message":
            _chat(item, messages)
        case "function_call":
            _add_call(messages, item["call_id"], item["name"], item["arguments"])
        case "function_call_output":
            messages.append(
                {"role": "tool", "tool_call_id": item["call_id"], "content": _parts(item["output"])}
            )
        case kind if kind != "reasoning":
            raise NotComparable


def _anthropic(item, messages):
    blocks = item["content"] if isinstance(item["content"], list) else _parts(item["content"])
    for block in blocks:
        if block["type"] == "tool_use":
            _add_call(messages, block["id"], block["name"], json.dumps(block["input"]))
        elif block["type"] == "tool_result":
            content = _parts(block.get("content"))
            messages.append({"role": "tool", "tool_call_id": block["tool_use_id"], "content": content})
        elif messages and messages[-1]["role"] == item["role"]:
            messages[-1]["content"] += _parts([block])
        else:
            messages.append({"role": item["role"], "content": _parts([block])})


def _add_call(messages, call_id, name, arguments):
    if not messages or messages[-1]["role"] != "assistant":
        messages.append({"role": "assistant", "content": []})
    call = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}
    messages[-1].setdefault("tool_calls", []).append(call)
