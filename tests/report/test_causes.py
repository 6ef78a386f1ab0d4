import random

import pytest

from mpharness.report.tally import Tally
from mpharness.spec.records import Cases
from mpharness.spec.suspects import suspects
from tests.report.runs import cases, finding, run_of, start

PLACES = [("overrun", "before"), ("overrun", "after"), ("overrun", "unused"), ("input-changed", "input")]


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


def causes(*bugs, counts=(1, 7, 64)):
    """Each bug says which cases fail, and gives the fields of a case's finding."""
    tally, everything = Tally(), list(cases(counts=counts))
    tally.add(start())
    for case in everything:
        for fails, fields in bugs:
            if fails(case):
                tally.add(finding(case.id, **fields))
    failed = {found.case for found in tally.failures.kept}
    tally.add(Cases(passed=tuple(c.id for c in everything if c.id not in failed), failed=tuple(failed)))
    return tally.failures.causes


def of(collective, op=None, dtype=None):
    return lambda c: c.collective == collective and op in (None, c.op) and dtype in (None, c.dtype)


def test_one_bug_is_one_cause_in_which_each_case_counts_once():
    def bug(case):
        return case.offset and case.collective in ("allreduce", "broadcast")

    (cause,) = causes(
        (bug, {"kind": "overrun", "cause": "past the end"}),
        (lambda c: bug(c) and c.op != "avg", {}),
        (lambda c: bug(c) and c.op == "avg" and c.elements > 1, {"cause": "a share is missing"}),
        (lambda c: c.id == "allreduce-avg-int8-1-inplace-offset1", {"cause": "one flipped bit"}),
    )
    assert cause.count == 72
    assert [(symptom.title, symptom.cases) for symptom in cause.symptoms] == [
        ("overrun: past the end", 72),
        ("wrong-value: never written", 54),
        ("wrong-value: a share is missing", 12),
        ("wrong-value: perhaps one flipped bit", 1),
    ]


@pytest.mark.parametrize(
    ("first", "second", "fields"),
    [
        (of("allreduce"), of("gather", dtype="int8"), {}),
        (of("allreduce", "max", "int8"), of("allreduce", "sum", "float32"), {}),
        (of("allreduce"), of("gather"), {"cause": "zeros"}),
        (of("allreduce", dtype="int8"), of("allreduce", dtype="float32"), {"cause": "zeros"}),
        (of("allreduce"), of("allreduce", "max", "int8"), {"kind": "overrun"}),
        (of("allreduce"), of("allreduce"), {"kind": "crash"}),
    ],
)
def test_two_unrelated_bugs_are_two_causes(first, second, fields):
    assert len(causes((first, {}), (second, fields))) == 2


@pytest.mark.parametrize("share", [0.2, 0.3, 0.38])
def test_a_frequent_race_is_one_cause_though_its_symptom_follows_the_collective(share):
    draw = random.Random(0)
    first = (lambda c: c.collective == "allreduce" and draw.random() < share, {})
    second = (lambda c: c.collective == "gather" and draw.random() < share, {"cause": "zeros"})
    assert len(causes(first, second)) == 1


def test_failures_at_random_are_one_cause():
    for seed in range(5):
        draw = random.Random(seed)
        assert len(causes((lambda case, draw=draw: draw.random() < 0.02, {}))) == 1


def test_an_error_at_the_end_of_a_program_is_charged_to_the_call_that_it_names():
    program = "broadcast-int8-3-inplace-races:group:reducescatter+max+group:allreduce+sum+group"
    error = finding(program, kind="error", message="MPI_Ireduce_scatter_block failed: Invalid MPI_Op")
    assert [call.collective for call in suspects(error, 2)] == ["reducescatter"]


def test_a_stray_symptom_in_common_does_not_join_two_bugs():
    def stray(case):
        return case.elements == 1 and case.dtype == "int8" and case.offset and case.op in (None, "sum")

    first, second, garbage = of("allreduce"), of("gather"), {"cause": "unexplained values"}
    found = causes(
        (lambda c: first(c) and not stray(c), {"kind": "overrun", "cause": "past the end"}),
        (lambda c: second(c) and not stray(c), {}),
        (lambda c: (first(c) or second(c)) and stray(c), garbage),
    )
    collectives = [{each.case.partition("-")[0] for each in cause.findings} for cause in found]
    assert collectives == [{"allreduce"}, {"gather"}]


def test_a_bug_is_one_cause_where_its_values_cannot_be_explained():
    explained = (lambda c: c.collective == "allreduce" and c.dtype != "int8", {})
    assert len(causes(explained, (of("allreduce", dtype="int8"), {"cause": "unexplained values"}))) == 1


