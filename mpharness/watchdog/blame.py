"""Picking the rank that the others wait for, from where each one is, and wording a hang or a crash."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from mpharness.spec.cases import Case
from mpharness.spec.errors import UsageError
from mpharness.spec.findings import Finding
from mpharness.watchdog.progress import Step
from mpharness.watchdog.table import PAUSED

_DOING: dict[int, str] = {
    Step.STARTING: "while starting up",
    Step.CREATING: "while creating a communicator",
    Step.PREPARING: "while preparing",
    Step.FILLING: "while filling its buffers",
    Step.CALLING: "in the library's call",
    Step.CHECKING: "while checking its buffers",
    Step.DRAINING: "while its calls finish",
    Step.MEETING: "at the harness's barrier",
    Step.DESTROYING: "while destroying a communicator",
    Step.FINISHING: "while shutting down",
    PAUSED: "in the program's own code",
}
_STUCK = {
    "stopped": ("was stopped by a signal", "were stopped by a signal"),
    "silent": ("does not answer", "do not answer"),
}
_WAITING_FRAME = re.compile("/torch/distributed/|/mpharness/(world|backends/torch)/")
_CLUTTER = re.compile(
    r'\n  File ".*/watchdog/forked\.py", line \d+ in _work_and_exit(\n  File .*)*|\nExtension modules: .*'
    r"|(?<!first\):)"
    r'\n  File "(<frozen importlib.*|.*/mpharness/run/(job|check|runner|batch)\.py)", line \d+ in .*'
    # Python 3.14 adds the C stack, of which only the library's frames tell anything.
    r'|\n  Binary file ".*/(python[\d.t]*|libpython[^/]*|libffi[^/]*|lib-dynload/[^/]*)", .*'
    r"|(\n  Binary file .*)?\n  Binary file .* at __libc_start_main.*|\n  <truncated rest of calls>"
)
_LINES = 12
_RANGES = 8


UNEXPLAINED_DEATH = "an unexplained death"

RankState = Literal["running", "asleep", "stopped", "finished", "silent"]


class CrashReport(NamedTuple):
    """What is known of a crash, apart from where it happened."""

    event: str
    """The words that follow the rank, such as `was killed by SIGSEGV`."""
    cause: str
    detail: str = ""


class RankStatus(NamedTuple):
    """One rank, as its watchdog saw it."""

    process: int
    rank: int
    state: RankState
    """It is `silent` if its watchdog did not answer."""
    number: int = 0
    step: int = Step.STARTING
    case: str = ""
    on_gpu: bool = False
    """Whether the position is its GPU's, while the process is further on."""
    mpi: bool = True
    """Whether it has loaded MPI, or needs none."""
    host: str | None = None
    gpu: str | None = None

    @property
    def where(self) -> str:
        doing = _DOING[self.step] if self.mpi or self.step else "before starting MPI"
        if self.on_gpu:
            doing = f"on the GPU, {'in' if self.step == Step.CALLING else 'before'} the library's call"
        return f"{doing}, in {self.case}" if self.case else doing


def case_named(name: str) -> Case | None:
    """Return the case with this id, or `None` for a life cycle's or a test's name, and between cases."""
    from mpharness.spec.ids import parse_id

    try:
        return parse_id(name)
    except UsageError:
        return None


def furthest_behind(seen: Sequence[RankStatus]) -> list[RankStatus]:
    """Return the ranks that are stopped, or else those that have come least far."""
    left = [one for one in seen if one.state != "finished"]
    if stopped := [one for one in left if one.state == "stopped" and one.step != PAUSED]:
        return sorted(stopped)

    def order(one: RankStatus) -> tuple[object, ...]:
        # A silent rank has no position, and comes after only those that have not reached MPI.
        return one.number, one.step, one.mpi, one.state != "silent", one.on_gpu

    lowest = min(map(order, left), default=None)
    return [one for one in left if order(one) == lowest]


def suspects(seen: Sequence[RankStatus]) -> list[RankStatus]:
    """Return the ranks that the others may be waiting for, lowest first. Their statuses are all alike."""
    last = furthest_behind(seen)
    # Libraries wait by spinning or by sleeping, so whichever fewer ranks do is something else.
    asleep = [one for one in last if one.state == "asleep" and not one.on_gpu]
    awake = [one for one in last if one.state != "asleep" or one.on_gpu]
    if awake and (not asleep or len(awake) < len(asleep)):
        return sorted(awake)
    return sorted(asleep)


