import pytest

from tests.jobs import harness, mpi, run

FEATURES = "groups,ragged,streams,communicators,buffers,graphs"

CUDA_START = """
from mpi4py import MPI
from mpharness.backends.base import Context
from mpharness.backends.mpi import CudaMpiBackend, cuda_aware
from mpharness.spec.errors import UsageError
from mpharness.world.world import World

with World(MPI.COMM_WORLD) as world:
    try:
        CudaMpiBackend(Context(world=world, ranks=range(1), size=1))
        print("aware" if cuda_aware() else "started though it is not CUDA-aware")
    except UsageError as error:
        print(error)
"""


def test_the_open_mpi_wheel_passes_with_every_feature():
    job = harness(
        "--backend", "mpi", "--suite", FEATURES, "-d", "int32,float32", processes=3, under="openmpi"
    )
    assert job.code == 0, job.output
    assert "persistent collectives" not in job.output


def test_special_finds_debians_unsigned_long():
    job = harness("--backend", "mpi", "--suite", "special,graphs", under="debian")
    assert job.code == 1, job.output
    failed = [found["case"] for found in job.report["findings"]]
    assert any(case.startswith("allreduce-min-MPI_UNSIGNED_LONG-") for case in failed)
    assert all("-MPI_UNSIGNED_LONG-" in case for case in failed)
    assert "this MPI has no persistent collectives" in job.output


def test_special_notes_that_mpichs_ranks_differ_on_nan():
    job = harness("--backend", "mpi", "--suite", "special", "-d", "float32,float64", processes=4)
    if "MPICH" not in job.report["backend"]["version"]:
        pytest.skip("this is a trait of MPICH")
    assert job.code == 0, job.output
    assert any(note["kind"] == "ranks-disagree" and "-nan" in note["case"] for note in job.report["notes"])


def test_gpu_buffers_are_refused_unless_the_mpi_is_cuda_aware():
    job = run(mpi().command(1, "-c", CUDA_START))
    assert job.output.strip() == "aware" or "does not say that it is CUDA-aware" in job.output


@pytest.mark.gpu
def test_gpu_buffers_pass_or_are_refused():
    job = harness("--backend", "mpi-cuda", "-d", "int32,float32", "--suite", "ragged,communicators")
    assert job.code == 0 or (job.code == 2 and "CUDA-aware" in job.output), job.output


@pytest.mark.slow
def test_more_than_32_bits_of_elements():
    job = harness(
        "--backend", "mpi", "--suite", "huge", "--collective", "allreduce", "--placement", "inplace"
    )
    assert job.code == 0, job.output
    assert job.report["counts"]["passed"] == 3
