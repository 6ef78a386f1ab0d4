from itertools import cycle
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


@pytest.mark.parametrize(("unfrozen", "keeps_freeze"), [([FAILED], False), ([FAILED, FAILED, PASSED], True)])
def test_a_frozen_rank_is_left_out_only_if_the_program_always_fails_without_it(unfrozen, keeps_freeze):
    outcomes = cycle(unfrozen)

    def run_batch(harness, items, comm):
        return Mock(results=[FAILED if freezes(items[0].case) else next(outcomes)])

    harness = Mock(executor=None, **{"world.broadcast.return_value": 0, "replay.for_case.return_value": "r"})
    with patch.object(shrink, "run_batch", run_batch):
        (shrunk,) = shrink.shrink_programs(harness, [FAILED])
    assert (freezes(parse_id(shrunk.smallest)), len(shrunk.program)) == (keeps_freeze, 1 + keeps_freeze)
    assert (shrunk.replays_failed, shrunk.replay) == (5, "r --soak 30 -x")
