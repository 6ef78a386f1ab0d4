"""What the watcher at the top of the tree decides: that the job is over, and why."""

from collections.abc import Callable
from typing import Any

from mpharness.spec.findings import RANKS_KEPT, Verdict, exit_code
from mpharness.watch import blame
from mpharness.watch.blame import Sighting
from mpharness.watch.board import PAUSED
from mpharness.watch.ending import Ending, unpack
from mpharness.watch.loop import Loop
from mpharness.watch.tree import Tree
from mpharness.watch.ward import Ward

DEATH, RAISED, SIGNALLED = range(3)
"""Kinds of trouble. Of several that come together, the first of these is most likely the cause of the rest."""
TOGETHER = 0.02
_ANSWER_SECONDS = 1.2


class Chief:
    """Every watcher has one. It passes on what it hears while there is a watcher above."""

    def __init__(self, loop: Loop, tree: Tree, ward: Ward, ask: Callable[..., None]) -> None:
        self._loop, self._tree, self._ward, self._ask = loop, tree, ward, ask
        self.deadline = ward.timeout
        """When no process at or below this watcher deserves any more time."""
        self.due = float("inf")
        """When the troubles so far end the job."""
        self.expected = ward.processes
        self.ending: Ending | None = None
        self.closed = False
        """The records end here."""
        self._passed_on = 0.0
        self._troubles: list[tuple[int, Ending]] = []
        self._finished: dict[int, Verdict] = {}
        self._unsent: list[tuple[Any, ...]] = []
        self._answers: dict[int, Any] = {}

    def hear(self, name: str, *rest: Any) -> None:
        if name == "patience":
            self.deadline = max(self.deadline, self._loop.now + rest[0])
        elif self._tree.above:
            self._tree.above.send(name, *rest)
        elif name == "answer":
            self._answers[rest[0]] = rest[1]
        else:
            self._unsent.append((name, *rest))
            if name == "finished":
                self._finished[rest[0]] = rest[1]
            else:
                weight, grace, packed = rest
                self._troubles.append((weight, unpack(packed)))
                self.due = min(self.due, self._loop.now + grace)

    def trouble(self, weight: int, ending: Ending, grace: float = TOGETHER) -> None:
        """It ends the job after `grace` seconds, unless all processes have finished by then."""
        self.hear("trouble", weight, grace, ending.pack())

    def pass_on(self) -> None:
        if above := self._tree.above:
            while self._unsent:
                above.send(*self._unsent.pop(0))
            self.due = float("inf")
            if self.deadline > self._passed_on + 0.01:
                above.send("patience", self.deadline - self._loop.now)
                self._passed_on = self.deadline

    def decide(self) -> None:
        """For a watcher with none above."""
        overdue = self._loop.now >= self.deadline
        enough = len(self._finished) >= self.expected or overdue
        if enough and self._tree.processes <= self._finished.keys():
            self.ending = Ending(max(self._finished.values(), key=exit_code))
        elif self._loop.now >= self.due:
            self.ending = min(self._troubles, key=lambda trouble: trouble[0])[1]
        elif overdue and not self._troubles:
            self._look_into_stall()

    def _look_into_stall(self) -> None:
        ward, deadline = self._ward, self.deadline
        answers = self._survey(self._tree.processes, "where")
        if self.deadline > max(deadline, self._loop.now) or self._troubles:
            return
        seen = [Sighting(*one) for answer in answers.values() for one in answer]
        for process in {*range(self.expected), *self._tree.processes} - answers.keys():
            seen.append(ward.on_board(process)._replace(state="silent", number=0, step=0))
        tied = blame.suspects(seen)
        if not tied or tied[0].step == PAUSED:
            self.deadline = self._loop.now + ward.timeout
            return
        self.closed = True
        asked = sorted({one.process for one in tied} & answers.keys())[:RANKS_KEPT]
        self.ending = Ending(finding=blame.hang(seen, self._survey(set(asked), "stack", asked), ward.timeout))

    def _survey(self, processes: set[int], *question: Any) -> dict[int, Any]:
        self._answers = {}
        self._ask(*question)
        self._loop.run_until(lambda: len(self._answers) >= len(processes), _ANSWER_SECONDS)
        return self._answers
