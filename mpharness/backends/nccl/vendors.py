"""All that differs between NVIDIA's NCCL and AMD's RCCL. RCCL has not been run on an AMD GPU."""

import os
import sys
from collections.abc import Callable, Mapping
from typing import NamedTuple

from mpharness.system.gpus import rocm_path


class Vendor(NamedTuple):
    """What differs between NVIDIA's NCCL and AMD's RCCL."""

    name: str
    soname: str
    folders: Callable[[], list[str]]
    """Return the folders in which the library is usually installed."""
    install: str
    """A sentence that says how to get the library."""
    spellings: Mapping[str, str]
    """Its own names for functions, where it lacks NCCL's."""
    shares_gpus: bool
    """Whether it can be made to run several ranks on one GPU."""


NCCL = Vendor(
    name="nccl",
    soname="libnccl.so.2",
    folders=lambda: [os.path.join(folder, "nvidia/nccl/lib") for folder in sys.path],
    install="Install mpharness with the extra cuda12 or cuda13",
    spellings={},
    shares_gpus=True,
)
RCCL = Vendor(
    name="rccl",
    soname="librccl.so.1",
    folders=lambda: [os.path.join(rocm_path(), "lib")],
    install="Install ROCm's RCCL and set ROCM_PATH if it is not in /opt/rocm",
    spellings={"AlltoAll": "AllToAll"},
    shares_gpus=False,
)
