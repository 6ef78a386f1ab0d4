"""MPI, with the processor time that the harness takes between its calls, averaged over the processes."""

import time

from mpharness.backends.mpi import MpiBackend


class Overhead(MpiBackend):
    calls, outside, left = 0, 0.0, None

    def allreduce(self, call):
        if self.left:
            self.calls += 1
            self.outside += time.thread_time() - self.left
        super().allreduce(call)
        self.left = time.thread_time()

    def close(self):
        world = self.context.world
        mean = world.combine(self.outside / self.calls, sum) / world.processes
        if world.process == 0:
            print(f"overhead: {1e6 * mean}", flush=True)
