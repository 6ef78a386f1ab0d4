"""Loads a shared library under a second name in this process, as a symbolic link would, but leaving no file.

The dynamic loader takes a name to mean the loaded object that has it as its SONAME. So the alias is an ELF
object with no code, which has that SONAME and needs the real library.
"""

import ctypes
import os
import struct
import tempfile

_HEADER = struct.Struct("=16sHHIQQQIHHHHHH")
_SEGMENT = struct.Struct("=IIQQQQQQ")
_ENTRY = struct.Struct("=qQ")
_SYMBOL_BYTES = 24
_PT_LOAD, _PT_DYNAMIC, _PT_GNU_STACK = 1, 2, 0x6474E551
_DT_NULL, _DT_NEEDED, _DT_STRTAB, _DT_SYMTAB, _DT_STRSZ, _DT_SYMENT, _DT_SONAME = 0, 1, 5, 6, 10, 11, 14
_SEGMENTS, _ENTRIES = 3, 7
_READ_WRITE = 6


def load_as(name: str, path: str, *, exporting: str) -> bool:
    """Make `name` mean the 64-bit library at `path`, if that has the symbol. Return whether it now does."""
    try:
        if not hasattr(ctypes.CDLL(path), exporting):
            return False
        with tempfile.NamedTemporaryFile(prefix="mpharness-alias-") as alias:
            alias.write(_alias_object(name, path))
            alias.flush()
            ctypes.CDLL(alias.name, ctypes.RTLD_GLOBAL)
    except OSError:
        return False
    return True


def _alias_object(name: str, path: str) -> bytes:
    """Return the object: its header, its segments, the dynamic section, the null symbol and the strings."""
    with open(path, "rb") as library:
        identity, kind, machine, version, _, _, _, flags, *_ = _HEADER.unpack(library.read(_HEADER.size))
    strings = b"\0".join([b"", name.encode(), os.fsencode(path), b""])
    dynamic_at, dynamic_bytes = _HEADER.size + _SEGMENTS * _SEGMENT.size, _ENTRIES * _ENTRY.size
    symbols_at = dynamic_at + dynamic_bytes
    strings_at = symbols_at + _SYMBOL_BYTES

    def segment(sort: int, start: int, length: int, alignment: int) -> bytes:
        return _SEGMENT.pack(sort, _READ_WRITE, start, start, start, length, length, alignment)

    entries = {
        _DT_SONAME: 1,
        _DT_NEEDED: len(name) + 2,
        _DT_STRTAB: strings_at,
        _DT_STRSZ: len(strings),
        _DT_SYMTAB: symbols_at,
        _DT_SYMENT: _SYMBOL_BYTES,
        _DT_NULL: 0,
    }
    sizes = (_HEADER.size, _SEGMENT.size, _SEGMENTS, 0, 0, 0)
    parts = [
        _HEADER.pack(identity, kind, machine, version, 0, _HEADER.size, 0, flags, *sizes),
        segment(_PT_LOAD, 0, strings_at + len(strings), os.sysconf("SC_PAGE_SIZE")),
        segment(_PT_DYNAMIC, dynamic_at, dynamic_bytes, 8),
        segment(_PT_GNU_STACK, 0, 0, 16),  # Without it, the loader would make the stack executable.
        *(_ENTRY.pack(tag, value) for tag, value in entries.items()),
        bytes(_SYMBOL_BYTES),
        strings,
    ]
    return b"".join(parts)
