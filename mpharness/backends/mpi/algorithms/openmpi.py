"""Open MPI's algorithms. A communicator takes its components and their algorithms when it is made."""

import re
from collections.abc import Iterator

from mpharness.backends.base import Context
from mpharness.backends.mpi.algorithms.common import (
    BLOCKING,
    SEGMENT,
    MpiTuner,
    algorithm_for,
    collective_of,
    own_choices,
    with_parameters,
)
from mpharness.backends.mpi.variables import ControlVariable
from mpharness.spec.cases import Case, Settings
from mpharness.spec.errors import UsageError
from mpharness.spec.scenarios import WITH_REQUESTS
from mpharness.spec.settings import DYNAMIC_RULES, Algorithm, forced_algorithms

_ALGORITHM = re.compile(r"OMPI_MCA_coll_([a-z]+)_(?:use_)?(\w+)_algorithm")
_OF_A_COMPONENT = re.compile(r"OMPI_MCA_coll_(tuned|adapt|han|sm)_(?!priority|verbose)\w+")
_FIXED_SCOPES = (0, 1)
"""Open MPI's MPI_T_SCOPE_CONSTANT and MPI_T_SCOPE_READONLY."""
_HIGHEST_PRIORITY = "100"
_ABOVE_THE_DEFAULTS = "39"
"""It beats `tuned` and `han`. Any higher, and `basic` would no longer lie beneath components that wrap it."""

_UNUSUAL_VALUES = {
    "segmentsize": ((SEGMENT,), "chain|pipeline|binary|binomial|knomial|segmented|linear_sync"),
    "segment_size": ((SEGMENT,), ""),
    "segsize": ((SEGMENT,), "intra"),
    "chain_fanout": ((1, 2, 3), "chain"),
    "knomial_radix": ((2, 3, 7), "knomial"),
    "max_requests": ((1, 2), "linear_sync|linear_nb|chain|pipeline|binary|binomial"),
    "max_send_requests": ((1,), ""),
    "max_recv_requests": ((1,), ""),
}
"""Values for the parameters whose names end so, and a pattern for the algorithms that take them."""
_WHOLE_COMPONENTS = {"basic": None, "sm": ("allreduce", "barrier", "broadcast", "reduce")}
"""The components that offer no choice of algorithm, with their collectives unless they have all."""


class OpenMpiTuner(MpiTuner):
    """The tuner of Open MPI."""

    prefix = "OMPI_MCA_"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._displaced: dict[str, int] = {}

    def _choices_of(self, variable: ControlVariable) -> dict[str, int]:
        if variable.choices or not variable.name.endswith("_algorithm"):
            return variable.choices
        return {name: int(number) for number, name in re.findall(r"(\d+): (\w+)", variable.description)}

    def _listed(self) -> Iterator[Algorithm]:
        for name, variable in self.variables.items():
            if (match := _ALGORITHM.fullmatch(name)) and collective_of(match[2]):
                for label, number in self._choices_of(variable).items():
                    if number:
                        # A forced algorithm is not asked whether it suits the op.
                        algorithm = algorithm_for(match[2], {name: number})._replace(keeps_order=False)
                        if match[1] == "adapt":
                            algorithm = algorithm._replace(forms=(*BLOCKING, WITH_REQUESTS[0]))
                        yield algorithm
                        yield from with_parameters(algorithm, self._parameters(match[1], match[2], label))
        for component, collectives in _WHOLE_COMPONENTS.items():
            if (priority := f"OMPI_MCA_coll_{component}_priority") in self.variables:
                for algorithm in own_choices({priority: _ABOVE_THE_DEFAULTS}, BLOCKING):
                    if collectives is None or algorithm.collective in collectives:
                        yield algorithm._replace(variant=False)

    def _parameters(self, component: str, function: str, label: str) -> dict[str, tuple[int, ...]]:
        """Return the variables that an algorithm takes, with unusual values for each."""
        return {
            name: values
            for ending, (values, takers) in _UNUSUAL_VALUES.items()
            for middle in ("", "algorithm_")
            if (name := f"OMPI_MCA_coll_{component}_{function}_{middle}{ending}") in self.variables
            and re.search(takers, label)
        }

    def _is_fixed(self, name: str) -> bool:
        return self.variables[name].scope in _FIXED_SCOPES

    def start_up(self, settings: Settings) -> Settings:
        own = self._own(settings)
        fixed = {name: value for name, value in own.items() if self._is_fixed(name)}
        needed = self._needed_for(own).items()
        return tuple(sorted((fixed | {name: value for name, value in needed if self._lacks(name)}).items()))

    def _lacks(self, name: str) -> bool:
        """Return whether a switch or a priority is 0, and cannot be changed any more."""
        return self._is_fixed(name) and not self.variables[name].read()

    def why_skipped(self, case: Case) -> str | None:
        ranks = case.ranks or self._size
        for name, value in forced_algorithms(case.settings):
            match, variable = _ALGORITHM.fullmatch(name), self.variables.get(name)
            if not (match and variable):
                continue
            if match[1] == "han" and self._nodes == 1:
                return "Open MPI uses its component han only on several nodes"
            if match[1] != "libnbc" and ranks == 1:
                return f"Open MPI does not use its component {match[1]} on one rank"
            if ranks != 2 and value in ("two_proc", str(variable.choices.get("two_proc"))):
                return "Open MPI's algorithm two_proc needs exactly 2 ranks"
        return None

    def apply(self, settings: Settings) -> None:
        while self._displaced:
            name, number = self._displaced.popitem()
            self.variables[name].write(number)
        own = self._own(settings)
        if forced_algorithms(settings) and DYNAMIC_RULES in own and not self.variables[DYNAMIC_RULES].read():
            raise UsageError(f"Open MPI ignores a forced algorithm unless {DYNAMIC_RULES}=1. Leave that out")
        needed = {name: value for name, value in self._needed_for(own).items() if not self._is_fixed(name)}
        for name, value in (needed | own).items():
            wanted = self._number(name, value)
            if name.startswith("OMPI_MCA_coll_") and wanted is not None:
                if not self._is_fixed(name):
                    self._displaced[name] = int(self.variables[name].read())
                    self.variables[name].write(wanted)
                self._require(name, value)

    def _needed_for(self, settings: dict[str, str]) -> dict[str, str]:
        """Return the further settings without which Open MPI would use another component or rule."""
        needed = {}
        for match in filter(None, map(_OF_A_COMPONENT.fullmatch, settings)):
            needed[f"OMPI_MCA_coll_{match[1]}_priority"] = _HIGHEST_PRIORITY
            if match[1] == "tuned":
                needed[DYNAMIC_RULES] = "1"
        return {
            name: value for name, value in needed.items() if name in self.variables and name not in settings
        }
