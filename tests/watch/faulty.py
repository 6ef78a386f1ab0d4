"""The MPI backend with one fault in it: FAULT is `what:ranks:when`, as in `sleep:1:7`.

`when` is `create`, `destroy`, `exit`, or counts of AllReduce. `ranks` and `when` may list several, or be `all`.
"""

import atexit
import ctypes
import os
import signal
import time

from mpi4py import MPI

from mpharness.backends.mpi import MpiBackend
from mpharness.spec.errors import LibraryError, UsageError


class Planted(BaseException):
    """An ordinary exception from a plug-in would count as an error of its library."""


def sleep():
    while True:
        time.sleep(1000)


def hold_the_gil():
    while True:
        ctypes.PyDLL(None).pause()


def spin():
    any(iter(bool, True))


def throw(error):
    raise error


def announce_and_sleep():
    print("asleep", os.getpid(), os.getppid(), flush=True)
    sleep()


FAULTS = {
    "sleep": sleep,
    "gil": hold_the_gil,
    "spin": spin,
    "announce": announce_and_sleep,
    "dawdle": lambda: time.sleep(float(os.environ["DAWDLE"])),
    "stop": lambda: os.kill(os.getpid(), signal.SIGSTOP),
    "stopboth": lambda: [os.kill(pid, signal.SIGSTOP) for pid in (os.getppid(), os.getpid())],
    "segv": lambda: ctypes.string_at(8),
    "abort": os.abort,
    "mpiabort": lambda: MPI.COMM_WORLD.Abort(7),
    "kill": lambda: os.kill(os.getpid(), signal.SIGKILL),
    "killwatcher": lambda: [os.kill(os.getppid(), signal.SIGKILL), sleep()],
    "exit": lambda: os._exit(0),
    "raise": lambda: throw(Planted("on purpose")),
    "refuse": lambda: throw(UsageError("planted refusal")),
    "error": lambda: throw(LibraryError("planted error")),
}


def strike(rank, now):
    what, ranks, when = os.environ.get("FAULT", "::").split(":")
    due = str(now) in when.split(",") or (when == "all" and isinstance(now, int))
    if due and (ranks == "all" or str(rank) in ranks.split(",")):
        FAULTS[what]()


class Faulty(MpiBackend):
    def create(self):
        atexit.register(strike, self.context.ranks[0], "exit")
        strike(self.context.ranks[0], "create")
        return super().create()

    def destroy(self, comms):
        strike(self.context.ranks[0], "destroy")
        super().destroy(comms)

    def allreduce(self, call):
        strike(call.rank, call.elements)
        super().allreduce(call)
