"""Under mpirun, every test has one outcome, and the run has one output, JUnit file, cache and exit code."""

import pytest

from tests.pytest_plugin.runs import run_pytest

MIXED = """
    @pytest.fixture
    def broken():
        assert rank != 1, "no fixture for one"

    @pytest.fixture
    def untidy():
        yield
        assert rank != 2

    def test_passes(mpharness_comm, mpharness_barrier, mpharness_session, tmp_path, cache):
        mpharness_barrier()
        assert mpharness_comm.allreduce(1) == mpharness_session.size == 3
        assert len(set(world.allgather(tmp_path))) == 3
        cache.set("whose", rank)
        assert cache.get("whose", None) == rank

    def test_fails_on_one():
        print(f"said by {rank}")
        world.Barrier()
        assert rank != 2, "only " + "two"

    def test_fails_differently():
        assert rank == 0, f"reason {rank}"

    def test_skips_on_one():
        if rank == 1:
            pytest.skip("not here")

    def test_setup_breaks_on_one(broken):
        world.Barrier()

    def test_teardown_breaks_on_one(untidy):
        pass

    def test_failure_outweighs_skip():
        if rank == 0:
            pytest.skip("not here")
        assert rank != 1

    @pytest.mark.xfail(strict=True)
    def test_fails_on_one_as_expected():
        assert rank != 1

    def test_fails_before_the_barrier(mpharness_barrier):
        assert rank != 1
        mpharness_barrier()

    def test_skips_before_the_session(mpharness_session):
        if rank == 2:
            pytest.skip("not here")
        mpharness_session.run("allreduce-sum-int32-5-inplace")

    def test_misses_the_barrier(mpharness_barrier):
        if rank != 1:
            mpharness_barrier()

    def test_leaves_a_message(mpharness_comm):
        if rank == 0:
            mpharness_comm.send("stale", 1)
        assert rank != 1

    def test_gets_no_stale_message(mpharness_comm):
        if rank == 0:
            mpharness_comm.send("fresh", 1)
        assert rank != 1 or mpharness_comm.recv(source=0) == "fresh"

    @pytest.mark.skipif(pytest.version_tuple < (9,), reason="no subtests")
    def test_subtests(subtests):
        for number in range(rank):
            with subtests.test():
                assert number == 0

    def test_opens_its_own_session():
        assert mpharness.check(lambda send, recv: world.Allreduce(send, recv), count=7)

    @pytest.mark.mpi(min_size=4)
    def test_needs_more():
        raise RuntimeError

    @pytest.mark.mpharness_processes(2, 3)
    def test_sized(mpharness_processes):
        assert world.size == mpharness_processes

    @pytest.mark.mpharness_cases(collective="allreduce", op="max", dtype="half", count=3, placement="inplace")
    def test_each(mpharness_session, mpharness_case):
        mpharness_session.run(mpharness_case).assert_passed()

    def test_still_in_step(mpharness_session):
        mpharness_session.run("allreduce-sum-int32-5-inplace").assert_passed()
"""


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mixed")
    args = "--mpharness-backend=mpi", f"--basetemp={folder}/temp", "--mpharness-grace=30"
    return run_pytest(folder, MIXED, *args, processes=3, each_code=True)


def test_one_ranks_outcome_is_the_tests(mixed):
    assert mixed.outcomes == {
        "test_passes": "passed",
        "test_fails_on_one": "failure",
        "test_fails_differently": "failure",
        "test_skips_on_one": "skipped",
        "test_setup_breaks_on_one": "error",
        "test_teardown_breaks_on_one": "error",
        "test_failure_outweighs_skip": "failure",
        "test_fails_on_one_as_expected": "skipped",
        "test_fails_before_the_barrier": "failure",
        "test_skips_before_the_session": "skipped",
        "test_misses_the_barrier": "failure",
        "test_leaves_a_message": "failure",
        "test_gets_no_stale_message": "passed",
        "test_subtests": "failure" if pytest.version_tuple >= (9,) else "skipped",
        "test_opens_its_own_session": "passed",
        "test_needs_more": "skipped",
        "test_sized[np2]": "skipped",
        "test_sized[np3]": "passed",
        "test_each[allreduce-max-float16-3-inplace]": "passed",
        "test_still_in_step": "passed",
    }, mixed.output


def test_the_failing_ranks_traceback_and_output_are_shown_once(mixed):
    assert mixed.output.count("test session starts") == 1
    assert mixed.output.count("E       AssertionError: only two") == 1
    assert [line for line in mixed.output.splitlines() if line.startswith("said by")] == ["said by 2"]
    assert mixed.tests["test_fails_on_one"][1].startswith("rank 2: AssertionError: only two")
    assert "rank 2: AssertionError: reason 2" in mixed.tests["test_fails_differently"][1]
    assert "not here (on rank 1)" in mixed.tests["test_skips_on_one"][1]
    assert mixed.tests["test_fails_before_the_barrier"][1].startswith("rank 1: assert 1 != 1")
    assert "rank 1 is at the end of test_it.py::test_misses" in mixed.tests["test_misses_the_barrier"][1]


def test_there_is_one_cache_and_one_exit_code(mixed):
    assert mixed.last_failed == {name for name, how in mixed.outcomes.items() if how in ("failure", "error")}
    assert (mixed.folder / ".pytest_cache/v/whose").read_text() == "0"
    assert mixed.code == 1
    assert set(mixed.codes) == {1}


@pytest.mark.parametrize("under", ["default", "openmpi"])
def test_x_stops_all_together(tmp_path, under):
    source = """
        def test_first():
            assert world.allreduce(1) == 2
            assert rank == 0

        def test_second():
            open(f"reached.{rank}", "w").close()
    """
    result = run_pytest(tmp_path, source, "-x", processes=2, under=under)
    assert (result.code, result.outcomes) == (1, {"test_first": "failure"}), result.output
    assert "1 failed" in result.output
    assert not list(tmp_path.glob("reached.*"))


@pytest.mark.parametrize(
    ("source", "told"),
    [
        (
            "@pytest.mark.parametrize('n', range(1 + rank))\ndef test_n(n): pass",
            "only rank 1 has test_it.py::test_n[1]",
        ),
        ("if rank:\n    import absent\ndef test_n(): pass", "No module named 'absent'"),
        ("if rank:\n    test_n = suite_tests(count=1)\ndef test_m(): pass", "rank 0 is at the end of"),
    ],
    ids=["tests", "import", "suite"],
)
def test_ranks_that_collect_differently_are_told(tmp_path, source, told):
    result = run_pytest(tmp_path, source, processes=2)
    assert result.code == 2, result.output
    [(outcome, said)] = result.tests.values()
    assert outcome == "error"
    assert told in said
    assert told in result.output


def test_a_rank_that_leaves_pytest_takes_the_others(tmp_path):
    source = """
        def test_first():
            if rank == 1:
                pytest.exit("enough", returncode=0)

        def test_second():
            world.Barrier()
    """
    result = run_pytest(tmp_path, source, processes=2)
    assert (result.code, result.outcomes) == (2, {"test_first": "failure"}), result.output
    assert "enough" in result.tests["test_first"][1]


def test_a_bad_option_is_refused_once(tmp_path):
    result = run_pytest(tmp_path, "", "--mpharness-timeout=soon", processes=2, head="")
    assert result.code == 4
    assert result.output.count("--mpharness-timeout: 'soon' is not a duration") == 1
