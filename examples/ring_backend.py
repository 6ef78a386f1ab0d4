"""A plug-in backend: ring collectives on MPI's point-to-point calls, with several ranks in a process.

mpharness --np 2 -g 3 --backend examples.ring_backend:RingBackend
"""

from collections import deque
from contextlib import contextmanager

import numpy as np
from mpi4py import MPI

from mpharness import Backend, Contract

OPS = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}


def circulate(call, blocks, first, combine):
    """Pass blocks round the ring, starting with the `first`. Each `yield` sends one and receives one."""
    for step in range(call.size - 1):
        arriving = blocks[(first - step - 1) % call.size]
        received = yield blocks[(first - step) % call.size]
        arriving[:] = combine(arriving, received.view(arriving.dtype))


def keep_received(own, received):
    return received


def allreduce(call):
    call.recv.array[:] = call.send.array
    blocks = np.array_split(call.recv.array, call.size)
    yield from circulate(call, blocks, call.rank - 1, OPS[call.op])
    yield from circulate(call, blocks, call.rank, keep_received)


def reducescatter(call):
    blocks = np.split(call.send.array.copy(), call.size)
    yield from circulate(call, blocks, call.rank - 1, OPS[call.op])
    call.recv.array[:] = blocks[call.rank]


def allgather(call):
    blocks = np.split(call.recv.array, call.size)
    blocks[call.rank][:] = call.send.array
    yield from circulate(call, blocks, call.rank, keep_received)


class RingBackend(Backend):
    contract = Contract(
        dtypes=(
            "int8",
            "uint8",
            "int32",
            "uint64",
            "float8_e5m2",
            "float16",
            "bfloat16",
            "float32",
            "float64",
        ),
        ops=tuple(OPS),
        features=("groups", "several-ranks"),
    )

    def __init__(self, context):
        super().__init__(context)
        self.queued = {rank: deque() for rank in context.ranks}
        self.depth = 0

    def create(self):
        return [self.context.world.comm.Dup()] * len(self.context.ranks)

    def destroy(self, comms):
        comms[0].Free()

    def allreduce(self, call):
        self.queue(call, allreduce(call))

    def reducescatter(self, call):
        self.queue(call, reducescatter(call))

    def allgather(self, call):
        self.queue(call, allgather(call))

    def queue(self, call, steps):
        with self.group():
            self.queued[call.rank].append((call.comm, steps))

    @contextmanager
    def group(self):
        self.depth += 1
        try:
            yield
        finally:
            self.depth -= 1
        while not self.depth and all(self.queued.values()):
            comms, steps = zip(*(calls.popleft() for calls in self.queued.values()), strict=True)
            self.run(comms[0], steps)

    def run(self, comm, ranks):
        """Step this process's ranks together. The last one sends to the next process's first."""
        after, before = (comm.rank + 1) % comm.size, (comm.rank - 1) % comm.size
        sent = [resume(steps, None) for steps in ranks]
        while sent[0] is not None:
            sent = [block.view(np.uint8).copy() for block in sent]
            request, status = comm.Isend(sent[-1], after), MPI.Status()
            comm.Probe(before, status=status)
            arrived = np.empty(status.Get_count(), np.uint8)
            comm.Recv(arrived, before)
            request.Wait()
            sent = [resume(steps, block) for steps, block in zip(ranks, [arrived, *sent[:-1]], strict=True)]


def resume(steps, received):
    try:
        with np.errstate(all="ignore"):
            return steps.send(received)
    except StopIteration:
        return None
