"""Looks through partials, decorators, methods and objects for a callable's signature, docstring and types."""

import inspect
import sys
from collections.abc import Callable
from functools import cached_property, partial
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import BaseModel

from retinue.tools.base import Context

if sys.version_info >= (3, 14):
    from annotationlib import Format

    _inspect_signature = partial(inspect.signature, annotation_format=Format.FORWARDREF)
else:
    _inspect_signature = inspect.signature


class CallableInfo:
    """What can be learnt of a callable without calling it. Raises `ValueError` if it has no signature."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._layers = _layers(function)
        self.bound = {key for layer in self._layers if isinstance(layer, partial) for key in layer.keywords}
        """The keywords that a partial has fixed."""
        self.is_decorated = any(hasattr(layer, "__wrapped__") for layer in self._layers)

    @cached_property
    def parameters(self) -> list[inspect.Parameter]:
        """Those that are left to the caller."""
        given = _signature(self._layers[0]).parameters
        return [parameter for name, parameter in given.items() if name not in self.bound]

    @property
    def is_called_by_position(self) -> bool:
        """Whether a decorator needs the arguments so, as `singledispatch` and a `wrapper(*args)` do."""
        wrappers = (
            each for each in self._layers if inspect.isfunction(each) and hasattr(each, "__wrapped__")
        )
        variadic = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
        return any(
            hasattr(each, "dispatch") or each.__code__.co_flags & variadic == inspect.CO_VARARGS
            for each in wrappers
        )

    @property
    def docstring(self) -> str:
        """That of the outermost layer that has one. An object's and its `__call__`'s are joined."""
        texts = []
        for layer in self._layers:
            is_function = inspect.isroutine(layer) or isinstance(layer, partial)
            text = inspect.getdoc(layer) if inspect.isroutine(layer) else layer.__doc__
            if isinstance(text, str) and inspect.cleandoc(text) not in _STOCK_DOCSTRINGS:
                texts.append(inspect.cleandoc(text))
                if is_function or hasattr(layer, "__wrapped__"):
                    break
        return "\n\n".join(texts)

    def resolve(self, annotation: Any) -> tuple[Any, list[str]]:
        """The type that an annotation stands for, and the names in it that are not defined at run time."""
        holder = SimpleNamespace(__annotations__={"hint": annotation})
        module = getattr(self._layers[-1], "__globals__", {})
        names: dict[str, Any] = {}
        undefined: list[str] = []
        while True:
            try:
                return get_type_hints(holder, module, names, include_extras=True)["hint"], undefined
            except NameError as error:
                if not error.name or error.name in names:
                    raise
                names[error.name] = self._nearby_names.get(error.name, _Undefined)
                if names[error.name] is _Undefined:
                    undefined.append(error.name)

    @cached_property
    def _nearby_names(self) -> dict[str, Any]:
        """What a postponed annotation may mean besides its module's names, such as a local class."""
        names: dict[str, Any] = {
            "Context": Context,
            "retinue": sys.modules["retinue"],
        }  # imported under TYPE_CHECKING
        for layer in self._layers:  # A generated `__init__` may not have its class's globals.
            if isinstance(layer, type) and layer.__module__ in sys.modules:
                names |= vars(sys.modules[layer.__module__])
        inner = self._layers[-1]
        scope = getattr(inner, "__qualname__", "").rpartition(".<locals>.")[0]
        frame = inspect.currentframe()
        while frame and (frame.f_code.co_qualname != scope or frame.f_globals is not inner.__globals__):
            frame = frame.f_back
        names |= frame.f_locals if frame else {}
        if inspect.isfunction(inner):
            names |= inspect.getclosurevars(inner).nonlocals
        for layer in self._layers:
            owner = getattr(layer, "__self__", layer)
            for base in reversed((owner if isinstance(owner, type) else type(owner)).__mro__):
                names |= {name: value for name, value in vars(base).items() if isinstance(value, type)}
        return names | {variable.__name__: variable for variable in getattr(inner, "__type_params__", ())}


def is_context(hint: Any) -> bool:
    """Whether a parameter asks for the run's context: `Context`, `Context[Deps]`, `Context | None`."""
    origin = get_origin(hint)
    if origin is Annotated:
        return is_context(get_args(hint)[0])
    if origin in (Union, UnionType):
        return any(map(is_context, get_args(hint)))
    if hasattr(origin or hint, "__value__"):  # type Alias = Context[Deps]
        return is_context((origin or hint).__value__)
    return isinstance(origin or hint, type) and issubclass(origin or hint, Context)


_STOCK_DOCSTRINGS = {
    inspect.getdoc(stock) for stock in (partial, object.__init__, type.__call__, BaseModel.__init__)
}


def _layers(function: Any) -> list[Any]:
    """The callable and all that it wraps, down to the function that has the annotations."""
    if isinstance(function, partial):
        inner = function.func
    elif inspect.ismethod(function):
        inner = function.__func__
    elif isinstance(function, type):
        inner = inspect.getattr_static(function, "__init__")
    elif hasattr(function, "__wrapped__"):
        inner = function.__wrapped__
    elif inspect.isroutine(function):
        return [function]
    else:
        inner = type(function).__call__
    return [function, *_layers(inner)]


def _signature(function: Callable[..., Any]) -> inspect.Signature:
    # `inspect` forgets what a partial has bound once `functools.wraps` has given it a name.
    inner = inspect.unwrap(function, stop=lambda f: isinstance(f, partial) or hasattr(f, "__signature__"))
    if not isinstance(inner, partial):
        return _inspect_signature(function)

    def stand_in() -> None: ...

    vars(stand_in)["__signature__"] = _signature(inner.func)
    return inspect.signature(partial(stand_in, *inner.args, **inner.keywords))


class _AnyUse(type):
    def __getitem__(cls, _: object) -> type:
        return cls

    def __getattr__(cls, name: str) -> type:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls


class _Undefined(metaclass=_AnyUse):
    """Stands in for a name that only a type checker sees, so that the rest of an annotation can be read."""
