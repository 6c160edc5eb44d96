"""The sections that give agents files: documents to search, and a workspace to work in."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveFloat

from retinue.config.schema.base import Approval, MayBePath, Section
from retinue.config.schema.discovery import Text

WORKSPACE = "workspace"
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
    """A Hugging Face name or a folder with an ONNX or BERT model, or `off` for keywords alone."""
    oauth_scopes: list[str] = []
    """Scopes that an agent must hold to search them."""


class Permission(Section):
    """What it takes to write in the workspace."""

    oauth_scopes: list[str] = []
    """Scopes that an agent must hold for this, besides the workspace's."""
    approval: Approval = False
    """Whether a person must approve a call: true, an expression over its arguments, or FILE.py:NAME."""


class Commands(Permission):
    """What it takes to run commands in the workspace, and what they get."""

    timeout: PositiveFloat = 120
    """Seconds for one command."""
    memory_mb: int = Field(default=4096, ge=64)
    """Memory for each of its processes."""
    read: list[Path] = []
    """More folders that commands may read, such as a toolchain's."""
    env: dict[str, Text] = Field(default={}, repr=False)
    """Variables for commands. Of Retinue's own, they get only PATH."""


def _switched(value: Any) -> Any:
    word = str(value).lower()
    return {} if word in ("true", "yes", "on") else None if word in ("false", "no", "off") else value


class Workspace(Section):
    """One folder whose files the agents that list `workspace` can list, read and search."""

    path: Path
    """The folder."""
    write: Annotated[
        Permission | None, BeforeValidator(_switched, json_schema_input_type=bool | Permission)
    ] = None
    """Whether they may also create and edit files."""
    commands: Annotated[
        Commands | None, BeforeValidator(_switched, json_schema_input_type=bool | Commands)
    ] = None
    """Whether they may run shell commands, in a sandbox with no network."""
    hide: list[str] = [".env", ".env.*", "!.env.example", ".retinue/"]
    """Files that they can neither see nor change, as patterns of a .gitignore file."""
    oauth_scopes: list[str] = []
    """Scopes that an agent must hold for any of its tools."""

    @property
    def tool_names(self) -> list[str]:
        writing = ["write_file", "edit_file"] if self.write else []
        return [
            "list_files",
            "read_file",
            "search_files",
            *writing,
            *(["run_command"] if self.commands else []),
        ]
