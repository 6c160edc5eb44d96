"""Gives the agents that list `workspace` its tools, as far as the team file allows."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from retinue.config.schema import TeamConfig
from retinue.config.schema.files import WORKSPACE, Commands, Permission
from retinue.run.core.capability import Capability
from retinue.run.core.run import Run
from retinue.run.core.state import Turn
from retinue.tools.base import Context, Tool
from retinue.tools.sources.base import fingerprint
from retinue.tools.threads import in_thread
from retinue.tools.workspace import files
from retinue.tools.workspace.commands import run_command
from retinue.tools.workspace.folder import Folder

_TEXT = {"type": "string"}
_SOME_TEXT = {"type": "string", "minLength": 1}
_COUNT = {"type": "integer", "minimum": 1}
_WHERE = {"path": _TEXT, "glob": _TEXT | {"description": "Such as *.py"}}


def _parameters(required: dict[str, Any], **optional: Any) -> dict[str, Any]:
    properties = required | optional
    return {
        "type": "object",
        "properties": properties,
        "required": [*required],
        "additionalProperties": False,
    }


class WorkspaceTools(Capability):
    def __init__(self, config: TeamConfig) -> None:
        assert config.workspace
        self._settings = config.workspace
        self._folder = Folder(self._settings.path, self._settings.hide)
        self._is_confined = config.sandbox == "on"
        self._tools = list(self._all_tools())

    async def tools(self, run: Run, turn: Turn) -> list[Tool]:
        return self._tools if WORKSPACE in run.agent(turn).config.tool_names else []

    def _all_tools(self) -> Iterator[Tool]:
        yield self._looking(
            files.list_files,
            "List the files in the workspace, or in one of its folders.",
            _parameters({}, **_WHERE),
        )
        yield self._looking(
            files.read_file,
            "Read a file in the workspace, or some of its lines.",
            _parameters({"path": _TEXT}, start_line=_COUNT, lines=_COUNT),
        )
        yield self._looking(
            files.search_files,
            "Find the lines in the workspace's files that match a regular expression.",
            _parameters({"pattern": _SOME_TEXT}, **_WHERE),
        )
        if self._settings.write:
            yield self._changing(
                "write_file",
                files.writing,
                "Create a file in the workspace, or replace all of its text.",
                _parameters({"path": _TEXT, "text": _TEXT}),
            )
            yield self._changing(
                "edit_file",
                files.editing,
                "Replace text in a file. `old` must be in it exactly once, unless `everywhere` is true.",
                _parameters({"path": _TEXT, "old": _SOME_TEXT, "new": _TEXT}, everywhere={"type": "boolean"}),
            )
        if self._settings.commands:
            yield self._commanding(self._settings.commands)

    def _looking(self, look: Callable[..., str], description: str, parameters: dict[str, Any]) -> Tool:
        async def run(arguments: dict[str, Any], _: Context) -> Any:
            return await in_thread(lambda: look(self._folder, **arguments))

        scopes = frozenset(self._settings.oauth_scopes)
        return Tool(look.__name__, description, parameters, run, scopes, idempotent=True, read_only=True)

    def _changing(
        self, name: str, change: Callable[..., files.Change], description: str, parameters: dict[str, Any]
    ) -> Tool:
        async def run(arguments: dict[str, Any], _: Context) -> str:
            await in_thread(lambda: self._folder.change(arguments["path"], change(**arguments)))
            return f"Saved {arguments['path']}."

        async def preview(arguments: dict[str, Any]) -> Any:
            return await in_thread(lambda: with_diff(arguments))

        def with_diff(arguments: dict[str, Any]) -> Tool:
            path = self._folder.locate_for_change(arguments["path"])
            old = self._folder.read(path)
            note = files.diff(path, old, change(**arguments)(old))
            return replace(tool, approval_note=note, version=fingerprint(path, old))

        assert self._settings.write
        tool = self._permitted(Tool(name, description, parameters, run), self._settings.write)
        return replace(tool, preview=preview) if tool.approval else tool

    def _commanding(self, settings: Commands) -> Tool:
        async def run(arguments: dict[str, Any], context: Context) -> str:
            # Or a command would be a way around what guards writing.
            write = self._settings.write
            holds_scopes = write is not None and context.scopes >= set(write.oauth_scopes)
            may_write = bool(holds_scopes and write and (context.approved or not write.approval))
            return await run_command(
                self._folder, settings, arguments["command"], may_write=may_write, confined=self._is_confined
            )

        description = "Run a shell command in the workspace. Each starts afresh in the top folder."
        tool = Tool("run_command", description, _parameters({"command": _SOME_TEXT}), run, timeout=None)
        tool = self._permitted(tool, settings)
        if self._is_confined:
            return replace(tool, description=f"{description} It has no network.")
        return replace(tool, approval=True, approval_note="It runs with no sandbox, with all of your access.")

    def _permitted(self, tool: Tool, permission: Permission) -> Tool:
        scopes = frozenset([*self._settings.oauth_scopes, *permission.oauth_scopes])
        return replace(tool, scopes=scopes, approval=permission.approval, sequential=True)
