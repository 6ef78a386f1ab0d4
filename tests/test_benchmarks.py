"""The benchmark that reaches into the package still fits it. No time is asserted."""

from benchmarks import oracle_scaling


def test_the_oracle_needs_no_more_memory_for_more_ranks():
    few, many = oracle_scaling.measure(sizes=(8, 512), repeats=1)
    assert 0 < many.mebibytes < 1.2 * few.mebibytes
