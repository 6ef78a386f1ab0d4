"""The harnesses of a session: one for its backend, and one for each set of promises that functions make."""

import os
import sys
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from mpharness.api.function import FunctionBackend, function_backend
from mpharness.api.members import current_gpu
from mpharness.api.selection import Request
from mpharness.api.user_function import Promises, UserFunction
from mpharness.backends.base import Backend
from mpharness.backends.load import backend_named, require
from mpharness.backends.torch.groups import ProcessGroup, has_torch_gpu
from mpharness.spec.options import Options
from mpharness.system.gpus import has_gpu
from mpharness.system.procfs import mapped_files

if TYPE_CHECKING:  # Importing some of these starts MPI.
    from mpharness.run.harness import Harness
    from mpharness.watchdog.progress import Progress
    from mpharness.world.world import World


class SessionHarnesses:
    """Makes each harness when it is first needed, and keeps it. All processes ask for one together."""

    def __init__(
        self,
        world: "World",
        progress: "Progress",
        options: Options,
        kind: type[Backend] | None,
        group: ProcessGroup | None,
    ) -> None:
        """`kind` and `group` are the backend's class and the process group, if the session was given them."""
        self._world, self._progress, self._options = world, progress, options
        self._kind, self._group = kind, group
        self._made: dict[Promises | None, Harness] = {}

    def for_backend(self) -> "Harness":
        """Return the harness of the library under test."""
        return self._harness(None)

    def for_function(self, function: UserFunction, request: Request) -> "Harness":
        """Return a harness that has this request's options, and whose collectives call this function."""
        from mpharness.api.running import harness_for

        shared = self._harness(function.promises)
        assert isinstance(shared.backend, FunctionBackend)
        return replace(harness_for(shared, request), backend=shared.backend.calling(function))

    def for_leaks(self) -> "Harness":
        """Return a harness that can watch whatever memory the program uses."""
        # Only a harness on the GPU watches its memory, and only a program that uses CUDA needs one.
        on_gpu = self._world.combine(_uses_cuda(), any)
        fitting = (each for each in self._made.values() if (each.backend.memory == "gpu") == on_gpu)
        return next(fitting, None) or self._harness(Promises(on_gpu))

    def _harness(self, promises: Promises | None) -> "Harness":
        """Return the backend's harness, or the one for functions that make these promises."""
        from mpharness.run.harness import make_harness

        if promises not in self._made:
            world, options, group = self._world, self._options, self._group
            kind: type[Backend] | None
            if promises:
                options, kind = Options(timeout=options.timeout), function_backend(promises, group)
            else:
                kind = self.group_backend() or self._named_backend()
            follows_program = group or (promises and promises.on_current_gpu)
            on_gpu = kind is not None and kind.memory == "gpu"
            devices = current_gpu(world) if on_gpu and follows_program and has_torch_gpu() else None
            harness = make_harness(world, self._progress, options, kind, devices=devices)
            self._made[promises] = harness
            harness.main.under(harness, ())
        return self._made[promises]

    def group_backend(self) -> type[Backend] | None:
        """Return the backend that tests the session's own group, unless another library was asked for."""
        if not self._group or self._kind or self._options.library:
            return None
        from mpharness.backends.torch.own_group import backend_on

        name = self._options.backend.lower()
        if name not in ("auto", "torch-gloo", "torch-nccl"):
            return None
        kind = backend_on(self._group, "cpu" if name == "torch-gloo" else "cuda")
        if name not in ("auto", f"torch-{kind.name}"):
            return None
        if kind.memory == "gpu":
            require("cupy", "a session on a group of GPUs")
        return kind

    def _named_backend(self) -> type[Backend] | None:
        """Return the backend's class, if it must be known before the ranks get their GPUs."""
        if self._kind or not self._group:
            return self._kind
        from mpharness.run.devices import backend_name

        return backend_named(backend_name(self._world, self._options))

    def close(self) -> None:
        """Close all the harnesses, even if one of them raises."""
        harnesses, self._made = self._made.values(), {}
        with ExitStack() as stack:
            for harness in harnesses:
                stack.callback(harness.close)
        if "torch" in sys.modules and any(harness.backend.memory == "gpu" for harness in harnesses):
            # torch caches memory by stream, and the harnesses' streams end with them.
            sys.modules["torch"].cuda.empty_cache()


def _uses_cuda() -> bool:
    return has_gpu() and any("libcuda.so" in path for path in mapped_files(os.getpid()))
