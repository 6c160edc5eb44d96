"""Finds model providers, tool sources and scorers by name: Retinue's own, and those of installed packages."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pkgutil import resolve_name
from typing import Any

from pydantic import PydanticSchemaGenerationError, TypeAdapter, ValidationError

from retinue.config.faults import suggest
from retinue.errors import InputError, RetinueError


@dataclass(frozen=True)
class Group:
    """One kind of plug-in. Nothing is imported until a team uses it."""

    name: str
    """The entry point group under which packages register theirs."""
    noun: str
    built_in: Mapping[str, str]
    """In the form of entry points. They come first, so that no package can take their place."""

    def names(self) -> list[str]:
        return list(dict.fromkeys([*self.built_in, *sorted(point.name for point in self._installed())]))

    def find(self, name: str) -> str:
        """Where the plug-in is, as `module:object`. Raises `InputError` unless exactly one has this name."""
        if name in self.built_in:
            return self.built_in[name]
        points = [point for point in self._installed() if point.name == name]
        if not points:
            installed = sorted({point.name for point in self._installed()})
            remedy = suggest(name, installed, "For a new one, install the package that provides it.")
            raise InputError(f"There is no {self.noun} '{name[:200]}'. {remedy}")
        if len({point.value for point in points}) > 1:
            packages = " and ".join(sorted(point.dist.name for point in points))
            raise InputError(f"The packages {packages} each provide the {self.noun} '{name}'. Uninstall one.")
        return f"{points[0].module}:{points[0].attr or ''}"

    def checked(self, name: str) -> str:
        """For a validator of the team file: raises `ValueError` if the plug-in cannot be found."""
        try:
            self.find(name)
        except InputError as error:
            raise ValueError(str(error)) from None
        return name

    def load(self, name: str) -> Callable[..., Any]:
        place = self.find(name)
        try:
            plugin: Callable[..., Any] = resolve_name(place)
        except RetinueError:
            raise
        except Exception as error:
            raise InputError(
                f"Importing the {self.noun} '{name}' from {place} failed with {type(error).__name__}: "
                f"{error}. Repair or reinstall its package."
            ) from None
        return plugin

    def make(self, name: str, settings: Any, options: Mapping[str, Any]) -> Any:
        """Call the plug-in with its settings, and with `options` as keywords that its type hints check."""
        factory = self.load(name)
        try:
            options = _converted(options, factory)
        except ValueError as fault:
            raise InputError(f"The `options` of the {self.noun} '{name}' do not fit: {fault}.") from None
        try:
            return factory(settings, **options)
        except RetinueError:
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {error}"
            raise InputError(f"The {self.noun} '{name}' failed with {cause}") from error

    def _installed(self) -> list[Any]:
        from importlib.metadata import entry_points  # It is slow, and most teams name no plug-in.

        return list(entry_points(group=self.name))


def _converted(options: Mapping[str, Any], factory: Callable[..., Any]) -> dict[str, Any]:
    signature = inspect.signature(factory)
    with suppress(NameError):  # Hints that only a type checker can read convert nothing.
        signature = inspect.signature(factory, eval_str=True)
    try:
        signature.bind(None, **options)
    except TypeError as error:
        raise ValueError(f"{error}. It takes {', '.join(list(signature.parameters)[1:]) or 'none'}") from None
    converted = dict(options)
    for key in options.keys() & signature.parameters.keys():
        hint = signature.parameters[key].annotation
        try:
            if hint is not signature.empty and not isinstance(hint, str):
                converted[key] = TypeAdapter(hint).validate_python(options[key])
        except ValidationError as error:
            raise ValueError(f"{key}: {error.errors()[0]['msg']}") from None
        except PydanticSchemaGenerationError:  # a live object, given from Python
            continue
    return converted


MODEL_PROVIDERS = Group(
    "retinue.models",
    "model provider",
    {"http": "retinue.models.wire:WireModel", "embedded": "retinue.models.embedded:open_embedded"},
)
TOOL_SOURCES = Group(
    "retinue.tool_sources",
    "tool source",
    {name: f"retinue.tools.sources.opening:open_{name}" for name in ("registry", "mcp", "openapi")},
)
SCORERS = Group(
    "retinue.scorers",
    "scorer",
    {
        name: f"retinue.experiments.scorers:{name}"
        for name in ("contains", "exact", "regex", "final_agent", "tool_called")
    },
)
