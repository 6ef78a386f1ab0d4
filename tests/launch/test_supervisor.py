"""`mpharness --np`."""

import json

import pytest

from mpharness.spec.set_aside import LOSSES_ALIKE
from tests.jobs import harness, mpi
from tests.watchdog.planting import case, outcome, planted

MANY = ",".join(map(str, range(1, 61)))


def own(fault, *more, np=2, timeout=60, **options):
    return planted(fault, "--np", np, *more, processes=None, timeout=timeout, **options)


def counts(job):
    return [job.report["counts"][name] for name in ("passed", "failed", "not_run")]


@pytest.mark.parametrize("under", ["default", pytest.param("openmpi", marks=pytest.mark.slow)])
def test_the_other_cases_run_once_each_after_crashes(under):
    job = own("segv:1:3,40", counts=MANY, under=under)
    assert outcome(job) == (3, "crash", [(1, case(3)), (1, case(40))])
    assert counts(job) == [58, 2, 0]


def test_a_restarted_run_shrinks_and_soaks_and_keeps_away_from_what_crashed():
    wrong = range(20, 36)  # They fill one batch, so only the last processes' predecessors see them fail.
    job = own(
        "abort:all:2,3,40",
        "--soak",
        0.1,
        np=1,
        backend="AlsoWrong",
        counts=",".join(map(str, [2, 3, *wrong, 40])),
    )
    findings = job.report["findings"]
    assert [each["case"] for each in findings if each["kind"] == "crash"] == [case(2), case(3), case(40)]
    assert {each["smallest"] for each in findings if "smallest" in each} == {
        "allreduce-sum-int32-4-outofplace"
    }
    assert "Soak" in job.output


def test_a_soak_still_follows_shrinking_that_crashed():
    job = own("abort:all:2", "--soak", 0.1, np=1, backend="AlsoWrong", counts="20")
    assert [each["case"] for each in job.report["findings"] if each["kind"] == "crash"] == [case(2)]
    assert "Soak" in job.output


def test_x_stops_at_the_first_crash():
    assert counts(own("segv:0:5,7", "-x", np=1)) == [0, 1, 4]


def test_cases_that_keep_crashing_alike_are_set_aside_and_the_others_run(tmp_path):
    junit, html = tmp_path / "r.xml", tmp_path / "r.html"
    large = ",".join(map(str, range(21, 61)))
    job = own(f"abort:all:{large}", "--junit", junit, "--html", html, np=1, counts=MANY)
    assert outcome(job) == (3, "crash", [(0, case(21)), (0, case(22)), (0, case(23))])
    assert (counts(job), job.report["counts"]["skipped"]) == ([20, 3, 0], 37)
    for report in (job.output, json.dumps(job.report), junit.read_text(), html.read_text()):
        assert "set aside after crashes in cases with" in report
    assert "counts from 21" in job.output


@pytest.mark.parametrize(
    ("crashing", "code", "outcomes"), [("21,22,23,24", 0, [2, 0, 1]), ("21,22,23,24,30", 3, [0, 1, 2])]
)
def test_expected_crashes_set_aside_only_the_cases_that_are_listed(tmp_path, crashing, code, outcomes):
    known = tmp_path / "known"
    known.write_text("*-2?-inplace\n")
    job = own(f"abort:all:{crashing}", "--expect", known, np=1, counts="21,22,23,24,30,31")
    assert job.code == code, job.output
    assert [job.report["counts"][name] for name in ("passed", "failed", "skipped")] == outcomes
    assert "An expected failure ended the processes" not in job.output


def test_a_library_that_always_crashes_is_given_up():
    job = own("abort:all:all", np=1, counts=MANY)
    assert (job.code, counts(job)) == (3, [0, LOSSES_ALIKE, 0])
    assert "set aside" in job.output


def test_the_shorter_wait_after_a_hang_sets_a_case_aside_and_does_not_fail_it():
    job = own("sleep:0:7,8", np=1, timeout=2.5)
    assert outcome(job) == (3, "hang", [(0, case(7))])
    assert (counts(job), job.report["counts"]["skipped"]) == ([3, 1, 0], 1)
    assert "no progress within the 2 s" in job.output


def test_the_run_goes_on_after_an_error_on_one_rank():
    job = own("error:1:7")
    assert (outcome(job), counts(job)) == ((1, "fail", [(1, case(7))]), [4, 1, 0])


@pytest.mark.parametrize(("when", "passed"), [("create", 0), ("destroy", 5)])
def test_a_crash_outside_the_cases_is_blamed_on_none_and_each_is_accounted_for(when, passed):
    job = own(f"segv:0:{when}", np=1)
    assert (outcome(job), counts(job)) == ((3, "crash", [(0, None)]), [passed, 0, 0])


def test_a_hang_under_one_setting_does_not_hide_the_next():
    job = own("::", "--env", "FAULT=sleep:0:7,::", np=1, counts=7, timeout=0.5)
    assert (job.code, counts(job)) == (3, [1, 1, 0])


def test_a_launcher_that_fails_before_it_starts_us_is_no_crash_of_the_library():
    if mpi().flags:
        pytest.skip("needs MPICH's launcher")
    job = own("::", env={"HYDRA_HOST_FILE": "/nonexistent"})
    assert (job.code, job.report) == (2, None)
    assert "/nonexistent" in job.output
    assert "without starting process 0" in job.output


def test_np_ignores_a_rank_that_was_set_for_a_whole_container():
    assert own("::", np=1, env={"RANK": "0", "WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1"}).code == 0


def test_np_works_in_the_shell_of_a_slurm_step(tmp_path):
    (tmp_path / "srun").write_text("#!/bin/sh\necho a nested srun would wait for ever; exit 1\n")
    (tmp_path / "srun").chmod(0o755)
    step = "JOBID=1 JOB_ID=1 STEP_ID=0 PROCID=0 STEP_NUM_TASKS=8 PTY_PORT=1 JOB_NUM_NODES=1 NNODES=1"
    step += " NODELIST=localhost TASKS_PER_NODE=8"
    env = dict(f"SLURM_{setting}".split("=") for setting in step.split())
    env |= {"PMI_RANK": "0", "PMI_SIZE": "8", "PATH": f"{tmp_path}:/usr/bin:/bin"}
    job = own("::", env=env)
    assert (job.code, job.report["processes"]) == (0, 2)


@pytest.mark.parametrize("start", [("--np", 2), ()])
def test_each_value_of_a_setting_gets_fresh_processes(start):
    job = planted(
        "::", *start, "--env", "ONCE=good,bad", processes=None, backend="Settled", counts=5, timeout=60
    )
    assert outcome(job) == (1, "fail", [(0, f"{case(5)}@ONCE=bad")])
    assert counts(job) == [1, 1, 0]


def test_cases_carry_their_settings():
    ids = [f"{case(5)}@ONCE=bad", case(6), case(7)]
    job = harness(
        "--backend", "tests.watchdog.faulty:Settled", *(f"--case={each}" for each in ids), processes=None
    )
    assert outcome(job) == (1, "fail", [(0, ids[0])])
    assert counts(job) == [2, 1, 0]


def test_a_foreign_launcher_serves_only_the_value_that_it_has_set():
    refused = planted("::", "--env", "ONCE=good", processes=1)
    assert (refused.code, refused.output.count("mpharness --np 1")) == (2, 1)
    assert planted("::", "--env", "ONCE=good", processes=1, env={"ONCE": "good"}).code == 0


def test_np_under_a_launcher_is_refused():
    job = harness("--np", 2)
    assert (job.code, job.output.count("--np starts a launcher")) == (2, 1)
