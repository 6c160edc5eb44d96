"""Chooses a handoff by having the model continue a list of requests and who handled each.

Only the odds of the next word are read. A small model favours some names whatever the request, so each
name's odds count against its usual odds, measured once by sorting the agents' own roles.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, zip_longest
from statistics import mean
from string import ascii_uppercase

from retinue.models.base import ToolSpec
from retinue.models.stepwise.conversation import HANDOFF_PREFIX, Conversation
from retinue.models.stepwise.questions import PromptCache, Questions, UnderGrammar
from retinue.models.stepwise.similarity import nearest, similarity

MAX_AGENTS_SHOWN = 8
MAX_EXAMPLES_SHOWN = 16
MAX_CHARACTERS = 400
"""Of a request, a role or an example. A longer one is read by its beginning and its end."""
MAX_MENUS_KEPT = 64

SIMILARITY_WEIGHT = 3
LEANING = 2
"""Log-odds for handing off at the front desk, and for staying once an agent has been chosen."""

_SMALL_TALK = ("Hi there", "Thank you")


@dataclass(frozen=True)
class Menu:
    labels: tuple[str, ...]
    roles: tuple[str, ...]
    examples: tuple[tuple[str, str], ...]
    """Requests with their labels, the agents taking turns."""

    @classmethod
    def of(cls, options: Sequence[ToolSpec]) -> "Menu":
        labels = _labels([option.name.removeprefix(HANDOFF_PREFIX) for option in options])
        rows = zip_longest(*(option.examples for option in options))
        examples = (
            (_line(text), label) for row in rows for text, label in zip(row, labels, strict=True) if text
        )
        roles = tuple(_line(option.description) for option in options)
        return cls(labels, roles, tuple(islice(examples, MAX_EXAMPLES_SHOWN)))

    @property
    def text(self) -> str:
        listed = "".join(f"- {label}: {role}\n" for label, role in zip(self.labels, self.roles, strict=True))
        examples = "".join(f'Request: "{text}"\nHandled by: {label}\n\n' for text, label in self.examples)
        return f"Each request is handled by one of these:\n{listed}\n{examples}"

    async def log_chances(self, ask: Questions, request: str) -> list[float]:
        return await ask.log_chances(f'{self.text}Request: "{request}"\nHandled by:', self.labels)


class Router:
    def __init__(self, prompt_cache: PromptCache | None) -> None:
        self._prompt_cache = prompt_cache
        self._usual: dict[Menu, list[float]] = {}

    async def choose(
        self, ask: Questions, conversation: Conversation, handoffs: Sequence[ToolSpec], *, required: bool
    ) -> ToolSpec | None:
        """None where the agent had better answer by itself."""
        current = conversation.current
        options = [tool for tool in handoffs if tool.name not in current.ways_back]
        if required:
            options = options or list(handoffs)
        elif not options or current.steps:
            return None
        request = _line(current.request)
        if len(options) > MAX_AGENTS_SHOWN:
            options = await nearest(request, options, MAX_AGENTS_SHOWN)
        if required and len(options) == 1:
            return options[0]
        if required:
            scores = await self._scores(ask, request, options)
            return options[scores.index(max(scores))]
        *scores, staying = await self._scores(ask, request, [*options, _staying(conversation)])
        was_chosen = any(exchange.ways_back for exchange in (*conversation.earlier, current))
        staying += LEANING if was_chosen else -LEANING
        return options[scores.index(max(scores))] if max(scores) > staying else None

    async def _scores(self, ask: Questions, request: str, options: Sequence[ToolSpec]) -> list[float]:
        menu = Menu.of(options)
        [cosines] = await similarity([request], options)
        usual = await self._usual_log_chances(ask, menu)
        now = await menu.log_chances(ask, request)
        return [a - b + SIMILARITY_WEIGHT * cosine for a, b, cosine in zip(now, usual, cosines, strict=True)]

    async def _usual_log_chances(self, ask: Questions, menu: Menu) -> list[float]:
        if menu not in self._usual:
            usual = await self._calibrate(ask, menu)
            if len(self._usual) >= MAX_MENUS_KEPT:
                self._usual.clear()
            self._usual[menu] = usual
        return self._usual[menu]

    async def _calibrate(self, ask: Questions, menu: Menu) -> list[float]:
        """Reading the menu is most of the wait for a first answer, so it is done once on a machine."""
        if not isinstance(ask, UnderGrammar):  # Without odds there is no bias to measure.
            return [0.0] * len(menu.labels)
        if self._prompt_cache and (earlier := await self._prompt_cache.load(menu.text)):
            return list(earlier)
        rows = [await menu.log_chances(ask, role) for role in menu.roles]
        usual = [mean(column) for column in zip(*rows, strict=True)]
        if self._prompt_cache:
            await self._prompt_cache.save(menu.text, usual)
        return usual


def _staying(conversation: Conversation) -> ToolSpec:
    """The agent itself, as one more entry on the menu."""
    duty = conversation.instructions.partition("\n\n")[0]
    return ToolSpec("assistant", f"Small talk and anything else. {duty}".strip(), {}, _SMALL_TALK)


def _labels(names: list[str]) -> tuple[str, ...]:
    """Only a label's first token is compared, so names that start alike lose that part, or get a letter."""
    parts = [name.partition("_") for name in names]
    if len({first for first, _, _ in parts}) == 1 and all(rest for _, _, rest in parts):
        return _labels([rest for _, _, rest in parts])
    if len({name[:3].lower() for name in names}) == len(names):
        return tuple(names)
    return tuple(f"{letter} ({name})" for letter, name in zip(ascii_uppercase, names, strict=False))


def _line(text: str) -> str:
    line, end = " ".join(text.split()), MAX_CHARACTERS // 4
    return line if len(line) <= MAX_CHARACTERS else f"{line[: MAX_CHARACTERS - end]} ... {line[-end:]}"
