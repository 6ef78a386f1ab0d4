"""The suite `races`, on one-shot AllReduces with bugs that no single call shows."""

import json
import os
import subprocess
import sys

import pytest

from tests.jobs import harness, mpi, run
from tests.run.races import host_bugs, mailboxes
from tests.shims.planted import replay

OWN = "allreduce-sum-float32-16-outofplace-races"


def on(backend, *args, **how):
    return harness("--backend", f"tests.run.races.host_bugs:{backend}", *args, **how)


def in_c(backend, *args):
    return harness("--backend", f"tests.run.races.mailboxes:{backend}", *args)


def steps_in(case_id):
    return case_id.count(":") or 1


@pytest.mark.parametrize("bug", [bug for bug in host_bugs.BUGS if bug != "ShortCounter"])
def test_each_bug_is_found_and_shrunk_to_a_few_steps(bug):
    job = on(bug, "--suite", "races", "-x")
    assert job.code == 1, job.output
    found = job.report["findings"][0]
    assert found["kind"] == "wrong-value"
    assert steps_in(found.get("smallest", found["case"])) <= 5, job.output


def test_a_shrunk_program_is_printed_names_the_stale_call_and_replays():
    job = on("NoExitBarrier", "--suite", "races", "--data", "exact", "-d", "int32", "-x")
    found = job.report["findings"][0]
    assert len(found["program"]) == steps_in(found["smallest"]) <= 5
    assert found["program"][0] in job.output
    assert 0 < found["replays_failed"] <= found["replays"]
    again = replay(found)
    assert again.code == 1
    assert again.report["findings"][0]["replay"].endswith(" --soak 30 -x")

    job = on("NoExitBarrier", "--case", f"{OWN}:freeze0:call:n16", "--soak", "60", "-x")
    assert "rank 1's input from step 3 of pass" in job.output or "'s input from step 2" in job.output


def test_the_replay_repeats_a_program_that_crashed():
    job = on("CrashesOnTheThirdCall", "--case", f"{OWN}:x8")
    (found,) = job.report["findings"]
    assert (found["kind"], found["replay"].endswith(":x8 --soak 30 -x")) == ("crash", True), job.output


def test_check_prints_the_shrunk_program():
    program = """
import mpharness
counts = [0]
def allreduce(send, recv, comm):
    comm.Allreduce(send, recv)
    recv[0] += counts[0] > send.size
    counts[0] = send.size
print(mpharness.check(allreduce, suite="races", dtype="int32", count=[8, 64], data="exact"))
"""
    job = run(mpi().command(2, "-c", program))
    assert job.code == 0, job.output
    assert "program 1. allreduce sum of" in job.output
    assert "fails in 5 of 5 replays" in job.output


def test_shrinking_starts_from_a_program_that_needs_no_earlier_case():
    backend = "--backend", "tests.run.races.stand_ins:WrongAfterALargerCall"
    job = harness(*backend, "--suite", "races", "--count", "8,64", "-d", "int32", "--placement", "inplace")
    (shrunk,) = [found for found in job.report["findings"] if "program" in found]
    assert (len(shrunk["program"]), shrunk["replays_failed"]) == (3, 5), job.output
    assert shrunk["case"] != job.report["findings"][0]["case"]


def test_a_counter_of_16_bits_wraps_in_a_long_repeat():
    job = in_c("ShortCounter", "--case", f"{OWN}:lag1:x200000", "--soak", "100", "-x")
    assert job.code == 1, job.output
    assert "step 2, from its call" in job.report["findings"][0]["message"]
    assert job.report["calls"] > 65_536
    assert "more than 65,536" in job.output


@pytest.mark.slow
@pytest.mark.parametrize("bug", host_bugs.BUGS)
def test_the_plain_run_finds_each_bug(bug):
    assert on(bug, "-x").code == 1


@pytest.mark.slow
@pytest.mark.parametrize("backend", [*mailboxes.BUGS, *mailboxes.CORRECT])
def test_the_plain_run_tells_faulty_twins_in_c_from_correct_ones(backend):
    job = in_c(backend, "-x")
    assert job.code == (backend in mailboxes.BUGS), job.output


def test_stale_data_that_equals_a_later_flag_is_found_and_shrunk():
    job = in_c("TrailingFlag", "--suite", "races", "-x")
    assert job.code == 1, job.output
    found = job.report["findings"][0]
    assert "-counter-races:" in found["smallest"]
    assert steps_in(found["smallest"]) <= 5, job.output


@pytest.mark.parametrize("backend", host_bugs.CORRECT)
def test_a_correct_twin_passes(backend):
    job = on(backend, "--suite", "races")
    assert job.code == 0, job.output
    assert job.report["counts"]["passed"] > 25


def test_repeats_of_every_collective_and_placement_have_buffers_of_their_own():
    steps = [
        f"{collective}+{placement}+root{root}+offset{root}+n{count}+x5"
        for collective in (
            "allreduce",
            "reduce",
            "reducescatter",
            "allgather",
            "gather",
            "scatter",
            "alltoall",
        )
        for placement, root, count in (("inplace", 2, 7), ("outofplace", 0, 300), ("inplace", 1, 0))
    ]
    job = harness("--case", f"{OWN}:{':'.join(steps)}:broadcast+inplace+x2:sendrecv+x99", processes=3)
    assert job.code == 0, job.output
    assert job.report["calls"] >= 5 * len(steps) + 101


