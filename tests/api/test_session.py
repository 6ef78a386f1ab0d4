"""Sessions in programs of a user's own."""

import pytest

from tests.api.programs import passes, run_program


def test_sessions_one_after_another_and_within_each_other(tmp_path):
    (tmp_path / "off.txt").write_text("*-int32-*\n")
    passes(
        tmp_path,
        f"""
        import numpy as np, mpharness
        from pytest import raises
        from examples.allreduce_backend import GatherAndAdd

        with mpharness.open_session(backend="mpi") as session:
            cases = session.cases(collective="allreduce", op="sum", dtype="int32,float32", count=[1, 4097])
            result = session.run(cases, seed=3)
            assert result and [case.case for case in result.cases] == cases and len(cases) == 8
            assert result.library == session.library and result.library.name == "mpi"
            assert session.run([]).verdict == "nothing-checked"
            assert session.run(dtype="bfloat16", count=1).verdict == "nothing-checked"
            counts = session.run(case=cases, disable="{tmp_path}/off.txt").counts
            assert counts == dict(passed=4, failed=0, skipped=0, disabled=4)
            if session.process == 0:
                np.save("{tmp_path}/rows.npy", np.arange(20, dtype="f4").reshape(2, 10))
            session.barrier()
            assert session.run(collective="allreduce", data="{tmp_path}/rows.npy")
            with raises(mpharness.UsageError, match="processes 0 and 1 asked different things"):
                session.run(count=1 + session.process)
            with raises(mpharness.UsageError, match="may read NCCL_BUFFSIZE only once"):
                session.run(env=dict(NCCL_BUFFSIZE=4096))
            with raises(mpharness.UsageError, match="no root 2"):
                session.run(root=2)
            with mpharness.open_session(backend=GatherAndAdd) as inner:
                assert inner.run(count=5).counts["passed"] == 4
            assert session.run(cases[0].id)
        with raises(mpharness.UsageError, match="closed"):
            session.run()
        with raises(mpharness.UsageError, match="Did you mean mpi"), mpharness.open_session(backend="mpl"):
            pass
        ring = "examples.ring_backend:RingBackend"
        with mpharness.open_session(backend=ring, gpus_per_process=2) as session:
            assert session.size == 4 and session.run("allgather-int8-9-inplace")
        """,
    )


@pytest.mark.parametrize("under", ["default", "openmpi"])
def test_the_programs_own_mpi_and_communicator_are_left_alone(tmp_path, under):
    source = """
        import time
        from mpi4py import MPI
        import mpharness

        world = MPI.COMM_WORLD
        part = world.Split(world.rank > 0, -world.rank)
        with mpharness.open_session(backend="mpi", comm=part, timeout=2) as session:
            assert session.size == part.size
            if world.rank == 2:
                time.sleep(2.5)  # The program's own time is no hang.
            world.Barrier()
            assert session.run(collective="allreduce", dtype="int32", count=9)
        assert part.allreduce(1) == part.size and world.allreduce(1) == 3
        MPI.Finalize()
    """
    passes(tmp_path, source, processes=3, under=under)


def test_a_hang_ends_the_job_and_names_the_rank_and_case(tmp_path):
    source = """
        import time, mpharness

        def allreduce(send, recv, comm):
            if comm.rank == 1:
                time.sleep(1000)
            comm.Allreduce(send, recv)

        mpharness.check(allreduce, case="allreduce-sum-int32-5-outofplace", timeout=2)
    """
    job = run_program(tmp_path, source)
    assert job.code == 3
    assert job.output.count("rank 1 is stuck in the library's call") == 1
    assert "allreduce-sum-int32-5-outofplace" in job.output


def test_an_exception_in_one_process_ends_the_job(tmp_path):
    source = """
        import mpharness

        with mpharness.open_session(backend="mpi", timeout="1h") as session:
            assert session.process == 0, "only " + "here"
            session.run(count=1)
    """
    job = run_program(tmp_path, source)
    assert job.code != 0
    assert "only here" in job.output


def test_a_session_keeps_no_old_data_file_and_releases_its_backend_after_an_exception(tmp_path):
    source = f"""
        import numpy as np, mpharness
        from pytest import raises
        from tests.run.stand_ins import FailsWhileHolding

        with raises(mpharness.CheckFailed), mpharness.open_session(backend=FailsWhileHolding) as session:
            if session.process == 0:
                np.save("{tmp_path}/rows.npy", np.arange(20, dtype="f4").reshape(2, 10))
            session.barrier()
            of_the_file = session.cases(collective="allreduce", op="sum", data="{tmp_path}/rows.npy")
            assert "rows.npy" in session.run(of_the_file).findings[0].replay
            result = session.run("allreduce-sum-int32-7-inplace")
            assert "rows.npy" not in result.findings[0].replay
            assert ", 2 ranks: 0 passed, 1 failed" in str(result)
            result.assert_passed()
    """
    job = run_program(tmp_path, source)
    assert job.code == 0, job.output
    assert job.output.count("closed while holding 0") == 2


def test_the_cases_of_mpis_algorithms_can_be_run_by_their_ids(tmp_path):
    passes(
        tmp_path,
        """
        import mpharness
        from pytest import raises

        with mpharness.open_session(backend="mpi") as session:
            with raises(mpharness.UsageError, match="may read MPIR_CVAR_NOLOCAL only once"):
                session.run(["allreduce-sum-int32-3-outofplace@MPIR_CVAR_NOLOCAL=1"])
            cases = session.cases(suite="algorithms", collective="scan", dtype="int32", count=3)
            result = session.run(cases)
            result.assert_passed()
            on_nodes = {each.status for each in result.cases if "NUM_CLIQUES" in each.case.id}
            assert on_nodes == {"skipped"} and result.counts["passed"] > 5, result
        """,
    )
