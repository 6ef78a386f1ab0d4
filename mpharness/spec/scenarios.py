"""Scenarios, each built from parts that compose.

A scenario says which calls a case makes, on which communicators, in what memory, how they are issued, under
what disturbance, and what is observed beyond the buffers. `run.scenarios` has a table for each kind of part.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from mpharness.spec.cases import PLAIN, Case
from mpharness.spec.collectives import CORE
from mpharness.spec.contract import Contract
from mpharness.spec.mixing import mixed_calls
from mpharness.spec.programs import RACES, call_steps, steps_of


def _one_call(case: Case, size: int) -> Sequence[Case]:
    return (case,)


def _same_calls(case: Case, size: int) -> Sequence[Case]:
    return (case,) * max(case.times, 1)


def _calls_of_program(case: Case, size: int) -> Sequence[Case]:
    return [step.call for step in call_steps(steps_of(case))]


_three_calls = partial(mixed_calls, number=3)
_five_calls = partial(mixed_calls, number=5)
_three_core_calls = partial(mixed_calls, number=3, core=True)
_five_core_calls = partial(mixed_calls, number=5, core=True)


@dataclass(frozen=True)
class Scenario:
    """One way to make a case's calls. Each part's default is what a plain call does."""

    name: str
    summary: str
    needs: tuple[str, ...] = ()
    """The features that the backend's contract must have."""
    calls: Callable[[Case, int], Sequence[Case]] = _one_call
    """It returns the calls whose buffers are in use at once, from the case and the communicator's size."""

    communicator: str = "main"
    """A key of `run.scenarios.communicators.COMMUNICATORS`."""
    memory: str = "arena"
    """A key of `run.scenarios.memories.MEMORIES`. A library's own memory needs communicators of all ranks."""
    issue: str = "together"
    """A key of `run.scenarios.issuers.ISSUERS`."""
    disturbance: str = "none"
    """A key of `run.scenarios.disturbances.DISTURBANCES`. Most leave the first round alone."""
    observe: str = "nothing"
    """A key of `run.scenarios.observers.OBSERVERS`."""
    variant: str = ""
    """What the backend finds in `Call.variant`."""

    rounds: int = 1
    """How often the buffers are filled, the calls are issued and the buffers are checked."""
    numbered_rounds: bool = False
    """The case's number asks for more rounds."""
    fresh_data: bool = True
    """Each round has data of its own."""

    min_ranks: int = 1
    suite: str = ""
    """If it is named, this suite runs the scenario on each collective, and needs no code for it."""
    niche: bool = False
    """It belongs to one library's interface, so on others it is left out unless its suite was named."""
    collectives: tuple[str, ...] = ()
    """If any are named, it has no other collectives."""
    placements: tuple[str, ...] = ()
    """If any are named, it has no other placements."""

    @cached_property
    def creates(self) -> bool:
        """Whether each case makes a communicator, which may take a second."""
        return self.communicator != "main"

    @cached_property
    def mixes(self) -> bool:
        """Whether its calls differ from each other, and so are drawn from the case's pool."""
        return self.calls not in (_one_call, _same_calls, _calls_of_program)

    @cached_property
    def takes_any_call(self) -> bool:
        """Whether it also serves the collectives, layouts and topologies that a backend must opt in to."""
        simple = self.calls in (_one_call, _same_calls) and self.memory == "arena"
        return simple and not (self.creates or self.variant)

    def rounds_of(self, case: Case) -> int:
        """Return how many rounds this case has."""
        return max(self.rounds, case.times) if self.numbered_rounds else self.rounds

    def lacks(self, contract: Contract, size: int) -> str | None:
        """Return why it cannot run on this backend and so many ranks, or `None` if it can."""
        for feature in self.needs:
            if feature not in contract.features:
                return contract.withheld.get(feature, f"the backend lacks the feature {feature!r}")
        return f"{self.name} needs {self.min_ranks} ranks" if size < self.min_ranks else None

    def refuses(self, case: Case) -> str | None:
        """Return why it has no such call as the case's own, or `None` if it has."""
        for value, values in ((case.collective, self.collectives), (case.placement, self.placements)):
            if values and value not in values:
                return f"{self.name} has no {value}, only {', '.join(values)}"
        return None


def _on_new_communicator(
    name: str, summary: str, *needs: str, min_ranks: int = 1, niche: bool = False
) -> Scenario:
    """Return a scenario of five single calls, on the kind of communicator that has its name."""
    return Scenario(
        name,
        summary,
        needs,
        _five_core_calls,
        communicator=name,
        issue="one by one",
        min_ranks=min_ranks,
        niche=niche,
    )


def _in_other_memory(
    name: str, summary: str, calls: Callable[[Case, int], Sequence[Case]], *, niche: bool = False
) -> Scenario:
    """Return a scenario in the kind of memory that has its name, as the feature has."""
    return Scenario(
        name, summary, (name,), calls, memory=name, issue="alone, then grouped", rounds=2, niche=niche
    )


def _variant(name: str, summary: str, *, issue: str = "together", observe: str = "nothing") -> Scenario:
    """Return a scenario of one call. The feature and `Call.variant` have its name."""
    return Scenario(name, summary, (name,), issue=issue, observe=observe, variant=name, niche=True)


WITH_REQUESTS = ("immediate", "graph")
"""The scenarios of MPI's non-blocking and persistent form, whose calls return a request."""
FORMS = (PLAIN, *WITH_REQUESTS)
"""The scenarios that make one call in MPI's blocking, non-blocking and persistent form."""

_GROUPS = ("groups",)


def _configured(name: str, summary: str, *collectives: str) -> Scenario:
    """Return a scenario of one call with a configuration of its own, which `Call.variant` names."""
    return Scenario(name, summary, ("config",), variant=name, niche=True, collectives=collectives)


