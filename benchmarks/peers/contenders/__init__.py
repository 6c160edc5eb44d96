"""The same job in each framework. `prepare(setup)` returns a function from a session's name to the answer."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

Job = Callable[[str], Awaitable[str]]

REQUEST = "What is 2 + 3?"
ROUTER = "Send each request to the right specialist."
SPECIALIST = "Use your tool to do sums."
PLANNER, RESEARCHER = "Plan the topics.", "Research the topic."
WRITER, CRITIC = "Write a brief from the notes.", "Review the brief."


def add(a: int, b: int) -> int:
    """Add two integers."""
    return a + b


@dataclass
class Setup:
    url: str
    history: bool
    aiohttp: bool
    bare: bool = False
    stream: bool = False

    def http_client(self) -> Any:
        import openai

        return openai.DefaultAioHttpClient() if self.aiohttp else None

    def openai_client(self) -> Any:
        import openai

        return openai.AsyncOpenAI(base_url=self.url, api_key="none", http_client=self.http_client())
