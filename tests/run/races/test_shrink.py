from itertools import chain, cycle, repeat
from unittest.mock import Mock, patch

import pytest

from mpharness.run.batch import CaseOutcome
from mpharness.run.races import shrink
from mpharness.spec.findings import Finding
from mpharness.spec.ids import parse_id
from mpharness.spec.programs import freezes

CASE = parse_id("allreduce-sum-float32-16-outofplace-races:freeze0:call:n64")
FAILED = CaseOutcome(CASE, CASE.id, 0, "failed", findings=(Finding(kind="wrong-value", message="planted"),))
PASSED = CaseOutcome(CASE, CASE.id, 0, "passed")


def shrunk_with(unfrozen, seconds=0):
    """Shrink a program that always fails with its freeze. Once it has failed on a communicator, all does."""
    outcomes, broken = cycle(unfrozen), set()

    def run_batch(harness, items, comm):
        outcome = FAILED if freezes(items[0].case) or comm in broken else next(outcomes)
        if comm and outcome is FAILED:
            broken.add(comm)
        return Mock(results=[outcome])

    harness = Mock(executor=None, create=object)
    harness.world.broadcast.side_effect = chain([0] * 4, repeat(seconds))
    with patch.object(shrink, "run_batch", run_batch):
        (shrunk,) = shrink.shrink_programs(harness, [FAILED])
    return shrunk


@pytest.mark.parametrize(("unfrozen", "keeps_freeze"), [([FAILED], False), ([FAILED, FAILED, PASSED], True)])
def test_a_frozen_rank_is_left_out_only_if_the_program_always_fails_without_it(unfrozen, keeps_freeze):
    shrunk = shrunk_with(unfrozen)
    assert (freezes(parse_id(shrunk.smallest)), len(shrunk.program)) == (keeps_freeze, 1 + keeps_freeze)
    assert shrunk.replays_failed == 5


def test_a_frozen_rank_stays_if_there_was_no_time_for_five_replays_without_it():
    shrunk = shrunk_with([FAILED], seconds=60)
    assert freezes(parse_id(shrunk.smallest))
    assert (shrunk.replays, shrunk.replays_failed) == (1, 1)
