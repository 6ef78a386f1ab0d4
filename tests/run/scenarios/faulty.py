"""MPI with one fault for each scenario to catch. None of them shows in a single ordinary call."""

from contextlib import contextmanager

import numpy as np

from mpharness.backends.mpi import MpiBackend
from mpharness.spec.errors import Unsupported


class Faulty(MpiBackend):
    def __init__(self, context):
        super().__init__(context)
        self.grouped, self.depth, self.dropped, self.sums = [], 0, False, 0

    @contextmanager
    def group(self):
        """The third call is spoiled where it differs in dtype from the second."""
        self.depth += 1
        with super().group():
            yield
        self.depth -= 1
        if not self.depth:
            calls, self.grouped = self.grouped, []
            if len(calls) > 2 and calls[1].dtype != calls[2].dtype and calls[2].shape.outputs:
                calls[2].recv.raw[:1] ^= 1

    def _make(self, call, name):
        if self.depth and not self._capturing:
            self.grouped.append(call)
        super()._make(call, name)

    @contextmanager
    def capture(self, issue, places):
        """The second replay does nothing."""
        with super().capture(issue, places) as replay:
            replays = iter(range(1000))
            yield lambda: next(replays) == 1 or replay()

    def split(self, comms, colors, keys):
        """Keys are ignored."""
        return super().split(comms, colors, [0])

    def identify(self, comm):
        told = super().identify(comm)
        return told._replace(size=told.size + 1) if comm.name == "shrunk" else told

    def shrink(self, comms, excluded):
        (comm,) = super().shrink(comms, excluded)
        if comm:
            comm.name = "shrunk"
        return [comm]

    def allgatherv(self, call):
        """The parts arrive in the wrong places."""
        super().allgatherv(call)
        if not self.depth and not self._capturing:
            call.recv.array[:] = np.roll(call.recv.array, 1)


class Wavering(MpiBackend):
    """Correct, but it adds in another order each time."""

    calls = 0

    def allreduce(self, call):
        self.calls += 1
        terms = call.comm.allgather(call.send.array.copy())
        call.recv.array[:] = sum(terms[(self.calls + step) % call.size] for step in range(call.size))


class Choosy(MpiBackend):
    """It declines a call on some communicators, which the ranks outside them never hear of."""

    def _make(self, call, name):
        if name == "Allreduce" and call.size < self.context.size:
            raise Unsupported("too few ranks")
        super()._make(call, name)


class Counting(MpiBackend):
    """It insists that everything it made has been released."""

    held = 0

    def _counted(self, handles):
        self.held += handles[0] is not None
        return handles

    def create(self):
        return self._counted(super().create())

    def create_by(self, way):
        return self._counted(super().create_by(way))

    def split(self, *arguments):
        return self._counted(super().split(*arguments))

    def shrink(self, *arguments):
        return self._counted(super().shrink(*arguments))

    def destroy(self, comms):
        self.held -= 1
        super().destroy(comms)

    def close(self):
        assert self.held == 0, f"{self.held} communicators are left"


class CountingChoosy(Counting, Choosy):
    pass
