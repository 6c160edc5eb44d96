"""Which lookups are still worth making. A small model stops a step early, or sticks to a wrong start."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace

from retinue.models.base import Call, ToolSpec
from retinue.models.stepwise.conversation import Conversation, Step, paragraphs
from retinue.models.stepwise.grounding import Grounding
from retinue.models.stepwise.ids import CODE, Ids
from retinue.models.stepwise.phrasing import asks_for_id

MAX_STEPS_PRESSED = 5
"""After so many calls, the model may stop where it wants."""
_COMMON_STEMS = frozenset(
    [
        "what",
        "when",
        "wher",
        "whic",
        "whos",
        "that",
        "this",
        "thei",
        "them",
        "they",
        "ther",
        "with",
        "from",
        "have",
        "does",
        "been",
        "many",
        "much",
        "abou",
        "into",
        "will",
        "find",
        "look",
        "show",
        "list",
        "give",
        "tell",
        "chec",
        "deta",
        "info",
        "plea",
    ]
)


@dataclass
class Lookups:
    """Its methods take the tools that are legal at the moment, as `Ids` has narrowed them."""

    conversation: Conversation
    ids: Ids
    grounding: Grounding
    changing: Collection[str]

    def leads(self, tools: Iterable[ToolSpec]) -> list[ToolSpec]:
        """The untried lookups that have an id to go on, or that could mend a false start."""
        steps = self.conversation.current.steps
        untried = self._untried(tools)
        leads = [tool for tool in untried if self.ids.untried(tool)]
        began_wrongly = len(steps) == 1 and steps[0].failed
        return leads or (untried if began_wrongly else [])

    def before_giving_up(self, tools: Iterable[ToolSpec]) -> list[ToolSpec]:
        """For a change that was ordered, any untried lookup may bring what it lacks."""
        is_owed = self.conversation.current.reasoning.changes and not self.has_unmended_miss()
        return self._untried(tools) if is_owed else self.leads(tools)

    def for_missing_fact(self, tools: Collection[ToolSpec]) -> list[ToolSpec]:
        """Where to look for what a dropped reply lacked. Without an id to go on, it gets one such try."""
        was_pressed = any(step.reasoning.was_pressed for step in self.conversation.current.steps)
        return self.leads(tools) or ([] if was_pressed else self._untried(tools))

    def speaking_of(self, text: str, all_tools: Collection[ToolSpec]) -> list[ToolSpec]:
        """The leads whose description has a word of a request or condition that no result so far covers."""
        steps = [step for step in self.conversation.steps if not step.failed]
        unknown = _stems(text) - _stems(covered_by(steps, all_tools))
        leads = self.leads(filter(None, map(self.ids.narrowed, all_tools)))
        return [tool for tool in leads if unknown & _stems(_purpose(tool))]

    def of_bare_id(self, reply: str, tools: Iterable[ToolSpec]) -> ToolSpec | None:
        """A person who asks who drives is not helped by "D-7". This is the tool that says more about it."""
        said, request = "\n".join(self.conversation.said), self.conversation.current.request
        answer = re.split(r"(?<=\w\w\w[.!])\s", reply, maxsplit=1)[0]
        for tool in self.leads(tools):
            for value, name in self.ids.untried(tool).items():
                is_bare = re.search(rf"(?<![\w(-]){re.escape(str(value))}(?![\w-])", answer)
                if is_bare and str(value) not in said and not asks_for_id(request, name):
                    properties = tool.parameters["properties"] | {name: {"enum": [value]}}
                    return replace(tool, parameters=tool.parameters | {"properties": properties})
        return None

    def is_needless(self, lookup: Call, others: Iterable[ToolSpec]) -> bool:
        """Whether it tries an invention, an id as a name or a rewording, while another tool has better."""
        others = [tool for tool in others if tool.name not in self.changing]
        ids = {str(value) for tool in others for value in self.ids.untried(tool)}
        names = (str(value) for key, value in lookup.arguments.items() if key.lower().endswith("name"))
        if any(name in ids and (CODE.fullmatch(name) or name.isdecimal()) for name in names):
            return True
        people = {key: value for key, value in lookup.arguments.items() if key == "name"}
        if self.grounding.made_up_name(lookup.arguments if ids else people):
            return True
        steps = self.conversation.current.steps
        if not (steps and (last := steps[-1]).failed and last.is_final and last.tool == lookup.name):
            return False
        return bool(self._untried(others)) and not _offered_by(last) & _words(lookup.arguments.values())

    def has_unmended_miss(self) -> bool:
        """Whether something that the request names was looked up by name, and has not been found since."""
        steps, asked = self.conversation.current.steps, self.conversation.current.request.lower()
        for index, step in enumerate(steps):
            names = [value for value in step.arguments.values() if isinstance(value, str)]
            names = [name for name in names if name.lower() in asked and not re.search(r"\d", name)]
            if step.failed and step.tool not in self.changing and names:
                found = (later.arguments.values() for later in steps[index + 1 :] if not later.failed)
                if not any(_words(values) & (_words(names) | _offered_by(step)) for values in found):
                    return True
        return False

    def _untried(self, tools: Iterable[ToolSpec]) -> list[ToolSpec]:
        steps = self.conversation.current.steps
        if len(steps) >= MAX_STEPS_PRESSED or any(step.tool in self.changing for step in steps):
            return []
        return [
            tool
            for tool in tools
            if tool.name not in self.changing
            and not any(s.tool == tool.name and not (s.failed and self.ids.untried(tool)) for s in steps)
        ]


def covered_by(steps: Collection[Step], tools: Iterable[ToolSpec]) -> str:
    """The results of these steps, and what their tools say of themselves."""
    used = (_purpose(tool) for tool in tools if any(step.tool == tool.name for step in steps))
    return paragraphs(*used, *(step.result for step in steps))


def _purpose(tool: ToolSpec) -> str:
    return f"{tool.name} {tool.description}"


def _stems(text: str) -> set[str]:
    return {word[:4] for word in re.findall(r"[a-z]{4,}", text.lower())} - _COMMON_STEMS


def _offered_by(failure: Step) -> set[str]:
    """The words of an error that the call did not have, as in "Did you mean Ann?"."""
    return _words([failure.result]) - _words(failure.arguments.values())


def _words(values: Iterable[object]) -> set[str]:
    return {word for value in values for word in re.findall(r"\w+", str(value).lower())} - {"the", "a", "of"}
