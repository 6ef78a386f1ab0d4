"""A multi-process correctness harness for collective libraries.

A *case* names one collective call, or one group of calls. A *backend* makes that call on the library
under test. A *palette* gives each rank its input values, and says which answers are right. A *trial*
fills guarded buffers from the palette, has the backend make the call, and checks every byte. What is
wrong becomes a *finding*. Findings go into the *journal*, of which every report is a view.

Importing this package loads neither NumPy, MPI nor CUDA. Each name is loaded when it is first used.
"""

import atexit
import sys

_MODULES = {
    "api.entry": ("check", "check_moe", "open_session"),
    "api.preflight.job": ("preflight",),
    "api.results": ("CaseResult", "CheckFailed", "Result"),
    "api.session": ("Session",),
    "backends.base": ("Backend", "Call", "Context"),
    "references": ("quantized",),
    "spec.arithmetic": ("Arithmetic",),
    "spec.cases": ("Case",),
    "spec.contract": ("Contract",),
    "spec.errors": ("LibraryError", "Unsupported", "UsageError"),
    "spec.findings": ("Finding",),
    "spec.records": ("Library",),
}

__all__ = sorted(["references", *(name for names in _MODULES.values() for name in names)])


@atexit.register
def _announce_leaving() -> None:
    """Other processes may be waiting for this one in a session, though it has not used this package yet."""
    if "mpi4py.MPI" in sys.modules:
        from mpharness.system.absence import announce_leaving

        announce_leaving()


def __getattr__(name: str) -> object:
    from importlib import import_module

    if name == "references":
        return import_module(f"{__name__}.{name}")
    for module, names in _MODULES.items():
        if name in names:
            globals()[name] = value = getattr(import_module(f"{__name__}.{module}"), name)
            return value
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
