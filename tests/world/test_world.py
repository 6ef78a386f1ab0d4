from pathlib import Path

import pytest

from tests.jobs import compile_c, mpi, run

PROGRAM = """
import time
from mpharness.world.mpi import MpiTransport, start_mpi, stop_mpi
comm = start_mpi()
from mpharness.world.world import World

with World(MpiTransport(comm)) as world:
    for turn in range(300):
        time.sleep(0.001 * (turn % 7 == world.process))
        merged = world.combine([(world.process, turn)], lambda parts: sum(parts, []))
        assert merged == [(process, turn) for process in range(3)], merged
    assert world.on_node(world.process) == [0, 1, 2]
    assert world.barrier(timeout=30, tag=5)
    assert world.count([("gpu", "shared"), ("gpu", str(world.process))]) == {"gpu": 4}
    assert not world.barrier(timeout=0.2, tag=6 + (world.process == 2))
    comm.Barrier()
stop_mpi()
"""


def test_a_quick_process_never_takes_a_slow_ones_turn():
    job = run(mpi().command(3, "-c", PROGRAM))
    assert job.code == 0, job.output


def test_a_kernel_without_message_queues_is_no_obstacle(tmp_path):
    library = compile_c(Path(__file__).with_name("no_queues.c"), tmp_path)
    program = "from mpharness.system.ipc import has_message_queues\nassert not has_message_queues()" + PROGRAM
    job = run(mpi().command(3, "-c", program), mpi().environment({"LD_PRELOAD": str(library)}))
    assert job.code == 0, job.output


WAITING = """
import os, sys
from mpharness.world.mpi import start_mpi, stop_mpi
os.cpu_count = lambda: int(sys.argv[1])
if start_mpi().rank == 0:
    print("sleeps:", os.environ.get("MPIR_CVAR_ENABLE_HEAVY_YIELD"))
stop_mpi()
"""


@pytest.mark.parametrize(
    ("under", "cores", "sleeps"), [("debian-mpich", 1, "1"), ("debian-mpich", 2, None), ("default", 1, None)]
)
def test_only_an_older_mpich_that_lacks_cores_sleeps_as_it_waits(under, cores, sleeps):
    job = run(mpi(under).command(2, "-c", WAITING, cores), mpi(under).environment())
    assert job.code == 0, job.output
    assert f"sleeps: {sleeps}" in job.output


@pytest.mark.parametrize(
    ("setting", "env"), [("thread_level='funneled'", {}), ("", {"MPI4PY_RC_THREAD_LEVEL": "funneled"})]
)
def test_a_process_that_lacks_a_core_keeps_its_programs_thread_level(setting, env):
    funneled = "from mpi4py import MPI\nassert MPI.Query_thread() == MPI.THREAD_FUNNELED\nstop_mpi()"
    program = f"import mpi4py\nmpi4py.rc({setting})" + WAITING.replace("stop_mpi()", funneled)
    job = run(mpi().command(2, "-c", program, 1), mpi().environment(env))
    assert job.code == 0, job.output
