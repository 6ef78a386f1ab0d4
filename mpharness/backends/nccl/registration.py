"""Memory that NCCL allocates, and registers with a communicator."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from ctypes import byref, c_void_p

from cupy.cuda import UnownedMemory, runtime

from mpharness.backends.nccl.binding import SYMMETRIC
from mpharness.backends.nccl.communicators import Communicators
from mpharness.memory.base import Region
from mpharness.memory.gpu import GpuMemory
from mpharness.spec.errors import Unsupported

_PAGE = 4096


@contextmanager
def registered(
    owner: Communicators, comms: Sequence[int], size: int, *, window: bool
) -> Iterator[Sequence[Region]]:
    """Send and receive buffers share one allocation, so all ranks register both, as NCCL asks."""
    nccl, regions, size = owner.nccl, [], -(-size // _PAGE) * _PAGE
    for device in owner.context.devices:
        runtime.setDevice(device)
        address = c_void_p()
        nccl.MemAlloc(byref(address), size)
        regions.append(GpuMemory.region(UnownedMemory(address.value, size, None, device)))

    handles = [c_void_p() for _ in comms]
    places = list(zip(comms, owner.context.devices, regions, handles, strict=True))
    with owner.group():
        for comm, device, region, handle in places:
            runtime.setDevice(device)
            if window:
                nccl.CommWindowRegister(comm, region.address, size, byref(handle), SYMMETRIC)
            else:
                nccl.CommRegister(comm, region.address, size, byref(handle))

    # Where it cannot register, or is told not to, NCCL succeeds and gives no handle.
    if taken := owner.context.world.combine(all(handles), all):
        yield regions
    for comm, device, _, handle in places:
        if handle:
            runtime.setDevice(device)
            (nccl.CommWindowDeregister if window else nccl.CommDeregister)(comm, handle)
    owner.context.world.barrier()  # Peers have now let go of this rank's memory.
    for _, device, region, _ in places:
        runtime.setDevice(device)
        nccl.MemFree(region.address)
    if not taken:
        raise Unsupported(f"the library registers no {'windows' if window else 'buffers'} on these ranks")
