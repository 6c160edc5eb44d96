"""A scripted llama.cpp, and the parts of a history."""

import json
import math
import re

from retinue.config.schema.llm import LLM
from retinue.models.base import Reply, Request, ToolSpec
from retinue.models.connect import open_model


def tool(name, /, *, read_only=False, **parameters):
    properties = {key: {"type": kind} for key, kind in parameters.items()}
    return ToolSpec(
        name, "Works.", {"properties": properties, "required": [*properties]}, read_only=read_only
    )


def odds(**chances):
    top = [{"token": f" {token}", "logprob": math.log(chance)} for token, chance in chances.items()]
    return Reply(logprobs=[{"top_logprobs": top}])


def user(text):
    return {"role": "user", "content": text}


def step(name, result, /, sender="clerk", vendor=None, **arguments):
    call = {"id": name, "function": {"name": name, "arguments": json.dumps(arguments)}}
    return [
        {"role": "assistant", "content": "", "sender": sender, "tool_calls": [call], "vendor": vendor},
        {"role": "tool", "tool_call_id": name, "content": result},
    ]


def after(reply, result):
    """The messages that a run adds for a reply's call."""
    return step(reply.calls[0].name, result, vendor=reply.vendor, **reply.calls[0].arguments)


class Script:
    def __init__(self):
        self.model = open_model(LLM(base_url="http://127.0.0.1:9/v1", tool_calling="stepwise", retries=0))

    async def ask(self, lines, messages, tools, **request):
        self.lines, self.prompts, self.grammars, self.chats = list(lines), [], [], []
        reply = await self.model.complete(Request(messages, tools, **request))
        assert not self.lines
        return reply

    def offered(self, index):
        """The options of a question."""
        return re.findall(r'"([\w.]+)"', self.grammars[index].partition("\n")[0])

    async def continue_text(self, endpoint, prompt, settings):
        if prompt.endswith(" ->"):
            return odds(reads=0.9) if prompt.rpartition("\n")[2].startswith("get_") else odds(changes=0.9)
        self.prompts.append(prompt)
        self.grammars.append(settings.get("grammar"))
        line = self.lines.pop(0)
        return line if isinstance(line, Reply) else Reply(line, input_tokens=100, output_tokens=5)

    async def chat(self, request):
        self.chats.append(request)
        return Reply(self.lines.pop(0))
