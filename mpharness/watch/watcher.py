"""The watcher of one process. It sleeps, but for a few looks a second at the board."""

import os
import signal
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from mpharness.spec.errors import UsageError
from mpharness.spec.findings import exit_code
from mpharness.watch.blame import crash
from mpharness.watch.chief import DEATH, RAISED, SIGNALLED, Chief
from mpharness.watch.ending import INTERRUPTS, Crier, Ending, Scribe
from mpharness.watch.hydra import Hydra
from mpharness.watch.launched import launched
from mpharness.watch.litter import Ledger, library_memory, sweep
from mpharness.watch.loop import Loop
from mpharness.watch.procfs import mapped_files
from mpharness.watch.tree import Tree
from mpharness.watch.ward import Ward

if TYPE_CHECKING:
    from mpharness.watch.mps import Daemon

_BEAT = 2.0
_CHIEF_SILENCE = 15.0
"""Seconds past its own deadline after which a watcher that hears nothing from above gives up."""
_LATECOMERS = 2.0
"""Seconds for which a job that fails at its very start waits for the watchers that are still starting."""
_FAREWELL = 0.5
_LEAVING_TOGETHER = 3.0

OpenScribe = Callable[["Watcher"], Scribe]


class Watcher:
    def __init__(self, ward: Ward, hydra: Hydra | None, occasion: int = 0) -> None:
        self._ward, self._hydra = ward, hydra
        self._parent = os.getppid() if ward.child and launched() else None
        # MPICH's launcher sends SIGUSR1 to tell of a dead process.
        self.loop = Loop((*INTERRUPTS, signal.SIGCHLD, signal.SIGUSR1), self._on_signal)
        self._tree = Tree(
            self.loop, occasion, lambda *news: self._chief.hear(*news), self._obey, self._on_loss
        )
        self._chief: Chief = Chief(self.loop, self._tree, ward, self._obey)
        self._scribe: Scribe = Crier()
        self._ledger = Ledger()
        self._daemon: Daemon | None = None
        self._tick = min(max(ward.timeout / 8, 0.05), 0.5)
        self._next_look = self._next_beat = 0.0
        self._verdict = None
        self._mourned = self._halted = self._cut_off = False
        self._code: int | None = None
        self.beat: Callable[[], None] = lambda: None
        """Called every few seconds for as long as the job is being watched."""

    def run(self, open_scribe: OpenScribe) -> int:
        """Until the job is over. Only process 0's watcher calls `open_scribe`."""
        ward, loop, tree, chief = self._ward, self.loop, self._tree, self._chief
        try:
            loop.listen(ward.link, self._from_ward, lambda: setattr(self, "_next_look", 0.0))
            if self._hydra and self._hydra.rank:
                loop.watch(self._hydra.launcher.fileno(), self._from_hydra)
                loop.watch(self._hydra.rank.fileno(), self._to_hydra)
            if not tree.above:
                sweep()
            if ward.process == 0:
                try:
                    self._scribe = open_scribe(self)
                except UsageError as error:
                    chief.ending = Ending(refusal=str(error))
            while self._code is None and not chief.ending:
                # A process that has hung up is about to be dead, and only a parent is told when it is.
                dying = ward.link.fileno() < 0 and not ward.has_gone() and not ward.child
                loop.run(min(self._next_look, chief.due, loop.now + (0.002 if dying else _BEAT)) - loop.now)
                self._look()
                if not tree.above and self._code is None:
                    chief.decide()
            if self._code is None and chief.ending:
                self._conclude(chief.ending)
        finally:
            self._clean_up()
        return self._code or 0

    def interrupt(self, number: int = signal.SIGTERM) -> None:
        self._chief.trouble(SIGNALLED, Ending(signal=number))

    def _on_signal(self, number: int) -> None:
        if number in INTERRUPTS:
            self.interrupt(number)

    def _look(self) -> None:
        ward, tree, chief, now = self._ward, self._tree, self._chief, self.loop.now
        if not tree.above:
            tree.seek_leader()
            chief.pass_on()
        if not self._mourned and not self._halted and ward.has_gone():
            self._mourn()
        if now < self._next_look:
            return
        self._next_look = now + self._tick
        chief.hear("patience", ward.patience(now))
        chief.pass_on()
        tree.wake_stopped()
        if self._parent not in (None, os.getppid()):
            self.interrupt(signal.SIGHUP)
        if now >= self._next_beat and not tree.above:
            self._next_beat = now + _BEAT
            self._obey("alive")
            self.beat()
        if (
            tree.above
            and now > max(chief.deadline, tree.heard_from_above) + _CHIEF_SILENCE
            and not self._halted
        ):
            self._on_loss(None)

    def _mourn(self) -> None:
        ward = self._ward
        self._mourned = True
        for _ in range(1000):  # Its last messages come first.
            if ward.link.fileno() < 0 or not self.loop.run(0):
                break
        if ward.status == 0 and self._verdict:
            self._finish()
        elif not ward.finished:
            ending = ward.death()
            self._chief.trouble(SIGNALLED if ending.signal else DEATH, ending)

    def _finish(self) -> None:
        self._ward.finished = True
        self._chief.hear("finished", self._ward.process, self._verdict)

    def _from_ward(self, name: str, *rest: Any) -> None:
        ward, chief = self._ward, self._chief
        match name:
            case "record" if not chief.closed:
                self._scribe.add(rest[0])
            case "address":
                ward.link.send(self._tree.address(other_nodes=rest[0]))
            case "joined":
                ward.seat(*rest[1:])
                chief.expected = ward.processes
                self._scribe = Crier() if ward.process else self._scribe
                ward.link.send(self._tree.join(ward.process, rest[0]))
            case "settled":
                self._ledger.clear()
                self._cut_off = not rest[0]
                chief.expected = 0 if self._cut_off else chief.expected
                if ward.child:
                    for memory in library_memory(mapped_files(ward.pid)):
                        self._ledger.note("memory", memory)
            case "gpus":
                ward.gpus = rest[0]
            case "mps":
                from mpharness.watch.mps import Daemon

                self._daemon = self._daemon or Daemon(rest[0])
                ward.link.send(self._daemon.error)
            case "verdict":
                self._verdict = rest[0]
            case "leaving":
                self._verdict = rest[0]
                if rest[1:]:
                    chief.trouble(RAISED, ward.crashed(*rest[1:]), _LEAVING_TOGETHER)
                self._finish()
            case "raised":
                chief.trouble(RAISED, ward.crashed(*rest))
            case "refused":
                chief.trouble(RAISED, Ending(refusal=rest[0]))
            case "abandoned":
                here = ward.on_board(ward.process)
                chief.trouble(RAISED, Ending(finding=replace(rest[0], host=rest[0].host or here.host)))

    def _from_hydra(self) -> None:
        if self._hydra and not self._hydra.from_launcher(self._ledger):
            self.loop.forget(self._hydra.launcher.fileno())

    def _to_hydra(self) -> None:
        if self._hydra and self._hydra.rank:
            code = self._hydra.from_rank()
            if code is None:
                self.loop.forget(self._hydra.rank.fileno())
            elif code:
                self._mourned = True
                self._chief.trouble(DEATH, self._ward.crashed(f"called MPI_Abort({code})", "MPI_Abort", ""))

    def _obey(self, name: str, *rest: Any) -> None:
        """An order to this watcher and all below it."""
        ward = self._ward
        self._tree.tell_below(name, *rest, latecomers=name in ("halt", "end"))
        match name:
            case "where":
                self._chief.hear("answer", ward.process, ward.sightings())
            case "stack" if ward.process in rest[0]:
                self._chief.hear("answer", ward.process, ward.stack())
            case "halt":
                self._halted = True
                if ward.child:
                    ward.kill()
            case "end":
                self._code = rest[0]

    def _on_loss(self, processes: set[int] | None) -> None:
        if self._code is not None:
            return
        if processes is None:
            self._cut_off = True
            self._obey("end", exit_code("crash"))
        else:
            lost = self._ward.on_board(min(processes))
            self._chief.trouble(
                DEATH, Ending(finding=crash(lost, "was lost with its watcher", "a lost watcher"))
            )

    def _conclude(self, ending: Ending) -> None:
        ward, tree = self._ward, self._tree
        self._chief.closed = True
        if not ending.verdict:
            self._obey("halt")
        if not ward.joined and not ending.verdict:
            if not ending.signal and not (ending.finding and ending.finding.kind == "hang"):
                self._wait_for_latecomers()
                if self._code is not None:
                    return
            self._cut_off = len(tree.processes) < ward.processes
        try:
            self._code = self._scribe.conclude(ending)
        finally:
            self._obey("end", exit_code("crash") if self._code is None else self._code)

    def _wait_for_latecomers(self) -> None:
        """All may be failing alike, and only one should say so: process 0's, which waits the shortest."""
        ward, loop, tree = self._ward, self.loop, self._tree
        deadline = loop.now + _LATECOMERS * (2 if ward.process else 1)
        while loop.now < deadline and len(tree.processes) < ward.processes and not tree.above:
            loop.run(0.02)
            tree.seek_leader()
        self._chief.pass_on()
        loop.run_until(lambda: self._code is not None or not tree.above, _CHIEF_SILENCE)

    def _clean_up(self) -> None:
        ward, code = self._ward, exit_code("crash") if self._code is None else self._code
        self._tree.close()
        released = ward.finished and not self._halted and not ward.child
        if not ward.child:
            if self._hydra and not released:
                self._hydra.leave(code, take_all=False)
            ward.link.send(None if released else code)
            ward.await_exit(0 if released else _FAREWELL)
        if not released:
            ward.kill()
            ward.await_exit()
        self._ledger.clear()
        if self._daemon:
            self._daemon.stop()
        if not ward.finished:
            sweep()
        if self._hydra and ward.child:
            with suppress(OSError):
                self._hydra.leave(code, take_all=self._cut_off and not ward.finished)
