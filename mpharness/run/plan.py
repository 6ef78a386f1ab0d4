"""The cases of a run on one harness: how many there are, and whether they fit in memory."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from mpharness.run.batch import Item, footprint_of, will_run
from mpharness.run.harness import Harness
from mpharness.run.trial import PALETTE_SEEDS
from mpharness.spec.cases import Case, Settings
from mpharness.spec.data import FILE
from mpharness.spec.disabling import DisableList
from mpharness.spec.errors import UsageError
from mpharness.spec.options import Selection
from mpharness.spec.programs import RACES, freezes, without_calls
from mpharness.spec.scenarios import SCENARIOS
from mpharness.spec.selecting import select
from mpharness.spec.set_aside import remaining
from mpharness.spec.text import read_disabled
from mpharness.watchdog.progress import Step

MOST_CASES = 100_000_000
_MOST_KEPT = 15_000
"""A plan of up to so many cases keeps them. A larger one selects them again, so that memory stays flat."""
_SURELY_FITS = 128 << 20


def disable_patterns(harness: Harness) -> list[tuple[str, str]]:
    """Return the patterns of the disable lists, with their reasons. Only process 0 reads the files."""
    paths = harness.options.disable_files if harness.world.process == 0 else ()
    return harness.world.broadcast([entry for path in paths for entry in read_disabled(path)])


def expected_patterns(harness: Harness) -> tuple[tuple[str, str], ...]:
    """Return the patterns of the lists of expected failures, with their reasons. Process 0 reads them."""
    paths = harness.options.expect_files if harness.world.process == 0 else ()
    entries = harness.world.broadcast(
        [entry for path in paths for entry in read_disabled(path, "expect list")]
    )
    return tuple((pattern, reason) for pattern, reason in entries)


def _unexpected_cases(harness: Harness) -> Callable[[Case], bool] | None:
    """Return a test for the cases that `--expect` does not list, if it lists all that ended their processes.

    The run may then pass, so a crash in one of those cases must not hide behind the expected ones.
    """
    resume = harness.options.resume
    if not (resume and harness.options.expect_files):
        return None
    from mpharness.spec.expecting import ExpectList, covers_loss

    expected = ExpectList(expected_patterns(harness))
    if not all(covers_loss(expected, case_id, harness.size) for case_id, _ in resume.lost):
        return None
    return lambda case: not covers_loss(expected, case.id, harness.size)


class RunPlan:
    """The cases of one run. Making it counts them, and reserves memory for the largest."""

    def __init__(self, harness: Harness, selection: Selection) -> None:
        self._harness, self._selection = harness, replace(selection, seed=harness.options.seed)
        self._disabled = DisableList(disable_patterns(harness))
        self._must_run = _unexpected_cases(harness)

        self.total = 0
        self.elsewhere = 0
        """So many more cases run in other sets of processes, before or after these."""
        self.deferred = 0
        """So many of those are left to processes outside MPS, or to those of `start_ups`."""
        self.start_ups: dict[Settings, None] = {}
        """The variables with which further sets of processes must start."""
        self._known_start_ups: dict[Settings, Settings] = {}
        self.draws_programs = False
        """Whether it has programs that were drawn, and not named."""
        self.freezes = False
        """Whether one of its programs freezes a rank."""
        self._palette_cases: dict[tuple[str | None, str, str, str], Case] = {}
        """It has a case for each op, dtype, kind of data and placement, and none that is left out."""
        self._kept: list[Item] = []
        most_needed, largest = 0, None
        for item in self._items_of(self._selection):
            case = item.case
            if not self._runs_here(case):
                self.elsewhere += 1
                if harness.options.frozen_part == "deferred" and not harness.options.start_up:
                    self.deferred += 1
                    if start_up := self._start_up_of(case.settings):
                        self.start_ups[start_up] = None
                continue
            self.total += 1
            if self.total <= _MOST_KEPT:
                self._kept.append(item)
            else:
                self._kept.clear()
            if case.program:
                self.freezes |= freezes(case)
                self.draws_programs = not selection.cases
            palette_key = case.op, case.dtype, case.data, case.placement
            if palette_key not in self._palette_cases and will_run(harness, item):
                self._palette_cases[palette_key] = case
            harness.progress.step(Step.PREPARING)
            if self.total > MOST_CASES:
                raise UsageError(f"this selects more than {MOST_CASES:,} cases. Narrow it, or use --shard")
            needed = footprint_of(harness, case)
            if needed > most_needed and will_run(harness, item):
                most_needed, largest = needed, case
        if largest:
            self._reserve(most_needed, largest)
        self.remarks = self._name_unmatched_patterns()
        """Sentences for the header of the report."""

    def prepare(self) -> None:
        """Make the cases' palettes and offer them to the ranks' memory now, and not one by one later."""
        harness, cases = self._harness, self._palette_cases.values()
        made = harness.palettes.prepare(cases, harness.size, harness.options.seed % PALETTE_SEEDS)
        palettes = [palette for palette in made if not palette.undetectable]
        for local in harness.local_ranks:
            local.memory.preload(pattern for palette in palettes for pattern in palette.patterns(local.rank))

    def items(self, *, reported: bool = False) -> Iterator[Item]:
        """Return the cases to run. Those that earlier processes of this run reported come only on request."""
        resume = self._harness.options.resume
        if resume is None:
            return self._all_items()
        if reported:
            resume = resume._replace(reported=0)
        left = remaining(
            self._all_items(),
            resume,
            self._harness.size,
            self._calls_to_make,
            by_algorithm="algorithms" in self._selection.suites,
            must_run=self._must_run,
        )
        return (item._replace(skipped=reason) if reason else item for item, reason in left)

    def programs(self, soak_round: int) -> Iterator[Item]:
        """Return the programs of a later round of a soak, which are drawn anew."""
        selection = replace(self._selection, suites=(RACES,), soak_round=soak_round)
        return (
            item for item in self._items_of(selection) if item.case.program and self._runs_here(item.case)
        )

    def _all_items(self) -> Iterator[Item]:
        if self._kept:
            return iter(self._kept)
        return (item for item in self._items_of(self._selection) if self._runs_here(item.case))

    def _runs_here(self, case: Case) -> bool:
        part, start_up = self._harness.options.frozen_part, self._harness.options.start_up
        if start_up is not None and self._start_up_of(case.settings) != start_up:
            return False
        if part == "deferred" and self._harness.devices.under_mps:
            return not freezes(case)
        return part != "only" or freezes(case)

    def _start_up_of(self, settings: Settings) -> Settings:
        # A cache of the bound method would be a cycle, and keep the harness's memory until a collection.
        if settings not in self._known_start_ups:
            self._known_start_ups[settings] = self._start_up_for(settings)
        return self._known_start_ups[settings]

    def _start_up_for(self, settings: Settings) -> Settings:
        """Return the variables that processes need for these settings, beyond what the first set has."""
        if not settings:
            return ()
        started_for = dict(self._harness.options.start_up or ())
        needed = self._harness.backend.tuner.start_up(settings)
        own = [setting for setting in needed if setting in settings] or needed  # The rest serves other cases.
        given = all(os.environ.get(name) == value for name, value in own)
        return () if given and not started_for.keys() & dict(needed).keys() else needed

    def _why_not_obeyed(self, case: Case) -> str | None:
        if self._harness.options.start_up is None and self._start_up_of(case.settings):
            return "the library reads this setting only as it starts. `mpharness --np N` runs such cases too"
        return self._harness.backend.tuner.why_skipped(case)

    def _items_of(self, selection: Selection) -> Iterator[Item]:
        seed, disabled = self._harness.options.seed, self._disabled
        has_patterns = bool(disabled)
        for case in self._cases(selection):
            if case.settings and (reason := self._why_not_obeyed(case)):
                yield Item(case, seed, disabled.reason_for(case.id), reason)
            elif not has_patterns:
                yield Item(case, seed)
            elif case.program and not selection.cases:
                yield self._without_disabled_calls(case)
            else:
                yield Item(case, seed, disabled.reason_for(case.id))

    def _without_disabled_calls(self, case: Case) -> Item:
        """A call that a disable list leaves out must not come back as a step of a program."""
        seed, reason_for = self._harness.options.seed, self._disabled.reason_for
        if reason := reason_for(case.id):
            return Item(case, seed, reason)
        shorter = without_calls(case, lambda call: reason_for(call.id))
        return Item(shorter, seed) if shorter else Item(case, seed, "each of its calls is disabled")

    def _cases(self, selection: Selection) -> Iterator[Case]:
        """Return a selection's cases. With a data file and no count, each takes the file's whole rows."""
        contract, size, palettes = self._harness.contract, self._harness.size, self._harness.palettes
        if FILE not in selection.data or selection.cases:
            return select(selection, contract, size)
        selection = replace(selection, dtypes=palettes.file_dtypes(selection.dtypes))
        if selection.counts or selection.sizes:
            return select(selection, contract, size)
        one_count = replace(selection, counts=(1,))
        return (
            case._replace(elements=palettes.file_count(case.collective, case.dtype, size))
            for case in select(one_count, contract, size)
        )

    def _name_unmatched_patterns(self) -> list[str]:
        """Return a remark on the patterns that match no case, in any shard or under any value of `--env`.

        Where a run needs several sets of processes, only the first makes it.
        """
        options = self._harness.options
        if not self._disabled or options.resume or options.frozen_part == "only":
            return []
        whole = replace(options.whole_selection or self._selection, shard=(1, 1), seed=options.seed)
        if whole != self._selection:
            unsharded = replace(self._selection, shard=(1, 1))
            if next(self._cases(whole), None) != next(self._cases(unsharded), None):
                return []
            self._disabled.try_on(self._ids_with_progress(whole))
        return self._disabled.remarks()

    def _ids_with_progress(self, selection: Selection) -> Iterator[str]:
        for case in self._cases(selection):
            self._harness.progress.step(Step.PREPARING)
            yield case.id

    def _calls_to_make(self, item: Item) -> Sequence[Case]:
        if not will_run(self._harness, item):
            return ()
        return SCENARIOS[item.case.scenario].calls(item.case, self._harness.size)

    def _reserve(self, need: int, case: Case) -> None:
        """Reserve `need` bytes for each rank, or refuse the run and name the case that does not fit."""
        harness = self._harness
        if need > _SURELY_FITS:
            context = harness.backend.context
            sharing = (
                context.ranks_per_gpu
                if context.devices
                else len(harness.world.neighbours) * len(harness.local_ranks)
            )
            room = harness.world.combine(
                min(local_rank.memory.room() for local_rank in harness.local_ranks) // sharing, min
            )
            if need > room:
                raise UsageError(
                    f"{case.id} needs {need / 2**30:,.1f} GiB of memory for each rank, and only "
                    f"{room / 2**30:,.1f} GiB is free for each. Choose a smaller size, or fewer ranks"
                )
        for local_rank in harness.local_ranks:
            local_rank.reserve(need)
