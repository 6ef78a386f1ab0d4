"""The non-blocking or persistent requests of one group, from their creation to their end."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from mpi4py import MPI

from mpharness.backends.base import Call
from mpharness.backends.mpi.direct import DirectCall
from mpharness.backends.mpi.library import call_error, library_error, reporting
from mpharness.spec.errors import LibraryError, Unsupported


class Requests:
    """The requests of one group, in the order of their calls."""

    def __init__(self, *, persistent: bool) -> None:
        self.persistent = persistent
        self._requests: list[Any] = []
        self._names: list[str] = []
        """The blocking function that each request stands for."""
        self._direct: list[DirectCall] = []
        """They hold what the library may still read while a request lasts, such as arrays of counts."""

    def function(self, name: str) -> str:
        """Return the name of the form that the blocking function `name` takes in this group."""
        return f"{name}_init" if self.persistent else f"I{name.lower()}"

    def add(self, call: Call, name: str, arguments: Sequence[object] | None) -> None:
        """Make a request for what the blocking function `name` does. It starts at once unless persistent.

        `arguments` are those of mpi4py's method. With none, the C function is called directly.
        """
        if arguments and name == "Sendrecv":
            self.add(call, "Recv", arguments[3:])
            self.add(call, "Send", arguments[:3])
            return
        function = self.function(name)
        try:
            request = (
                getattr(call.comm, function)(*arguments) if arguments else self._directly(call, function)
            )
        except NotImplementedError:
            raise Unsupported(f"this MPI has no MPI_{function}") from None
        except MPI.Exception as error:
            raise call_error(function, call.dtype.name, error) from None
        self._requests.append(request)
        self._names.append(name)

    def _directly(self, call: Call, function: str) -> MPI.Request:
        request = MPI.Prequest() if self.persistent else MPI.Request()
        self._direct.append(DirectCall(call, function))
        self._direct[-1].make(request)
        return request

    def run(self) -> None:
        """Start the persistent requests, and wait for them."""
        for started, request in enumerate(self._requests):  # Startall may reorder them, but order matters.
            try:
                with reporting("Start"):
                    request.Start()
            except LibraryError:
                self.finish_after_error(started)
                raise
        self.wait()

    def wait(self) -> None:
        """Wait for all the requests. None is left running, even if one fails."""
        statuses: list[MPI.Status] = []
        try:
            MPI.Request.Waitall(self._requests, statuses)
        except MPI.Exception as error:
            self._wait_ignoring_errors(self._requests)
            if error.Get_error_class() == MPI.ERR_IN_STATUS:
                for name, status in zip(self._names, statuses, strict=False):
                    if status.error not in (MPI.SUCCESS, MPI.ERR_PENDING):
                        raise library_error(self.function(name), MPI.Exception(status.error)) from None
            raise library_error("Waitall", error) from None

    def finish_after_error(self, started: int | None = None) -> None:
        """Wait for the first `started` requests, or for all, since the call after them has failed.

        Left running, they would write into the buffers of later cases.
        """
        requests, names = self._requests[:started], self._names[:started]
        if names and names[-1] == "Recv":  # The call that failed was its send, so no message may ever come.
            with suppress(MPI.Exception):
                requests[-1].Cancel()
        self._wait_ignoring_errors(requests)

    def free(self) -> None:
        """Release the persistent requests, and the datatypes of all. None may be running."""
        if self.persistent:
            with reporting("Request_free"):
                for request in filter(None, self._requests):  # Open MPI frees a request that has failed.
                    request.Free()
        for direct in self._direct:
            with reporting("Type_free"):
                direct.close()

    @staticmethod
    def _wait_ignoring_errors(requests: Sequence[MPI.Request]) -> None:
        for request in requests:
            with suppress(MPI.Exception):
                request.Wait()
