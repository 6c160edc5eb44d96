"""The program inside a worker. Its text is passed to a bare interpreter, so it imports no Retinue.

It reads one line of JSON that sets it up, and then answers each further line with one of its own.
"""

import json
import os
import sys

TYPE_CHECKING = False  # Importing typing would slow every worker's start.
if TYPE_CHECKING:
    from typing import Any

MAX_PROCESSES = 256
MAX_FILE_BYTES = 2**30


def serve() -> None:
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    # What the tool prints or reads must not mix with the protocol.
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):
        os.dup2(nowhere, stream)
    setup = json.loads(requests.readline())
    prepare(setup)
    function = None
    for line in requests:
        try:
            function = function or define(setup)
            reply = json.dumps({"value": call(function, **json.loads(line))}, default=plain)
        except MemoryError:
            reply = json.dumps({"error": f"It ran out of its {setup['memory_mb']} MB of memory."})
        except BaseException as error:
            reply = json.dumps({"error": f"{type(error).__name__}: {error}"})
        replies.write(reply.encode() + b"\n")
        replies.flush()


def prepare(setup: "dict[str, Any]") -> None:
    sys.path += setup["packages"]
    os.environ.clear()
    os.environ.update(setup["variables"])
    if sys.platform != "linux":
        return
    import resource

    limits = {
        resource.RLIMIT_AS: setup["memory_mb"] * 2**20,
        resource.RLIMIT_FSIZE: MAX_FILE_BYTES,
        resource.RLIMIT_CORE: 0,
    }
    if setup["confined"]:  # Outside its own namespace, this would count all of the user's processes.
        limits[resource.RLIMIT_NPROC] = MAX_PROCESSES
    for kind, wanted in limits.items():
        _, ceiling = resource.getrlimit(kind)
        limit = wanted if ceiling == resource.RLIM_INFINITY else min(wanted, ceiling)
        resource.setrlimit(kind, (limit, limit))


def define(setup: "dict[str, Any]") -> "Any":
    module = sys.modules["registry_tool"] = type(sys)("registry_tool")
    module.__file__ = setup["path"]
    exec(compile(bytes.fromhex(setup["code"]), setup["path"], "exec"), vars(module))
    return getattr(module, setup["function"])


def call(
    function: "Any", positional: "list[Any]", named: "dict[str, Any]", defaults: "dict[str, Any]"
) -> "Any":
    if positional:
        import inspect

        given = inspect.signature(function).bind_partial(*positional).arguments
        defaults = {name: value for name, value in defaults.items() if name not in given}
    value = function(*positional, **(defaults | named))
    if hasattr(value, "__await__") or hasattr(value, "__anext__"):
        import asyncio

        return asyncio.run(awaited(value))
    return value


async def awaited(value: "Any") -> "Any":
    value = await value if hasattr(value, "__await__") else value
    return [item async for item in value] if hasattr(value, "__anext__") else value


def plain(value: "Any") -> "Any":
    """The data of a value that is not JSON: all of it or an error, and never a print of it."""
    if hasattr(value, "__dataclass_fields__"):
        return {name: getattr(value, name) for name in value.__dataclass_fields__}
    if hasattr(value, "model_dump"):
        return value.model_dump()
    if hasattr(value, "iloc"):  # pandas
        is_labelled = list(value.index) != list(range(len(value))) or any(value.index.names)
        table = value.reset_index() if is_labelled else value
        return table.to_dict("records") if table.ndim == 2 else table.tolist()
    for converter in ("to_dicts", "to_pylist", "tolist", "_asdict", "to_dict"):
        if hasattr(value, converter):
            return getattr(value, converter)()
    if isinstance(value, bytes):
        return value.decode()
    if hasattr(value, "keys") and hasattr(value, "__getitem__"):
        return dict(value)
    if hasattr(value, "__iter__") and "__str__" not in vars(type(value)):
        return list(value)
    if type(value).__str__ is object.__str__ or hasattr(value, "__len__"):  # type: ignore[comparison-overlap]
        raise TypeError(
            f"the result holds an object of the type {type(value).__name__}, which has no JSON form"
        )
    return str(value)


if __name__ == "__main__":
    serve()
