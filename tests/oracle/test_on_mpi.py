"""The palettes against real libraries."""

import numpy as np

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
