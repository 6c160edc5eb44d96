"""Stands in for the user in a trial: a model that plays them, and what they say when a run waits."""

from dataclasses import dataclass

from retinue.config.load import LoadedTeam, build_team
from retinue.config.schema import TeamConfig
from retinue.config.schema.agent import PERSON_TOOL
from retinue.experiments.schema import Approve, Simulator
from retinue.journal.events import CallWaiting

DONE = "[DONE]"
GREETING = "Hello. How can I help you?"

INSTRUCTIONS = f"""\
You are a person who writes to an assistant. The messages that you receive come from that assistant. \
This is who you are and what you want:

{{{{ brief }}}}

Write only your next message, briefly and in your own words. Give a detail when it is needed or asked for, \
not all of them at once. If you are asked for something that the text above does not tell you, say that you \
do not know. Never act as the assistant.

Once you have all that you came for, or clearly will not get it, write {DONE} and nothing else."""


def simulated_user(simulator: Simulator, baseline: TeamConfig) -> LoadedTeam:
    """One model plays the user for every variant, so that all of them meet the same person."""
    llm = baseline.llm.without("max_tokens", "function_call")
    agent = {"name": "user", "system_prompt": INSTRUCTIONS}
    return build_team(
        name="simulated-user", llm=simulator.llm.over(llm) if simulator.llm else llm, agents=[agent]
    )


@dataclass(frozen=True, slots=True)
class Decision:
    approved: bool
    result: str | None = None


def decision_on(asked: CallWaiting, approve: Approve | None, earlier: list[CallWaiting]) -> Decision | None:
    """What `approve` says of a waiting call, after the `earlier` ones. None if it says nothing.

    A list is used up in order, and its last item then repeats.
    """
    is_question = asked.tool == PERSON_TOOL
    if isinstance(approve, dict):
        said = _read(approve.get(asked.tool, []), is_question)
        position = sum(each.tool == asked.tool for each in earlier)
    else:  # Bare text answers questions only, so that a misspelt "no" approves nothing.
        given = _read([] if approve is None else approve, is_question)
        said = [each for each in given if isinstance(each, str) == is_question] or given * is_question
        position = sum((each.tool == PERSON_TOOL) == is_question for each in earlier)
    if not said:
        return None
    word = said[min(position, len(said) - 1)]
    return Decision(True, word) if isinstance(word, str) else Decision(word)


def _read(said: bool | str | list[bool | str], is_question: bool) -> list[bool | str]:
    """`yes` and `no` are answers to a question, and decisions on any other call."""
    decisions = {} if is_question else {"yes": True, "no": False}
    return [
        decisions.get(str(word).strip().lower(), word)
        for word in (said if isinstance(said, list) else [said])
    ]
