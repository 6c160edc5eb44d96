"""A registry folder for programs that choose and call its tools themselves."""

import json
import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from retinue.errors import ToolError
from retinue.tools.sandbox.pool import SandboxedCall
from retinue.tools.schemas import defaults_of
from retinue.tools.sources.manifest import read_limited
from retinue.tools.sources.registry import Registry

_log = logging.getLogger("retinue")


class DynamicToolLoader:
    """Loading a tool counts as approving it. It still runs in the sandbox, unless `sandbox=False`."""

    def __init__(
        self, tool_registry_path: str | os.PathLike[str] = "tools_registry", *, sandbox: bool = True
    ) -> None:
        self.tool_registry_path = tool_registry_path
        self.loaded_tools: dict[str, Callable[..., Any]] = {}
        self._registry = Registry(Path(tool_registry_path), sandbox=sandbox)
        self._programs: dict[str, object] = {}
        self._reported: set[str] = set()
        self._scan()

    @property
    def available_tools_metadata(self) -> dict[str, dict[str, Any]]:
        """Each sound tool's JSON file as it is now, by the tool's name."""
        self._scan()
        metadata = {}
        for name in self._registry.entries:
            with suppress(ToolError, ValueError):  # It has changed since the scan; the next one reports it.
                metadata[name] = json.loads(read_limited(self._registry.manifest_path(name)))
        return metadata

    def get_tool_description_for_llm(self) -> str:
        """Every tool's name, description and parameters, as text for a prompt."""
        self._scan()
        return "\n".join(
            f"- {name}: {entry.description}\n  Parameters: {json.dumps(entry.parameters, ensure_ascii=False)}"
            for name, entry in self._registry.entries.items()
        )

    def load_tool(self, name: str) -> Callable[..., Any]:
        """A function that runs the tool's code as it is now, and raises `ToolError` if that fails."""
        self._scan()
        if name not in self._registry.entries:
            broken = (
                f" These entries are broken: {' '.join(self._registry.faults[:5])}"
                if self._registry.faults
                else ""
            )
            raise ValueError(f"There is no tool '{name}' in {self._registry.folder}.{broken}")
        try:
            manifest, program = self._registry.program(name)
        except ToolError as fault:
            raise ValueError(str(fault)) from None

        def tool(*positional: Any, **named: Any) -> Any:
            return SandboxedCall(program, named, defaults_of(manifest.parameters), positional).run_sync()

        tool.__name__, tool.__doc__ = name, manifest.description
        if name not in self.loaded_tools or self._programs.get(name) != (manifest, program):
            self.loaded_tools[name], self._programs[name] = tool, (manifest, program)
        return self.loaded_tools[name]

    def _scan(self) -> None:
        self._registry.scan()
        for fault in self._registry.faults:
            if fault not in self._reported:
                self._reported.add(fault)
                _log.warning(fault)
