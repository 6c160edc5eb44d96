"""τ-bench's airline as a trial's deps, tools and scorer. $TAU_BENCH is the path of its checkout."""

import os
import sys
from types import SimpleNamespace

from retinue import Context

# Its package imports LiteLLM for its own agent and user, and neither is used here.
sys.modules.setdefault("litellm", SimpleNamespace(completion=None))
sys.path.append(os.environ["TAU_BENCH"])

from tau_bench.envs.airline import MockAirlineDomainEnv  # noqa: E402
from tau_bench.types import RESPOND_ACTION_NAME, Action  # noqa: E402

MAX_REPLIES = 30
"""τ-bench gives 0 to a conversation that is not over by then."""
TRANSFER = "transfer_to_human_agents"
"""This tool ends a conversation."""


def new_airline(case):
    airline = MockAirlineDomainEnv(user_strategy="human", task_index=int(case["id"]))
    airline.terminate_tools = []  # or it would score itself, which resets its database
    return airline


def tool(name):
    def call(context: Context, **arguments):
        if any(action.name == TRANSFER for action in context.deps.actions):
            return "The customer is now with a human agent."
        return context.deps.step(Action(name=name, kwargs=arguments)).observation

    return call


def reward(deps, messages):
    """τ-bench's own check of the database, and of what the customer had to be told."""
    replies = []
    for message in (message for message in messages if message["role"] == "assistant"):
        replies.append(message)
        if any(call["function"]["name"] == TRANSFER for call in message.get("tool_calls", ())):
            break
    if len(replies) > MAX_REPLIES:
        return 0, f"It took over {MAX_REPLIES} replies."
    said = [reply["content"] for reply in replies if not reply.get("tool_calls")]
    deps.actions += [Action(name=RESPOND_ACTION_NAME, kwargs={"content": text}) for text in said]
    deps.terminate_tools = [TRANSFER]
    return deps.calculate_reward().reward
