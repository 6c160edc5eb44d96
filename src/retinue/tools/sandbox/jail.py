"""What confined code may reach, and the bubblewrap command that holds it to that."""

import shutil
import site
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from retinue.errors import Refusal

MAX_SCRATCH_BYTES = 64 * 2**20

# The interpreter behind any virtual environment, whose packages are then added by path.
PYTHON = str(Path(getattr(sys, "_base_executable", sys.executable)).resolve())
PACKAGES = [*site.getsitepackages(), *([site.getusersitepackages()] if site.ENABLE_USER_SITE else [])]

# Not all of /usr or of the Python prefix: people keep projects, and their secrets, in both.
_SYSTEM = (
    *("/bin", "/lib", "/lib64", "/usr/bin", "/usr/lib", "/usr/lib64", "/usr/local/lib", "/nix/store"),
    *("/etc/ld.so.cache", "/usr/share/zoneinfo", f"{Path(sys.base_prefix).resolve()}/lib", PYTHON),
)
_FOR_NETWORK = (
    *("/etc/resolv.conf", "/etc/hosts", "/etc/nsswitch.conf", "/etc/ssl/certs", "/etc/ssl/cert.pem"),
    *("/etc/pki/tls/certs", "/etc/pki/tls/cert.pem", "/etc/pki/ca-trust", "/usr/share/ca-certificates"),
)
_WAY_OUT = "or write `sandbox: off` in the team file to run approved tools unconfined."


@dataclass(frozen=True, slots=True)
class Grants:
    network: bool = False
    read: tuple[Path, ...] = ()
    write: tuple[Path, ...] = ()
    variables: tuple[str, ...] = ()
    hide: tuple[Path, ...] = ()
    """Files and folders, within those granted, that cannot be read or changed."""

    def __str__(self) -> str:
        grants = [
            *(["use the network"] if self.network else []),
            *(f"read {folder}" for folder in self.read),
            *(f"write {folder}" for folder in self.write),
            *(f"read ${name}" for name in self.variables),
        ]
        return f"It may {', '.join(grants)}." if grants else "It gets no network, files or variables."


def require_sandbox() -> str:
    """The path of a bubblewrap that works here. Raises `Refusal` with the remedy."""
    bubblewrap = shutil.which("bwrap")
    if bubblewrap is None:
        raise Refusal(
            "Registry tools and commands run in a bubblewrap sandbox, and `bwrap` is not installed. "
            f"On Linux, install it with `sudo apt install bubblewrap` (or dnf, pacman), {_WAY_OUT}"
        )
    if fault := _fault(bubblewrap):
        raise Refusal(
            f"bubblewrap cannot make a sandbox here ({fault}). Install it with "
            f"`sudo apt install bubblewrap` and allow unprivileged user namespaces, {_WAY_OUT}"
        )
    return bubblewrap


def confinement(grants: Grants) -> list[str]:
    """The words that go before a command to confine it."""
    return [require_sandbox(), *_options(grants)]


@cache
def _fault(bubblewrap: str) -> str:
    command = [bubblewrap, *_options(Grants()), PYTHON, "-I", "-S", "-c", ""]
    trial = subprocess.run(command, env={}, capture_output=True, text=True, check=False)
    return (trial.stderr.strip() or f"exit code {trial.returncode}") if trial.returncode else ""


def _options(grants: Grants) -> list[str]:
    options = ["--unshare-all", "--cap-drop", "ALL", "--die-with-parent", "--new-session"]
    options += ["--proc", "/proc", "--dev", "/dev", "--size", str(MAX_SCRATCH_BYTES), "--tmpfs", "/tmp"]
    if grants.network:
        options.append("--share-net")
    for path in (*_SYSTEM, *PACKAGES, *(_FOR_NETWORK if grants.network else ())):
        options += ["--ro-bind-try", path, path]
    # Outer folders first, so that a grant inside another is not covered by it.
    for folder in sorted({*grants.read, *grants.write}):
        options += ["--bind" if folder in grants.write else "--ro-bind", str(folder), str(folder)]
    for hidden in map(str, grants.hide):
        is_folder = Path(hidden).is_dir()
        options += (
            ["--tmpfs", hidden, "--remount-ro", hidden] if is_folder else ["--ro-bind", "/dev/null", hidden]
        )
    return [*options, "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/tmp", "--"]
