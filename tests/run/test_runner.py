import pytest

from mpharness.run.replay import library_settings
from mpharness.spec.options import Options, Selection
from tests.jobs import harness

INT32 = ("-d", "int32", "--placement", "outofplace", "--collective", "allreduce")


def on(backend, *args, **how):
    return harness("--backend", f"tests.run.stand_ins:{backend}", *args, **how)


def test_a_run_with_no_element_checks_nothing_but_the_replay_of_such_a_case_passes():
    job = on("Idle", "--count", "0")
    assert (job.code, job.report["verdict"]) == (5, "nothing-checked"), job.output
    assert on("Idle", "--case", "allreduce-sum-int32-0-outofplace").code == 0


@pytest.mark.parametrize(("distance", "side"), [(1 << 20, "beyond"), (-100_000, "before")])
def test_a_write_that_jumps_the_guards_is_charged_to_its_case(distance, side):
    job = on("WritesFarAway", *INT32, "--count", "7,9,11", env={"DISTANCE": str(distance)})
    assert job.code == 1, job.output
    (found,) = job.report["findings"]
    assert (found["kind"], found["rank"], found["cause"]) == ("overrun", 1, f"a write far {side} the buffers")
    assert found["case"].startswith("allreduce-sum-int32-9-")
    assert job.report["counts"]["passed"] == 2


def test_such_a_write_fails_the_run_even_if_it_does_not_happen_again():
    job = on("WritesFarAway", *INT32, "--count", "7,9,11", env={"DISTANCE": "50000", "ONLY_CALL": "2"})
    assert job.code == 1, job.output
    (found,) = job.report["findings"]
    assert (found["kind"], found["case"], found["replay"].count("--case")) == ("overrun", None, 3)


def test_a_soak_that_fails_late_stops_under_x_with_a_finding_and_a_replay():
    job = on("WearsOut", "--case", "allreduce-sum-int32-7-outofplace", "--soak", "1h", "-x")
    assert job.code == 1, job.output
    assert (job.report["counts"]["passed"], job.report["counts"]["failed"]) == (30, 1)
    (found,) = job.report["findings"]
    assert found["replay"].endswith("--case allreduce-sum-int32-7-outofplace --soak 3600 -x")


def test_a_program_that_fails_in_a_soak_is_replayed_with_one_soak():
    job = on("WearsOut", "--case", "allreduce-sum-int32-7-outofplace-races:call", "--soak", "2")
    replays = [found.get("original_replay", found["replay"]) for found in job.report["findings"]]
    assert len(replays) > 1, job.output
    assert all(each.endswith("-races:call --soak 30 -x") for each in replays), replays


def test_a_call_that_all_ranks_decline_is_a_skip_however_late_one_comes():
    job = on("DeclinesLate", *(f"--case=allreduce-sum-{dtype}-7-inplace" for dtype in ("int32", "float32")))
    assert job.code == 0, job.output
    assert job.report["skipped"] == {"no floats here": 1}


def test_a_call_that_one_rank_declines_is_an_error():
    job = on("DeclinesAlone", "--case", "allreduce-sum-int32-7-inplace", "--timeout", "1")
    assert job.code == 1, job.output
    (found,) = job.report["findings"]
    assert (found["kind"], found["rank"], found["message"]) == ("error", 1, "not on this rank")


def test_what_a_case_holds_is_released_after_an_error_on_all_ranks():
    job = on(
        "FailsWhileHolding", *(f"--case=allreduce-sum-int32-7-inplace-{s}" for s in ("registered", "create"))
    )
    assert job.report["counts"]["failed"] == 2, job.output
    assert job.output.count("closed while holding 0") == 2


def test_the_patterns_of_cases_that_run_are_preloaded_while_the_communicator_starts(tmp_path):
    """Each of two sums has an input, a result and a poison, and the probe a usual answer too.

    Moved data has one row and its poison.
    """
    (tmp_path / "off").write_text("*-int8-*\n")
    sums = ("int32-7-inplace", "float32-900-outofplace", "int32-9-outofplace-overflow", "int8-7-inplace")
    cases = [*(f"--case=allreduce-sum-{rest}" for rest in sums), "--case=allgather-int32-7-outofplace"]
    job = on(
        "CountsPatterns", *cases, "--case=allreduce-sum-int32-7-outofplace", "--disable", tmp_path / "off"
    )
    assert job.code == 0, job.output
    assert job.output.count("12 in time, 0 late, 0 unused") == 2, job.output


@pytest.mark.parametrize("under", ["default", "openmpi", "debian"])
def test_the_header_and_the_replay_hold_the_users_settings_and_none_of_the_launchers(under):
    settings = {"MPIR_CVAR_BCAST_INTRA_ALGORITHM": "binomial", "OMPI_MCA_coll": "^sm"}
    job = on("Idle", "--case", "allreduce-sum-int32-7-outofplace", env=settings, under=under)
    replay = job.report["findings"][0]["replay"]
    named = [word for word in replay.partition(" mpharness ")[0].split()[1:] if "MPI4PY_LIBMPI" not in word]
    assert named == ["MPIR_CVAR_BCAST_INTRA_ALGORITHM=binomial", "'OMPI_MCA_coll=^sm'"]
    assert "OMPI_MCA_coll=^sm" in job.report["remarks"][-1]


def test_settings_are_those_of_the_backends_library_less_those_in_the_ids():
    environment = dict.fromkeys(["NCCL_ALGO", "NCCL_PROTO", "NCCL_HOSTID", "MPIR_CVAR_X", "HOME"], "1")
    environment |= {"I_MPI_BIND_WIN_ALLOCATE": "localalloc", "I_MPI_RETURN_WIN_MEM_NUMA": "-1,0"}
    options = Options(selection=Selection(settings=(("NCCL_ALGO", ("Ring",)),)))
    assert list(library_settings("nccl", options, environment)) == ["NCCL_PROTO"]
    assert list(library_settings("mpi", options, environment)) == ["MPIR_CVAR_X"]
