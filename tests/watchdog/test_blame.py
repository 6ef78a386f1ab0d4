import mmap
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpharness.system.procfs import ProcessStat
from mpharness.watchdog import table
from mpharness.watchdog.blame import RankStatus, _without_clutter, hang
from mpharness.watchdog.progress import Step
from mpharness.watchdog.table import Position
from mpharness.watchdog.timeouts import Stall, timeout_at

CASE = "allreduce-sum-int32-7-inplace"


def seen(rank, state="running", number=7, step=Step.CALLING, **more):
    return RankStatus(rank, rank, state, number, step, CASE, **more)


@given(st.lists(st.tuples(st.integers(0, 3), st.sampled_from(Step)), min_size=1, max_size=6))
def test_the_one_rank_furthest_behind_is_blamed_or_none(places):
    finding = hang([seen(rank, "running", *place) for rank, place in enumerate(places)], {}, 1)
    assert finding.rank == (places.index(min(places)) if places.count(min(places)) == 1 else None)


@pytest.mark.parametrize(
    ("statuses", "rank"),
    [
        ([seen(0), seen(1, "stopped", step=Step.MEETING)], 1),
        ([seen(0), seen(1, "asleep")], 1),
        ([seen(0, "asleep"), seen(1), seen(2, "asleep")], 1),
        ([seen(0, on_gpu=True), seen(1)], 1),
        ([seen(0, on_gpu=True), seen(1, "asleep", on_gpu=True)], None),
        ([seen(0, "finished", number=1), seen(1)], 1),
        ([seen(0), RankStatus(1, 1, "silent")], 1),
    ],
)
def test_ties_are_broken_by_what_else_is_known(statuses, rank):
    finding = hang(statuses, {}, 1)
    assert (finding.rank, finding.case) == (rank, CASE)


def test_the_report_of_a_huge_job_stays_short():
    finding = hang([seen(rank, number=rank % 50) for rank in range(4096)], {}, 1)
    assert len(finding.message + finding.detail) < 3000


@pytest.mark.parametrize(
    ("marker", "host", "expected"),
    [
        (0, (9, Step.CALLING), None),
        (14, (7, Step.CALLING), None),
        (14, (9, Step.DRAINING), (7, Step.CALLING, "case 7")),
        (15, (9, Step.DRAINING), (8, Step.FILLING, "case 8")),
        (15, (8, Step.FILLING), None),
        (19, (9, Step.DRAINING), None),
        (15, (9, Step.DESTROYING), None),
    ],
)
def test_markers_tell_where_a_gpu_is(marker, host, expected):
    private = mmap.mmap(-1, table.PRIVATE_SIZE)
    for number in range(10):
        name = f"case {number}".encode()
        table.QUEUED.pack_into(private, table.QUEUE_AT + number * table.QUEUED.size, number, len(name), name)
    struct.pack_into("Q", private, table.MARKERS_AT, marker)
    assert table.gpu_position(private, *table.markers(private, 1), Position(*host)) == expected


@pytest.mark.parametrize(
    ("seconds", "stat", "more_time"),
    [
        (60, ProcessStat("R", ran=1, queued=59, turns=300), True),
        (60, ProcessStat("R", ran=1, queued=59, turns=30_000), False),
        (60, ProcessStat("R", ran=15, queued=45, turns=4000), False),
        (60, ProcessStat("R", faults=9, ran=60), True),
        (300, ProcessStat("R", faults=9, ran=300), False),
        (60, ProcessStat("S"), False),
    ],
    ids=["starved", "yielding", "spinning", "allocating", "allocating for ever", "asleep"],
)
def test_only_a_process_at_work_or_denied_a_cpu_gets_more_time(seconds, stat, more_time):
    stall = Stall(0, timeout=60)
    stall.sample(0, ProcessStat("R"))
    stall.sample(seconds, stat)
    assert stall.deserves_more_time(Position(1, Step.CALLING)) == more_time


def test_the_clock_stands_still_while_the_output_is_blocked():
    stall = Stall(0, timeout=60)
    for now, blocked in [(10, False), (100, True), (1000, True), (1005, False)]:
        stall.sample(now, ProcessStat("S"), output_blocked=blocked)
    assert 1005 - stall.since == 15


@pytest.mark.parametrize(
    ("step", "case", "seconds"),
    [(Step.CALLING, CASE, 2), (Step.CREATING, CASE, 10), (Step.CALLING, "", 60), (Step.FINISHING, CASE, 60)],
)
def test_a_shorter_timeout_holds_only_within_a_case(step, case, seconds):
    assert timeout_at(Position(1, step, case), 60, case_timeout=2) == seconds


def test_a_c_stack_keeps_only_the_frames_of_the_library():
    title, ours = (
        "Current thread's C stack trace:",
        '  Binary file "/lib/libmpi.so", at MPI_Scatter+0x196 [0x7f]',
    )
    files = "bin/python3.14", "lib/libpython3.14.so.1.0", "lib/libffi.so.8", "lib/lib-dynload/_ctypes.so"
    others = [f'  Binary file "/usr/{file}", at +0x1a42 [0x55]' for file in files]
    assert _without_clutter("\n".join([title, others[0], ours, *others])) == f"{title}\n{ours}"
