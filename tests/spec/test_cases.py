import re
import shlex

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mpharness.spec.cases import PLACEMENTS, Case
from mpharness.spec.collectives import COLLECTIVES
from mpharness.spec.data import DATA
from mpharness.spec.dtypes import DTYPES
from mpharness.spec.errors import UsageError
from mpharness.spec.ids import parse_id
from mpharness.spec.ops import OPS
from mpharness.spec.scenarios import SCENARIOS


@st.composite
def cases(draw):
    collective = draw(st.sampled_from(list(COLLECTIVES.values())))
    op = draw(st.sampled_from(list(OPS))) if collective.reduces else None
    scenario = draw(st.sampled_from([name for name in SCENARIOS if name != "races" or not collective.opt_in]))
    setting = st.tuples(
        st.sampled_from(["NCCL_ALGO", "_x1"]), st.text(st.characters(min_codepoint=1, codec="utf-8"))
    )
    numbered = scenario not in ("plain", "races")
    programs = ["call"] if collective.ragged else ["call", "x9"]
    return Case(
        collective.name,
        op,
        draw(st.sampled_from(list(DTYPES))),
        draw(st.integers(0, 2**40)),
        draw(st.sampled_from(PLACEMENTS)),
        draw(st.integers(0, 4095)) if collective.rooted else 0,
        draw(st.integers(0, 99)),
        draw(st.sampled_from(DATA)),
        op == "premulsum" and scenario != "races" and draw(st.booleans()),
        scenario,
        draw(st.integers(0, 500)) if numbered else 0,
        tuple(draw(st.lists(setting, max_size=2))),
        draw(st.sampled_from(["", "1.0.10.1", "fff.7f.f3f3.3f.1"])) if numbered else "",
        program=draw(st.sampled_from(programs)) if scenario == "races" else "",
    )


@settings(max_examples=500)
@given(cases())
def test_an_id_is_one_shell_safe_word_that_parses_back(case):
    assert shlex.quote(case.id) == case.id
    assert parse_id(case.id) == case


def test_defaults_stay_out_of_an_id():
    assert Case("allreduce", "sum", "float32", 4097, "inplace").id == "allreduce-sum-float32-4097-inplace"


def test_an_id_may_use_other_spellings():
    assert parse_id(" All_Reduce-MulSum-half-3-InPlace\r").id == "allreduce-premulsum-float16-3-inplace"
    assert parse_id("allgather-half-3-inplace").id == "allgather-float16-3-inplace"


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("allreduce", "is not a case id"),
        ("allreduce-float32-1-inplace", "needs an op"),
        ("allgather-sum-float32-1-inplace", "takes no op"),
        ("allreduce-sum-flaot32-1-inplace", "Did you mean float32?"),
        ("allreduce-sum-float32-1-inplace-gruop3", "Did you mean group?"),
        ("allreduce-sum-float32-1-inplace-group999999999", "at most 100,000"),
        ("allreduce-sum-float32-1-inplace-pool.1.1-mixed3", "the pool is mistyped"),
        ("allreduce-sum-float32-1-inplace-pool.1.1.10.100000001-mixed3", "from a newer mpharness"),
        ("allreduce-sum-float32-1-inplace-devicescalar", "only premulsum"),
    ],
)
def test_a_bad_id_is_explained(text, words):
    with pytest.raises(UsageError, match=re.escape(words)):
        parse_id(text)
