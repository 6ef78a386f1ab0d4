"""Whether a switch may compute NCCL's sums, in which case they may round to either neighbour.

An NVSwitch does so in the NVLS algorithms and in the multimem kernels on symmetric windows, and a network
switch does so in CollNet. The conditions here follow NCCL's own. Where they cannot be known, the answer is
yes, so that a correct library passes.
"""

import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from mpharness.backends.base import Context
from mpharness.spec.arithmetic import Arithmetic
from mpharness.spec.cases import Case
from mpharness.spec.scenarios import SCENARIOS
from mpharness.system import libcuda
from mpharness.system.gpus import visible_gpus
from mpharness.system.nvml import nvlink_cluster

_OLDEST_GPU_WITH_MULTICAST = 90
_OLDEST_GPU_WITH_FP8_MULTICAST = 100
_FIRST_WITH_WINDOWS = 22700
_LAST_WITH_NO_NVLS_ON_TWO_GPUS = 22803
_LAST_KNOWN = 23007
"""A later NCCL may give NVLS whatever the hardware can sum."""
_REDUCTIONS = ("allreduce", "reducescatter")
"""NCCL's Reduce always runs on a ring."""
_FLOATS = ("float16", "bfloat16", "float32", "float64")
_FP8 = ("float8_e4m3fn", "float8_e5m2")
_CHOICES = ("NCCL_ALGO", "NCCL_PROTO")


class Route(NamedTuple):
    """One way in which a sum reaches a switch, and the calls that can take it."""

    name: str
    ops: tuple[str, ...]
    dtypes: tuple[str, ...]
    """With none, it takes all."""
    algorithms: tuple[str, ...] = ()
    """Its names in NCCL_ALGO. With none, it takes calls on windows, and no notice of that variable."""


class SwitchSums(NamedTuple):
    """The sums of a run that a switch may compute. It is the same in all processes."""

    routes: tuple[Route, ...]
    outer: tuple[tuple[str, str], ...]
    """The values that NCCL_ALGO and NCCL_PROTO have in some process, where a case does not set them."""

    @property
    def remarks(self) -> list[str]:
        """The sentence for the header, if there are such sums."""
        return _remarks(", ".join(dict.fromkeys(route.name for route in self.routes)))

    @property
    def arithmetic(self) -> Arithmetic:
        """NCCL's arithmetic in this run."""
        if not self.routes:
            return Arithmetic(saturating_fp8=True)
        return Arithmetic(saturating_fp8=True, either_neighbour=True, either_neighbour_in=self.includes)

    def includes(self, case: Case, call: Case) -> bool:
        """Return whether a switch may compute this call of a case."""
        return call.collective in _REDUCTIONS and any(self._takes(route, case, call) for route in self.routes)

    def _takes(self, route: Route, case: Case, call: Case) -> bool:
        if call.op not in route.ops or (route.dtypes and call.dtype not in route.dtypes):
            return False
        if not route.algorithms:
            return bool(case.program) or SCENARIOS[case.scenario].memory == "window"
        if SCENARIOS[case.scenario].variant:  # A call's own configuration may overrule the variables.
            return True
        algorithms, protocols = (self._values(name, case) for name in _CHOICES)
        return _may_choose(route.algorithms, call.collective, algorithms, protocols)

    def _values(self, name: str, case: Case) -> tuple[str, ...]:
        own = tuple(value for each, value in case.settings if each == name)
        return own or tuple(value for each, value in self.outer if each == name)


def _remarks(routes: str) -> list[str]:
    if not routes:
        return []
    return [f"float sums may round to either neighbour where a switch may compute them ({routes})"]


def switch_sums(context: Context, version: int, *, windows: bool = False) -> SwitchSums:
    """Return which of NCCL's sums a switch may compute. All processes call this together.

    `version` is NCCL's, as in 22809, and `windows` says whether calls may use symmetric windows.
    """
    settings = _NcclVariables(context)
    hosts, gpus = _hosts_and_gpus_on_a_switch(context, settings)
    routes = []
    if gpus >= 2 and settings.number("NCCL_NVLS_ENABLE", 2):
        known = {gpu.capability for gpu in visible_gpus()} - {0}
        sums_fp8 = not known or max(known) >= _OLDEST_GPU_WITH_FP8_MULTICAST
        multimem = ("sum", "avg"), _FLOATS + (_FP8 if sums_fp8 else ())
        algorithms = ("nvls", "nvlstree") if hosts > 1 else ("nvls",)
        if (gpus >= 3 or version > _LAST_WITH_NO_NVLS_ON_TWO_GPUS) and settings.may_choose(algorithms):
            ops, dtypes = multimem if version > _LAST_KNOWN else (("sum",), _FLOATS)
            routes.append(Route("NVLS", ops, dtypes, algorithms))
        if gpus >= 3 and windows and version >= _FIRST_WITH_WINDOWS and settings.number("NCCL_WIN_ENABLE", 1):
            routes.append(Route("multimem kernels on windows", *multimem))
    routes += _collnet(settings, hosts)

    agreed = tuple(sorted(context.world.union(routes)))
    if not agreed:
        return SwitchSums((), ())
    outer = context.world.union((name, settings.outer_value(name)) for name in _CHOICES)
    return SwitchSums(agreed, tuple(sorted(outer)))


