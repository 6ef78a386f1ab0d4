"""All that differs between NCCL and RCCL. RCCL's column has not been run on an AMD GPU."""

from collections.abc import Mapping
from typing import NamedTuple


class Flavor(NamedTuple):
    name: str
    soname: str
    folder: str
    """Where it is usually installed: under Python's packages, unless the path is absolute."""
    install: str
    spellings: Mapping[str, str]
    """Its own names for functions, where it lacks NCCL's."""
    fnuz_on: tuple[str, ...]
    """Architectures whose fp8 types are the FNUZ ones."""
    fp8_capability: int
    """The compute capability from which it reduces fp8."""
    shares_gpus: bool
    """It can be made to run several ranks on one GPU."""

    def fp8(self, architecture: str) -> tuple[str, ...]:
        if architecture.startswith(self.fnuz_on):
            return "float8_e4m3fnuz", "float8_e5m2fnuz"
        return "float8_e4m3fn", "float8_e5m2"


NCCL = Flavor(
    name="nccl",
    soname="libnccl.so.2",
    folder="nvidia/nccl/lib",
    install="Install mpharness with the extra cuda12 or cuda13",
    spellings={},
    fnuz_on=(),
    fp8_capability=90,
    shares_gpus=True,
)
RCCL = Flavor(
    name="rccl",
    soname="librccl.so.1",
    folder="/opt/rocm/lib",
    install="Install ROCm's RCCL",
    spellings={"AlltoAll": "AllToAll"},
    fnuz_on=("gfx94",),
    fp8_capability=0,
    shares_gpus=False,
)
