"""Keeps secrets out of whatever is reported.

Only the process that has a secret in its environment can recognise it. So a process passes its findings and
messages through `masked` before it sends them to another, and the reporter masks every record that it takes.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import fields, replace
from functools import lru_cache
from typing import Any, TypeVar, cast

from mpharness.spec.text import unquoted

T = TypeVar("T")

MASK = "***"
_SHORTEST = 6
"""Shorter values are settings such as `1` or `false`, and masking them everywhere would garble the text."""
_SHORTEST_PIECE = 8
"""A secret that was cut short is recognised by this many of its first or last characters."""

_SECRET_NAME = re.compile(
    r"TOKEN(?!IZ)|SECRET|PASSW|PASSPHRASE|(?<!BY)PASS(?![A-Z])|(?<!_P)KEY|CRED(?!IT)|AUTH(?!OR(?!I[SZ]))"
    r"|COOKIE|PRIVATE|JWT|BEARER|WEBHOOK|_PAT$|_PWD$|_PSK$",
    re.IGNORECASE,
)
_LOGIN_IN_TEXT = re.compile(r"(://|%3A//|%3A%2F%2F)(?:[^/\s]{1,500}(?=@(?!\w+=))|[^/\s@]{1,500}(?=%40))")
"""In a case id, `@NAME=` begins the next setting, and a URL's own `@` is written `%40`."""
_LOGIN_IN_VALUE = re.compile(r"(?:://|^(?![^/]*://))([^\s:/@]*:(?!\d+/)(\S+))@")
_ASSIGNED_NAME = re.compile(r"((?<=[?&@])\w++|\b[A-Z][A-Z0-9]*+(?:_\w++)?)=")
_ASSIGNED_VALUE = re.compile(r"'[^'\n]*'|[^\s@&'\"]+")
_FIELD_IN_VALUE = re.compile(
    r"""(?<![\w-])(?:(--[\w-]++) ++|([\w-]++)["']? *+[=:] *+)["']?(?:Bearer |Basic )?(?=([^\s"';&,]+))"""
)
"""A name and its value within a variable: in a query, a connection string, JSON or a command line."""
_SECRET_FIELD = re.compile(r"sig|pwd|.*(signature|password|secret|token)", re.IGNORECASE)
"""These hold a secret even if it is a plain word, which is not so for a `key`."""
_SCHEME = re.compile(r"\b(?:Bearer|Basic|Token) +(\S+)", re.IGNORECASE)
_LONE_LOGIN = re.compile(r"://([^\s:/@]{16,})@")
"""So long a user name with no password is a token."""
_PLAIN_SETTING = re.compile(r"\d{1,4}|true|false|yes|no|on|off", re.IGNORECASE)
_ORDINARY_WORD = re.compile(r"\W?[a-z]{1,12}\W?")
_CASE_ID = re.compile(r"(\w+(?:-\w+)*-(?:in|outof)place[^@\s]*)((?:@\S*)?)")
_FIXED_FIELDS = ("kind", "verdict", "status", "job")
"""These fields hold our own words, on which a reader of the record depends."""


@lru_cache(maxsize=256)
def is_secret(name: str) -> bool:
    """Return whether a variable is named like one that holds a secret."""
    return bool(_SECRET_NAME.search(name))


class Masker:
    """Replaces with `***` the values of variables that are named like secrets, and logins in URLs."""

    def __init__(self, *environments: Mapping[str, str], in_case_ids: bool = True) -> None:
        """Without `in_case_ids`, a case id stays as it is, so that it still names its case."""
        found = {
            spelling
            for environment in environments
            for name, value in environment.items()
            for secret in _secrets_in(name, value)
            if len(secret) >= _SHORTEST
            for spelling in _spellings(secret)
        }
        self._secrets = sorted(found, key=lambda secret: (-len(secret), secret))
        self._in_case_ids = in_case_ids

    def __call__(self, value: T) -> T:
        """Return a text, or any record, tuple, list, set or dict, with every string in it masked."""
        return cast(T, self._mask(value))

    def _mask(self, value: Any) -> Any:
        """Return the very same object if it holds no secret."""
        kind: Any = type(value)
        if value is None or kind in (int, bool, float):
            return value
        if isinstance(value, str):
            return self._mask_string(value)
        if isinstance(value, dict):
            return self._mask_dict(value)
        if isinstance(value, tuple | list | set | frozenset):
            return self._mask_collection(value)
        if hasattr(kind, "__struct_fields__"):  # msgspec is not imported, since the doctor must do without.
            changes = self._masked_fields(value, kind.__struct_fields__)
            return value.__replace__(**changes) if changes else value
        if hasattr(kind, "__dataclass_fields__"):
            changes = self._masked_fields(value, _init_fields(kind))
            return replace(value, **changes) if changes else value
        return value

    def _masked_fields(self, record: Any, names: Iterable[str]) -> dict[str, Any]:
        """Return the new values of those fields that hold a secret."""
        changes = {}
        for name in names:
            old = getattr(record, name)
            if name not in _FIXED_FIELDS and (new := self._mask(old)) is not old:
                changes[name] = new
        return changes

    def _mask_dict(self, entries: dict[Any, Any]) -> dict[Any, Any]:
        result: dict[Any, Any] = {}
        for key, value in entries.items():
            key, value = self._mask(key), self._mask(value)
            if key in result and isinstance(value, tuple | list):
                value = result[key] + value  # Two reasons for skipping differed only in a secret.
            result[key] = value
        return entries if result == entries else result

    def _mask_collection(self, items: Any) -> Any:
        kinds = set(map(type, items))
        if kinds <= {int, float}:
            return items
        if kinds == {str}:
            # One pass over all the ids of a batch is much quicker than one for each.
            joined = "\n".join(items)
            if self._mask_text(joined) == joined:
                return items
        result = [self._mask(item) for item in items]
        if all(new is old for new, old in zip(result, items, strict=True)):
            return items
        return items._make(result) if hasattr(items, "_make") else type(items)(result)

    def _mask_string(self, text: str) -> str:
        result = self._mask_text(text)
        if result == text:
            return text
        if case := _CASE_ID.fullmatch(text):
            return case[1] + self._mask_text(case[2]) if self._in_case_ids else text
        return result

    def _mask_text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, MASK)
        if "//" in text or "%2F" in text:
            text = _LOGIN_IN_TEXT.sub(rf"\1{MASK}", text)
        if "=" in text:
            text = _without(text, _assigned_secrets(text))
        pieces = []
        for secret in self._secrets:
            if secret[:_SHORTEST_PIECE] in text:
                pieces += _beginnings(secret, text)
            if secret[-_SHORTEST_PIECE:] in text:
                endings = _beginnings(secret[::-1], text[::-1])
                pieces += [(len(text) - end, len(text) - start) for start, end in endings]
        return _without(text, pieces) if pieces else text


