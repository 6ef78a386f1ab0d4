"""Capturing calls in a CUDA graph."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from cupy.cuda import runtime

from mpharness.backends.base import Place
from mpharness.spec.errors import LibraryError


@contextmanager
def captured(issue: Callable[[], None], place: Place) -> Iterator[Callable[[], None]]:
    """The graph goes whatever happens, since its communicator cannot be destroyed before it."""
    runtime.setDevice(place.device)
    with ExitStack() as stack:
        # Relaxed, because a first call connects the ranks, which allocates memory.
        runtime.streamBeginCapture(place.stream, runtime.streamCaptureModeRelaxed)
        try:
            issue()
        except Exception:
            with suppress(runtime.CUDARuntimeError):
                runtime.graphDestroy(runtime.streamEndCapture(place.stream))
            raise
        try:
            graph = runtime.streamEndCapture(place.stream)
            stack.callback(runtime.graphDestroy, graph)
            executable = runtime.graphInstantiate(graph)
            stack.callback(runtime.graphExecDestroy, executable)
        except runtime.CUDARuntimeError as error:
            raise LibraryError(f"the calls could not be captured in a graph: {error}") from None
        yield lambda: runtime.graphLaunch(executable, place.stream)
