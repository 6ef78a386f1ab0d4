"""Starting torch.distributed among the job's processes, with no file and no fixed port."""

import os
import socket
from datetime import timedelta

import torch
import torch.distributed as dist

from mpharness.spec.errors import UsageError
from mpharness.world.world import World

FOR_EVER = timedelta(days=7)
"""The watchdog ends a hang, and says more about it than torch's own timeout would."""
_CONNECTING = timedelta(seconds=30)


def join(world: World, backend: str) -> bool:
    """Whether it started the default process group. A program that has one of its own keeps it."""
    if dist.is_initialized():
        if (dist.get_rank(), dist.get_world_size()) != (world.process, world.processes):
            raise UsageError(
                f"torch.distributed has made this process rank {dist.get_rank()} of {dist.get_world_size()}, "
                f"but MPI has made it {world.process} of {world.processes}. Give torch the ranks of MPI"
            )
        return False

    if world.nodes == 1:
        os.environ.setdefault("GLOO_SOCKET_IFNAME", "lo")
    # The flight recorder grows for thousands of calls, which the leak check could not tell from a leak.
    os.environ.setdefault("TORCH_FR_BUFFER_SIZE", "0")
    if "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(1)
    store = _store(world)
    store.set_timeout(FOR_EVER)
    dist.init_process_group(
        backend, store=store, rank=world.process, world_size=world.processes, timeout=FOR_EVER
    )
    return True


def _store(world: World) -> dist.TCPStore:
    """torch would listen on every interface, so it is given a socket."""
    local = world.nodes == 1
    host = "127.0.0.1" if local else os.environ.get("MASTER_ADDR", world.host)
    if world.process == 0:
        listener = socket.create_server((host if local else "", 0), backlog=socket.SOMAXCONN)
        port = listener.getsockname()[1]
        server = dist.TCPStore(
            "127.0.0.1", port, is_master=True, wait_for_workers=False, master_listen_fd=listener.detach()
        )
        world.broadcast((host, port))
        return server
    host, port = world.broadcast((host, 0))
    try:
        return dist.TCPStore(host, port, timeout=_CONNECTING)
    except RuntimeError as error:
        raise UsageError(
            f"{world.host} cannot reach torch's store at {host}:{port} ({str(error).splitlines()[0]}). "
            "Set MASTER_ADDR to an address of process 0's node"
        ) from None
