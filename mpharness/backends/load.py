"""Finding a backend by its name: a built-in one, an entry point, or `package.module:Class`."""

import atexit
import gc
import os
import sys
from importlib import import_module
from importlib.util import find_spec

from mpharness.backends.base import Backend
from mpharness.spec.errors import UsageError, look_up

BUILT_IN = {
    "nccl": "mpharness.backends.nccl.backend:NcclBackend",
    "rccl": "mpharness.backends.nccl.backend:RcclBackend",
    "mpi": "mpharness.backends.mpi:MpiBackend",
    "mpi-cuda": "mpharness.backends.mpi:CudaMpiBackend",
    "torch-gloo": "mpharness.backends.torch.backend:GlooBackend",
    "torch-nccl": "mpharness.backends.torch.backend:TorchNcclBackend",
    "torch-symm": "mpharness.backends.torch.symmetric:SymmetricMemoryBackend",
}
ENTRY_POINTS = "mpharness.backends"

_OPTIONAL_PACKAGES = ("cupy", "torch")


def require(package: str, user: str) -> None:
    """Refuse if `cupy` or `torch` is not installed, with the command that installs it."""
    if find_spec(package) is not None:
        return
    from mpharness.system.wheels import cupy_advice

    if package == "cupy":
        advice = cupy_advice(rocm=user.endswith(" rccl"))
    else:
        advice = f"Install it with `pip install 'mpharness[{package}]'`"
    raise UsageError(f"{user} needs {package}, which is not installed. {advice}")


def backend_named(name: str) -> type[Backend]:
    """Return the class that `--backend` names, or raise a UsageError that says why there is none."""
    target = BUILT_IN.get(name, name)
    if ":" not in target:  # Reading the entry points is slow, so it comes last.
        target = look_up("backend", name, _installed())
    if target in BUILT_IN.values():
        kind = _built_in(name, target)
    else:
        from mpharness.backends.plugins import guarded

        kind = guarded(_plugin(name, target))
        atexit.register(gc.unfreeze)  # A job freezes its objects, and a frozen file would never be flushed.
    if kind.memory == "gpu":
        require("cupy", f"the backend {name}")
    return kind


def _installed() -> dict[str, str]:
    """Return where each named backend is found. No package can take a built-in name."""
    from importlib.metadata import entry_points

    found = {point.name: point.value for point in entry_points(group=ENTRY_POINTS)}
    return BUILT_IN | {name: target for name, target in found.items() if name.lower() not in BUILT_IN}


def _built_in(name: str, target: str) -> type[Backend]:
    module, _, attribute = target.partition(":")
    try:
        kind: type[Backend] = getattr(import_module(module), attribute)
    except (ImportError, OSError) as error:
        missing = str(getattr(error, "name", "")).partition(".")[0]
        if missing in _OPTIONAL_PACKAGES:
            require(missing, f"the backend {name}")
        raise UsageError(f"cannot load the backend {name}: {' '.join(str(error).split())}") from None
    return kind


def _plugin(name: str, target: str) -> object:
    """Import and return what `package.module:Class` or `path/to/file.py:Class` names."""
    from mpharness.backends.plugins import describe_error

    module, _, attribute = (part.strip() for part in target.rpartition(":"))
    folder = os.getcwd()  # `python -m` looks here by itself, and an installed script does not.
    if module.endswith(".py"):
        folder, module = os.path.split(os.path.abspath(module.removesuffix(".py")))
    if not all(word.isidentifier() for word in attribute.split(".")) or module[:1] in ("", "."):
        raise UsageError(f"{target!r} names no backend. Write package.module:Class, or path/to/file.py:Class")
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        found: object = import_module(module)
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
            raise UsageError(
                f"cannot load the backend {name}: there is no module {error.name} in {folder} or on "
                "Python's path. Install it, or add its folder to PYTHONPATH"
            ) from None
        raise UsageError(f"cannot load the backend {name}: importing it {describe_error(error)}") from error

    for word in attribute.split("."):
        if not hasattr(found, word):
            others = [key for key, value in vars(found).items() if _is_backend(value)]
            raise UsageError(
                f"cannot load the backend {name}: {getattr(found, '__file__', None) or module} has no "
                f"{word}. Its backends: {', '.join(others) or 'none'}"
            )
        found = getattr(found, word)
    return found


def _is_backend(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, Backend) and value is not Backend
