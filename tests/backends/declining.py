"""An MPI that declines one call after others are under way, and insists that nothing of them is left."""

from mpi4py import MPI

from mpharness.backends.mpi import MpiBackend
from mpharness.backends.mpi.requests import Requests
from mpharness.spec.errors import Unsupported


class Declining(MpiBackend):
    """On int8, it declines the second collective of a case, or the send that follows a receive."""

    def __init__(self, context):
        super().__init__(context)
        self.groups, self.buffers, self.int8_calls = [], set(), 0
        allocate, free = MPI.Alloc_mem, MPI.Free_mem

        def counted_allocate(size):
            memory = allocate(size)
            self.buffers.add(memory.address)
            return memory

        def counted_free(memory):
            self.buffers.remove(memory.address)
            free(memory)

        MPI.Alloc_mem, MPI.Free_mem = counted_allocate, counted_free

        add = Requests.add

        def declining_add(group, call, name, arguments):
            self.groups.append(group)
            self._decline(call, name)
            add(group, call, name, arguments)

        Requests.add = declining_add

    def _make(self, call, name):
        if self._group is None:
            self._decline(call, name)
        super()._make(call, name)

    def _decline(self, call, name):
        if call.dtype.name == "int8" and name not in ("Sendrecv", "Recv"):
            self.int8_calls += 1
            if name == "Send" or self.int8_calls == 2:
                self.int8_calls = 0
                raise Unsupported("not this one")

    def close(self):
        left = [request for group in self.groups for request in group._requests if request]
        print(f"left: {len(left)} requests, {len(self.buffers)} buffers", flush=True)
