"""Communicators that are grown, suspended, revoked or aborted, as in a job that outlives some ranks."""

import time
from collections.abc import Sequence
from typing import Any, Protocol, cast

from msgspec import structs

from mpharness.run.context import CaseContext
from mpharness.run.ranks import Communicator, communicator_of
from mpharness.run.trial import Trial
from mpharness.watchdog.progress import Step

_START_SECONDS = 0.02
"""A call that has been queued gets this long to start on the GPU."""


class ElasticBackend(Protocol):
    """Each of these methods is used only if the contract has the feature that it names."""

    def grow(self, parents: Sequence[Any]) -> Sequence[Any]:
        """Add the ranks whose parent is `None` to the others' communicator. The feature is `grow`."""

    def suspend_and_resume(self, comms: Sequence[Any]) -> None:
        """Release an idle communicator's memory, and get it back. The feature is `suspend`."""

    def revoke(self, comms: Sequence[Any]) -> None:
        """Stop the calls in flight, after which the communicator may be split. The feature is `revoke`."""

    def shrink_after_abort(self, comms: Sequence[Any], excluded: Sequence[int]) -> Sequence[Any]:
        """Stop the calls in flight, and do as `Backend.shrink` does. The feature is `shrinkabort`."""


def _backend(context: CaseContext) -> ElasticBackend:
    return cast(ElasticBackend, context.harness.backend)


def grown(context: CaseContext, parent: Communicator) -> Communicator:
    """Return a communicator of all ranks, grown from one of the lowest ranks."""
    harness = context.harness
    context.resources.callback(harness.destroy, parent)
    handles = {member.local_rank: member.handle for member in parent.members}
    parents = [handles.get(local) for local in harness.local_ranks]
    return communicator_of("grown", range(harness.size), harness.local_ranks, _backend(context).grow(parents))


def resumed(context: CaseContext) -> Communicator:
    """Return a new communicator that has been used, suspended and resumed."""
    comm = context.harness.create("resumed")
    try:
        _use(context, comm)
        _backend(context).suspend_and_resume(comm.handles)
    except Exception:
        context.resources.callback(context.harness.destroy, comm)
        raise
    return comm


def revoked(context: CaseContext) -> Communicator:
    """Return a new communicator that was revoked while its ranks waited for one that never called."""
    parent = _stuck(context)
    _backend(context).revoke(parent.handles)
    context.harness.drain()
    context.harness.barrier()
    context.harness.progress.step(Step.CREATING)
    return parent


def shrunk_after_abort(context: CaseContext) -> Communicator:
    """Return a communicator without the rank for which the others were waiting in vain."""
    harness, absent = context.harness, _absent_rank(context)
    handles = _backend(context).shrink_after_abort(_stuck(context).handles, [absent])
    others = [rank for rank in range(harness.size) if rank != absent]
    return communicator_of("shrunk", others, harness.local_ranks, handles)


def _use(context: CaseContext, comm: Communicator) -> Trial:
    """Make and check the case's own call, which connects the ranks, and wait until all have finished it."""
    trial = Trial(context, structs.replace(comm, name=f"{comm.name}, at first"), (context.case,))
    trial.run()
    context.harness.drain()
    context.harness.barrier()
    context.harness.progress.step(Step.CREATING)
    return trial


def _absent_rank(context: CaseContext) -> int:
    return (context.harness.size - 1) // 2


def _stuck(context: CaseContext) -> Communicator:
    """Return a new communicator, which lasts as long as the case, with a call that one rank has left out."""
    harness = context.harness
    comm = harness.create("parent")
    context.resources.callback(harness.destroy, comm)
    trial = _use(context, comm)  # Until the ranks are connected, the host too would wait for the absent one.
    with harness.backend.group():
        for slot, member in enumerate(comm.members):
            if member.rank != _absent_rank(context):
                getattr(harness.backend, context.case.collective)(trial.call(0, slot))
    time.sleep(_START_SECONDS)
    harness.barrier()
    harness.progress.step(Step.CREATING)
    return comm