def test_a_declined_call_drops_its_step_and_not_the_program():
    backend = "--backend", "tests.run.races.stand_ins:NoFloats"
    some, none = f"{OWN}:call:int32:group:int32+n9+group:graph:int32+n5+graph", f"{OWN}:call:x99"
    late = f"{OWN}:group:n9+group:x99"  # It has one pass, in which its group is only taken apart.
    job = harness(*backend, "--case", some, "--case", none, "--case", late)
    assert (job.code, job.report["counts"]["passed"]) == (0, 1), job.output
    assert job.report["skipped"] == {"no floats here": 2}
    for count in ("16", "9", "5"):
        assert harness(*backend, "--case", some, env={"WRONG_AT": count}).code == 1


def test_an_input_that_is_read_after_its_call_has_returned_shows():
    backend = "--backend", "tests.run.races.stand_ins:ReadsTooLate"
    assert harness(*backend, "--case", f"{OWN}:call:n8").code == 0
    assert harness(*backend, "--case", f"{OWN}:overwrite:n8").code == 1


def test_a_disable_list_binds_the_steps_of_programs(tmp_path):
    (tmp_path / "off.txt").write_text("*-float32-*\n")
    backend = "--backend", "tests.run.races.stand_ins:NoFloatsAtAll"
    job = harness(*backend, "--suite", "races", "--disable", tmp_path / "off.txt", "--count", "4,64")
    assert job.code == 0, job.output
    assert job.report["counts"]["passed"] > 10


def test_the_header_says_when_no_rank_can_be_frozen():
    job = harness(
        "--backend",
        "examples.ring_backend:RingBackend",
        "-g",
        2,
        "--case",
        f"{OWN}:freeze1:call",
        processes=1,
    )
    assert job.code == 0, job.output
    assert "no rank is frozen in the races, since one process owns all ranks" in job.report["remarks"]


def test_a_result_says_when_a_rank_could_not_be_frozen():
    program = f"""
import signal, mpharness
with mpharness.open_session(backend="mpi") as session:
    assert session.run(["{OWN}:freeze1:call"]).remarks == ()
    if session.process == 1:
        signal.signal(signal.SIGCONT, print)
    assert session.run(["{OWN}:late1:call"]).remarks == ()
    print(session.run(["{OWN}:freeze1:call"]))
"""
    job = run(mpi().command(2, "-c", program))
    assert job.code == 0, job.output
    assert job.output.count("not every rank is frozen in the races, since the program handles SIGCONT") == 2


def test_a_frozen_process_stops_and_goes_on_by_itself():
    program = """
import time
from mpharness.run.races.freezing import ProcessFreezer
with ProcessFreezer() as freezer:
    freezer.freeze(0.001, 0.05)
    time.sleep(0.2)
    freezer.freeze(0.2, 100)
time.sleep(0.4)
"""
    child = subprocess.Popen([sys.executable, "-c", program], env=mpi().environment())
    assert os.WIFSTOPPED(os.waitpid(child.pid, os.WUNTRACED)[1])
    assert os.waitpid(child.pid, os.WUNTRACED)[1] == 0


def test_a_process_goes_on_though_it_was_held_up_while_it_arranged_its_freezing():
    program = """
import time
from mpharness.run.races import freezing
freezing._BACKSTOP_SECONDS = 1.0, 0.01
class HeldUp(freezing.ProcessFreezer):
    def _set(self, timer, seconds):
        time.sleep(0.05)
        super()._set(timer, seconds)
with HeldUp() as freezer:
    freezer.freeze(0.001, 0.001)
"""
    assert run([sys.executable, "-c", program], timeout=20).code == 0


@pytest.mark.parametrize(
    ("option", "first", "reason"),
    [
        ("+m", "pass", "None"),
        ("-m", "pass", "a shell with job control"),
        ("+m", "signal.signal(signal.SIGCONT, print)", "the program handles SIGCONT"),
    ],
)
def test_no_process_is_frozen_where_its_shell_or_its_program_would_notice(option, first, reason):
    program = f"import signal; {first}; from mpharness.run.races.freezing import *; print(why_unfreezable())"
    job = run(["bash", "-c", f'set {option}; "$@"; exit $?', "bash", sys.executable, "-c", program])
    assert reason in job.output


@pytest.mark.gpu
def test_on_a_gpu_the_example_passes_and_each_bug_in_a_copy_is_found():
    from tests.run.races import gpu_bugs

    names = (*gpu_bugs.CORRECT, *gpu_bugs.BUGS)
    command = mpi().command(2, "-m", "tests.run.races.seeds", 1, gpu_bugs.__name__, *names)
    job = run(command, timeout=300)
    results = [json.loads(line) for line in job.output.splitlines() if line.startswith("{")]
    assert {each["backend"]: bool(each["failed at"]) for each in results} == {
        name: name in gpu_bugs.BUGS for name in names
    }, job.output