SCENARIOS = {
    scenario.name: scenario
    for scenario in (
        Scenario(PLAIN, "one call"),
        Scenario("group", "N calls on separate buffers in one group", _GROUPS, _same_calls, issue="group"),
        Scenario(
            "immediate",
            "one call in a group, which in MPI is its non-blocking form",
            _GROUPS,
            issue="immediate",
        ),
        Scenario("mixed", "N different calls in one group", _GROUPS, mixed_calls, issue="group"),
        Scenario(
            "nested", "N different calls in groups within a group", _GROUPS, mixed_calls, issue="nested"
        ),
        Scenario(
            "twostreams",
            "one group on two streams, one of them late",
            ("groups", "streams"),
            _three_calls,
            issue="two streams",
            rounds=2,
        ),
        Scenario(
            "twocomms",
            "one group on two communicators, and two streams if it can",
            _GROUPS,
            _five_core_calls,
            communicator="main and new",
            issue="two streams",
            rounds=2,
        ),
        Scenario(
            "repeat",
            "one call N times on the same data, to see whether the bits are the same",
            disturbance="each late in turn",
            observe="same bits",
            rounds=2,
            numbered_rounds=True,
            fresh_data=False,
        ),
        Scenario(
            "lateinput",
            "every rank's input is produced late on its stream",
            ("streams",),
            disturbance="late input",
            rounds=2,
        ),
        Scenario(
            "earlyread",
            "one rank's stream is late, and the others read at once",
            ("streams",),
            disturbance="late stream",
            rounds=3,
        ),
        Scenario(
            "reuse",
            "one call N times on the same buffers, back to back, with fresh data",
            numbered_rounds=True,
        ),
        Scenario(
            "laterank",
            "one process makes its call late",
            disturbance="late process",
            rounds=3,
            min_ranks=2,
            suite="streams",
        ),
        Scenario(
            "threads",
            "each rank calls from a thread of its own",
            ("threads",),
            issue="threads",
            rounds=2,
            suite="streams",
        ),
        Scenario(
            "graph",
            "one call, captured and replayed N times with fresh data",
            ("graphs",),
            issue="graph",
            numbered_rounds=True,
        ),
        Scenario(
            "mixedgraph",
            "a group of different calls, captured and replayed N times",
            ("graphs", "groups"),
            _five_calls,
            issue="graph",
            numbered_rounds=True,
        ),
        _on_new_communicator("create", "a new communicator is made, asked who it is, used and destroyed"),
        _on_new_communicator("nonblocking", "the same, made without blocking", "nonblocking"),
        _on_new_communicator("commid", "the same, made through NCCL_COMM_ID", "commid", niche=True),
        _on_new_communicator(
            "initall", "each process makes one of its own ranks alone", "initall", niche=True
        ),
        _on_new_communicator("split", "the even ranks and the odd ones, each in reverse order", "split"),
        _on_new_communicator("shrink", "all ranks but one", "shrink", min_ranks=2),
        _on_new_communicator(
            "overlap", "all ranks but the last, and all but the first", "split", min_ranks=3
        ),
        _in_other_memory("registered", "buffers that the library allocates and registers", _three_core_calls),
        _in_other_memory("window", "buffers in a symmetric window", _three_core_calls, niche=True),
        _in_other_memory("managed", "buffers in CUDA's managed memory", _three_calls, niche=True),
        Scenario(RACES, "a program of calls and disturbances, whose steps follow", calls=_calls_of_program),
        _variant("bcast", "the older ncclBcast", issue="broadcast in place"),
        _variant("strided", "tensors with gaps between their elements", observe="gaps"),
        _variant("transposed", "transposed tensors", observe="gaps"),
        _variant("async", "a call that returns a handle to wait for"),
        Scenario(
            "traced",
            "one call, and the library's word on which algorithm ran",
            ("traces",),
            observe="algorithm",
        ),
        _configured("config", "one call that asks for a single CTA", *CORE, "gather", "scatter", "alltoall"),
        _configured("ringll", "one call that asks for a ring and the LL protocol", *CORE),
        _configured("ringsimple", "one call that asks for a ring and the Simple protocol", *CORE),
        _configured("treell", "one call that asks for a tree and the LL protocol", "allreduce"),
        _configured("treesimple", "one call that asks for a tree and the Simple protocol", "allreduce"),
        Scenario(
            "mixedconfig",
            "N different calls in one group, each with its own configuration",
            ("config", "groups"),
            partial(mixed_calls, core=True),
            issue="group",
            variant="mixedconfig",
            niche=True,
            collectives=CORE,
        ),
        Scenario(
            "put",
            "a collective made of puts and signals, with one rank's buffers ready late",
            ("put", "window"),
            memory="window",
            issue="puts",
            disturbance="late fill",
            rounds=3,
            min_ranks=2,
            niche=True,
            collectives=("alltoall", "sendrecv", "allgather", "broadcast", "gather", "scatter"),
            placements=("outofplace",),
        ),
        _on_new_communicator("scalable", "a new one, made from several unique ids", "scalable", niche=True),
        _on_new_communicator("suspend", "a new one, used, suspended and resumed", "suspend", niche=True),
        _on_new_communicator(
            "splitshare", "a split whose parts share their parent's resources", "splitshare", niche=True
        ),
        _on_new_communicator(
            "grow", "all ranks, grown from the lower half", "grow", "split", min_ranks=2, niche=True
        ),
        _on_new_communicator(
            "revoke",
            "a split of one that was revoked in mid-call",
            "revoke",
            "split",
            min_ranks=2,
            niche=True,
        ),
        _on_new_communicator(
            "shrinkabort", "a shrink that aborts a call in flight", "shrinkabort", min_ranks=2, niche=True
        ),
    )
}
