"""What the schema expects at each key, read from the models' annotations."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pydantic import BaseModel, BeforeValidator, RootModel

SECRET_NAME = re.compile(
    r"(?:^|[-_])(?:api_?key|key|secret|password|passwd|token|authorization|cookie|credentials?)$", re.I
)
SECRET_MAPPINGS = ("env", "headers")
CODE_REFERENCE = re.compile(r"(?:.+\.py|[\w.]+):\s*[\w.]+")


class IsCode:
    """Marks a field whose text is `file.py:name`, so that the loader can anchor and check it."""


class MayBeCode:
    """Marks text that is an expression, unless it has the form `file.py:name` or `module:name`."""


class MayBePath:
    """Marks text that is a name, or a path if such a file or folder lies beside the file that names it."""


@dataclass(slots=True)
class Shape:
    """The alternatives that one annotation allows. With none set, it allows anything."""

    models: list[type[BaseModel]] = field(default_factory=list)
    item: "Shape | None" = None
    """What a list here holds."""
    entry: "Shape | None" = None
    """What a mapping with free keys holds."""
    scalars: set[Any] = field(default_factory=set)
    is_code: bool = False
    may_be_code: bool = False
    may_be_path: bool = False
    is_secret: bool = False
    spell_out: Callable[..., Any] | None = None
    """Turns a short form, such as a tool's bare function, into the full one."""

    @property
    def is_free(self) -> bool:
        return not (self.models or self.item or self.entry or self.is_code or self.scalars - {Any, NoneType})

    @property
    def is_path(self) -> bool:
        return Path in self.scalars and str not in self.scalars

    def fields(self, keys: Iterable[str]) -> "dict[str, Shape]":
        """The fields of the model that fits a mapping with these keys best."""
        written = set(keys)
        return max(map(_fields, self.models), key=lambda known: len(written & known.keys()), default={})


ANYTHING = Shape()


def shape_of(annotation: Any, metadata: Iterable[Any] = (), is_secret: bool = False) -> Shape:
    shape = Shape(is_secret=is_secret)
    _allow(shape, annotation, metadata)
    return shape


def _allow(shape: Shape, annotation: Any, metadata: Iterable[Any] = ()) -> None:
    for mark in metadata:
        shape.is_code |= mark is IsCode or isinstance(mark, IsCode)
        shape.may_be_code |= mark is MayBeCode
        shape.may_be_path |= mark is MayBePath
        if isinstance(mark, BeforeValidator):
            shape.spell_out = mark.func
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        _allow(shape, arguments[0], arguments[1:])
    elif origin in (Union, UnionType):
        for alternative in arguments:
            _allow(shape, alternative)
    elif origin is Literal:
        shape.scalars.update(map(type, arguments))
    elif origin in (dict, Mapping):
        shape.entry = shape_of(arguments[1], is_secret=shape.is_secret)
    elif origin is tuple and ... not in arguments:
        shape.item = ANYTHING
    elif origin is not None and arguments:
        shape.item = shape_of(arguments[0], is_secret=shape.is_secret)
    elif isinstance(annotation, type) and issubclass(annotation, RootModel):
        _allow(shape, annotation.model_fields["root"].annotation)
    elif isinstance(annotation, type) and issubclass(annotation, BaseModel):
        shape.models.append(annotation)
    else:
        shape.scalars.add(annotation)


@cache
def _fields(model: type[BaseModel]) -> dict[str, Shape]:
    if any("ForwardRef" in repr(info.annotation) for info in model.model_fields.values()):
        model.model_rebuild()
    return {
        info.alias or name: shape_of(info.annotation, info.metadata, _holds_secrets(name, info.repr))
        for name, info in model.model_fields.items()
    }


def _holds_secrets(name: str, is_shown: bool) -> bool:
    # Only the password in an address is secret, and that is looked for in every address.
    hidden = not is_shown and not name.endswith("url")
    return hidden or name in SECRET_MAPPINGS or bool(SECRET_NAME.search(name))
