"""The part of a scenario that says how its calls are issued."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext

from msgspec import structs

from mpharness.backends.base import Place
from mpharness.run.context import CaseContext
from mpharness.run.scenarios.communicators import Workload, first_of_all
from mpharness.run.scenarios.one_sided import put_all
from mpharness.run.trial import Trial
from mpharness.spec.errors import Unsupported
from mpharness.watchdog.progress import Step


class Issuer:
    """It issues all calls together, which is a group if there are several. Subclasses do it in other ways."""

    def __init__(self, context: CaseContext, workloads: Sequence[Workload], variant: str) -> None:
        self.context, self.harness, self._variant = context, context.harness, variant
        self.trials = self.trials_for(workloads)
        """There is one for each workload."""

    def trials_for(self, workloads: Sequence[Workload]) -> list[Trial]:
        """Return a trial for each workload. Those that share their memory lie one after another in it."""
        trials: list[Trial] = []
        for number, (comm, calls, regions) in enumerate(workloads):
            after = trials[-1] if number and workloads[number - 1].regions is regions else None
            trials.append(
                Trial(self.context, comm, calls, after=after, regions=regions, variant=self._variant)
            )
        return trials

    def begin_round(self, number: int) -> None:
        """Prepare a round, before any disturbance."""

    def fill(self, iteration: int) -> None:
        """Fill the buffers of all calls."""
        for trial in self.trials:
            trial.fill(iteration)

    def issue(self) -> None:
        """Make all calls."""
        self.issue_together()

    def check(self) -> None:
        """Check the buffers of all calls."""
        for trial in self.trials:
            trial.check()

    def issue_together(self) -> None:
        """Make all calls in one group, or the only call by itself."""
        with self.harness.backend.group() if len(self.trials) > 1 else nullcontext():
            for trial in self.trials:
                trial.issue()


class Immediate(Issuer):
    """It issues one group, even for a lone call."""

    def issue(self) -> None:
        self.harness.progress.step(Step.CALLING)
        self.issue_group()

    def issue_group(self) -> None:
        """Make the calls."""
        with self.harness.backend.group():
            for trial in self.trials:
                for number in range(len(trial.calls)):
                    trial.make(number)


class Group(Immediate):
    """It issues one group, before and after which the processes meet."""

    def issue(self) -> None:
        self.harness.barrier()
        super().issue()
        self.harness.barrier()


class NestedGroups(Group):
    """It nests groups up to three deep, with empty ones, and with calls before, inside and after them."""

    def issue_group(self) -> None:
        group = self.harness.backend.group
        with group():
            for trial in self.trials:
                for number in range(len(trial.calls)):
                    with ExitStack() as inner:
                        for _ in range(number % 3):
                            inner.enter_context(group())
                        trial.make(number)
                    with group():
                        pass


class OneByOne(Issuer):
    """It makes single calls, on the communicators in turn, and in the same order in every process."""

    def issue(self) -> None:
        self.harness.progress.step(Step.CALLING)
        declined: dict[Trial, str] = {}
        for number in range(max(len(trial.calls) for trial in self.trials)):
            for trial in self.trials:
                if trial not in declined and number < len(trial.calls):
                    try:
                        self._make(trial, number)
                    except Unsupported as error:  # Only the ranks of this communicator know of it.
                        declined[trial] = str(error)
        if reason := first_of_all(self.harness, next(iter(declined.values()), None)):
            raise Unsupported(reason)

    def _make(self, trial: Trial, number: int) -> None:
        with self.harness.backend.group() if len(trial.comm.members) > 1 else nullcontext():
            trial.make(number)


class AloneThenGrouped(OneByOne):
    """It makes the case's own call alone in the first round, and all calls in one group after that.

    Libraries take other paths for a lone call, and keep what they learn of a buffer for the next. In the
    group the case's own call comes last, since only its buffers may differ in length between ranks. A
    backend without groups gets the same calls one by one.
    """

    def __init__(self, context: CaseContext, workloads: Sequence[Workload], variant: str) -> None:
        super().__init__(context, [each._replace(calls=each.calls[:1]) for each in workloads], variant)
        self._workloads = workloads

    def begin_round(self, number: int) -> None:
        if number == 1:
            self.trials = self.trials_for(
                [each._replace(calls=[*each.calls[1:], each.calls[0]]) for each in self._workloads]
            )

    def issue(self) -> None:
        if "groups" in self.harness.contract.features:
            self.issue_together()
        else:
            super().issue()


class TwoStreams(Issuer):
    """It issues one group whose last calls are on a second stream, if there are streams, and filled late.

    All communicators use the first stream too, which gives their kernels the one order that NCCL asks for.
    The first round may spend longer connecting than the delay lasts, so give it two.
    """

    def __init__(self, context: CaseContext, workloads: Sequence[Workload], variant: str) -> None:
        *others, last = workloads
        # Another name gives the late calls data of their own.
        renamed = structs.replace(last.comm, name=f"{last.comm.name or 'first'}, on a second stream")
        early, late = last._replace(calls=last.calls[:1]), last._replace(comm=renamed, calls=last.calls[1:])
        super().__init__(context, [each for each in (*others, early, late) if each.calls], variant)
        *self._early, self._late = self.trials

        self._side = None
        if "streams" in self.harness.contract.features:
            from mpharness.run.scenarios import cuda

            cuda.prepare(self.harness.local_ranks)
            self._side = cuda.SideStreams(self.harness.local_ranks)
            context.resources.callback(self._side.join)

    def begin_round(self, number: int) -> None:
        self.harness.drain()
        self.harness.barrier()

    def fill(self, iteration: int) -> None:
        for trial in self._early:
            trial.fill(iteration)
        with self._on_second_stream():
            if self._side:
                self._side.delay()
            self._late.fill(iteration)

    def issue(self) -> None:
        with self.harness.backend.group():
            with self._on_second_stream():
                self._late.issue()
            # NCCL launches on the stream that it saw last, and must wait for the rest.
            for trial in self._early:
                trial.issue()

    def check(self) -> None:
        with self._on_second_stream():
            self._late.check()
        for trial in self._early:
            trial.check()
        if self._side:
            self._side.join()

    def _on_second_stream(self) -> AbstractContextManager[None]:
        return self._side.used() if self._side else nullcontext()


class Threads(Issuer):
    """Each rank makes its calls from a thread of its own, after an ordinary round that connects the ranks."""

    def begin_round(self, number: int) -> None:
        self._threaded = number > 0
        if number == 1:
            self.harness.drain()
            self.harness.barrier()

    def issue(self) -> None:
        if not self._threaded:
            self.issue_together()
            return
        from concurrent.futures import ThreadPoolExecutor

        self.harness.progress.step(Step.CALLING)
        with ThreadPoolExecutor(len(self.harness.local_ranks)) as pool:
            for trial in self.trials:
                threads = [pool.submit(self._make, trial, slot) for slot in range(len(trial.comm.members))]
                for thread in threads:
                    thread.result()

    def _make(self, trial: Trial, slot: int) -> None:
        for number in range(len(trial.calls)):
            call = trial.call(number, slot)
            if call.device >= 0:
                from cupy.cuda import runtime

                runtime.setDevice(call.device)
            getattr(self.harness.backend, call.collective)(call)


def capture(context: CaseContext, issue: Callable[[], None]) -> Callable[[], None]:
    """Record the calls that `issue` makes, and return what replays them for as long as the case lasts."""
    harness = context.harness
    places = [
        Place(local.device, local.memory.stream.ptr if local.memory.stream else 0)
        for local in harness.local_ranks
    ]
    harness.drain()
    replay = context.resources.enter_context(harness.backend.capture(issue, places))
    context.resources.callback(harness.drain)
    return replay


class Graph(Issuer):
    """It captures the calls once, and replays them in each round."""

    def __init__(self, context: CaseContext, workloads: Sequence[Workload], variant: str) -> None:
        super().__init__(context, workloads, variant)
        self._replay = capture(context, self.issue_together)

    def issue(self) -> None:
        self.harness.progress.step(Step.CALLING)
        self._replay()


class BroadcastInPlace(Issuer):
    """It makes a call that exists only as a broadcast in place, and declines any other."""

    def begin_round(self, number: int) -> None:
        case = self.context.case
        if (case.collective, case.placement) != ("broadcast", "inplace"):
            raise Unsupported(f"{case.scenario} is a broadcast in place")


class Puts(Issuer):
    """It makes a collective of one-sided calls."""

    def issue(self) -> None:
        self.harness.progress.step(Step.CALLING)
        put_all(self.trials[0])


ISSUERS: dict[str, type[Issuer]] = {
    "together": Issuer,
    "immediate": Immediate,
    "group": Group,
    "nested": NestedGroups,
    "one by one": OneByOne,
    "alone, then grouped": AloneThenGrouped,
    "two streams": TwoStreams,
    "threads": Threads,
    "graph": Graph,
    "broadcast in place": BroadcastInPlace,
    "puts": Puts,
}
