"""The oracle alone: a backend whose collectives are one function of the user's."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from inspect import Parameter, Signature
from typing import Any

from mpharness.api.returned import Returned
from mpharness.api.selection import Request
from mpharness.api.user_function import EXTRAS, CommunicatorSource, Promises, UserFunction
from mpharness.backends.base import Backend, Call, Context
from mpharness.backends.torch.groups import ProcessGroup
from mpharness.spec.arithmetic import Arithmetic
from mpharness.spec.cases import PLAIN, Case
from mpharness.spec.collectives import COLLECTIVES, COMMON
from mpharness.spec.contract import Contract
from mpharness.spec.dtypes import DTYPES
from mpharness.spec.errors import UsageError
from mpharness.spec.ops import OPS
from mpharness.spec.options import Selection
from mpharness.spec.programs import RACES
from mpharness.spec.records import Library
from mpharness.spec.selecting import why_skipped

LIMITS = ("alignment", "multiple_of", "most_bytes", "accumulate")
"""These fields of `Contract` are keywords of `check` too."""

_DTYPES = tuple(name for name, dtype in DTYPES.items() if name == dtype.storage)
_COMMON_DTYPES = tuple(name for name in _DTYPES if DTYPES[name].common)


class Function(UserFunction):
    """A function that stands for a collective. It writes into `recv`, or takes one array and returns one."""

    def __init__(
        self,
        function: Callable[..., object],
        arrays: str | None,
        promises: Promises,
        session: CommunicatorSource,
    ) -> None:
        super().__init__(function, arrays, promises, session)
        self._returns = bool(self.signature and self._takes_one_array(self.signature))

    def _takes_one_array(self, shape: Signature) -> bool:
        """A second parameter with a default is an option, unless it is called `recv`."""
        refusals = {count: _why_not_callable(shape, count, self.extras) for count in (1, 2)}
        if refusals[1] and refusals[2]:
            raise UsageError(
                f"{self.name}{shape} cannot be called ({refusals[2]}). It must take (send, recv), or take "
                f"one array and return the result. It may take {', '.join(EXTRAS)} by name"
            )
        if refusals[1] or refusals[2]:
            return not refusals[1]
        any_number = any(each.kind is Parameter.VAR_POSITIONAL for each in shape.parameters.values())
        return not any_number and "recv" not in shape.parameters

    def __call__(self, call: Call) -> None:
        with self.current(call):
            send = self.convert(call.send)
            if self._returns:
                returned = Returned(self, call)
                returned.deliver(self.invoke(call, {}, send))
            else:
                recv = send if call.send[1:] == call.recv[1:] else self.convert(call.recv)
                self.invoke(call, {}, send, recv)

    def narrowed(self, request: Request, named: Sequence[str]) -> Request:
        """Return the request with each axis that is not `named` narrowed to what any function can do."""
        selection = request.selection
        defaults: dict[str, dict[str, Any]] = {
            "collective": {"collectives": ("allreduce",)},
            "dtype": {} if request.data_file else {"dtypes": tuple(Contract().dtypes)},
            "op": {"ops": ("sum",)},
            "placement": {"placements": ("outofplace",)},
            "root": {} if self._sees("root") else {"roots": (0,)},
        }
        for axis, default in defaults.items():
            selection = selection if axis in named else replace(selection, **default)
        if "op" in named and not selection.ops:  # All ops were asked for, and a scalar comes only in `call`.
            common = (op for op in OPS.values() if op.common)
            served = (op.name for op in common if self._sees("call") or not op.takes_scalar)
            selection = replace(selection, ops=tuple(served))
        if not selection.collectives:  # All, which naming an op would otherwise narrow to the reductions.
            selection = replace(selection, collectives=COMMON)
        cases, roots = selection.cases, (0, 1) if selection.roots == "all" else selection.roots
        asked: dict[str, set[Any]] = {
            "op": {case.op for case in cases if case.op} if cases else set(selection.ops),
            "root": {case.root for case in cases} if cases else set(roots),
            "call": {case.collective for case in cases} if cases else set(selection.collectives),
        }
        for name, values in asked.items():
            if len(values) > 1 and not self._sees(name):
                what = "collective" if name == "call" else name
                raise UsageError(
                    f"{self.name} cannot tell one {what} from another. Name one, or add a parameter `{name}`"
                )
        return request._replace(selection=selection)

    def replay(self, request: Request, case: str) -> str:
        """Return the call of `check` that runs one case again."""
        words = [self.name, f"case={case!r}", f"seed={request.seed}"]
        for name, value, default in (
            ("arrays", self.arrays, self.default_arrays),
            ("same_bits", self.promises.same_bits, True),
            ("saturating_fp8", self.promises.saturating_fp8, False),
            ("either_neighbour", self.promises.either_neighbour, None),
            *((name, value, None) for name, value in self.promises.limits),
            ("strict", request.strict, False),
            ("data", request.data_file, None),
        ):
            if value != default:
                words.append(f"{name}={value!r}")
        return f"mpharness.check({', '.join(words)})"

    def _sees(self, name: str) -> bool:
        return name in self.extras or "call" in self.extras


def _why_not_callable(shape: Signature, arrays: int, extras: Sequence[str]) -> str:
    try:
        shape.bind(*[None] * arrays, **dict.fromkeys(extras))
    except TypeError as error:
        return str(error)
    return ""


def checked_limits(limits: dict[str, Any]) -> tuple[tuple[str, Any], ...]:
    """Return the `LIMITS` that have a value, as a contract stores them. A bad value is refused."""
    given = {name: value for name, value in limits.items() if value is not None}
    try:
        contract = Contract(**given)
    except ValueError as error:
        raise UsageError(str(error)) from None
    return tuple((name, getattr(contract, name)) for name in given)


class FunctionBackend(Backend):
    """A backend with no collectives, until `calling` gives it a function that stands for all of them."""

    promises = Promises()
    own_group: ProcessGroup = None
    """Without MPI, this is the calls' `comm`."""
    _name = "a function"

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        on_gpu, same_bits, saturating_fp8, either_neighbour, limits, _ = self.promises
        if either_neighbour is None and on_gpu:
            from mpharness.backends.nccl.switches import switch_rounding

            self.remarks += switch_rounding(context)
            either_neighbour = bool(self.remarks)
        arithmetic = Arithmetic(saturating_fp8=saturating_fp8, either_neighbour=bool(either_neighbour))
        self.contract = Contract(
            dtypes=_DTYPES, ops=tuple(OPS), same_bits=same_bits, arithmetic=arithmetic, **dict(limits)
        )

    def calling(self, function: UserFunction) -> "FunctionBackend":
        """Return a copy whose collectives call this function."""
        backend = copy(self)
        vars(backend).update(dict.fromkeys(COLLECTIVES, function), _name=function.name)
        return backend

    def describe(self) -> Library:
        return Library(self._name, "", "")

    def create(self) -> Sequence[Any]:
        world = self.context.world
        return [world.comm.Dup() if world.has_mpi else self.own_group]

    def destroy(self, comms: Sequence[Any]) -> None:
        if self.context.world.has_mpi:
            comms[0].Free()


def function_backend(promised: Promises, group: ProcessGroup | None) -> type[FunctionBackend]:
    """Return the kind of backend for functions that make these promises."""

    class Promising(FunctionBackend):
        """The backend for one function, which carries that function's promises and group."""

        memory = "gpu" if promised.on_gpu else "host"
        promises, own_group = promised, group

    return Promising


def contract_for(selection: Selection, widest: Contract) -> Contract:
    """Return a contract that keeps the calls of every scenario within what the function was said to do."""
    if selection.cases:
        return replace(widest, collectives=tuple(COLLECTIVES))
    return replace(
        widest,
        collectives=selection.collectives,
        dtypes=[name for name in selection.dtypes or _COMMON_DTYPES if name in _DTYPES],
        ops=selection.ops,
        never_inplace=COLLECTIVES if selection.placements == ("outofplace",) else widest.never_inplace,
        only_inplace=COLLECTIVES if selection.placements == ("inplace",) else (),
    )


def suits(case: Case, contract: Contract, size: int) -> bool:
    """Return whether a function gets this case when no suite is named: single calls and races."""
    return case.scenario in (PLAIN, RACES) and not why_skipped(case, contract, size)
