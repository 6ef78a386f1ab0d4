import random

import pytest

from mpharness.report.tally import Tally
from tests.report.runs import cases, run_of


def shared(run):
    tally = Tally()
    for record in run:
        tally.add(record)
    (cause,) = tally.failures.causes
    return set(tally.shared(cause))


@pytest.mark.parametrize(
    ("fails", "phrases"),
    [
        (lambda c: c.op == "avg" and c.placement == "outofplace", {"avg", "out of place"}),
        (lambda c: c.elements % 2 and c.offset, {"odd counts", "misaligned"}),
        (lambda c: c.collective == "gather" and c.dtype != "int8", {"gather", "float16 or float32"}),
        (lambda c: c.elements > 60, {"counts from 64"}),
        (lambda c: c.elements == 7, {"count 7"}),
        (lambda c: True, set()),
    ],
)
def test_what_failures_share_is_told_and_no_more(fails, phrases):
    assert shared(run_of(cases(), fails, rank_count=4)) == {f"only {phrase}" for phrase in phrases}


def test_what_the_passed_cases_share_too_is_not_told():
    selected = [case for case in cases(["int8"]) if case.collective == "allreduce"]
    assert shared(run_of(selected, lambda case: case.op == "max", rank_count=4)) == {"only max"}


def test_one_count_is_not_told_as_its_parity():
    run = run_of(cases(counts=(1, 7, 1000)), lambda case: case.elements == 1000, rank_count=4)
    assert shared(run) == {"only count 1000"}


def test_the_one_rank_that_fails_is_named():
    assert shared(run_of(cases(["int8"]), lambda case: case.op == "max")) == {"only max", "only rank 3"}


def test_failures_at_random_are_seldom_given_a_pattern():
    everything, draw = list(cases(["int8", "float32"], (1, 2, 7, 64))), random.Random(0)
    chosen = (set(draw.sample(everything, number)) for number in (2, 3, 4, 6, 10) * 4)
    assert sum(bool(shared(run_of(everything, some.__contains__, rank_count=4))) for some in chosen) <= 2
