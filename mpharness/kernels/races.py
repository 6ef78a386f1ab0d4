"""A kernel's call as a step of a race."""

from collections.abc import Callable, Sequence

from mpharness.kernels.trial import KernelTrial
from mpharness.run.context import CaseContext
from mpharness.run.races.actions import Action
from mpharness.run.races.disturbers import GpusDisturber, disturber_of
from mpharness.run.scenarios.issuers import capture


class KernelAction(Action):
    """One call. Passes take turns with its trials, which differ in their data, so that stale data shows."""

    def __init__(
        self, context: CaseContext, number: int, modifier: str, trials: Sequence[KernelTrial], spare: int
    ) -> None:
        """`number` is the step's place in its program. At `spare`, an early producer may keep the inputs."""
        super().__init__(context, ())
        self.makes_calls, self._modifiers = True, frozenset({modifier})
        self._number, self._trials, self._spare = number, trials, spare
        self._trial, self._label = trials[0], ""
        self._replay: Callable[[], None] | None = None
        disturber = disturber_of(self.harness)
        self._producer = None
        if modifier == "early" and isinstance(disturber, GpusDisturber):
            self._producer = disturber.of(self.harness.local_ranks[0])

    def fill(self, number: int) -> None:
        if "graph" in self._modifiers and not self._replay:
            for trial in reversed(self._trials):  # A first call may compile or allocate. A capture cannot.
                trial.fill()
                trial.make()
            self._replay = capture(self.context, self._trial.make)
        super().fill(number)

    def issue(self) -> None:
        if self._replay:
            self._replay()
        else:
            self._trial.make()

    def _produce(self) -> None:
        if self._producer and (stretch := self._produced()):
            self._producer.produce_early(*stretch)

    def _produced(self) -> tuple[int, int, int] | None:
        """Return the early producer's target, source and size. Inputs that differ by rank are neighbours."""
        if not (inputs := self._trial.inputs_by_rank()):
            return None
        return inputs[0][0], self._spare, sum(inputs[-1]) - inputs[0][0]

    def _fill(self, number: int) -> None:
        self._trial = self._trials[number % len(self._trials)]
        self._label = f"step {self._number} of pass {number + 1}"
        self._trial.fill()
        if self._producer and (stretch := self._produced()):
            self._producer.set_aside(*stretch)

    def _check(self) -> None:
        self._trial.check(self._label)
