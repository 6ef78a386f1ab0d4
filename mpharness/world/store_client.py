"""A client of torch's `TCPStore` that does not import torch.

That import takes seconds, and it loads torch's own NCCL, whose symbols would displace those of the NCCL under
test. The requests used here are the same from torch 2.2 on: a byte, then strings that follow their lengths.
"""

import socket
import struct
import time
from datetime import timedelta
from enum import IntEnum

_MAGIC_NUMBER = struct.pack("=I", 0x3C85F7CE)
_COUNT = struct.Struct("=Q")
_RETRY_SECONDS = 0.05
_GREETING_SECONDS = 30.0


class _Opcode(IntEnum):
    """The request codes of torch's TCPStore protocol."""

    VALIDATE = 0
    SET = 1
    GET = 3
    CHECK = 5
    WAIT = 6
    DELETE = 8


class StoreClient:
    """A connection to a `TCPStore`. Its keys are those of torch's own client."""

    def __init__(self, host: str, port: int, seconds: float) -> None:
        """Try to connect for this long, since the server may start later, and then raise `OSError`."""
        self._socket = _connect(host, port, time.monotonic() + seconds)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._socket.settimeout(_GREETING_SECONDS)
        self._send(_Opcode.VALIDATE, _MAGIC_NUMBER)
        if self.check(["mpharness/never set"]):
            raise ConnectionError("what listens there is not a store")
        self._socket.settimeout(None)

    def set(self, key: str, value: bytes) -> None:
        self._send(_Opcode.SET, _key(key), _COUNT.pack(len(value)), value)

    def get(self, key: str) -> bytes:
        """Return the value of a key that exists."""
        self._send(_Opcode.GET, _key(key))
        return self._read(self._read_count())

    def check(self, keys: list[str]) -> bool:
        """Return whether all the keys exist."""
        self._send(_Opcode.CHECK, _COUNT.pack(len(keys)), *map(_key, keys))
        reply = self._read(1)
        if reply not in (b"\0", b"\1"):
            raise ConnectionError("what listens there is not a store")
        return reply == b"\0"

    def wait(self, keys: list[str], timeout: timedelta) -> None:
        """Wait until all the keys exist. The timeout is left to the watchdog."""
        self._send(_Opcode.WAIT, _COUNT.pack(len(keys)), *map(_key, keys))
        self._read(1)

    def delete_key(self, key: str) -> bool:
        self._send(_Opcode.DELETE, _key(key))
        return self._read_count() == 1

    def close(self) -> None:
        self._socket.close()

    def _send(self, request: _Opcode, *parts: bytes) -> None:
        self._socket.sendall(b"".join((bytes([request]), *parts)), socket.MSG_NOSIGNAL)

    def _read(self, length: int) -> bytes:
        data = b""
        while len(data) < length:
            more = self._socket.recv(length - len(data), socket.MSG_WAITALL)
            if not more:
                raise ConnectionError("its server has closed the connection")
            data += more
        return data

    def _read_count(self) -> int:
        count: int = _COUNT.unpack(self._read(_COUNT.size))[0]
        return count


def _key(key: str) -> bytes:
    encoded = f"/{key}".encode()
    return _COUNT.pack(len(encoded)) + encoded


def _connect(host: str, port: int, deadline: float) -> socket.socket:
    while True:
        try:
            return socket.create_connection((host, port), max(deadline - time.monotonic(), _RETRY_SECONDS))
        except OSError:
            if time.monotonic() > deadline:
                raise
            time.sleep(_RETRY_SECONDS)
