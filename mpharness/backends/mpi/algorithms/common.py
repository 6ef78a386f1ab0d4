"""What the libraries have in common: finding a setting's variable, and proving that it took its value."""

import re
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import ClassVar

from mpharness.backends.base import Context, Tuner
from mpharness.backends.mpi.variables import ControlVariable, control_variables
from mpharness.spec.cases import PLAIN, Settings
from mpharness.spec.collectives import COLLECTIVES
from mpharness.spec.errors import UsageError
from mpharness.spec.scenarios import WITH_REQUESTS
from mpharness.spec.settings import Algorithm
from mpharness.world.mpi import mpi_version

BLOCKING = (PLAIN,)
"""The scenarios of a blocking algorithm. A non-blocking one serves both forms in `WITH_REQUESTS`."""

SEGMENT = 200
"""Bytes in a pipeline's segment: so few that short messages have many, and no multiple of 16."""

_OUR_NAMES = {
    "bcast": "broadcast",
    "reduce_scatter": "reducescatterv",
    "reduce_scatter_block": "reducescatter",
}
_OF_SOME_MPI = re.compile("MPIR_CVAR_|OMPI_MCA_|I_MPI_ADJUST_")
_OF_A_LAUNCHER = re.compile("OMPI_MCA_(orte|prte|pmix|rmaps|ras|plm|hwloc|oob|routed|ess)")


def collective_of(function: str) -> tuple[str, tuple[str, ...]] | None:
    """Return the collective and the forms that a name such as `IBCAST` stands for, if it stands for any."""
    for name, forms in ((function.lower(), BLOCKING), (function.lower().removeprefix("i"), WITH_REQUESTS)):
        ours = _OUR_NAMES.get(name, name.replace("_", ""))
        if ours in COLLECTIVES:
            return ours, forms
    return None


def algorithm_for(function: str, settings: Mapping[str, object]) -> Algorithm:
    """Return the algorithm that these settings force on a function, which `collective_of` must know."""
    found = collective_of(function)
    assert found
    return Algorithm(*found, tuple(sorted((name, str(value)) for name, value in settings.items())))


def varied(algorithm: Algorithm, settings: Mapping[str, object]) -> Algorithm:
    """Return the algorithm under further settings."""
    merged = dict(algorithm.settings) | {name: str(value) for name, value in settings.items()}
    return algorithm._replace(settings=tuple(sorted(merged.items())), variant=True)


def with_parameters(algorithm: Algorithm, parameters: Mapping[str, Sequence[object]]) -> Iterator[Algorithm]:
    """Yield an algorithm under each value of each parameter, and then under all the first values at once."""
    for name, values in parameters.items():
        yield from (varied(algorithm, {name: value}) for value in values)
    if parameters:
        yield varied(algorithm, {name: values[0] for name, values in parameters.items()})


def own_choices(settings: Mapping[str, object], forms: tuple[str, ...]) -> Iterator[Algorithm]:
    """Yield, for each collective, whichever algorithm the library chooses under these settings."""
    for name, collective in COLLECTIVES.items():
        if not (collective.point_to_point or collective.neighborhood):
            yield varied(Algorithm(name, forms, ()), settings)


class MpiTuner(Tuner):
    """The tuner of one family of MPI libraries."""

    prefix: ClassVar[str] = ""
    """What stands before a control variable's name in the environment."""

    def __init__(self, context: Context) -> None:
        self._size, self._nodes = context.size, context.world.nodes
        self.intercepts = False
        """Whether collectives must go through `call` under the present settings."""

    @cached_property
    def variables(self) -> dict[str, ControlVariable]:
        """The library's control variables, by their names in the environment."""
        return {self.prefix + name: variable for name, variable in control_variables().items()}

    @cached_property
    def _algorithms(self) -> list[Algorithm]:
        return list(dict.fromkeys(self._listed()))

    def algorithms(self) -> list[Algorithm]:
        """Return every algorithm that the library lists, with its variants."""
        return self._algorithms

    @abstractmethod
    def _listed(self) -> Iterable[Algorithm]:
        """Yield the algorithms. They must not depend on the variables' present values."""

    def call(self, make: Callable[[], None]) -> None:
        """Make one collective call under the present settings."""
        make()

    def _choices_of(self, variable: ControlVariable) -> dict[str, int]:
        return variable.choices

    def _number(self, name: str, value: str) -> int | None:
        """Return the number that the library makes of a value, or `None` if only the library can tell."""
        variable = self.variables[name]
        choices = {choice.lower(): number for choice, number in self._choices_of(variable).items()}
        if variable.is_text:
            return None
        if value.lower() in choices:
            return choices[value.lower()]
        number = int(value) if re.fullmatch(r"0|-?[1-9]\d{0,8}", value) else None
        if choices and "true" not in choices and "," not in value and number not in choices.values():
            raise UsageError(f"{mpi_version()} ignores {name}={value}. Choose from: {', '.join(choices)}")
        return number

    def _own(self, settings: Settings) -> dict[str, str]:
        """Return the settings that are the library's to read, or refuse one that it does not know."""
        own = {name: value for name, value in settings if _OF_SOME_MPI.match(name)}
        own = {name: value for name, value in own.items() if not _OF_A_LAUNCHER.match(name)}
        for name in own:
            if name not in self.variables:
                from difflib import get_close_matches

                nearest = get_close_matches(name, self.variables, n=1, cutoff=0.8)
                advice = f"Did you mean {nearest[0]}?" if nearest else "Leave it out"
                raise UsageError(f"{mpi_version()} has no setting {name}, and would ignore it. {advice}")
        return own

    def _require(self, name: str, value: str) -> None:
        """Refuse a setting that the library's variable does not hold."""
        variable = self.variables[name]
        wanted, held = self._number(name, value), variable.read()
        if wanted is not None and held != wanted:
            raise UsageError(
                f"{mpi_version()} ignores {name}={value}, and keeps {held!r}. Choose another value"
            )
