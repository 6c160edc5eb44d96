"""Lets a path be passed under either of two keywords."""

import os

FilePath = str | os.PathLike[str]


def either(name: str, original: FilePath | None, path: FilePath | None) -> FilePath:
    """The path that was given as the parameter `name`, or as `path`."""
    given = [each for each in (original, path) if each is not None]
    if len(given) != 1:
        raise TypeError(f"Give `{name}`, once.")
    return given[0]
