"""Imports a team's Python files, so that they behave as a script's do and yet two teams never clash.

Each folder of code becomes a package under this module, and `import helpers` in one of its files is
redirected into that package. `sys.path` is left alone. A package's name spells out its folder, so any
process that has Retinue, such as one of a spawned pool, can import a function by the name in its pickle.
"""

import builtins
import importlib
import inspect
import os
import sys
import threading
from collections.abc import Sequence
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, spec_from_file_location
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any
from urllib.parse import quote, unquote_to_bytes

__path__: list[str] = []  # This makes the module a package.

Stamp = tuple[int, int, int] | None
"""Differs once a file has been changed or replaced."""

_PREFIX = f"{__name__}."
_lock = threading.RLock()
_stamps: dict[str, dict[Path, Stamp]] = {}
"""For each package, the state of its files when they were imported."""
_aliases: dict[str, str] = {}
"""The plain names in `sys.modules` that stand for a team's modules, each with its package."""


def import_file(path: Path) -> ModuleType:
    """The module in a file. It is imported afresh if it, or a file that it imports, has changed."""
    if already := _imported_by_the_program(path.stem, path):
        return already
    root = path.parent
    while (root / "__init__.py").is_file() and root != root.parent:
        root = root.parent
    package = _PREFIX + _escaped(root)
    with _lock:
        if package not in _stamps or any(stamp_of(file) != was for file, was in _stamps[package].items()):
            _forget(package)
        parts = [*path.parent.relative_to(root).parts, *([] if path.stem == "__init__" else [path.stem])]
        name = ".".join([package, *map(_escaped, parts)])
        return importlib.import_module(f"{name}%2Epy" if _is_shadowed(path) else name)


def _is_shadowed(path: Path) -> bool:
    """Whether `import` would take a package of the same name for this file."""
    return (path.with_suffix("") / "__init__.py").is_file()


def imported_files() -> list[Path]:
    """The files of teams' code that are in use, with those that they import from their own folders."""
    return [path for stamps in list(_stamps.values()) for path in list(stamps)]


def stamp_of(path: Path) -> Stamp:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_mtime_ns, status.st_size, status.st_ino


def _escaped(path: str | Path) -> str:
    return quote(os.fsencode(path)).replace(".", "%2E")


def _unescaped(name: str) -> str:
    return os.fsdecode(unquote_to_bytes(name))


def _root_of(module: str) -> str:
    return _PREFIX + module.removeprefix(_PREFIX).partition(".")[0]


def _forget(package: str) -> None:
    """Empty a package. The aliases of all go too, since this one may have files of the same names."""
    for name in list(sys.modules):
        if name == package or name.startswith(f"{package}.") or name.partition(".")[0] in _aliases:
            sys.modules.pop(name, None)
    _aliases.clear()
    _stamps[package] = {}
    importlib.invalidate_caches()


def _imported_by_the_program(name: str, path: Path) -> ModuleType | None:
    """A program that imports the file itself must share its state with the team."""
    module = None if name in _aliases else sys.modules.get(name)
    file = getattr(module, "__file__", None)
    return module if file and Path(file).resolve() == path.resolve() else None


class _Finder:
    """Finds a folder's package by its name, and gives the files in it `_Loader`."""

    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if package := _aliases.get(name.partition(".")[0]):
            return _AliasLoader.spec(name, package) if find_spec(f"{package}.{name}") else None
        if not name.startswith(_PREFIX):
            return None
        own_name = _unescaped(name.rpartition(".")[2])
        if name == _root_of(name):
            folder = ModuleSpec(name, None, is_package=True)
            folder.submodule_search_locations = [own_name]
            return folder
        if "%" in name.rpartition(".")[2]:  # A file or folder such as my-shapes.v2, which no `import` names.
            file = Path(path[0] if path else "", own_name)
            file = (
                file / "__init__.py"
                if file.is_dir()
                else file.with_name(own_name.removesuffix(".py") + ".py")
            )
            return spec_from_file_location(name, file, loader=_Loader(name, str(file)))
        spec = PathFinder.find_spec(name, path)
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _Loader(name, spec.loader.path)
        return spec


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        # Cached bytecode would miss an edit made within the same second.
        return self.source_to_code(self.get_data(self.path), self.path)

    def exec_module(self, module: ModuleType) -> None:
        _stamps.setdefault(_root_of(self.name), {})[Path(self.path)] = stamp_of(Path(self.path))
        vars(module)["__builtins__"] = vars(builtins) | {"__import__": partial(_import_for, module)}
        super().exec_module(module)


