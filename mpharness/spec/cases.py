"""A case, and the id that names it."""

from functools import lru_cache
from typing import NamedTuple

from mpharness.spec.collectives import COLLECTIVES, Shape
from mpharness.spec.dtypes import DTYPES

PLACEMENTS = ("outofplace", "inplace")
PLAIN = "plain"
KERNEL = "kernel"
"""It stands for the collective in the cases of a kernel, which `mpharness.kernels` makes and runs."""

Settings = tuple[tuple[str, str], ...]


class Case(NamedTuple):
    """One checked call, or a group of calls that the scenario derives from this one."""

    collective: str
    op: str | None
    """It is `None` where data is only moved."""
    dtype: str
    elements: int
    """The count, as the library's call takes it."""
    placement: str = "outofplace"
    root: int = 0
    offset: int = 0
    data: str = "exact"
    device_scalar: bool = False
    """PreMulSum reads its scalar from the GPU's memory."""
    scenario: str = PLAIN
    times: int = 0
    """The scenario's number, if it takes one: the calls in a group, the replays of a graph."""
    settings: Settings = ()
    """Environment variables that hold while it runs."""
    pool: str = ""
    """What the other calls are drawn from, if the scenario mixes calls. `spec.mixing` writes and reads it."""
    program: str = ""
    """The steps of a case of the suite `races`. `spec.programs` writes and reads them."""
    sizes: tuple[tuple[str, int], ...] = ()
    """The named sizes of a kernel's inputs."""
    parts: str = ""
    """A key of `spec.collectives.PARTS`, which gives a ragged collective other lengths."""
    layout: str = ""
    """A key of `spec.layouts.LAYOUTS`. With none, the elements lie end to end."""
    topology: str = ""
    """A key of `spec.topologies.TOPOLOGIES`, which makes the communicator another kind."""
    ranks: int = 0
    """If it is not 0, the communicator has only so many of the job's ranks."""

    @property
    def id(self) -> str:
        """The one shell-safe word that `ids.parse_id` reads back. It leaves out what is at its default."""
        collective, op, dtype, count, placement, root, offset, data, scalar, scenario = self[:10]
        if collective == KERNEL:
            return self._kernel_id()
        text = f"{collective}-{op}-{dtype}" if op else f"{collective}-{dtype}"
        text += f"-{count}-{placement}"
        if root:
            text += f"-root{root}"
        if offset:
            text += f"-offset{offset}"
        if data != "exact":
            text += f"-{data}"
        if scalar:
            text += "-devicescalar"
        if self.parts:
            text += f"-parts.{self.parts}"
        if self.layout:
            text += f"-layout.{self.layout}"
        if self.topology:
            text += f"-on.{self.topology}"
        if self.ranks:
            text += f"-ranks{self.ranks}"
        if scenario != PLAIN:
            if self.pool:
                text += f"-pool.{self.pool}"
            text += f"-{scenario}{self.times or ''}"
            if self.program:
                text += f":{self.program}"
        for name, value in self.settings:
            from urllib.parse import quote

            text += f"@{name}={quote(value, safe=',:/+').replace('~', '%7E')}"
        return text

    def _kernel_id(self) -> str:
        words = [KERNEL, self.dtype, *(f"{name}={value}" for name, value in self.sizes)]
        if self.offset:
            words.append(f"offset{self.offset}")
        words.append(f"{self.data}{self.times or ''}")
        if self.program:
            words.append(f"{self.scenario}:{self.program}")
        return "-".join(words)

    def largest_buffer(self, size: int) -> int:
        """Return the bytes of its largest buffer, in a communicator of `size` ranks."""
        collective = COLLECTIVES[self.collective]
        blocks = collective.blocks(self.ranks or size)
        if self.topology and collective.reduces and not collective.ragged:
            blocks *= (blocks + 3) // 4 + (blocks > 1)  # Two groups scatter a share for each pair of ranks.
        return self.elements * blocks * DTYPES[self.dtype].width

    def shape(self, rank: int, size: int) -> Shape:
        """Return the buffers of one rank, in the communicator of `size` ranks on which the call is made."""
        inplace = self.placement == "inplace"
        return _shape(
            self.collective, self.elements, rank, size, self.root, self.parts, self.topology, inplace
        )

    @property
    def opts_in(self) -> bool:
        """Whether it has a collective, a layout or a communicator that most backends and scenarios lack."""
        return bool(self.layout or self.topology or self.ranks) or COLLECTIVES[self.collective].opt_in


@lru_cache(32)
def _shape(
    collective: str, count: int, rank: int, size: int, root: int, parts: str, topology: str, inplace: bool
) -> Shape:
    """Return one rank's buffers. Cases that follow each other often differ only in their dtype or data."""
    return COLLECTIVES[collective].shape(count, rank, size, root, parts, topology, inplace)
