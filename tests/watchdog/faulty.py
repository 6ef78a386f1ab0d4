"""The MPI backend with one of the faults of `faults.py` in it."""

import atexit
import os
import subprocess
from pathlib import Path
from traceback import walk_stack

from mpharness.backends.mpi import MpiBackend
from mpharness.spec.errors import LibraryError
from mpharness.world.mpi import call_before_finalize
from tests.watchdog.faults import strike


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


class ToldOfFinalize(Faulty):
    """Says when its process enters MPI_Finalize."""

    def create(self):
        call_before_finalize(lambda: os.write(1, b"entered MPI_Finalize\n"))
        return super().create()


class AlsoWrong(Faulty):
    """Besides its fault, it gets the second element of every result wrong."""

    def allreduce(self, call):
        super().allreduce(call)
        call.recv.array[1:2] ^= 1


class Settled(Faulty):
    """Like a library that reads ONCE when it is loaded, and cannot work with `bad`."""

    setting = os.environ.get("ONCE")

    def allreduce(self, call):
        if self.setting == "bad":
            raise LibraryError("ONCE is bad")
        super().allreduce(call)


class WithHelpers(Faulty):
    """Like a library that starts processes and never ends them. One is a daemon that ignores SIGTERM."""

    def create(self):
        Path(f"/dev/shm/__KMP_REGISTERED_LIB_{os.getpid()}_{os.getuid()}").touch()  # As LLVM's OpenMP does.
        subprocess.Popen(["sleep", "100"])
        subprocess.run(["sh", "-c", "trap '' TERM; sleep 100 &"], start_new_session=True)
        return super().create()


class UnderMps(Faulty):
    """Asks for the daemon as a run does whose processes share a GPU."""

    def create(self):
        progress = next(
            frame.f_locals["progress"] for frame, _ in walk_stack(None) if "progress" in frame.f_locals
        )
        progress.start_mps(self.context.world, wanted=True)
        assert Path(os.environ["CUDA_MPS_PIPE_DIRECTORY"], "pid").exists()
        return super().create()