def test_the_wrong_values_of_a_kernel_are_one_cause():
    tally = Tally()
    for tokens, cause in enumerate(["normed: a factor"] * 20 + ["normed: one row"], 1):
        tally.add(finding(f"kernel-bfloat16-tokens={tokens}-peaks", cause=cause))
    (cause,) = tally.failures.causes
    assert [(symptom.cases, symptom.guess) for symptom in cause.symptoms] == [(20, False), (1, False)]


def test_stray_writes_are_charged_with_the_damage_to_other_calls():
    late = (of("allreduce"), {}), (of("allreduce", "max"), {"kind": "overrun"})
    damage = (lambda c: c.id == "gather-int8-7-inplace", {"kind": "input-changed"})
    assert len(causes(*late, damage)) == 1
    assert len(causes(late[0], damage)) == 2


def test_a_bug_of_every_collective_is_one_cause_though_its_symptoms_differ():
    moves = (lambda c: not c.op, {"cause": "shifted"})
    assert len(causes((lambda c: c.op, {}), moves)) == 1


def test_a_call_that_writes_all_over_is_charged_with_any_damage():
    writes = [(of("allreduce", "max"), {"kind": kind, "cause": cause}) for kind, cause in PLACES]
    late, damage = (of("allreduce"), {}), (of("broadcast", dtype="int8"), {"cause": "zeros"})
    assert len(causes(late, *writes, damage)) == 1
    assert len(causes(late, *writes[:2], damage)) == 2


def test_the_failures_of_a_run_of_one_special_scenario_are_one_cause():
    tally = Tally()
    told = {
        f"alltoall-{dtype}-9-outofplace-put": "unexplained values" for dtype in ("int8", "int32", "int64")
    }
    told["allgather-float32-9-outofplace-put"] = "never written"
    tally.add(start())
    for case, cause in told.items():
        tally.add(finding(case, cause=cause))
    tally.add(Cases(passed=("broadcast-int8-9-outofplace-put",), failed=tuple(told)))
    assert len(tally.failures.causes) == 1


def test_bugs_of_different_collectives_under_different_algorithms_are_apart():
    def forced(collective, algorithm, counts):
        return [f"{collective}-int32-{count}-outofplace@ALGORITHM={algorithm}" for count in counts]

    told = dict.fromkeys(forced("gather", "g0", (3, 9, 40)), ("overrun", "past the end"))
    told |= dict.fromkeys(forced("broadcast", "b0", (5, 30)), ("wrong-value", "unexplained values"))
    every = [
        case
        for collective in ("gather", "broadcast")
        for number in range(30)
        for case in forced(collective, f"{collective[0]}{number}", (2, 3, 4, 5, 9, 17, 30, 35, 40, 41))
    ]
    tally = Tally()
    tally.add(start())
    for case, (kind, cause) in told.items():
        tally.add(finding(case, kind=kind, cause=cause))
    tally.add(Cases(passed=tuple(case for case in every if case not in told), failed=tuple(told)))
    assert [cause.count for cause in tally.failures.causes] == [3, 2]


def named(*ids):
    return lambda case: case.id in ids


def at_random(share, among=lambda case: True, seed=0):
    return lambda case: among(case) and random.Random(f"{seed}{case.id}").random() < share


def diagnoses(found):
    return sorted(sorted(symptom.first.cause for symptom in cause.symptoms) for cause in found)


SUMS = (of("allreduce", "sum", "int8"), {})
RARE = named("allreduce-sum-float32-64-inplace")
ELSEWHERE = named("allreduce-sum-float32-64-inplace", "allreduce-sum-float32-7-outofplace")


@pytest.mark.parametrize(
    ("fields", "number"),
    [
        ({"cause": "truncated"}, 2),
        ({}, 1),
        ({"cause": "unexplained values"}, 1),
        ({"kind": "overrun", "cause": "past the end"}, 1),
    ],
)
def test_a_few_failures_beyond_a_bug_are_another_only_if_their_values_have_a_new_diagnosis(fields, number):
    assert len(causes(SUMS, (ELSEWHERE, fields))) == number


def test_a_new_diagnosis_at_the_edge_of_a_wide_bug_is_part_of_it():
    wide = (lambda c: c.collective == "allreduce" and c.elements > 1, {})
    edge = (named("allreduce-max-int8-1-inplace"), {"cause": "zeros"})
    assert len(causes(wide, edge, counts=range(1, 16))) == 1
    assert len(causes(wide, edge, counts=range(1, 4))) == 2


def test_stray_symptoms_do_not_add_up_to_a_bug_of_their_own():
    def pair(offset):
        return lambda c: of("allreduce", "max", "int8")(c) and (c.elements, c.offset) == (1, offset)

    sporadic = (at_random(0.3, lambda c: c.collective == "allreduce" and c.op != "max", seed=1), {})
    strays = (pair(0), {"cause": "zeros"}), (pair(1), {"cause": "shifted"})
    assert len(causes(sporadic, *strays, counts=range(1, 9))) == 1


