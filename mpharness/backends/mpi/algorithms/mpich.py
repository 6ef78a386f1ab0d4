"""MPICH's algorithms. It looks at most of its variables in each call, so they are set around each call.

Calls that make communicators use collectives too, and so stay clear of an algorithm that is under test.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache

from mpi4py import MPI

from mpharness.backends.base import Context
from mpharness.backends.mpi.algorithms.common import (
    BLOCKING,
    SEGMENT,
    MpiTuner,
    algorithm_for,
    collective_of,
    own_choices,
    varied,
    with_parameters,
)
from mpharness.backends.mpi.variables import ControlVariable, control_variables
from mpharness.spec.cases import Case, Settings
from mpharness.spec.errors import LibraryError, UsageError, unknown_name
from mpharness.spec.ops import OPS
from mpharness.spec.scenarios import WITH_REQUESTS
from mpharness.spec.settings import Algorithm, forced_algorithms
from mpharness.world.mpi import mpi_version

_ALGORITHM = re.compile(r"MPIR_CVAR_(\w+?)_(?:(POSIX|OFI)_)?(INTRA|INTER)_ALGORITHM")
_COMPOSITION = re.compile(r"MPIR_CVAR_(\w+)_COMPOSITION")
_FALLBACK, _DEVICE = "MPIR_CVAR_COLLECTIVE_FALLBACK", "MPIR_CVAR_DEVICE_COLLECTIVES"
_CLIQUES, _BY_BLOCK = "MPIR_CVAR_NUM_CLIQUES", "MPIR_CVAR_CLIQUES_BY_BLOCK"
_NO_ALGORITHMS = ("auto", "sched_auto", "mpir")
"""These values only leave the choice to MPICH."""
_UNNAMED = "unnamed"
"""It stands for all the values of a variable whose description runs their names together."""
_DECLINED = re.compile("not usable for the provided arguments|cannot be applied", re.IGNORECASE)

_UNUSUAL_VALUES: dict[str, tuple[int | str, ...]] = {
    "KVAL": (3, 4, 7),
    "CHUNK_SIZE": (SEGMENT,),
    "BUFFER_PER_CHILD": (1,),
    "BUFFER_PER_NBR": (1,),
    "SINGLE_PHASE_RECV": (1,),
    "BATCH_SIZE": (1,),
    "OUTSTANDING_TASKS": (4,),
    "THROTTLE": (1, 2),
    "RECV_PRE_POST": (1,),
    "IS_NON_BLOCKING": (0,),
    "PIPELINE_MSG_SIZE": (SEGMENT,),
    "PAIRWISE_NEW": (1,),
    "TREE_TYPE": ("knomial_1", "knomial_2"),
}
"""Values for the parameters whose names end so."""
_TAKEN_BY = {"THROTTLE": "scattered", "RECV": "pipelined_tree", "IS": "tree", "PIPELINE": "ring"}
"""A parameter's first word is in its algorithms' names, but for these."""


@cache
def _named_values(description: str) -> dict[str, int]:
    """Return the values that a description lists, one a line. MPICH numbers them in that order."""
    names = re.findall(r"^(\w+) +- ", description, re.MULTILINE)
    return {name: number for number, name in enumerate(names)}


def _values_of(variable: ControlVariable) -> dict[str, int]:
    enumerated = variable.name.endswith("_ALGORITHM") or variable.name in (_FALLBACK, _DEVICE)
    return _named_values(variable.description) if enumerated else {}


def listed_values() -> dict[str, list[str]]:
    """Return the values of each variable that lists them. MPI need not have started."""
    values = {name: list(_values_of(variable)) for name, variable in control_variables().items()}
    return {name: choices for name, choices in values.items() if choices}


def _read_at_start(name: str) -> bool:
    return name in (_CLIQUES, _BY_BLOCK) or name.endswith("TREE_TYPE")


def _works_by_node(name: str, value: str) -> bool:
    """Return whether an algorithm calls its own collective within a node, where it must give way to another.

    To forbid that would make an error of it, on some ranks only and in the middle of the call.
    """
    return value in ("smp", "release_gather") or (name.endswith("_COMPOSITION") and value != "0")


class MpichTuner(MpiTuner):
    """The tuner of MPICH, and of the libraries that keep its variables."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._writes: list[tuple[ControlVariable, int, int]] = []
        """Each variable that is set around a call, with its values inside and outside."""
        self._declined = ""

    def _choices_of(self, variable: ControlVariable) -> dict[str, int]:
        return _values_of(variable)

    def _listed(self) -> Iterator[Algorithm]:
        on_nodes: list[Algorithm] = []
        for name, variable in self.variables.items():
            if (match := _ALGORITHM.fullmatch(name)) and collective_of(match[1]):
                for value in self._choices_of(variable) or (_UNNAMED,):
                    algorithm = algorithm_for(match[1], {name: value})._replace(inter=match[3] == "INTER")
                    if value.endswith("smp"):
                        on_nodes.append(algorithm)
                    elif value not in _NO_ALGORITHMS:
                        yield algorithm
                        if not algorithm.inter:
                            yield from with_parameters(algorithm, self._parameters(match[1], value))
            elif (match := _COMPOSITION.fullmatch(name)) and collective_of(match[1]):
                numbers = re.findall(r"(?<!\S)([1-9]) ", variable.description)
                on_nodes += [algorithm_for(match[1], {name: number}) for number in numbers]
        yield from on_nodes
        for nodes in self._made_up_nodes():
            forced = (varied(algorithm, nodes)._replace(variant=False) for algorithm in on_nodes)
            for algorithm in (*own_choices(nodes, BLOCKING), *own_choices(nodes, WITH_REQUESTS), *forced):
                yield algorithm._replace(reverses=_BY_BLOCK in nodes)

    def _parameters(self, function: str, value: str) -> dict[str, tuple[int | str, ...]]:
        """Return the variables that an algorithm takes, with unusual values for each."""
        start, parameters = f"MPIR_CVAR_{function}_", {}
        for name in self.variables:
            if not name.startswith(start) or value.startswith("sched_") or value == "brucks":
                continue
            word = name.removeprefix(start).partition("_")[0]
            if _TAKEN_BY.get(word, word.lower()) in value or (word == "RECEXCH" and value.startswith("k_")):
                for ending, values in _UNUSUAL_VALUES.items():
                    if name.endswith(ending):
                        parameters[name] = values
        return parameters

    def _made_up_nodes(self) -> Iterator[dict[str, int]]:
        """Yield two uneven spreads of the ranks: dealt out to the nodes in turn, and in short runs."""
        if self._nodes == 1 and self._size > 1 and _CLIQUES in self.variables:
            yield {_CLIQUES: 3 if self._size % 2 == 0 and self._size % 3 and self._size > 2 else 2}
            if self._size > 2 and _BY_BLOCK in self.variables:
                yield {_CLIQUES: self._size // 2 + 1, _BY_BLOCK: 1}

    def start_up(self, settings: Settings) -> Settings:
        wanted = {name: value for name, value in settings if _read_at_start(name)}
        for name, value in list(wanted.items()):
            if name.endswith("TREE_TYPE"):  # One set of processes serves this type for every collective.
                wanted |= {
                    other: value for other in self.variables if re.search("(BCAST|REDUCE)_TREE_TYPE$", other)
                }
        return tuple(sorted(wanted.items()))

    def why_skipped(self, case: Case) -> str | None:
        for name, value in forced_algorithms(case.settings):
            if value == _UNNAMED:
                return f"{mpi_version()} does not tell its algorithms' names. Force one with --env"
            if "_OFI_" in name or value in ("ipc_read", "ccl"):
                return f"MPICH uses the algorithm {value} only with GPU buffers or on certain networks"
            if value == "release_gather" and MPI.Query_thread() == MPI.THREAD_MULTIPLE:
                return "MPICH does not use its algorithm release_gather under MPI_THREAD_MULTIPLE"
            if _works_by_node(name, value):
                if self._nodes == 1 and _CLIQUES not in dict(case.settings) and value != "release_gather":
                    return "MPICH's compositions and its algorithm smp need several nodes"
                if case.op and not OPS[case.op].commutes:
                    return "MPICH's algorithms that work node by node need a commutative op"
        return None

    def apply(self, settings: Settings) -> None:
        self._writes, self.intercepts = [], False
        own = self._own(settings)
        for name, value in (self._needed_for(own) | own).items():
            variable, number = self.variables[name], self._number(name, value)
            if variable.is_text and "TREE_TYPE" in name:
                self._require_tree_type(name, value)
            if number is not None and self._read_in_each_call(name):
                before = int(variable.read())
                variable.write(number)
                self._require(name, value)
                variable.write(before)
                self._writes.append((variable, number, before))
            elif _read_at_start(name) and not variable.is_text:  # Some releases give a text's default.
                self._require(name, value)
        self.intercepts = bool(self._writes)

    def _require_tree_type(self, name: str, value: str) -> None:
        """Refuse a type of tree that no description names. MPICH would take its default and say nothing."""
        texts = (variable.description for each, variable in self.variables.items() if "TREE_TYPE" in each)
        types = dict.fromkeys(word for text in texts for word in re.findall(r"([a-z]\w*) +- ", text))
        if "kary" in types and value not in types:
            raise UsageError(f"{mpi_version()} ignores {name}: {unknown_name('type of tree', value, types)}")

    @staticmethod
    def _read_in_each_call(name: str) -> bool:
        return name.endswith(
            ("ALGORITHM", "COMPOSITION", "FALLBACK", "COLLECTIVES", "THRESHOLD", *_UNUSUAL_VALUES)
        )

    def _needed_for(self, settings: dict[str, str]) -> dict[str, str]:
        """Return the further settings without which MPICH would quietly run another algorithm."""
        needed = {}
        for name, value in forced_algorithms(tuple(settings.items())):
            match = _ALGORITHM.fullmatch(name)
            if match and not match[2]:
                needed[_DEVICE] = "none"
            elif match:
                needed["MPIR_CVAR_POSIX_NUM_COLLS_THRESHOLD"] = "0"
            if not _works_by_node(name, value):
                needed[_FALLBACK] = "error"
        return {name: value for name, value in needed.items() if name in self.variables}

    def call(self, make: Callable[[], None]) -> None:
        """Make the call. If the algorithm declines it, make it again with MPICH free to choose another.

        So the ranks' calls match as they would in a user's program, even if only some of them declined.
        """
        for variable, inside, _ in self._writes:
            variable.write(inside)
        try:
            make()
        except LibraryError as error:
            if not _DECLINED.search(str(error)):
                raise
            self._declined = f"the forced algorithm declines this call in {mpi_version()}"
            fallback = self.variables[_FALLBACK]
            fallback.write(self._choices_of(fallback)["silent"])
            make()
        finally:
            for variable, _, outside in self._writes:
                variable.write(outside)

    def declined(self) -> str:
        reason, self._declined = self._declined, ""
        return reason