def switch_rounding(context: Context) -> list[str]:
    """Return a remark for the header if a switch may compute the sums of code that is unknown, or else none.

    Such code may use multicast for any call, whatever NCCL's settings are. All processes call this together.
    """
    settings = _NcclVariables(context)
    hosts, gpus = _hosts_and_gpus_on_a_switch(context, settings)
    names = [route.name for route in _collnet(settings, hosts)]
    if gpus >= 2:
        names.append("NVLink multicast")
    return _remarks(", ".join(sorted(context.world.union(names))))


def _hosts_and_gpus_on_a_switch(context: Context, settings: "_NcclVariables") -> tuple[int, int]:
    hosts = len(context.world.union([_host(context)]))
    across_hosts = hosts > 1 and bool(settings.number("NCCL_MNNVL_ENABLE", 2))
    return hosts, _most_gpus_on_one_switch(context, across_hosts=across_hosts)


def _collnet(settings: "_NcclVariables", hosts: int) -> list[Route]:
    """Return CollNet's route, if it is on. NCCL scales the inputs, and the plug-in picks the dtypes."""
    route = Route("CollNet", ("sum", "avg", "premulsum"), (), ("collnetdirect", "collnetchain"))
    enabled = settings.number("NCCL_COLLNET_ENABLE", 0)
    enough_hosts = hosts >= settings.number("NCCL_COLLNET_NODE_THRESHOLD", 2)
    return [route] if enabled and enough_hosts and settings.may_choose(route.algorithms) else []


class _NcclVariables:
    """NCCL's variables, from the environment, from its configuration files, and from the run's cases."""

    def __init__(self, context: Context) -> None:
        self._context = context
        own_file = os.environ.get("NCCL_CONF_FILE") or os.path.expanduser("~/.nccl.conf")
        self._values = {**_read_conf("/etc/nccl.conf"), **_read_conf(own_file), **os.environ}

    def number(self, name: str, default: int) -> int:
        """Return a variable that NCCL reads once. One that is no plain number is taken to be 1."""
        value = self._values.get(name, "").strip()
        if not value:
            return default
        return int(value) if value.isdecimal() else 1

    def may_choose(self, algorithms: tuple[str, ...]) -> bool:
        """Return whether some case may reduce by one of these algorithms."""
        values = [tuple(self._values_in_cases(name)) for name in _CHOICES]
        return any(_may_choose(algorithms, collective, *values) for collective in _REDUCTIONS)

    def outer_value(self, name: str) -> str:
        """Return a variable's value in the cases that do not set it. A program may change it at any time."""
        return "" if self._context.selection is None else self._values.get(name, "")

    def _values_in_cases(self, name: str) -> list[str]:
        """Return every value that the variable has in some case. An empty one allows everything."""
        selection, outer = self._context.selection, self._values.get(name, "")
        if selection is None:
            return [""]
        if name in dict(selection.settings):
            return list(dict(selection.settings)[name])
        if selection.cases:
            return [dict(case.settings).get(name, outer) for case in selection.cases]
        return [""] if self._context.tracing else [outer]  # The algorithms suite forces each in turn.


def _read_conf(path: str) -> dict[str, str]:
    settings: dict[str, str] = {}
    with suppress(OSError):
        for line in Path(path).read_text(errors="replace").splitlines():
            name, equals, value = line.partition("=")
            if equals:
                settings.setdefault(name, value)
    return settings


@lru_cache(maxsize=256)
def _may_choose(
    names: tuple[str, ...], collective: str, algorithms: tuple[str, ...], protocols: tuple[str, ...]
) -> bool:
    """Return whether values of NCCL_ALGO and NCCL_PROTO allow one of these, with the Simple protocol."""
    named = any(_allows(value, collective, name) for value in algorithms for name in names)
    return named and any(_allows(value, collective, "simple") for value in protocols)


def _allows(value: str, collective: str, choice: str) -> bool:
    """Read a value of NCCL_ALGO or NCCL_PROTO, such as `^nvls,tree;allreduce:ring`, as NCCL does."""
    allowed = True
    for entry in value.lower().split(";"):
        prefix, _, names = entry.rpartition(":")
        if names and prefix in ("", collective):
            listed = choice in names.removeprefix("^").split(",")
            allowed = not listed if names.startswith("^") else listed
    return allowed


def _host(context: Context) -> str:
    return os.environ.get("NCCL_HOSTID") or context.world.host


def _most_gpus_on_one_switch(context: Context, *, across_hosts: bool) -> int:
    """Return the most GPUs that can multicast to each other, in a node or over multi-node NVLink."""
    gpus = _gpus_with_multicast(context.devices)
    domain = _host(context)
    if gpus and across_hosts:
        domain = nvlink_cluster() or domain
    counts = context.world.count((domain, uuid) for uuid in gpus)
    return max(counts.values(), default=0)


def _gpus_with_multicast(devices: tuple[int, ...]) -> set[str]:
    """Return the UUIDs of those that have it. If CUDA does not say, any NVIDIA GPU that is new enough may."""
    try:
        return {libcuda.device_uuid(device) for device in devices if libcuda.has_multicast(device)}
    except OSError:
        own = [gpu for device, gpu in enumerate(visible_gpus()) if device in devices]
        return {gpu.uuid for gpu in own if gpu.capability >= _OLDEST_GPU_WITH_MULTICAST}