def test_a_rare_symptom_joins_the_nearest_bug_and_not_the_largest():
    sporadic = (at_random(0.3, of("reduce")), {"cause": "one flipped bit"})
    found = causes(sporadic, SUMS, (RARE, {"cause": "unexplained values"}))
    assert diagnoses(found) == [["never written", "unexplained values"], ["one flipped bit"]]


def test_a_rare_symptom_does_not_link_two_bugs():
    second = (lambda c: of("allreduce", "sum", "float32")(c) and c.offset, {"cause": "truncated"})
    found = causes(SUMS, second, (RARE, {"cause": "unexplained values"}))
    assert diagnoses(found) == [["never written"], ["truncated", "unexplained values"]]


def test_a_sporadic_bug_of_all_collectives_is_not_drawn_into_a_reliable_one():
    floats = of("allreduce", dtype="float32")
    sporadic = at_random(0.06, lambda case: not floats(case))
    found = causes((floats, {"cause": "imprecise"}), (sporadic, {"cause": "one flipped bit"}))
    assert diagnoses(found) == [["imprecise"], ["one flipped bit"]]


def test_the_scattered_failures_of_a_bug_are_gathered_before_a_neighbour_can_take_them():
    scattered = named(
        "allreduce-max-int8-7-inplace", "allreduce-sum-float32-7-inplace", "allreduce-avg-float16-1-inplace"
    )
    found = causes((of("allreduce", dtype="float32"), {}), (scattered, {"cause": "one flipped bit"}))
    assert diagnoses(found) == [["never written"], ["one flipped bit"]]


def test_unexplained_values_within_an_overrun_are_part_of_it():
    overrun = (of("allreduce"), {"kind": "overrun", "cause": "past the end"})
    assert len(causes(overrun, (of("allreduce", "max", "int8"), {"cause": "unexplained values"}))) == 1


def test_a_stray_failure_with_the_diagnosis_of_a_small_bug_is_part_of_it():
    assert len(causes(SUMS, (named("allreduce-max-float32-64-inplace"), {}))) == 1


def test_the_wrong_data_of_an_erratic_collective_is_one_cause_but_its_hang_is_another():
    writes = [(of("allreduce", "max", "float16"), {"kind": kind, "cause": cause}) for kind, cause in PLACES]
    late, hang = (of("allreduce", "sum"), {}), (ELSEWHERE, {"kind": "hang"})
    assert [cause.first.kind for cause in causes(late, *writes, hang)] == ["hang", "wrong-value"]
    assert len(causes(late, *writes[:2], hang)) == 3


def test_reliable_bugs_that_each_write_in_one_place_do_not_add_up_to_an_erratic_one():
    def writes(op, cause, placement=None, kind="overrun"):
        return lambda c: of("allreduce", op)(c) and placement in (None, c.placement), {
            "kind": kind,
            "cause": cause,
        }

    found = causes(
        writes("max", "before the buffer", "inplace"),
        writes("max", "before the receive buffer", "outofplace"),
        writes("avg", "input", kind="input-changed"),
        (of("allreduce", "sum", "int8"), {"kind": "overrun", "cause": "after"}),
        (of("gather", dtype="float32"), {"cause": "zeros"}),
    )
    assert diagnoses(found) == [
        ["after"],
        ["before the buffer", "before the receive buffer"],
        ["input"],
        ["zeros"],
    ]


def test_stray_writes_of_all_sorts_in_other_calls_are_damage_with_all_that_comes_with_them():
    late = (of("allreduce"), {}), (of("allreduce", "max"), {"kind": "overrun", "cause": "after"})
    hit = at_random(0.06, of("reduce"))
    writes = [(hit, {"kind": kind, "cause": cause}) for kind, cause in PLACES]
    assert len(causes(*late, *writes, (hit, {"cause": "shifted"}))) == 1
    assert len(causes(*late, *writes[:2], (hit, {"cause": "shifted"}))) == 2


def test_a_call_that_runs_on_is_one_cause_whatever_it_happens_to_damage():
    damage = PLACES + [("wrong-value", cause) for cause in ("zeros", "shifted", "unexplained values")]
    for seed, share in enumerate((1, 0.9, 0.6, 0.3) * 2):
        late = (at_random(share, of("allreduce"), seed), {})
        hit = [
            (at_random(0.02, seed=f"{seed} {cause}"), {"kind": kind, "cause": cause})
            for kind, cause in damage
        ]
        assert len(causes(late, *hit)) == 1, seed
