"""Refuses an output that would overwrite an input or another output."""

import os
from collections.abc import Iterable

from mpharness.spec.errors import UsageError
from mpharness.spec.outputs import Outputs

NamedFile = tuple[str, str | os.PathLike[str]]
"""What a file is to the user, such as the option that names it, and its path."""


def refuse_overwriting(outputs: Iterable[NamedFile], inputs: Iterable[NamedFile] = ()) -> None:
    """Raise `UsageError` if an output is an input or another output, under any name or through any link."""
    read = {_identity(path): (role, path) for role, path in inputs if os.path.isfile(path)}
    written: dict[object, str] = {}
    for option, path in outputs:
        identity = _identity(path)
        if identity in read:
            role, source = read[identity]
            raise UsageError(f"{option} would overwrite {source}, which is {role}. Name another file")
        if identity in written and identity != _identity(os.devnull):
            raise UsageError(f"{written[identity]} and {option} both name {path}. Give each its own")
        written[identity] = option


def _identity(path: str | os.PathLike[str]) -> object:
    """Return a value that is equal for all the names of one file, whether or not it exists yet."""
    try:
        status = os.stat(path)
    except OSError:
        return os.path.realpath(path)
    except ValueError:
        return path
    return status.st_dev, status.st_ino


def named_outputs(outputs: Outputs) -> list[NamedFile]:
    """Return the files that are to be written, each with its option."""
    return [(f"--{name}", path) for name, path in outputs.paths.items() if path]
