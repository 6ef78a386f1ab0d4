"""The journal's format, which is JSON Lines: a header with the version, then one record a line.

Within a version, records and fields are only added, and a reader passes over those that it does not know.
msgspec turns records into plain values and back. The text is left to `json`, since msgspec would write NaN as
null and cannot write a file name that is not UTF-8.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any, get_args

import msgspec

from mpharness.spec.errors import UsageError
from mpharness.spec.findings import Finding
from mpharness.spec.records import End, Record, Start

FORMAT = 1
HEADER = json.dumps({"journal": "mpharness", "format": FORMAT})
MAX_LINE = 256 << 20

_NAMES = {kind: kind.__name__.lower() for kind in get_args(Record)}
_KINDS = {name: kind for kind, name in _NAMES.items()}
_LINE_START = re.compile(rb'(?=\{"(?:journal|record)": )')
"""This cannot occur within a string, where the quotes would be escaped."""
CUT_OFF = End(verdict="interrupted", seconds=0.0, cut_off=True)

_dump = json.JSONEncoder(allow_nan=False).encode


def _plain(value: Any) -> Any:
    """Return a value with its records as dicts, and its NumPy scalars as Python's."""
    return msgspec.to_builtins(value, enc_hook=lambda numpy_scalar: numpy_scalar.item())


def to_json(value: Any) -> str:
    """Return strict JSON on one line. That has no NaN or infinity, so those become strings."""
    return _strict_json(_plain(value))


def _strict_json(plain: Any) -> str:
    try:
        return _dump(plain)
    except ValueError:
        return _dump(json.loads(json.dumps(plain), parse_constant=str))


def encode(record: Record) -> str:
    """Return a record as one line, without its newline."""
    return _strict_json({"record": _NAMES[type(record)], **_plain(record)})


def decode(line: str | bytes) -> Record:
    """Return the record on a line, or raise `ValueError`."""
    record = _record_of(_parse(line))
    if record is None:
        raise ValueError("unknown record")
    return record


def _parse(line: str | bytes) -> Any:
    try:
        return json.loads(line)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _record_of(fields: Any) -> Record | None:
    """Return the record that parsed JSON stands for, or `None` if a later release has added its kind."""
    if not isinstance(fields, dict) or not isinstance(fields.get("record"), str):
        raise ValueError("not a record")
    if fields["record"] not in _KINDS:
        return None
    try:
        # Only the lax mode reads "NaN" and "Infinity" as floats.
        record: Record = msgspec.convert(fields, _KINDS[fields["record"]], strict=False)
    except msgspec.ValidationError as error:
        raise ValueError(f"not a record: {error}") from None
    # msgspec leaves a dataclass's defaults to the class, where `vars` would miss them.
    return replace(record) if isinstance(record, Finding) else record


def read(path: str | os.PathLike[str]) -> Iterator[Record]:
    """Yield the records that a journal holds. A last line that was cut off is left out."""
    return (record for record in read_runs(path) if record is not CUT_OFF)


def read_runs(path: str | os.PathLike[str]) -> Iterator[Record]:
    """Yield the records of a journal, or of several that were joined, with an `End` after every run.

    A run that has no end of its own gets one that is marked `cut_off`.
    """
    try:
        with open(path, "rb") as file:
            first_lines = enumerate(iter(lambda: file.readline(4096), b""), 1)
            number, header = next((each for each in first_lines if not each[1].isspace()), (1, b""))
            _check_header(header, path)
            yield from _runs(enumerate(iter(lambda: file.readline(MAX_LINE), b""), number + 1), path)
    except OSError as error:
        raise UsageError(f"cannot read the journal {path}: {error.strerror}") from None


def _runs(lines: Iterable[tuple[int, bytes]], path: str | os.PathLike[str]) -> Iterator[Record]:
    under_way, started = True, False
    broken: UsageError | None = None
    """The complaint about a line that is no JSON. It stands unless that was the last line of its run."""
    for number, fields, glued in _values(lines):
        header = isinstance(fields, dict) and "journal" in fields and "record" not in fields
        if broken and not (header or glued or _begins_a_run(fields)):
            raise broken
        if header:
            _check_format(fields, path)
        if header or broken or (started and _begins_a_run(fields)):
            if under_way:
                yield CUT_OFF
            started = False
        under_way, broken = True, None
        if isinstance(fields, ValueError):
            broken = _damage(path, number, fields)
        elif not header:
            try:
                record = _record_of(fields)
            except ValueError as error:
                raise _damage(path, number, error) from None
            if isinstance(record, End):
                under_way = started = False
            elif isinstance(record, Start):
                started = True
            if record:
                yield record
    if under_way:
        yield CUT_OFF


def _values(lines: Iterable[tuple[int, bytes]]) -> Iterator[tuple[int, Any, bool]]:
    """Yield each line's number, its parsed JSON or a `ValueError`, and whether it began in mid-line.

    `cat` puts the first line of a journal right behind the last of one that was cut off.
    """
    for number, line in lines:
        if line.isspace():
            continue
        try:
            yield number, _parse(line), False
        except ValueError:
            for index, piece in enumerate(filter(None, _LINE_START.split(line))):
                try:
                    yield number, _parse(piece), index > 0
                except ValueError as error:
                    yield number, error, index > 0


def _begins_a_run(fields: Any) -> bool:
    return isinstance(fields, dict) and fields.get("record") == "start" and fields.get("part") == 1


def _damage(path: str | os.PathLike[str], number: int, error: ValueError) -> UsageError:
    return UsageError(f"the journal {path} is damaged at line {number} ({error}). Remove that line")


def _check_header(line: bytes, path: str | os.PathLike[str]) -> None:
    try:
        header = _parse(line)
    except ValueError:
        header = None
    _check_format(header if isinstance(header, dict) and "journal" in header else {}, path)


def _check_format(header: dict[str, Any], path: str | os.PathLike[str]) -> None:
    version = header.get("format")
    if not isinstance(version, int):
        raise UsageError(f"{path} is not an mpharness journal. A run writes one with --journal FILE")
    if version > FORMAT:
        raise UsageError(
            f"the journal {path} has format {version}, and this mpharness reads up to {FORMAT}. "
            "Upgrade mpharness"
        )
