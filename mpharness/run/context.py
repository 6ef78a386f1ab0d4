"""The frozen context in which one case runs."""

from contextlib import ExitStack
from dataclasses import replace

from msgspec import Struct

from mpharness.run.harness import Harness
from mpharness.run.pending import PendingChecks
from mpharness.run.ranks import Communicator, LocalRank
from mpharness.spec.cases import Case
from mpharness.spec.findings import Finding
from mpharness.spec.records import Trait


class CaseContext(Struct, frozen=True):
    """All that a scenario and its trials need to know. `run_batch` makes one for each case."""

    harness: Harness
    comm: Communicator
    """The communicator of all ranks that the case runs on, unless its scenario makes others."""
    case: Case
    case_id: str
    seed: int
    serial: int
    """The number by which the watchdog knows the case."""
    position: int
    """The case's place in its batch."""
    pending: PendingChecks
    resources: ExitStack
    """What is put here is released when the case ends, unless that would wait for a process in vain."""

    def report(self, finding: Finding, local: LocalRank) -> None:
        """Charge the case with something that the check of its buffers cannot see."""
        placed = replace(
            finding, rank=local.rank, ranks=(local.rank,), host=self.harness.world.host, gpu=local.gpu
        )
        self.pending.findings.append((self.position, placed))

    def observe(self, trait: Trait) -> None:
        """Add a line to the library's profile."""
        self.pending.traits.add(trait)
