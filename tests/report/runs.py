"""Records of made-up runs, and reading what a reporter makes of them."""

import io
import itertools
import json
import signal
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from hypothesis import strategies as st

from mpharness.report.reporter import Reporter
from mpharness.spec.cases import PLACEMENTS, Case
from mpharness.spec.collectives import COLLECTIVES
from mpharness.spec.findings import Finding
from mpharness.spec.outputs import Outputs
from mpharness.spec.records import (
    Cases,
    Curve,
    End,
    Library,
    Links,
    Refusal,
    Shrunk,
    Speed,
    Start,
    Table,
    Timing,
    Trait,
)

FIXTURE = Path(__file__).with_name("format-1.jsonl")
CASE = "allreduce-avg-float32-4097-outofplace"
OTHER = "broadcast-int8-3-inplace"
COMMAND = "mpharness --np 2 -g 2 --seed 0"

_text = st.text(st.characters() | st.sampled_from('\0\x1b\n\r\x9b\ud800\uffff<&"]'), max_size=8)
_id = st.sampled_from([CASE, OTHER]) | _text
_number = st.integers(0, 5) | st.integers(0, 2**40)
_real = st.floats(0, 1e12) | st.sampled_from([float("inf"), float("nan")])


def _many(each):
    return st.lists(each, max_size=4).map(tuple)


_speed = st.none() | st.builds(Speed, microseconds=_real, algbw=_real, busbw=_real, wrong=_number)
_reasons = st.dictionaries(_text, _many(_id), max_size=2)
records = st.one_of(
    st.builds(
        Start,
        backend=st.builds(Library, name=_text),
        ranks=_number,
        planned=_number,
        strict=...,
        command=_text,
        job=st.sampled_from(["check", "bench"]),
        remarks=_many(_text),
    ),
    st.builds(Cases, passed=_many(_id), failed=_many(_id), skipped=_reasons, disabled=_reasons),
    st.builds(
        Finding,
        message=_text,
        case=st.none() | _id,
        note=...,
        host=_text,
        cause=_text,
        detail=_text,
        rank=st.none() | _number,
        ranks=_many(_number),
        checked=st.none() | _number,
        histogram=_many(_number),
    ),
    st.builds(Shrunk, case=_id, smallest=_id, replay=_text),
    st.builds(Trait, topic=_text, behaviour=_text, scope=_text),
    st.builds(Table, name=_text, columns=_many(_text), rows=_many(_many(_text | _number | st.none()))),
    st.builds(
        Curve, cycle=_text, samples=_many(st.tuples(_number, _number)), growth=_real, smallest_seen=_real
    ),
    st.builds(Links, links=_many(st.tuples(_number, _number, _real, _number))),
    st.builds(Timing, collective=_text, size=_number, outofplace=_speed, inplace=_speed),
    st.builds(Refusal, message=_text),
    st.builds(End, seconds=_real),
)


def start(**fields):
    backend = Library("nccl", "2.28.9", "build/lib/libnccl.so.2")
    return Start(**{"backend": backend, "processes": 2, "ranks": 4, "command": COMMAND, **fields})


def finding(case=CASE, **fields):
    usual = {
        "kind": "wrong-value",
        "message": "1 of 4097 elements wrong: [4096] was never written",
        "cause": "never written",
        "rank": 3,
        "host": "node1",
        "gpu": "1",
        "index": 4096,
        "expected": "0.25",
        "actual": "-7.5",
        "wrong": 1,
        "checked": 4097,
        "histogram": (0,) * 31 + (1,),
        "ranks": (3,),
    }
    return Finding(case=case, **usual | fields)


def cases(dtypes=("int8", "float16", "float32"), counts=(0, 1, 2, 7, 64, 4097)):
    for name, collective in COLLECTIVES.items():
        if collective.opt_in:
            continue
        ops = ("sum", "max", "avg") if collective.reduces else (None,)
        for op, dtype, count, placement, offset in itertools.product(ops, dtypes, counts, PLACEMENTS, (0, 1)):
            yield Case(name, op, dtype, count, placement, offset=offset)


def run_of(all_cases, fails=lambda case: False, **fields):
    """A run in which those cases fail, in batches."""
    all_cases = list(all_cases)
    yield start(planned=len(all_cases))
    for at in range(0, len(all_cases), 256):
        outcomes = {True: [], False: []}
        for case in all_cases[at : at + 256]:
            outcomes[bool(fails(case))].append(case.id)
        yield from (finding(case, **fields) for case in outcomes[True])
        yield Cases(passed=tuple(outcomes[False]), failed=tuple(outcomes[True]), seconds=0.01)


class Reported(NamedTuple):
    verdict: str
    text: str
    json: dict
    junit: ElementTree.Element


def report(folder, records, *, interrupted=False, **more):
    stream = io.StringIO()
    outputs = Outputs(json=str(folder / "r.json"), junit=str(folder / "r.xml"), **{"verbosity": 1, **more})
    with Reporter(outputs, stream) as reporter:
        for record in records:
            reporter.add(record)
        verdict = reporter.finish(signal.SIGINT if interrupted else 0).verdict
    parsed = json.loads((folder / "r.json").read_text(), parse_constant=lambda name: 1 / 0)
    return Reported(verdict, stream.getvalue(), parsed, ElementTree.parse(folder / "r.xml").getroot())
