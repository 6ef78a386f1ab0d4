"""Scenarios: what each needs and which calls it makes. `run.scenarios` holds how each issues them."""

import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from mpharness.spec.cases import PLACEMENTS, PLAIN, Case
from mpharness.spec.collectives import COLLECTIVES
from mpharness.spec.contract import Contract
from mpharness.spec.data import ORDINARY

CORE = ("allreduce", "reducescatter", "allgather", "broadcast", "reduce")
"""These need no connection between every pair of ranks, and their buffers are as long on all ranks."""

_CHANGES = (("dtype",), ("collective",), ("op",), ("collective", "dtype", "op"))
"""What differs from the call before. Libraries merge calls that look alike, so near misses matter most."""
_DIVISORS = (1, 1, 2, 7, 100, 5000)
_MOST_ELEMENTS = 1 << 16
_MOST_IN_ALL = 1 << 22
"""Elements of a derived call: for one rank, and over all ranks."""


def _one_call(case: Case, size: int, contract: Contract) -> Sequence[Case]:
    return (case,)


def _same_calls(case: Case, size: int, contract: Contract) -> Sequence[Case]:
    return (case,) * max(case.times, 1)


def _mixed_calls(
    case: Case, size: int, contract: Contract, *, number: int = 0, core: bool = False
) -> Sequence[Case]:
    """The case's own call, then others that the backend has.

    Which others depends on its collective, op and dtype alone, so that a failure survives shrinking.
    With `core` they are of the `CORE` collectives, and keep its op.
    """
    draw = random.Random(f"{case.collective} {case.op} {case.dtype}")
    op = case.op or next(iter(contract.ops))
    choices = {
        "collective": [name for name in (CORE if core else COLLECTIVES) if name in contract.collectives]
        or [case.collective],
        "dtype": list(contract.dtypes),
        "op": [op] if core else list(contract.ops),
    }
    now = {"collective": case.collective, "dtype": case.dtype, "op": op}
    most = min(case.elements, _MOST_ELEMENTS, _MOST_IN_ALL // size)
    calls = [case._replace(root=case.root % size)]
    first = draw.randrange(len(_CHANGES))
    for step in range(first, first + (number or case.times) - 1):
        for axis in _CHANGES[step % len(_CHANGES)]:
            now[axis] = draw.choice([value for value in choices[axis] if value != now[axis]] or [now[axis]])
        collective = COLLECTIVES[now["collective"]]
        turn = draw.randrange(1 << 16)
        call = case._replace(
            collective=collective.name,
            op=now["op"] if collective.reduces else None,
            dtype=now["dtype"],
            elements=most // draw.choice(_DIVISORS) + draw.randrange(2),
            root=turn % size if collective.rooted else 0,
            offset=case.offset * draw.randrange(2),
            data=draw.choice(ORDINARY),
            device_scalar=False,
        )
        if call.op == "premulsum" and "device-scalars" in contract.features:
            call = call._replace(device_scalar=turn % 2 == 1)
        # An exchange in place is a blocking call in MPI, which no group or graph can hold.
        placements = PLACEMENTS[:1] if collective.name == "sendrecv" else draw.sample(PLACEMENTS, 2)
        placed = (call._replace(placement=placement) for placement in placements)
        calls.append(next((each for each in placed if not contract.lacks(each, size)), calls[-1]))
    return calls


_three = partial(_mixed_calls, number=3)
_tour = partial(_mixed_calls, number=5, core=True)
_short_tour = partial(_mixed_calls, number=3, core=True)


class Scenario(NamedTuple):
    name: str
    summary: str
    needs: tuple[str, ...] = ()
    """Features of the backend's contract."""
    calls: Callable[[Case, int, Contract], Sequence[Case]] = _one_call
    """The calls whose buffers are in use at once, from the case and the communicator's size."""
    min_ranks: int = 1
    creates: bool = False
    """Each case makes a communicator, which may take a second."""
    niche: bool = False
    """It belongs to one library's interface, so on others it is left out unless its suite was named."""

    def lacks(self, contract: Contract, size: int) -> str | None:
        """Why it cannot run on this backend and so many ranks, or `None` if it can."""
        for feature in self.needs:
            if feature not in contract.features:
                return contract.withheld.get(feature, f"the backend lacks the feature {feature!r}")
        return f"{self.name} needs {self.min_ranks} ranks" if size < self.min_ranks else None


def _communicator(name: str, summary: str, *needs: str, min_ranks: int = 1, niche: bool = False) -> Scenario:
    return Scenario(name, summary, needs, _tour, min_ranks, creates=True, niche=niche)


def _variant(name: str, summary: str) -> Scenario:
    """The feature and `Call.variant` have the scenario's name."""
    return Scenario(name, summary, (name,), niche=True)


SCENARIOS = {
    scenario.name: scenario
    for scenario in (
        Scenario(PLAIN, "one call"),
        Scenario("group", "N calls on separate buffers in one group", ("groups",), _same_calls),
        Scenario("mixed", "N different calls in one group", ("groups",), _mixed_calls),
        Scenario("nested", "N different calls in groups within a group", ("groups",), _mixed_calls),
        Scenario("twostreams", "one group on two streams, one of them late", ("groups", "streams"), _three),
        _communicator("twocomms", "one group on two communicators, and two streams if it can", "groups"),
        Scenario("repeat", "one call N times on the same data, to see whether the bits are the same"),
        Scenario("lateinput", "every rank's input is produced late on its stream", ("streams",)),
        Scenario("earlyread", "one rank's stream is late, and the others read at once", ("streams",)),
        Scenario("reuse", "one call N times on the same buffers, back to back, with fresh data"),
        Scenario("laterank", "one process makes its call late", min_ranks=2),
        Scenario("threads", "each rank calls from a thread of its own", ("threads",)),
        Scenario("graph", "one call, captured and replayed N times with fresh data", ("graphs",)),
        Scenario(
            "mixedgraph",
            "a group of different calls, captured and replayed N times",
            ("graphs", "groups"),
            partial(_mixed_calls, number=5),
        ),
        _communicator("create", "a new communicator is made, asked who it is, used and destroyed"),
        _communicator("nonblocking", "the same, made without blocking", "nonblocking"),
        _communicator("commid", "the same, made through NCCL_COMM_ID", "commid", niche=True),
        _communicator("initall", "each process makes one of its own ranks alone", "initall", niche=True),
        _communicator("split", "the even ranks and the odd ones, each in reverse order", "split"),
        _communicator("shrink", "all ranks but one", "shrink", min_ranks=2),
        _communicator("overlap", "all ranks but the last, and all but the first", "split", min_ranks=3),
        _variant("bcast", "the older ncclBcast"),
        Scenario(
            "registered", "buffers that the library allocates and registers", ("registered",), _short_tour
        ),
        Scenario("window", "buffers in a symmetric window", ("window",), _short_tour, niche=True),
        Scenario("managed", "buffers in CUDA's managed memory", ("managed",), _three, niche=True),
        _variant("strided", "tensors with gaps between their elements"),
        _variant("transposed", "transposed tensors"),
        _variant("async", "a call that returns a handle to wait for"),
        Scenario("traced", "one call, and the library's word on which algorithm ran", ("traces",)),
    )
}
