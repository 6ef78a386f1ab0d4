"""What Linux says about a process. psutil would add more to every start-up than the whole watchdog does."""

import ctypes
import os
import signal
from contextlib import suppress
from typing import NamedTuple

INTERRUPTS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
_PR_SET_PDEATHSIG = 1


class ProcessStat(NamedTuple):
    """A process's state, and its counters since it started."""

    state: str = ""
    """`R` running, `S` asleep, `D` in a driver, `T` stopped, `t` in a debugger, `Z` dead. Empty if gone."""
    faults: int = 0
    """It has had so many page faults."""
    ran: float = 0.0
    """The seconds for which its main thread has had a CPU."""
    queued: float = 0.0
    """The seconds for which its main thread has waited for one."""
    turns: int = 0
    """How often its main thread has been given one."""
    status: int = 0
    """Its exit status once it is dead, as `waitpid` gives it."""
    parent: int = 0
    name: str = ""

    @property
    def dead(self) -> bool:
        return self.state in ("", "Z", "X")


def read_bytes(path: str) -> bytes:
    """Return a file of the kernel's. Importing pathlib for this would add 3 ms to a start on the host."""
    with open(path, "rb") as file:
        return file.read()


def _read(pid: int, name: str) -> str:
    try:
        return read_bytes(f"/proc/{pid}/{name}").decode(errors="replace")
    except OSError:
        return ""


def process_stat(pid: int) -> ProcessStat:
    """Return what /proc says about a process now."""
    head, _, tail = _read(pid, "stat").rpartition(")")
    fields = tail.split()  # proc(5) numbers the first of these 3.
    if not fields:
        return ProcessStat()
    ran, queued, turns = (int(fields[11]) + int(fields[12])) * 10**9 // os.sysconf("SC_CLK_TCK"), 0, 0
    with suppress(ValueError):  # Not every kernel has the file.
        ran, queued, turns = map(int, _read(pid, "schedstat").split())
    return ProcessStat(
        state=fields[0],
        faults=int(fields[7]) + int(fields[9]),
        ran=ran / 1e9,
        queued=queued / 1e9,
        turns=turns,
        status=int(fields[49]) if len(fields) > 49 else 0,
        parent=int(fields[1]),
        name=head.partition("(")[2],
    )


def ancestors(pid: int) -> dict[int, str]:
    """Return the names of a process's parent, of that one's parent and so on, by pid."""
    found = {}
    pid = process_stat(pid).parent
    while pid and pid not in found:
        stat = process_stat(pid)
        found[pid] = stat.name
        pid = stat.parent
    return found


def is_traced(pid: int) -> bool:
    """Return whether a debugger or another tracer is attached to a process."""
    fields = _read(pid, "status").split()
    return "TracerPid:" in fields and fields[fields.index("TracerPid:") + 1] != "0"


def bytes_written(pid: int) -> int:
    """Return how much a process has written to files, pipes and terminals, or 0 if Linux does not say."""
    fields = _read(pid, "io").split()
    return int(fields[fields.index("wchar:") + 1]) if "wchar:" in fields else 0


def mapped_files(pid: int) -> set[str]:
    """Return the paths of the files that a process has mapped and that still have a name."""
    paths = (line.partition(" /")[2] for line in _read(pid, "maps").splitlines())
    return {f"/{path}" for path in paths if path and not path.endswith(" (deleted)")}


def open_files(pid: int) -> set[str]:
    """Return the paths of the files that a process has open and that still have a name."""
    paths = set()
    with suppress(OSError):
        for descriptor in os.listdir(f"/proc/{pid}/fd"):
            with suppress(OSError):
                paths.add(os.readlink(f"/proc/{pid}/fd/{descriptor}"))
    return {path for path in paths if path.startswith("/") and not path.endswith(" (deleted)")}


def file_of(function: ctypes._CFuncPtr) -> str:  # type: ignore[name-defined]
    """Return the path of the shared library that holds a C function of this process."""
    found = (ctypes.c_char_p * 4)()  # Dl_info, whose first field is the path
    ctypes.CDLL(None).dladdr(function, found)
    return os.path.normpath(os.fsdecode(found[0] or b""))


def send_signal(pid: int, number: int) -> None:
    """Send a signal, unless the process has gone or is another user's."""
    with suppress(ProcessLookupError, PermissionError):
        os.kill(pid, number)


def die_with_parent(parent: int, number: int) -> None:
    """Have the kernel send this signal when the parent ends, however it does."""
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(number))
    if os.getppid() != parent:
        os.kill(os.getpid(), number)
