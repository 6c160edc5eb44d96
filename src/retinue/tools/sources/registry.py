"""A folder with a JSON file for each tool, whose Python code runs in the sandbox."""

import ast
import asyncio
import threading
from collections import defaultdict
from functools import lru_cache
from pathlib import Path
from typing import Any

from retinue.errors import InputError, ToolError
from retinue.tools.base import Context, Entry, Tool
from retinue.tools.sandbox.jail import Grants
from retinue.tools.sandbox.pool import SandboxedCall
from retinue.tools.sandbox.worker import Program
from retinue.tools.schemas import defaults_of
from retinue.tools.sources.base import Source, fingerprint
from retinue.tools.sources.folder import FolderChanges
from retinue.tools.sources.manifest import Manifest, read_limited, read_manifest


class Registry(Source):
    trust = "once approved"

    def __init__(self, folder: Path, *, sandbox: bool = True) -> None:
        super().__init__("tool_registry")
        if not folder.is_dir():
            raise InputError(f"The tool registry {folder} is not a folder. Create it, or correct the path.")
        self.folder = folder.resolve()
        self._sandbox = sandbox
        self._changes = FolderChanges(self.folder)
        self._read: dict[str, Entry | str] = {}
        """By file name: its entry, or what is wrong with it."""
        self._lacking_code: set[str] = set()
        self._files: dict[str, str] = {}
        self._lock = threading.Lock()

    async def refresh(self, context: Context) -> None:
        await asyncio.to_thread(self.scan)

    def scan(self) -> None:
        with self._lock:
            try:
                # A tool's code may arrive after its JSON file, and in another folder.
                changed = self._changes.take() | self._lacking_code
            except OSError as error:
                self._changes, self._read = FolderChanges(self.folder), {}
                self.entries, self.faults = {}, [f"{self.folder}: {error.strerror}."]
                return
            if sum(map(self._reread, sorted(changed))):
                self._publish()

    def tool(self, name: str) -> Tool:
        manifest, program = self.program(name)
        defaults = defaults_of(manifest.parameters)

        async def run(arguments: dict[str, Any], _: Context) -> Any:
            return await SandboxedCall(program, arguments, defaults).run()

        version = fingerprint(
            manifest.model_dump(exclude_defaults=True), program.code.hex(), str(program.grants)
        )
        access = str(program.grants) if self._sandbox else "The sandbox is off: it can do all that you can."
        return Tool(
            name,
            manifest.told_to_model,
            manifest.parameters,
            run,
            scopes=frozenset(manifest.oauth_scopes),
            approval=manifest.approval,
            approval_note=f"'{name}' runs the code in {program.path} (hash {version[:12]}). {access}",
            version=version,
            idempotent=manifest.idempotent,
            timeout=None,  # The worker keeps the time, which then leaves out the wait for a free one.
            fallback=manifest.fallback,
        )

    def all_faults(self) -> list[str]:
        """Also those in the tools' code, which a scan does not read."""
        self.scan()
        faults = [*self.faults]
        for name in self.entries:
            try:
                self.program(name)
            except ToolError as fault:
                faults.append(str(fault))
        return faults

    def manifest_path(self, name: str) -> Path:
        return self.folder / self._files[name]

    def program(self, name: str) -> tuple[Manifest, Program]:
        """Reads the tool's two files once, so that what is hashed is what runs."""
        manifest = read_manifest(self.manifest_path(name))
        path = self._code_path(manifest, self.manifest_path(name))
        code = read_limited(path)
        _check_defines(manifest.name, code, path)
        needs = manifest.needs
        read, write = (
            tuple(self._granted(folder, name) for folder in some) for some in (needs.read, needs.write)
        )
        grants = Grants(needs.network, read, write, tuple(needs.env))
        return manifest, Program(
            manifest.name, code, path, grants, manifest.timeout, manifest.memory_mb, self._sandbox
        )

    def _granted(self, folder: Path, name: str) -> Path:
        try:
            return (self.folder / folder.expanduser()).resolve(strict=True)
        except (OSError, RuntimeError, ValueError):
            raise ToolError(f"{self.manifest_path(name)}: it needs {folder}, which does not exist.") from None

    def _code_path(self, manifest: Manifest, file: Path) -> Path:
        written = manifest.function_code_path.replace("\\", "/")
        try:
            places = [(base / written).resolve() for base in (self.folder, self.folder.parent)]
            inside = [place for place in places if place.is_relative_to(self.folder.parent)]
            found = next((place for place in inside if place.is_file()), None)
        except (OSError, RuntimeError, ValueError) as error:
            raise ToolError(f"{file}: function_code_path cannot be followed: {error}") from None
        if found:
            return found
        if len(inside) < len(places):
            raise ToolError(f"{file}: function_code_path '{written}' leads outside {self.folder.parent}.")
        raise ToolError(f"{file}: function_code_path '{written}' is in neither the registry nor its parent.")

    def _reread(self, file_name: str) -> bool:
        """Whether the file now says something else."""
        file = self.folder / file_name
        self._lacking_code.discard(file_name)
        if not file.exists():
            return self._read.pop(file_name, None) is not None
        before, manifest = self._read.get(file_name), None
        try:
            manifest = read_manifest(file)
            self._code_path(manifest, file)
            scopes = frozenset(manifest.oauth_scopes)
            entry = Entry(manifest.name, manifest.description, manifest.parameters, scopes, manifest.cost)
            self._read[file_name] = entry
        except ToolError as fault:
            self._read[file_name] = str(fault)
            if manifest:
                self._lacking_code.add(file_name)
        return self._read[file_name] != before

    def _publish(self) -> None:
        entries, files, faults = {}, {}, []
        rivals: dict[str, list[str]] = defaultdict(list)
        for file_name, found in self._read.items():
            if isinstance(found, str):
                faults.append(found)
            elif found.name in files:
                rivals[found.name].append(file_name)
            else:
                entries[found.name], files[found.name] = found, file_name
        for name, others in rivals.items():
            del entries[name]
            claimants = " and ".join(sorted([files[name], *others]))
            faults.append(f"{self.folder}: {claimants} each define '{name}', so none is used. Keep one.")
        self._files |= files
        self.entries, self.faults = entries, faults


@lru_cache(maxsize=64)
def _check_defines(name: str, code: bytes, path: Path) -> None:
    """Checks, without running the code, that nobody is asked to approve what cannot work."""
    try:
        tree = ast.parse(code)
    except SyntaxError as error:
        raise ToolError(f"{path}:{error.lineno}: {error.msg}.") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise ToolError(f"{path}: it cannot be read as Python: {error}") from None
    bound = (getattr(node, key, None) for node in ast.walk(tree) for key in ("name", "asname", "id"))
    if name not in bound:
        raise ToolError(f"{path}: there is no function '{name}'. It must have the tool's name.")
