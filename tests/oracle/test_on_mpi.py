"""The palettes against real libraries."""

import numpy as np

from mpharness.spec.cases import PLACEMENTS
from tests.jobs import harness

ALLREDUCE = ("--collective", "allreduce", "--placement", "outofplace")


def test_special_data_finds_the_unsigned_long_minimum_of_open_mpi_4_and_nothing_else():
    job = harness(*ALLREDUCE, "--data", "special", "-d", "all", "-o", "all", "--count", 64, under="debian")
    assert job.code == 1, job.output
    failed = {tuple(finding["case"].split("-")[1:3]) for finding in job.report["findings"]}
    assert failed == {("min", "MPI_UNSIGNED_LONG"), ("max", "MPI_UNSIGNED_LONG")}


def test_a_file_passes_with_notes_for_what_is_unspecified(tmp_path):
    values = np.random.default_rng(0).normal(size=(3, 301)).astype(np.float32)
    values[:, 0], values[:, 1] = 3e38, 1e-42
    values[:, 2:5] = np.where(np.eye(3), np.nan, values[:, 2:5])
    np.save(tmp_path / "rows.npy", values)
    job = harness("--data", tmp_path / "rows.npy", processes=3)
    assert (job.code, job.report["findings"]) == (0, []), job.output
    assert {"min", "max"} <= {note["case"].split("-")[1] for note in job.report["notes"]}


def test_a_file_still_fails_a_wrong_library(tmp_path):
    np.save(tmp_path / "rows.npy", np.array([[5, 2**64 - 1], [7, 1]], np.uint64))
    options = ("--data", tmp_path / "rows.npy", "-d", "MPI_UNSIGNED_LONG", "-o", "min")
    job = harness(*ALLREDUCE, *options, under="debian")
    assert job.code == 1, job.output
    assert {finding["index"] for finding in job.report["findings"]} == {1}


def with_library(name, *options, processes=2):
    return harness("--backend", f"tests.oracle.libraries:{name}", *options, processes=processes)


def probes(count):
    kinds = (
        "sum-int32-{}-overflow",
        "sum-float32-{}-subnormal",
        "max-float32-{}-nan",
        "max-float32-{}-zeros",
    )
    return [f"allreduce-{kind.format(f'{count}-{place}')}" for kind in kinds for place in PLACEMENTS]


def as_options(cases):
    return [word for case in cases for word in ("--case", case)]


def test_one_garbage_element_in_the_last_tile_of_a_probe_fails():
    job = with_library("WrongWhereUnspecified", *as_options(probes(1031)))
    assert (job.code, job.report["notes"]) == (1, []), job.output
    assert {finding["case"] for finding in job.report["findings"]} == set(probes(1031))
    assert {(f["wrong"], f["index"] > 1024, float(f["actual"])) for f in job.report["findings"]} == {
        (1, True, 12345)
    }
    assert any(" or nan" in finding["expected"] for finding in job.report["findings"])


def test_garbage_that_needs_nan_in_every_element_fails_in_place_too():
    job = with_library(
        "WrongAmongNans", "--suite", "special", "--placement", "inplace", "-o", "max", "-d", "float32"
    )
    assert job.code == 1, job.output
    assert {(f["case"].rpartition("-")[2], float(f["actual"])) for f in job.report["findings"]} == {
        ("nan", 12345)
    }


def test_an_unwritten_output_fails_every_probe_and_a_file_that_overflows(tmp_path):
    np.save(tmp_path / "rows.npy", np.full((2, 50), 3e38, np.float32))
    cases = probes(70) + [f"allreduce-sum-float32-50-{place}-file" for place in PLACEMENTS]
    job = with_library("WritesNothing", "--data", tmp_path / "rows.npy", *as_options(cases))
    assert job.code == 1, job.output
    assert {(f["case"], f["cause"]) for f in job.report["findings"]} == {
        (case, "never written") for case in cases
    }


def test_a_file_chooses_the_dtype_also_when_a_count_is_given(tmp_path):
    np.save(tmp_path / "rows.npy", np.ones((2, 50), np.float32))
    job = harness("--data", tmp_path / "rows.npy", "--count", 8, "--collective", "allreduce", "-o", "sum")
    assert job.code == 0, job.output


def test_either_neighbour_passes_only_where_the_contract_allows_it(tmp_path):
    values = np.random.default_rng(0).integers(0, 1 << 16, (3, 900), np.uint16)
    values[0, :300] = 0x7F7F  # The largest finite value.
    values[:, 600:] &= 0x80FF  # Subnormals and the lowest binade.
    np.save(tmp_path / "rows.npy", values)
    kinds = ("", "-random", "-special", "-subnormal", "-file")
    cases = [f"allreduce-sum-bfloat16-900-inplace{kind}" for kind in kinds]
    options = ("--data", tmp_path / "rows.npy", *as_options(cases))

    job = with_library("MayRoundUpOrDown", *options, processes=3)
    assert (job.code, job.report["findings"]) == (0, []), job.output
    assert "to either neighbour" in job.output
    job = with_library("RoundsUpOrDown", *options, processes=3)
    assert {finding["case"] for finding in job.report["findings"]} == {cases[1], cases[2], cases[4]}, (
        job.output
    )


def test_the_calls_that_may_not_round_to_either_neighbour_keep_the_sharp_bounds():
    cases = [f"allreduce-sum-bfloat16-900-{placement}-random" for placement in ("inplace", "outofplace")]
    job = with_library("RoundsUpOrDownInPlace", *as_options(cases))
    assert [finding["case"] for finding in job.report["findings"]] == cases[1:], job.output
    assert job.report["counts"]["passed"] == 1