def _not_waiting(behind: Sequence[RankStatus], stacks: Mapping[int, str]) -> RankStatus | None:
    """Return the only process that is not in a call that waits for its peers, if there is one.

    This tells two ranks apart under a library such as Gloo, which sleeps while it waits.
    """
    frames = {one.process: _innermost_frame(stacks.get(one.process, "")) for one in behind}
    elsewhere = [process for process, frame in frames.items() if not _WAITING_FRAME.search(frame)]
    if len(frames) < 2 or len(elsewhere) != 1 or not all(frames.values()) or behind[0].on_gpu:
        return None
    return next(one for one in behind if one.process == elsewhere[0])


def _at_another_line(tied: Sequence[RankStatus], stacks: Mapping[int, str]) -> RankStatus | None:
    """Return the only process that is at another line of Python than all the others, if there is one."""
    lines = {one.process: _innermost_frame(stacks.get(one.process, "")) for one in tied}
    counts = Counter(lines.values()).most_common()
    if len(counts) != 2:
        return None
    (_, usual_count), (odd_line, odd_count) = counts
    if odd_line and odd_count == 1 and usual_count > 1:
        return next(one for one in tied if lines[one.process] == odd_line)
    return None


def _innermost_frame(stack: str) -> str:
    """Return the innermost frame of the main thread, which faulthandler lists last."""
    main_thread = stack.strip().rpartition("\n\n")[2].splitlines()
    return main_thread[1] if len(main_thread) > 1 else ""


def hang(seen: Sequence[RankStatus], stacks: Mapping[int, str], seconds: float) -> Finding:
    """Return the finding for a job that made no progress. It names a rank only if one stands out."""
    tied = suspects(seen)
    alone = len(tied) == 1 or (len({one.process for one in tied}) == 1 and len(tied) < len(seen))
    culprit = _not_waiting(furthest_behind(seen), stacks)
    culprit = culprit or (tied[0] if alone else _at_another_line(tied, stacks))
    shown = culprit or tied[0]
    singular, plural = _STUCK.get(shown.state, ("is stuck", "are stuck"))
    what = f"rank {shown.rank} {singular}" if culprit else f"{_ranks([one.rank for one in tied])} {plural}"
    message = f"no progress for {seconds:g} s: {what}{_when(shown)}"
    detail = _positions(seen)
    if stack := _without_clutter(stacks.get(shown.process, "")):
        detail += f"\n\nThe Python stack of rank {shown.rank}:\n{stack}"
    if shown.state == "silent":  # Its case is unknown, so take that of the rank furthest behind.
        waiting = min((one for one in seen if one.case), key=lambda one: one.number, default=shown)
        shown = shown._replace(case=waiting.case)
    found = _finding("hang", shown, message, "no progress", detail)
    return found if culprit else replace(found, rank=None, ranks=(), host=None, gpu=None)


def crash(one: RankStatus, report: CrashReport) -> Finding:
    """Return the finding for a rank that crashed."""
    message = f"rank {one.rank} {report.event}{_when(one)}"
    return _finding("crash", one, message, report.cause, _without_clutter(report.detail))


def _finding(
    kind: Literal["hang", "crash"], one: RankStatus, message: str, cause: str, detail: str
) -> Finding:
    case = one.case if case_named(one.case) else None
    found = Finding(kind=kind, message=message, cause=cause, detail=detail, case=case)
    return replace(found, rank=one.rank, ranks=(one.rank,), host=one.host, gpu=one.gpu)


def _when(one: RankStatus) -> str:
    """Return the end of a finding's message. It leaves out a case's id, which has a field of its own."""
    if one.state == "silent":
        return ""
    if case_named(one.case):
        one = one._replace(case="")
    return f" {one.where}"


def _without_clutter(stack: str) -> str:
    """Return a stack without the outer frames that every run has, and faulthandler's list of modules."""
    return _CLUTTER.sub("", stack).strip()


def _positions(seen: Sequence[RankStatus]) -> str:
    """Return a line for each place where ranks are, the furthest behind first."""
    groups = defaultdict(list)
    for one in sorted(seen, key=lambda one: (one.number, one.step, one.rank)):
        plain = {"finished": "finished", "silent": "no answer"}.get(one.state)
        groups[plain or f"{one.state} {one.where}"].append(one.rank)
    lines = [f"{_ranks(ranks)}: {place}" for place, ranks in groups.items()]
    if len(lines) > _LINES:
        lines[_LINES:] = [f"and ranks in {len(lines) - _LINES} more places"]
    return "\n".join(lines)


def _ranks(ranks: Sequence[int]) -> str:
    """Return words such as `ranks 0-4, 6`."""
    runs: list[list[int]] = []
    for rank in sorted(ranks):
        if runs and runs[-1][-1] == rank - 1:
            runs[-1].append(rank)
        else:
            runs.append([rank])
    text = ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs[:_RANGES])
    if more := sum(map(len, runs[_RANGES:])):
        text += f" and {more} more"
    return f"ranks {text}" if len(ranks) > 1 else f"rank {text}"
