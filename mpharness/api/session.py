"""A session: some processes, a backend, and the runs that they make together."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack

from mpharness.api.function import LIMITS, Function, checked_limits, contract_for, suits
from mpharness.api.harnesses import SessionHarnesses
from mpharness.api.members import Members, with_job_ranks
from mpharness.api.results import Result
from mpharness.api.selection import Request, request_of
from mpharness.api.user_function import Arrays, Promises, UserFunction
from mpharness.api.watching import CLOSE, Watch, require_same_request
from mpharness.backends.base import Backend
from mpharness.backends.torch.groups import ProcessGroup, default_group
from mpharness.spec.cases import Case
from mpharness.spec.data import FILE
from mpharness.spec.errors import LibraryError, UsageError
from mpharness.spec.findings import Finding
from mpharness.spec.options import Options
from mpharness.spec.parsing import CasesOrIds, SelectionKeywords, parse_seed
from mpharness.spec.records import Library
from mpharness.system.launched import launched

if TYPE_CHECKING:  # Importing any of these starts MPI.
    from mpi4py.MPI import Intracomm

    from mpharness.run.batch import Item
    from mpharness.run.harness import Harness
    from mpharness.world.world import World

_ALONE = (
    "on one rank a copy would pass as a reduction, so ask for the ranks that you mean: "
    "mark the test with mpharness_processes(N), or start pytest with mpirun -np N"
)
_LEAVING_SECONDS = 2.0
_LEAVING_TAG = 0
"""No case has this number, so no process that is in one can be taken for one that is leaving."""


class Session:
    """A backend under test, from `open_session`. All processes make the same calls of its methods."""

    def __init__(
        self,
        world: "World",
        watch: Watch,
        options: Options,
        kind: type[Backend] | None,
        members: Members | None = None,
        *,
        start_torch: Callable[[], None] | None = None,
    ) -> None:
        """`start_torch` initialises torch.distributed, if a group is asked for and the program has not."""
        self._members, self._start_torch = members or Members(), start_torch
        self.process, self.processes = world.process, world.processes
        self.size = world.processes * options.ranks_per_process
        """This is the number of ranks in all."""
        self._world, self._watch, self._options = world, watch, options
        self._harnesses = SessionHarnesses(world, watch.progress, options, kind, self._members.group)
        self._data_file: str | None = None
        self._open = True
        self._alone_by_chance = self.size == 1 and self._members == Members() and _in_plain_pytest()

    @property
    def comm(self) -> "Intracomm":
        """The mpi4py communicator of the session's processes. Without MPI, this raises a `UsageError`."""
        if not self._world.has_mpi and self._members.group:
            raise UsageError(
                "an mpi4py communicator was asked for, but a process group joins these processes, and not "
                "MPI. Use `group` in place of `comm`, or start the program with mpirun and pass comm= too"
            )
        return self._world.comm

    @property
    def group(self) -> ProcessGroup:
        """The session's process group: the one that it was given, or else torch's default group."""
        if self._members.group:
            return self._members.group
        with self._turn("group"):
            if self._start_torch and default_group() is None:
                self._start_torch()
            if not self._world.combine(self._matches_default_group(), all):
                raise UsageError(
                    "a process group was asked for, but torch.distributed has no default group of these "
                    "processes in this order. Call init_process_group first, or pass group="
                )
        return default_group()

    def offers(self, name: str) -> bool:
        """Return whether the session has a `comm`, or a `group`, to give."""
        if name == "comm":
            return self._world.has_mpi
        unstarted = self._start_torch and default_group() is None and not self._world.has_mpi
        return bool(self._members.group or unstarted) or self._matches_default_group()

    def _matches_default_group(self) -> bool:
        group = default_group()
        return group is not None and (group.rank(), group.size()) == (self.process, self.processes)

    @property
    def library(self) -> Library:
        """The library under test."""
        with self._turn("library"):
            return self._harnesses.for_backend().backend.describe()

    def barrier(self) -> None:
        """Wait for all processes, without the library under test."""
        with self._turn("barrier"):
            pass

    def cases(self, **axes: Unpack[SelectionKeywords]) -> list[Case]:
        """Return the cases that `run` would run with these arguments, but for disabled ones."""
        from mpharness.api.running import harness_for, planned

        request = self._request(axes, None, strict=False, stop=False)
        with self._turn("cases", request):
            items = planned(harness_for(self._harnesses.for_backend(), request), request)
            return [item.case for item in items if not item.disabled]

    def run(
        self,
        cases: CasesOrIds | None = None,
        /,
        *,
        seed: int | None = None,
        strict: bool = False,
        stop_at_failure: bool = False,
        **axes: Unpack[SelectionKeywords],
    ) -> Result:
        """Run these cases or ids, or those that the axes select. With neither, do a plain run."""
        from mpharness.api.running import harness_for, planned, run

        if cases is not None and axes:
            raise UsageError(f"give either cases, or keywords that select them ({', '.join(axes)})")
        request = self._request(axes if cases is None else {"case": cases}, seed, strict, stop_at_failure)
        with self._turn("run", request):
            harness = harness_for(self._harnesses.for_backend(), request)
            selection = request.selection
            has_settings = selection.settings or any(case.settings for case in selection.cases)
            if has_settings and self._harnesses.group_backend():
                raise UsageError(
                    "the program's own group has read its settings already. Start the program with them"
                )
            replay = partial(harness.replay.for_case, harness.options, request.seed)
            result = run(harness, request, self.meaningful(planned(harness, request)), replay)
        return self.with_job_ranks(result)

    def check(
        self,
        function: Callable[..., object],
        /,
        reference: Callable[..., object] | None = None,
        *,
        arrays: Arrays | None = None,
        same_bits: bool = True,
        saturating_fp8: bool = False,
        either_neighbour: bool | None = None,
        seed: int | None = None,
        strict: bool = False,
        stop_at_failure: bool = False,
        **keywords: Any,
    ) -> Result:
        """Check `function(send, recv)`, or one that returns its result: by default, as a summing AllReduce.

        The other keywords select cases, or are the `LIMITS` of what the function accepts. With a
        `reference`, the function is a kernel with named inputs, and the keywords are `KernelKeywords`.
        """
        from mpharness.api.running import planned, run

        if reference is not None:
            from mpharness.api.kernel import check_kernel

            keywords.update(arrays=arrays, same_bits=same_bits, saturating_fp8=saturating_fp8, seed=seed)
            keywords.update(either_neighbour=either_neighbour, strict=strict, stop_at_failure=stop_at_failure)
            return check_kernel(self, function, reference, **keywords)
        limits = checked_limits({name: keywords.pop(name, None) for name in LIMITS})
        promises = Promises(False, same_bits, saturating_fp8, either_neighbour, limits)
        own = Function(function, arrays, promises, self)
        named = [name for name, value in keywords.items() if value is not None]
        request = own.narrowed(self._request(keywords, seed, strict, stop_at_failure), named)
        with self._turn("check", request, own.promises):
            harness = self._harnesses.for_function(own, request)
            harness = replace(harness, contract=contract_for(request.selection, harness.contract))
            items = planned(harness, request)
            if not (request.selection.cases or request.selection.suites):
                items = (item for item in items if suits(item.case, harness.contract, harness.size))
            result = run(harness, request, self.meaningful(items), partial(own.replay, request))
        return self.with_job_ranks(result)

    def check_moe(
        self, round_trip: Callable[..., object], /, *, experts: int, topk: int, **keywords: Any
    ) -> Result:
        """Check `round_trip(x, expert_ids, weights, run_expert)`: a dispatch to experts, and the combine.

        `sizes` gives the values of "tokens" and "hidden". The other keywords are those for a kernel.
        """
        from mpharness.api.moe import check_round_trip

        return check_round_trip(self, round_trip, experts=experts, topk=topk, **keywords)

    @contextmanager
    def harness_for_function(
        self,
        function: UserFunction,
        purpose: object,
        *,
        seed: int | None,
        strict: bool,
        stop_at_failure: bool,
    ) -> Iterator[tuple["Harness", Request]]:
        """Surround the check of a function on cases of the caller's own. All must have the same `purpose`."""
        request = self._request({}, seed, strict, stop_at_failure)
        with self._turn("check", purpose, request, function.promises):
            yield self._harnesses.for_function(function, request), request

    def with_job_ranks(self, result: Result) -> Result:
        """Return a result whose findings also say which rank of the job each rank of a subgroup is."""
        return with_job_ranks(result, self._members.ranks)

    def find_leaks(self, cycle: Callable[[], object], /, *, name: str = "") -> tuple[Finding, ...]:
        """Call `cycle` again and again, equally often in all processes, and say what grows or is left."""
        from mpharness.tools.leaks import find_leaks

        name = name or getattr(cycle, "__name__", "the cycle")
        with self._turn("leaks", name):
            records = find_leaks(self._harnesses.for_leaks(), name, cycle)
        return tuple(record for record in records if isinstance(record, Finding) and not record.note)

    def _request(self, axes: Mapping[str, Any], seed: int | None, strict: bool, stop: bool) -> Request:
        seed = self._options.seed if seed is None else parse_seed(str(seed))
        request = request_of(axes)._replace(seed=seed, strict=strict, stop_at_failure=stop)
        self._data_file = request.data_file or self._data_file
        if any(case.data == FILE for case in request.selection.cases):
            return request._replace(data_file=self._data_file)  # These cases came from an earlier request.
        return request

    def meaningful(self, items: Iterable["Item"]) -> Iterable["Item"]:
        """Skip reductions on one rank that nobody asked for, where a plain copy would pass as any of them."""
        if not self._alone_by_chance:
            return items
        return (
            item._replace(skipped=_ALONE) if item.case.op or item.case.collective == "kernel" else item
            for item in items
        )

    @contextmanager
    def _turn(self, *purpose: object) -> Iterator[None]:
        """Surround a method, and refuse it if the processes came to do different things."""
        if not self._open:
            raise UsageError("this session is closed. Use it inside its `with` block")
        with self._watch.turn():
            require_same_request(self._world, purpose)
            yield

    def close(self) -> None:
        """Release the backend. The end of the `with` block does this."""
        if self._open:
            with self._turn(CLOSE):
                self._open = False
                self._harnesses.close()

    def close_after_error(self) -> None:
        """Release the backend if all processes are leaving with an exception, and else wait for none."""
        if self._open:
            self._open = False
            seconds = min(_LEAVING_SECONDS, self._options.timeout / 2)
            with self._watch.turn():
                if self._world.barrier(timeout=seconds, tag=_LEAVING_TAG):
                    with suppress(LibraryError):  # The exception that is on its way says more.
                        self._harnesses.close()


def _in_plain_pytest() -> bool:
    """Return whether this is a test that has one process only because pytest was started with no launcher."""
    return "mpharness.pytest_plugin" in sys.modules and not launched()
