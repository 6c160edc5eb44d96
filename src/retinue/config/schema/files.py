"""The sections that give agents files: documents to search, and a workspace to work in."""

from pathlib import Path
from typing import Annotated

from pydantic import Field

from retinue.config.schema.base import MayBePath, Section

SEARCH_PREFIX = "search_"
"""With the name of a collection of documents, this makes the name of its tool."""


class Documents(Section):
    """A folder of Markdown, text, HTML, PDF and Word files. An agent that lists NAME gets `search_NAME`."""

    path: Path
    """The folder. Its subfolders are searched too."""
    description: str = ""
    """What the documents are about, so that the model knows when to search them."""
    passages: int = Field(default=5, ge=1, le=50)
    """How many passages one search shows."""
    embedding_model: Annotated[str, MayBePath] | None = None
    """A Hugging Face name or a folder with an ONNX model, or `off` for keywords alone."""
    oauth_scopes: list[str] = []
    """Scopes that an agent must hold to search them."""
