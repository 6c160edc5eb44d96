"""A model whose replies depend on the request alone, so that concurrent steps can be tested."""

import asyncio
import inspect

from retinue import Agent, Team
from retinue.config.schema import Database
from retinue.journal.open import open_store
from retinue.models.base import Reply


class Echo:
    """Answers `agent(input)`, unless the agent has a function of its input here. `asked` has each request."""

    def __init__(self, **replies):
        self.replies, self.asked = replies, []

    async def complete(self, request):
        text = request.messages[-1]["content"]
        self.asked.append((request.agent, text))
        await asyncio.sleep(0)
        reply = self.replies.get(request.agent, lambda text: f"{request.agent}({text})")(text)
        reply = await reply if inspect.isawaitable(reply) else reply
        return Reply(reply, input_tokens=10) if isinstance(reply, str) else Reply(calls=[reply])


def team_of(workflow, model, agents="a b c", **keys):
    agents = [Agent(name=name) for name in agents.split()] if isinstance(agents, str) else agents
    return Team(agents=agents, workflow=workflow, llm=model, **keys)


def schema(**fields):
    return {"type": "object", "properties": fields, "required": list(fields)}


async def events_of(run_id):
    return await open_store(Database()).events(run_id)
