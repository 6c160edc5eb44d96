"""How near in meaning a request is to each tool. It is a second opinion beside the model's own."""

import asyncio
import re
from collections.abc import Sequence
from functools import cache

from retinue.errors import InputError
from retinue.models.base import ToolSpec
from retinue.models.stepwise.conversation import HANDOFF_PREFIX

MAX_CHARACTERS = 4000
UNKNOWN = 0.2
"""Stands in for every similarity where there is no embedder: neither near nor far."""


async def similarity(texts: Sequence[str], tools: Sequence[ToolSpec]) -> list[list[float]]:
    """For each text, its cosine with each tool."""
    return await asyncio.to_thread(_cosines, [text[:MAX_CHARACTERS] for text in texts], tools)


async def nearest(request: str, tools: Sequence[ToolSpec], count: int) -> list[ToolSpec]:
    """The tools nearest to the request, in their own order."""
    [cosines] = await similarity([request], tools)
    best = sorted(range(len(tools)), key=lambda index: -cosines[index])[:count]
    return [tools[index] for index in sorted(best)]


@cache
def embedder_fault() -> str | None:
    """Why there is no second opinion, as on a machine that has a GGUF file and no network. It blocks."""
    from retinue.models.embedder import open_embedder

    try:
        open_embedder().embed(["ready"])
    except InputError as error:
        return str(error)
    return None


def _cosines(texts: Sequence[str], tools: Sequence[ToolSpec]) -> list[list[float]]:
    import numpy as np

    from retinue.models.embedder import open_embedder

    if embedder_fault():
        return [[UNKNOWN] * len(tools) for _ in texts]
    embedder = open_embedder()
    groups = [(f"{_in_words(tool.name)}: {tool.description}", *tool.examples) for tool in tools]
    vectors = embedder.embed_cached([text for group in groups for text in group])
    centres = np.add.reduceat(vectors, np.cumsum([0, *map(len, groups[:-1])]))
    centres /= np.linalg.norm(centres, axis=1, keepdims=True)
    cosines: list[list[float]] = (embedder.embed(texts) @ centres.T).tolist()
    return cosines


def _in_words(name: str) -> str:
    return re.sub(r"[_.]", " ", name.removeprefix(HANDOFF_PREFIX))
