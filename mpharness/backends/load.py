"""Finding a backend by its name."""

import os
from importlib import import_module

from mpharness.backends.base import Backend
from mpharness.spec.errors import UsageError, look_up

BUILT_IN = {
    "nccl": "mpharness.backends.nccl.backend:NcclBackend",
    "mpi": "mpharness.backends.mpi:MpiBackend",
}


def has_gpu() -> bool:
    """Even one whose driver is broken, so that such a machine does not pass by testing MPI instead."""
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES", "0").strip() in ("", "-1")
    return not hidden and any(name[:6] == "nvidia" and name[6:].isdecimal() for name in os.listdir("/dev"))


def backend_named(name: str) -> type[Backend]:
    module, _, attribute = (name if ":" in name else look_up("backend", name, BUILT_IN)).partition(":")
    try:
        found = getattr(import_module(module), attribute)
    except (ImportError, AttributeError) as error:
        raise UsageError(f"cannot load the backend {name}: {error}") from None
    if not (isinstance(found, type) and issubclass(found, Backend)):
        raise UsageError(f"the backend {name} is not a subclass of mpharness.Backend")
    return found
