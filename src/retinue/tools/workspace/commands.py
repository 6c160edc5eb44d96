"""Runs a shell command in the workspace: confined, with no network, and bounded in time and output."""

import asyncio
import os
import shutil
import signal
import sys
from contextlib import suppress
from pathlib import Path

from retinue.config.schema.files import Commands
from retinue.errors import ToolError
from retinue.tools.sandbox.jail import PYTHON, Grants, confinement
from retinue.tools.threads import in_thread
from retinue.tools.workspace.folder import Folder

KEPT_BYTES = 10_000
"""Of the output's start, and as many of its end."""
MAX_OUTPUT_BYTES = 64 * 2**20
MAX_FILE_BYTES = 2**30
MAX_PROCESSES = 1024

_FOR_PROGRAMS = (
    *(
        "/usr/local/bin",
        "/usr/libexec",
        "/usr/share",
        "/usr/include",
        "/usr/local/include",
        "/etc/alternatives",
    ),
    *(f"{sys.prefix}/bin", f"{sys.prefix}/pyvenv.cfg", f"{sys.base_prefix}/bin", f"{sys.base_prefix}/lib"),
)
_WITH_LIMITS = """
import os, resource, signal, sys
for name, wanted in (pair.split("=") for pair in sys.argv[1].split()):
    ceiling = resource.getrlimit(kind := getattr(resource, "RLIMIT_" + name))[1]
    resource.setrlimit(kind, [int(wanted) if ceiling < 0 else min(int(wanted), ceiling)] * 2)
signal.signal(signal.SIGPIPE, signal.SIG_DFL)
os.chdir(sys.argv[2])
os.execv(sys.argv[3], sys.argv[3:])
"""


async def run_command(
    folder: Folder, settings: Commands, command: str, *, may_write: bool, confined: bool
) -> str:
    """The command's output and exit code. Raises `ToolError` if it had to be stopped."""
    jail = await in_thread(lambda: confinement(_grants(folder, settings, may_write))) if confined else []
    limits = f"CORE=0 FSIZE={MAX_FILE_BYTES}"
    if confined:
        limits += f" NPROC={MAX_PROCESSES} DATA={settings.memory_mb * 2**20}"
    shell = shutil.which("bash", path=os.defpath) or "/bin/sh"
    process = await asyncio.create_subprocess_exec(
        *(*jail, PYTHON, "-I", "-S", "-c", _WITH_LIMITS, limits, folder.root, shell, "-c", command),
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        env=_environment(folder, settings),
        start_new_session=True,
    )
    assert process.stdout
    output = _Output()
    try:
        async with asyncio.timeout(settings.timeout):
            while chunk := await process.stdout.read(2**16):
                output.add(chunk)
            code = await process.wait()
    except TimeoutError:
        raise ToolError(f"The command was stopped after {settings.timeout:g} seconds.\n{output}") from None
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
        with suppress(TimeoutError):  # Unconfined, a process that has left the group may hold the pipe.
            await asyncio.wait_for(process.communicate(), 1)
    hint = " Commands cannot change the workspace." if code and not may_write and confined else ""
    return f"{output}\n[Exit code {code}.{hint if 'Read-only file system' in str(output) else ''}]".lstrip(
        "\n"
    )


class _Output:
    def __init__(self) -> None:
        self._kept, self._size = bytearray(), 0

    def add(self, chunk: bytes) -> None:
        self._kept += chunk
        self._size += len(chunk)
        del self._kept[KEPT_BYTES : max(KEPT_BYTES, len(self._kept) - KEPT_BYTES)]
        if self._size > MAX_OUTPUT_BYTES:
            raise ToolError(
                f"The command was stopped after {MAX_OUTPUT_BYTES // 2**20} MB of output.\n{self}"
            )

    def __str__(self) -> str:
        cut = self._size - len(self._kept)
        mark = f"\n[{cut:,} bytes are cut here.]\n".encode() if cut else b""
        return (self._kept[:KEPT_BYTES] + mark + self._kept[KEPT_BYTES:]).decode(errors="replace").rstrip()


def _grants(folder: Folder, settings: Commands, may_write: bool) -> Grants:
    root = folder.root
    hidden = [root / path for path in folder.hidden_paths()]
    programs = [path for path in map(Path, _FOR_PROGRAMS) if path.exists()]
    read = [root, *([folder.git] if folder.git and not folder.git.is_symlink() else [])]
    read += [path for path in (*programs, *settings.read) if not path.is_relative_to(root)]
    return Grants(
        read=tuple(read),
        write=(root,) if may_write else (),
        hide=tuple(path for path in hidden if not path.is_symlink()),
    )


def _environment(folder: Folder, settings: Commands) -> dict[str, str]:
    """None of this process's variables but the search path, since they may hold secrets."""
    path = f"{folder.root}/.venv/bin:{sys.prefix}/bin:{os.environ.get('PATH', '')}:{os.defpath}"
    usual = {"PATH": path, "HOME": "/tmp", "LANG": "C.UTF-8", "TERM": "dumb"}
    # Python would not notice an edit that keeps a file's size within the same second.
    return usual | {"PYTHONDONTWRITEBYTECODE": "1"} | settings.env