def _import_for(
    importer: ModuleType,
    name: str,
    globals: Any = None,
    locals: Any = None,
    fromlist: Any = (),
    level: int = 0,
) -> ModuleType:
    """The `import` statement in one of a team's files."""
    top = name.partition(".")[0]
    package = _package_holding(top, importer) if level == 0 else None
    if package is None:
        module = builtins.__import__(name, globals, locals, fromlist, level)
        return _importlib_for(importer) if module is importlib else module
    module = builtins.__import__(f"{package}.{name}", globals, locals, fromlist)
    if fromlist == []:  # C code such as pickle's, which goes on to look in `sys.modules`.
        builtins.__import__(name)
    return module if fromlist else sys.modules[f"{package}.{top}"]


def _importlib_for(importer: ModuleType) -> ModuleType:
    """`importlib`, with an `import_module` that agrees with the file's `import` statement."""

    def import_module(name: str, package: str | None = None) -> ModuleType:
        top = ((package or "") if name.startswith(".") else name).partition(".")[0]
        if top and (home := _package_holding(top, importer)):
            name, package = (name, f"{home}.{package}") if name.startswith(".") else (f"{home}.{name}", None)
        return importlib.import_module(name, package)

    view = ModuleType("importlib")
    vars(view).update(vars(importlib), import_module=import_module, __getattr__=partial(getattr, importlib))
    return view


def _package_holding(name: str, importer: ModuleType) -> str | None:
    """The importer's own package, or its root, if `name` is one of the files or folders there."""
    if name in sys.stdlib_module_names:
        return None
    own = importer.__package__ or ""
    for package in dict.fromkeys([own, _root_of(own)]):
        spec = PathFinder.find_spec(name, getattr(sys.modules.get(package), "__path__", []))
        if spec is None or spec.origin == importer.__file__:
            continue
        if spec.origin is None:  # A plain folder gives way to an installed package, as on sys.path.
            return None if _is_installed(name) else package
        return None if _imported_by_the_program(name, Path(spec.origin)) else package
    return None


def _is_installed(name: str) -> bool:
    finders = (finder for finder in sys.meta_path if finder not in (_Finder, _AliasLoader))
    return name not in _aliases and (name in sys.modules or any(f.find_spec(name, None) for f in finders))


class _AliasLoader:
    """The last resort, for a library that imports one of a team's files by name, as `pickle.load` does.

    It serves only code that one of the team's own files has called.
    """

    def __init__(self, package: str) -> None:
        self._package = package

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        frame = inspect.currentframe() if path is None else None
        while frame and not str(frame.f_globals.get("__name__")).startswith(_PREFIX):
            frame = frame.f_back
        caller = sys.modules.get(frame.f_globals["__name__"]) if frame else None
        package = _package_holding(name, caller) if caller else None
        return cls.spec(name, package) if package else None

    @classmethod
    def spec(cls, name: str, package: str) -> ModuleSpec:
        return ModuleSpec(name, cls(package))  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        name = module.__name__
        sys.modules[name] = importlib.import_module(f"{self._package}.{name}")
        _aliases[name.partition(".")[0]] = self._package


sys.meta_path.insert(0, _Finder)
sys.meta_path.append(_AliasLoader)
