"""Reading what users type: sizes, durations, shards and lists of cases to leave out."""

import os
import re

from mpharness.spec.errors import UsageError

MAX_FILE = 16 << 20


def parse_size(text: str) -> int:
    """Return the number in `4096`, `64K`, `1.5G` or `128MiB`. Units are powers of 1,024, as in nccl-tests."""
    match = re.fullmatch(r"(\d{1,18})(\.\d{1,9})?\s*(?:([kmgt])i?)?b?", text.strip().lower(), re.ASCII)
    if not match or (match[2] and not match[3]):
        raise UsageError(f"{text!r} is not a size. Write a whole number, or one with K, M or G, as in 128M")
    unit: int = 1024 ** " kmgt".index(match[3] or " ")
    return int(match[1]) * unit + int(float(match[2] or 0) * unit)


def parse_duration(text: str) -> float:
    """Return the seconds in `90`, `90s`, `10m`, `1.5h` or `2d`."""
    match = re.fullmatch(r"(\d{1,9}(?:\.\d*)?|\.\d+)\s*([smhd]?)", text.strip().lower(), re.ASCII)
    if not match or not float(match[1]):
        raise UsageError(f"{text!r} is not a duration above zero. Write one like 30s, 10m or 2h")
    return float(match[1]) * {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}[match[2]]


def parse_shard(text: str) -> tuple[int, int]:
    """Return K and N from `K/N`."""
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text, re.ASCII)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise UsageError(f"{text!r} is not a shard. Write K/N, with K from 1 to N, as in 2/4")
    return int(match[1]), int(match[2])


def read_text(path: str | os.PathLike[str], what: str) -> str:
    """Return the text of a user's file, or raise a UsageError that calls it `what`."""
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE + 1)
    except OSError as error:
        raise UsageError(f"cannot read the {what} {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise UsageError(f"the {what} {path} is not UTF-8 text. Save it as UTF-8")
    if len(text) > MAX_FILE:
        raise UsageError(f"the {what} {path} is larger than {MAX_FILE >> 20} MiB")
    return text


def read_disabled(path: str | os.PathLike[str], what: str = "disable list") -> tuple[tuple[str, str], ...]:
    """Return the shell patterns in a disable list, one a line, each with the reason that follows its `#`."""
    entries = []
    for number, line in enumerate(read_text(path, what).splitlines(), 1):
        pattern, _, reason = (" ".join(part.split()) for part in line.partition("#"))
        if len(pattern.split()) > 1:
            raise UsageError(f"{path}, line {number}: a pattern has no spaces. Put # before a reason")
        if not pattern.isprintable():
            raise UsageError(
                f"{path}, line {number}: {pattern[:80]!a} holds invisible characters. Remove them"
            )
        if pattern:
            entries.append((pattern, reason or f"matches {pattern}"))
    return tuple(entries)


def unquoted(text: str) -> str:
    """Return a text with the `%XX` escapes of a URL decoded."""
    from urllib.parse import unquote  # Few runs need it, and every command would wait for this.

    return unquote(text)
