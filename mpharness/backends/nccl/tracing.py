"""Which algorithm and protocol NCCL chose, from the log in which rank 0 says so."""

import os
import re

_CHOICE = re.compile(r"-> Algo (\w+) proto (\w+)|-> Kernel (\w+)")
_ALGORITHMS = ("TREE", "RING", "COLLNET_DIRECT", "COLLNET_CHAIN", "NVLS", "NVLS_TREE", "PAT")
_PROTOCOLS = ("LL", "LL128", "SIMPLE")
"""Older versions log places in these lists."""


def choices(log: str) -> set[str]:
    return {
        f"the symmetric kernel {kernel}"
        if kernel
        else f"{_named(algorithm, _ALGORITHMS)} with {_named(protocol, _PROTOCOLS)}"
        for algorithm, protocol, kernel in _CHOICE.findall(log)
    }


def _named(word: str, names: tuple[str, ...]) -> str:
    return names[int(word)] if word.isdecimal() and int(word) < len(names) else word.upper()


class Log:
    """A file with no name, so that nothing is left behind. Make it before NCCL's first call."""

    def __init__(self) -> None:
        self._file, self._read = os.memfd_create("nccl-log"), 0
        settings = {
            "NCCL_DEBUG": "INFO",
            "NCCL_DEBUG_SUBSYS": "TUNING",
            "NCCL_DEBUG_FILE": f"/proc/self/fd/{self._file}",
        }
        self._displaced = {name: os.environ.get(name) for name in settings}
        taken = "NCCL's log goes to the algorithms suite, whatever NCCL_DEBUG says"
        self.remarks = [taken] if self._displaced["NCCL_DEBUG"] else []
        os.environ.update(settings)

    def algorithms(self) -> set[str]:
        """Since the last time. NCCL writes on where it stopped, so emptying the file frees what was read."""
        end = os.fstat(self._file).st_size
        if end <= self._read:
            return set()
        text = os.pread(self._file, end - self._read, self._read)
        self._read = end
        os.ftruncate(self._file, 0)
        return choices(text.decode(errors="replace"))

    def close(self) -> None:
        os.close(self._file)
        for name, value in self._displaced.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
