"""The life of one process of a job, from MPI's start to its end."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from mpharness.spec.errors import LibraryError
from mpharness.spec.findings import Finding
from mpharness.spec.options import Options
from mpharness.watch.post import Post, Step
from mpharness.world.startup import start_mpi, stop_mpi

if TYPE_CHECKING:
    from mpharness.run.rig import Rig


@contextmanager
def whole_job(options: Options, post: Post) -> Iterator["Rig"]:
    comm = start_mpi()
    # These import mpi4py, which must not happen before `start_mpi` has had its say.
    from mpharness.run.rig import open_rig
    from mpharness.world.world import World

    try:
        with World(comm) as world:
            post.join(world, options.ranks_per_process)
            with open_rig(world, post, options) as rig:
                yield rig
            post.step(Step.FINISHING)
    except LibraryError as error:
        post.abandon(Finding(kind="error", message=str(error), rank=comm.rank * options.ranks_per_process))
    stop_mpi()
