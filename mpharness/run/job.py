"""The life of one process of a job, from meeting the others to its end."""

import gc
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from mpharness.spec.errors import LibraryError
from mpharness.spec.findings import Finding
from mpharness.spec.options import Options
from mpharness.spec.records import Record
from mpharness.spec.settings import needed_at_start
from mpharness.watchdog.progress import Progress, Step

if TYPE_CHECKING:
    from mpharness.run.harness import Harness

_ON_CUDA = ("nccl", "torch-nccl", "torch-symm")


def journal_job(job: Callable[["Harness"], Iterable[Record]], options: Options, progress: Progress) -> None:
    """Set this process up, run a job that yields the same records in all processes, and journal them."""
    with whole_job(options, progress) as harness:
        for record in job(harness):
            if harness.world.process == 0:
                progress.record(record)


@contextmanager
def whole_job(options: Options, progress: Progress) -> Iterator["Harness"]:
    """Join the other processes and start the backend, and end both afterwards.

    After an exception nothing is torn down, since that would wait for processes that may never come. The
    imports stand where they do for speed, and since mpi4py must wait for `launch_transport`.
    """
    from mpharness.system.libmpi import needs_mpi
    from mpharness.world.mpi import stop_mpi
    from mpharness.world.start import launch_transport

    gc.disable()  # Imports make much that lasts, and no garbage.
    environment = dict(os.environ)
    _shorten_start(options)
    os.environ.update(needed_at_start(options.selection, environment))
    transport = launch_transport(options.timeout, needs_mpi=needs_mpi(options.backend, options.library))

    from mpharness.run.consistency import require_same_options
    from mpharness.run.devices import backend_name, choose_devices, start_cuda
    from mpharness.world.world import World

    try:
        with World(transport) as world:
            progress.join(world, options.ranks_per_process)
            require_same_options(world, options)
            devices = None
            if backend_name(world, options) in _ON_CUDA:
                devices = choose_devices(world, progress, options)
                start_cuda(devices)

            from mpharness.run.harness import make_harness

            harness = make_harness(
                world, progress, options, devices=devices, environment=environment, one_run=True
            )
            gc.freeze()
            gc.set_threshold(50_000)  # A batch holds thousands of small records until it ends.
            gc.enable()
            yield harness
            harness.close()
            progress.step(Step.FINISHING)
            # Open MPI 5's mpirun crashes or hangs in 3% of the jobs that are ended within MPI_Finalize.
            world.barrier()
    except LibraryError as error:
        rank = transport.process * options.ranks_per_process
        progress.abandon(Finding(kind="error", message=str(error), rank=rank))
    if transport.has_mpi:
        stop_mpi()


def _shorten_start(options: Options) -> None:
    from mpharness.system.gpus import has_gpu

    # No trial multiplies matrices, and these threads would spin on cores that the ranks need.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    processes = os.environ.get("OMPI_COMM_WORLD_SIZE")
    on_one_node = processes is not None and processes == os.environ.get("OMPI_COMM_WORLD_LOCAL_SIZE")
    if on_one_node and (options.backend in _ON_CUDA or (options.backend == "auto" and has_gpu())):
        # MPI is not under test, and one node needs no network. Open MPI would probe for one for 0.2 s.
        os.environ.setdefault("OMPI_MCA_pml", "ob1")