def masked(value: T) -> T:
    """Return a text or a record without the secrets of this process's environment. Case ids stay whole."""
    return _masker_of(tuple(os.environ.items()))(value)


@lru_cache(maxsize=1)
def _masker_of(environment: tuple[tuple[str, str], ...]) -> Masker:
    return Masker(dict(environment), in_case_ids=False)


@lru_cache
def _init_fields(kind: Any) -> list[str]:
    return [field.name for field in fields(kind) if field.init]


def _secrets_in(name: str, value: str) -> Iterator[str]:
    """Yield the parts of a variable's value that are secret. The path of a key's file is not."""
    if is_secret(name) and not (value.startswith("/") and os.path.exists(value)):
        yield from (line.strip() for line in value.splitlines())
        yield from _SCHEME.findall(value)
    for option, field, content in _FIELD_IN_VALUE.findall(value):
        surely = _SECRET_FIELD.fullmatch(option or field)
        perhaps = is_secret(option or field) and not _ORDINARY_WORD.fullmatch(content)
        if (surely or perhaps) and not content.startswith(("/", "-", "$")):
            yield from (content, unquoted(content))
    if "@" in value:
        yield from _LONE_LOGIN.findall(value)
        for login, password in _LOGIN_IN_VALUE.findall(value):
            yield from (login, password, unquoted(password))


def _spellings(secret: str) -> set[str]:
    """Return a secret as it is, and as Python, JSON, a URL and a shell would quote it."""
    from urllib.parse import quote  # A process with no secret starts sooner without it.

    encoded = os.fsencode(secret)
    return {
        secret,
        repr(secret)[1:-1],
        repr(secret + '"')[1:-2],
        repr(encoded)[2:-1],
        json.dumps(secret)[1:-1],
        quote(encoded),
        quote(encoded, safe=""),
        ascii(secret)[1:-1],
        secret.replace("'", "'\"'\"'"),
    }


def _assigned_secrets(text: str) -> list[tuple[int, int]]:
    """Return the start and end of the value in each `NAME=value` whose name is like a secret's."""
    places = []
    for name in _ASSIGNED_NAME.finditer(text):
        value = _ASSIGNED_VALUE.match(text, name.end()) if is_secret(name[1]) else None
        if value and not _PLAIN_SETTING.fullmatch(value[0]):
            places.append(value.span())
    return places


def _beginnings(secret: str, text: str) -> list[tuple[int, int]]:
    """Return the start and end of each beginning of the secret in the text that is no ordinary word."""
    if "/" in (secret[0], secret[-1]):
        return []  # It may be a path, which shares its folders with others.
    places, end = [], 0
    while (start := text.find(secret[:_SHORTEST_PIECE], end)) >= 0:
        end = start + _SHORTEST_PIECE
        while end < min(start + len(secret), len(text)) and text[end] == secret[end - start]:
            end += 1
        if not _ORDINARY_WORD.fullmatch(text, start, end):
            places.append((start, end))
    return places


def _without(text: str, places: list[tuple[int, int]]) -> str:
    """Return the text with these places masked. They may overlap."""
    parts, done = [], 0
    for start, end in sorted(places):
        if start >= done:
            parts += [text[done:start], MASK]
        done = max(done, end)
    return "".join(parts) + text[done:]
