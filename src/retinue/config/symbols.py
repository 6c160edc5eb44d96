"""Checks that `file.py:name` exists, without running the file."""

import ast
import inspect
import sys
import warnings
from collections.abc import Iterator
from functools import lru_cache
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from retinue.config.faults import shown, suggest
from retinue.config.files import absolute, missing
from retinue.errors import InputError

_DEFINES_ANYTHING = {"*", "__getattr__"}
_PLAIN_HINTS = {"", "str", "int", "float", "bool", "list", "dict"}


def locate(code: str, folder: Path) -> str:
    """The same reference in a form that holds from any directory. Raises if it names nothing."""
    source, _, name = (part.strip() for part in code.rpartition(":"))
    if not source or not all(part.isidentifier() for part in name.split(".")):
        raise InputError(f"'{code}' names no Python object. Write FILE.py:NAME, such as tools.py:add.")
    if not source.endswith(".py"):
        beside = f"{source.replace('.', '/')}.py"
        if not _is_file(absolute(beside, folder)):
            _check_module(source)
            return f"{source}:{name}"
        source = beside
    path = absolute(source, folder)
    if not _is_file(path):
        raise InputError(missing("file", path))
    _check_name(path, name.partition(".")[0])
    return f"{path}:{name}"


def is_async(code: Any) -> bool | None:
    """Whether a function is `async def`. None if only running its file could tell."""
    if inspect.isfunction(code):
        return inspect.iscoroutinefunction(code) or (None if code.__name__ == "<lambda>" else False)
    definition = _plain_definition(code)
    return isinstance(definition, ast.AsyncFunctionDef) if definition else None


def keywords_of(code: Any) -> dict[str, bool] | None:
    """A tool's arguments, and whether each is required. None if only running its file could tell."""
    definition = _plain_definition(code)
    if definition is None or definition.args.kwarg:
        return None
    arguments, found = definition.args, {}
    positional = [*arguments.posonlyargs, *arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + arguments.defaults
    for each, default in zip(
        positional + arguments.kwonlyargs, defaults + arguments.kw_defaults, strict=True
    ):
        hint = ast.unparse(each.annotation) if each.annotation else ""
        if "alias" in hint or (default and "alias" in ast.unparse(default)):
            return None
        if "Context" not in hint and each.arg != "context_variables":
            # A type of the user's own may be an alias that stands for the context, or holds a default.
            found[each.arg] = default is None and hint.partition("[")[0] in _PLAIN_HINTS
    return found


def _plain_definition(code: Any) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
    """The function that `file.py:name` stands for, if it is defined once and has no decorator."""
    file, _, name = code.rpartition(":") if isinstance(code, str) else ("", "", "")
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(Path(file).read_bytes())
    except (OSError, SyntaxError, ValueError):
        return None
    match [statement for statement in module.body if name in _bound_names(statement)]:
        case [ast.FunctionDef(decorator_list=[]) | ast.AsyncFunctionDef(decorator_list=[]) as definition]:
            return definition
    return None


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()
    except OSError:
        return False


def _check_module(module: str) -> None:
    # find_spec on a dotted name would import, and so run, the packages above it.
    top, *rest = module.split(".")
    if module in sys.modules:
        return
    spec = find_spec(top) if top.isidentifier() and top != "__main__" else None
    for part in rest:
        if spec and spec.submodule_search_locations:
            spec = PathFinder.find_spec(part, list(spec.submodule_search_locations))
    if spec is None:
        raise InputError(f"There is no module '{module}'. Install it, or name a file as FILE.py:NAME.")


def _check_name(path: Path, name: str) -> None:
    try:
        defined = _names_in(path.read_bytes())
    except SyntaxError as error:
        raise InputError(f"{shown(path)}:{error.lineno or 1} is not valid Python: {error.msg}.") from None
    except (OSError, ValueError, RecursionError, MemoryError) as error:
        raise InputError(f"{shown(path)} cannot be read as Python: {error}.") from None
    if name not in defined and not _DEFINES_ANYTHING & defined.keys():
        remedy = suggest(name, defined, "Or define it there." if defined else "Define it there.")
        raise InputError(f"{shown(path)} does not define '{name}'. {remedy}")


@lru_cache(maxsize=32)
def _names_in(source: bytes) -> dict[str, None]:
    with warnings.catch_warnings(action="ignore"):
        return dict.fromkeys(_bound_names(ast.parse(source)))


def _bound_names(node: ast.AST) -> Iterator[str]:
    """What a module's top level binds, inside `if` and `try` too."""
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            yield node.name
        case ast.alias():
            yield node.asname or node.name.partition(".")[0]
        case ast.Name(ctx=ast.Store()):
            yield node.id
        case ast.Name(id="globals" | "exec"):
            yield "*"
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _bound_names(child)
