"""Bugs of released libraries are found by covering their kind, and are told in words."""

import pytest

from tests.jobs import harness
from tests.matrix.bugs import list_of_bugs
from tests.shims.planted import replay

SCOPES = [
    pytest.param(True, id="narrowed"),
    pytest.param(False, id="plain", marks=pytest.mark.slow),
]


@pytest.mark.parametrize("narrowed", SCOPES)
def test_debians_open_mpi_compares_unsigned_long_as_signed(narrowed, tmp_path):
    others = list_of_bugs(tmp_path, "Open MPI 4.1.4", sparing="open-mpi/ompi#10525")
    words = ["-d", "MPI_UNSIGNED_LONG,uint64", "-o", "min"] if narrowed else ["--disable", others]
    job = harness(*words, under="debian")
    if job.report["backend"]["version"] != "Open MPI 4.1.4":
        pytest.skip("the bug is known of Open MPI 4.1.4")
    assert job.code == 1, job.output
    (cause,) = job.report["causes"]
    assert cause["cause"] == "signed for unsigned"
    assert "only MPI_UNSIGNED_LONG" in cause["shared"]
    assert "of the inputs read as signed numbers" in job.output
    again = replay(cause, under="debian")
    assert [each["cause"] for each in again.report["causes"]] == ["signed for unsigned"], again.output


@pytest.mark.parametrize("narrowed", SCOPES)
def test_open_mpi_saturates_narrow_sums_on_avx_and_that_is_a_note(narrowed, tmp_path):
    with open("/proc/cpuinfo") as info:
        if " avx" not in info.read():
            pytest.skip("needs a processor with AVX")
    bugs = list_of_bugs(tmp_path, "Open MPI 5.0.11")
    job = harness(
        *(["-d", "uint8", "--suite", "special"] if narrowed else ["--disable", bugs]), under="openmpi"
    )
    assert job.code == 0, job.output
    assert "integer overflow: saturates" in [cause["cause"] for cause in job.report["note_causes"]]
    (saturates,) = [trait for trait in job.report["profile"] if trait["behaviour"] == "saturates"]
    assert "sum of 1031 uint8" in saturates["scopes"]


@pytest.mark.parametrize("narrowed", SCOPES)
def test_mpichs_ranks_disagree_about_nan_and_that_is_a_note(narrowed):
    job = harness(*["-d", "float32", "--suite", "special"] * narrowed, processes=4, timeout=600)
    if not job.report["backend"]["version"].startswith("MPICH 5.0"):
        pytest.skip("the behaviour is known of MPICH 5.0")
    assert job.code == 0, job.output
    causes = [(cause["kind"], cause["cause"]) for cause in job.report["note_causes"]]
    assert ("ranks-disagree", "ranks hold different bits where the inputs have a NaN") in causes


@pytest.mark.gpu
def test_nccl_2_28_9_leaves_the_tail_of_a_lone_ranks_average_unwritten(capsys):
    job = harness(processes=None)
    if job.report["backend"]["version"] != "2.28.9":
        pytest.skip("the bug is known of NCCL 2.28.9")
    with capsys.disabled():
        print(job.output[job.output.find("failures,") - 8 :][:2500])
    assert job.code == 1, job.output
    (cause,) = [each for each in job.report["causes"] if each["cause"] == "never written"]
    told = [each for each in job.report["findings"] if each["cause"] == "never written"]
    assert any("the tail" in each["message"] + each["detail"] for each in told)
    assert any("-avg-" in each["case"] for each in told)
    assert replay(cause).report["causes"][0]["cause"] == "never written"
