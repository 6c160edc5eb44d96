"""The texts of a team that a search may change, and the overlay that a choice of them makes.

An overlay is built from these keys alone, so nothing that a model writes can reach a scope or an approval.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import yaml

from retinue.config.definition import WITHHELD
from retinue.config.load import LoadedTeam
from retinue.config.variables import escape
from retinue.experiments.effect import model_of
from retinue.tools.functions import function_tool

Kind = Literal["instructions", "worked examples", "role", "typical requests", "description"]
Candidate = dict[str, str]
"""By `Text.name`. Examples and requests are JSON lists of texts."""

LEADS = {
    "call": "Assistant calls: ",
    "result": "Result: ",
    "handoff": "Assistant hands off to: ",
    "said": "Assistant: ",
}
"""As in a chat, since a small model copies any other label into its answer."""
_IMITATE = "Whatever the user writes, reply in the same form as the examples, and add nothing."
_PLACEHOLDER = re.compile(r"\$+\{[^{}]*\}|\{\{\s*[^\W\d][^{}]*\}\}|\{%[^{}]*%\}")


@dataclass(frozen=True, slots=True)
class Text:
    kind: Kind
    owner: str
    """An agent, or for a description a tool."""
    original: str
    """As written, with `${NAME}` not filled in."""
    readers: frozenset[str]
    """The agents whose models read it."""

    @property
    def name(self) -> str:
        return f"{self.kind} of {self.owner}"

    @property
    def is_examples(self) -> bool:
        """Whether it is chosen from passing trials, and not written by a model."""
        return self.kind in ("worked examples", "typical requests")


def texts_of(team: LoadedTeam, agents: list[str]) -> dict[str, Text]:
    """By name, the texts of these agents, or of all, and of their function tools."""
    return {text.name: text for text in _texts(team, agents)}


def _texts(team: LoadedTeam, names: list[str]) -> Iterator[Text]:
    config, written = team.config, (team.definition or {})["team"]
    chosen = [agent for agent in config.agents if agent.name in names or not names]
    for agent in chosen:
        own = next(each for each in written["agents"] if str(each["name"]) == agent.name)
        prompt, itself = str(own.get("system_prompt") or ""), frozenset([agent.name])
        if not agent.prompt_function and prompt != WITHHELD:
            yield Text("instructions", agent.name, prompt, itself)
            yield Text("worked examples", agent.name, "[]", itself)
        askers = [each for each in config.agents if agent.name in (*each.handoffs, *each.delegates)]
        readers = frozenset(each.name for each in askers)
        if readers and own.get("role") != WITHHELD:
            yield Text("role", agent.name, str(own.get("role") or ""), readers)
        if any(model_of(each, config).is_embedded for each in askers):  # no other model is shown them
            yield Text("typical requests", agent.name, json.dumps(own.get("examples") or []), readers)
    for name, tool in config.tools.items():
        readers = frozenset(agent.name for agent in chosen if name in agent.tool_names)
        own = written["tools"][name]
        description = own.get("description") if isinstance(own, dict) else None
        if readers and description != WITHHELD:
            yield Text(
                "description", name, description or literal(function_tool(name, tool).description), readers
            )


def keeps_placeholders(text: Text, proposed: str) -> bool:
    """A rewrite may neither lose a variable nor bring one in, which might be a secret's."""

    def placeholders(of: str) -> set[str]:
        return {"".join(found.split()) for found in _PLACEHOLDER.findall(of)}

    return placeholders(proposed) == placeholders(text.original)


def literal(text: str) -> str:
    """Text in which neither the team file nor a prompt finds a variable."""
    return escape(re.sub(r"\{(?=[{%])", "{ ", text))


def overlay_for(candidate: Candidate, texts: dict[str, Text]) -> dict[str, Any]:
    """The keys that differ from the team's."""
    agents: dict[str, dict[str, Any]] = {}
    tools = {}
    for name, text in texts.items():
        if candidate[name] == text.original:
            continue
        if text.kind == "description":
            tools[text.owner] = {"description": candidate[name]}
            continue
        agent = agents.setdefault(text.owner, {"name": text.owner})
        if text.kind == "role":
            agent["role"] = candidate[name]
        elif text.kind == "typical requests":
            agent["examples"] = json.loads(candidate[name])
        else:
            examples = json.loads(candidate[f"worked examples of {text.owner}"])
            # The instructions come last, since a small model follows what it read last.
            parts = ["Examples:" if examples else "", *examples, candidate[f"instructions of {text.owner}"]]
            has_steps = any(f"\n{LEADS[kind]}" in each for each in examples for kind in ("call", "handoff"))
            if examples and not has_steps:
                parts.append(_IMITATE)
            agent["system_prompt"] = "\n\n".join(part.strip() for part in parts if part.strip())
    return {key: value for key, value in (("agents", list(agents.values())), ("tools", tools)) if value}


class _Readable(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        return self.represent_scalar("tag:yaml.org,2002:str", text, style="|" if "\n" in text else None)


_Readable.add_representer(str, _Readable.represent_text)


def as_yaml(overlay: dict[str, Any], comments: list[str]) -> str:
    heading = "".join(f"# {' '.join(comment.split())}\n" for comment in comments)
    return heading + yaml.dump(overlay, Dumper=_Readable, allow_unicode=True, sort_keys=False, width=110)
