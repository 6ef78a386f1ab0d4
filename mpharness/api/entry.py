"""The functions with which a program opens a session, or makes one check in a session of its own."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mpharness.api.members import members_of
from mpharness.api.results import Result
from mpharness.api.session import Session
from mpharness.api.watching import ambient_torch_starter, default_members, watched_world
from mpharness.backends.base import Backend
from mpharness.backends.plugins import guarded
from mpharness.backends.torch.groups import ProcessGroup
from mpharness.spec.errors import UsageError
from mpharness.spec.options import Options
from mpharness.spec.parsing import parse_ranks_per_process, parse_seed
from mpharness.spec.text import parse_duration

if TYPE_CHECKING:  # Importing it starts MPI.
    from mpi4py.MPI import Intracomm


def _name_of(kind: type[Backend]) -> str:
    """Return the name by which `--backend` would find the class."""
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return f"{Path(file) if file and kind.__module__ == '__main__' else kind.__module__}:{kind.__qualname__}"


def open_session(
    *,
    backend: str | type[Backend] = "auto",
    library: str | os.PathLike[str] | None = None,
    gpus_per_process: int = 1,
    seed: int = 0,
    timeout: float | str = 60.0,
    mps: bool = False,
    comm: "Intracomm | None" = None,
    group: ProcessGroup | None = None,
) -> AbstractContextManager[Session]:
    """Open a session among the processes of `comm` or `group`, which are left as they were found.

    With neither, it is among all processes. They are joined by torch's default group if the program has one
    and no MPI launcher started it, and else by their launcher's means.

    A hang or a crash inside one of the session's methods ends the whole job, with a report and exit code 3.
    """
    kind = None if isinstance(backend, str) else guarded(backend)
    options = Options(
        backend=backend.strip() if isinstance(backend, str) else _name_of(backend),
        library=None if library is None else os.fspath(library),
        ranks_per_process=parse_ranks_per_process(str(gpus_per_process)),
        seed=parse_seed(str(seed)),
        timeout=parse_duration(str(timeout)),
        mps=mps,
    )
    return _session_with(options, kind, comm, group)


@contextmanager
def _session_with(
    options: Options, kind: type[Backend] | None, comm: "Intracomm | None", group: ProcessGroup | None
) -> Iterator[Session]:
    members = default_members() if comm is None and group is None else members_of(comm, group)
    if members.group and (options.ranks_per_process > 1 or options.mps):
        raise UsageError(
            "with a process group, each process is one rank, on the GPU that the program has made current. "
            "Leave out gpus_per_process and mps"
        )
    with watched_world(members, options) as (world, watch):
        session = Session(world, watch, options, kind, members, start_torch=ambient_torch_starter(members))
        try:
            if options.backend.lower() != "auto":  # `auto` waits, since checking a function needs no library.
                session.library  # noqa: B018
            yield session
        except BaseException:
            session.close_after_error()
            raise
        session.close()


def check(
    function: Callable[..., object],
    /,
    reference: Callable[..., object] | None = None,
    *,
    seed: int = 0,
    timeout: float | str = 60.0,
    comm: "Intracomm | None" = None,
    group: ProcessGroup | None = None,
    **keywords: Any,
) -> Result:
    """Do what `Session.check` does, with the same keywords, in a session of its own."""
    with open_session(seed=seed, timeout=timeout, comm=comm, group=group) as session:
        return session.check(function, reference, **keywords)


def check_moe(
    round_trip: Callable[..., object],
    /,
    *,
    experts: int,
    topk: int,
    seed: int = 0,
    timeout: float | str = 60.0,
    comm: "Intracomm | None" = None,
    group: ProcessGroup | None = None,
    **keywords: Any,
) -> Result:
    """Do what `Session.check_moe` does, with the same keywords, in a session of its own."""
    with open_session(seed=seed, timeout=timeout, comm=comm, group=group) as session:
        return session.check_moe(round_trip, experts=experts, topk=topk, **keywords)
