"""The journal's format: JSON Lines. A header with the version, then one record a line.

Within a version, records and fields are only added, and a reader passes over those that it does not know.
"""

import json
import os
from collections.abc import Callable, Iterator
from dataclasses import is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from mpharness.spec.errors import UsageError
from mpharness.spec.records import Cases, Record

FORMAT = 1
HEADER = json.dumps({"journal": "mpharness", "format": FORMAT})
MAX_LINE = 256 << 20

_NAMES = {kind: kind.__name__.lower() for kind in get_args(Record)}
_KINDS = {name: kind for kind, name in _NAMES.items()}


class _UnknownRecord(ValueError):
    pass


def _plain(value: Any) -> Any:
    """A nested record as its fields, and a NumPy scalar as Python's."""
    return vars(value) if is_dataclass(value) else value.item()


_dump = json.JSONEncoder(allow_nan=False, default=_plain).encode


def to_json(value: Any) -> str:
    """Strict JSON on one line. It has no NaN or infinity, so those become the strings that `float` reads."""
    try:
        return _dump(value)
    except ValueError:
        return _dump(json.loads(json.dumps(value, default=_plain), parse_constant=str))


def encode(record: Record) -> str:
    """One line, without its newline."""
    return to_json({"record": _NAMES[type(record)], **vars(record)})


def decode(line: str | bytes) -> Record:
    """Raises `ValueError` for a line that is no record."""
    try:
        fields = json.loads(line)
        if fields["record"] not in _KINDS:
            raise _UnknownRecord(f"unknown record {fields['record']!r}")
        record: Record = _reader(_KINDS[fields["record"]])(fields)
    except (TypeError, KeyError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"not a record: {error}") from None
    return record


@cache
def _reader(hint: Any) -> Callable[[Any], Any]:
    """What turns parsed JSON into a value of this type, and raises `TypeError` if it is of another."""
    origin, args = get_origin(hint), get_args(hint)
    if is_dataclass(hint) and isinstance(hint, type):
        fields = {name: _reader(kind) for name, kind in get_type_hints(hint).items()}
        return lambda data: hint(**{name: fields[name](v) for name, v in data.items() if name in fields})
    if origin is dict:
        entry = _reader(args[1])
        return lambda data: {key: entry(value) for key, value in data.items()}
    if origin is tuple and args[-1] is ...:
        each, exact = _reader(args[0]), {args[0]}
        return lambda data: tuple(data if set(map(type, _only(data, list))) <= exact else map(each, data))
    if origin is tuple:
        readers = [_reader(arg) for arg in args]
        return lambda data: tuple([reader(value) for reader, value in zip(readers, data, strict=True)])
    if origin in (Union, UnionType) and len(args) == 2 and args[1] is NoneType:
        present = _reader(args[0])
        return lambda data: None if data is None else present(data)
    if origin in (Union, UnionType):
        return lambda data: _only(data, *args)
    if origin is Literal:
        return dict(zip(args, args, strict=True)).__getitem__
    if hint is float:
        return float
    return lambda data: _only(data, hint)


def _only(value: Any, *kinds: type) -> Any:
    if not isinstance(value, kinds):
        raise TypeError(f"{value!r:.40} is no {kinds[0].__name__}")
    return value


def read(path: str | os.PathLike[str]) -> Iterator[Record]:
    """The records, as a stream. A last line that was cut off is left out."""
    return _read(path, ())


def read_batches(path: str | os.PathLike[str]) -> Iterator[Cases]:
    """The outcomes alone. Findings, which can be as many as the cases, are not even parsed."""
    return (record for record in _read(path, (b'{"record": "finding"',)) if isinstance(record, Cases))


def _read(path: str | os.PathLike[str], unwanted: tuple[bytes, ...]) -> Iterator[Record]:
    try:
        with open(path, "rb") as file:
            _check_header(file.readline(4096), path)
            damaged = None
            for number, line in enumerate(iter(lambda: file.readline(MAX_LINE), b""), 2):
                if line.isspace() or line.startswith(unwanted):
                    continue
                if damaged:
                    raise UsageError(damaged)
                try:
                    yield decode(line)
                except _UnknownRecord:
                    continue
                except ValueError as error:
                    damaged = f"the journal {path} is damaged at line {number} ({error}). Remove that line"
                    if _is_whole(line):
                        raise UsageError(damaged) from None
    except OSError as error:
        raise UsageError(f"cannot read the journal {path}: {error.strerror}") from None


def _is_whole(line: bytes) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True


def _check_header(line: bytes, path: str | os.PathLike[str]) -> None:
    header = json.loads(line) if _is_whole(line) else None
    version = header.get("format") if isinstance(header, dict) and "journal" in header else None
    if not isinstance(version, int):
        raise UsageError(f"{path} is not an mpharness journal. A run writes one with --journal FILE")
    if version > FORMAT:
        raise UsageError(
            f"the journal {path} has format {version}, and this mpharness reads up to {FORMAT}. "
            "Upgrade mpharness"
        )
