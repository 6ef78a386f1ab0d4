import pytest
from hypothesis import given
from hypothesis import strategies as st

from mpharness.run.races.shrink import simpler_programs
from mpharness.spec.collectives import COMMON
from mpharness.spec.contract import Contract
from mpharness.spec.errors import UsageError
from mpharness.spec.ids import parse_id
from mpharness.spec.options import Selection
from mpharness.spec.programs import (
    DISTURBANCE_STEPS,
    MODIFIERS,
    DisturbanceStep,
    call_steps,
    described,
    program_case,
    steps_of,
    without_calls,
)
from mpharness.spec.selecting import select

EVERYTHING = Contract(
    dtypes=("int8", "int32", "bfloat16", "float32"),
    ops=("sum", "max"),
    collectives=tuple(COMMON),
    features=("groups", "graphs", "registered", "window", "streams", "gpu"),
)
BARE = Contract(dtypes=("int32",), collectives=("allgather",))
OWN = "allreduce-sum-float32-8-outofplace-races"


def programs(contract=EVERYTHING, size=4, **named):
    return [case for case in select(Selection(suites=("races",), **named), contract, size) if case.program]


@given(st.integers(0, 1000), st.sampled_from([EVERYTHING, BARE]), st.integers(1, 9))
def test_a_drawn_program_is_read_back_from_its_id_and_keeps_to_the_contract(seed, contract, size):
    cases = programs(contract, size, seed=seed)
    assert len(cases) > 10
    for case in cases:
        assert parse_id(case.id) == case
        assert not any(step.lacks(contract, size) for step in steps_of(case))


def test_the_plain_run_has_every_modifier_and_disturbance_and_other_seeds_draw_other_programs():
    steps = [step for case in programs() for step in steps_of(case)]
    assert {modifier for step in call_steps(steps) for modifier in step.modifiers} == set(MODIFIERS)
    assert {step.kind for step in steps if isinstance(step, DisturbanceStep)} == set(DISTURBANCE_STEPS)
    assert len({*programs(), *programs(seed=1), *programs(soak_round=2)}) > 2.5 * len(programs())


@given(st.integers(0, 1000))
def test_named_axes_bind_every_step(seed):
    named = {
        "collectives": ("reduce", "allreduce"),
        "dtypes": ("int8", "bfloat16"),
        "ops": ("max",),
        "counts": (7, 4096),
        "placements": ("inplace",),
        "roots": (2,),
        "offsets": (3,),
        "data": ("random",),
    }
    calls = [step.call for case in programs(seed=seed, **named) for step in call_steps(steps_of(case))]
    for axis, values in zip(
        ("collective", "dtype", "op", "elements", "placement"), list(named.values())[:5], strict=True
    ):
        assert {getattr(call, axis) for call in calls} == set(values)
    assert {(call.offset, call.data) for call in calls} == {(3, "random")}
    assert {call.root for call in calls if call.collective == "reduce"} == {2}


def test_a_program_is_put_in_words():
    assert described(parse_id(f"{OWN}:freeze1:call:Broadcast+int8+n1000+root1+x3+graph")) == [
        "1. rank 1 is frozen for a moment, in the next call or soon after",
        "2. allreduce sum of 8 float32",
        "3. broadcast of 1,000 int8, 3 times, root 1, replayed from a graph; "
        "then again from 1, on fresh data",
    ]


@pytest.mark.parametrize(
    ("steps", "words"),
    [
        ("grpah", "Did you mean graph"),
        ("late1", "makes no call"),
        ("x0", "the repeats must be from 1"),
        ("group+reuse", "a group takes no"),
        ("alltoallv+x2", "cannot be repeated"),
        (":".join(["call"] * 65), "at most 64 steps"),
    ],
)
def test_a_program_that_cannot_be_is_refused(steps, words):
    with pytest.raises(UsageError, match=words):
        parse_id(f"{OWN}:{steps}")


def test_a_disabled_call_is_left_out_of_a_program():
    case = parse_id(f"{OWN}:call:late1:int32+graph:int8")
    assert without_calls(case, lambda call: call.scenario == "graph").program == "call:late1:int8"
    assert without_calls(case, lambda call: call.dtype == "float32").id.startswith("allreduce-sum-int32-8")
    assert without_calls(case, lambda call: True) is None


@given(st.integers(0, 100), st.data())
def test_every_simpler_program_can_run_and_is_smaller_so_shrinking_ends(seed, data):
    def weight(steps):
        calls = call_steps(steps)
        extras = sum(len(s.modifiers) + s.repeats + s.call.offset + (s.call.data != "exact") for s in calls)
        return len(steps), extras

    steps = steps_of(data.draw(st.sampled_from(programs(seed=seed))))
    for simpler in simpler_programs(steps):
        assert list(steps_of(parse_id(program_case(simpler).id))) == simpler
        assert weight(simpler) < weight(steps) or simpler == list(steps)
