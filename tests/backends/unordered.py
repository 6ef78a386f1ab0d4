"""NCCL on a stream of its own, with one of the two waits left out that would keep the user's order."""

import cupy
from cupy.cuda import runtime

from mpharness.backends.nccl.backend import NcclBackend


class Aside(NcclBackend):
    waits_for_input = waits_for_output = True

    def __init__(self, context):
        super().__init__(context)
        self.own, self.event = cupy.cuda.Stream(non_blocking=True), cupy.cuda.Event()

    def follow(self, later, earlier):
        runtime.eventRecord(self.event.ptr, earlier)
        runtime.streamWaitEvent(later, self.event.ptr)

    def allreduce(self, call):
        if self.waits_for_input:
            self.follow(self.own.ptr, call.stream)
        super().allreduce(call._replace(stream=self.own.ptr))
        if self.waits_for_output:
            self.follow(call.stream, self.own.ptr)


class ReadsEarly(Aside):
    waits_for_input = False


class EndsLate(Aside):
    waits_for_output = False
