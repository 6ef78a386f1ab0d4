import re
from importlib.metadata import version
from importlib.util import find_spec
from types import SimpleNamespace
from unittest.mock import Mock

import pytest

from mpharness.spec.dtypes import DTYPES
from mpharness.spec.errors import LibraryError, Unsupported
from mpharness.spec.ids import parse_id
from tests.jobs import harness, missing
from tests.stand_ins.build import on_stand_ins

STRIDED_BROADCAST = "broadcast-float32-2-inplace-strided"
STRIDED_ALLTOALL = "alltoall-int64-4-outofplace-strided"
"""torch refuses it as it is, and gets it wrong with only the output strided."""
IGNORE_STRIDES = {"allreduce", "reduce", "broadcast", "scatter", "alltoall"}
"""Gloo's, in torch 2.13.0, which treat a strided tensor as if it were contiguous."""


@pytest.fixture(autouse=True)
def _needs_torch():
    if not find_spec("torch"):
        missing("torch")


def assert_only_strided_cases_fail(job, collectives):
    assert job.report["verdict"] in ("pass", "fail"), job.output
    for finding in job.report["findings"]:
        assert finding["kind"] in ("wrong-value", "overrun"), finding
        assert finding["case"].endswith("-strided"), finding
        assert finding["case"].partition("-")[0] in collectives, finding


def assert_little_is_skipped(job):
    """The contract leaves out some cases, such as averages of integers. torch itself may decline few."""
    counts, reasons = job.report["counts"], job.report["skipped"]
    declined = sum(count for reason, count in reasons.items() if "torch declines" in reason)
    assert counts["passed"] > 2 * counts["skipped"], reasons
    assert counts["passed"] > 10 * declined, reasons


def test_gloo_passes_all_but_the_strided_tensors_that_it_gets_wrong():
    job = harness("--backend", "torch-gloo", "-d", "int8,bfloat16", "-o", "sum,avg", "--shard", "1/3")
    assert_only_strided_cases_fail(job, IGNORE_STRIDES)
    assert job.report["counts"]["passed"] > 200
    assert_little_is_skipped(job)
    assert job.report["backend"]["version"] == version("torch")
    assert job.report["backend"]["library"].endswith("libtorch_cpu.so")


def test_a_silent_wrong_answer_fails_and_a_refusal_is_a_skip():
    if not version("torch").startswith("2.13.0"):
        pytest.skip("the bug is known in torch 2.13.0")
    right = ("broadcast-float32-6-inplace-transposed", "allreduce-sum-int64-6-inplace-async")
    cases = (STRIDED_BROADCAST, STRIDED_ALLTOALL, "sendrecv-float32-6-outofplace-strided", *right)
    job = harness("--backend", "torch-gloo", *(word for case in cases for word in ("--case", case)))
    assert job.code == 1
    assert [job.report["counts"][key] for key in ("failed", "skipped", "passed")] == [2, 1, 2]
    found = {finding["kind"]: finding for finding in job.report["findings"] if finding["case"] == cases[0]}
    assert (found["wrong-value"]["rank"], found["wrong-value"]["index"]) == (1, 1)
    assert found["overrun"]["rank"] == 1  # The column beside it has changed.
    assert "torch declines" in job.output


@pytest.mark.parametrize(
    ("words", "case", "skipped"),
    [
        ("CUDA error: operation not supported", "allreduce-sum-bfloat16-4-inplace", False),
        ("CUDA error: operation not supported", "allreduce-premulsum-float8_e5m2-4-inplace-strided", False),
        ("NCCL error in: x.cpp:1, Unsupported Float8 type", "allreduce-sum-float8_e5m2-4-inplace", False),
        (
            "[gloo/transport/tcp/pair.cc:1] buffer is not contiguous",
            "broadcast-int8-4-inplace-strided",
            False,
        ),
        ("Invalid scalar type", "allreduce-sum-int8-4-inplace", False),
        ("\"add\" not implemented for 'Half'", "allreduce-sum-float16-4-inplace", False),
        ("Tensors must be contiguous", "allreduce-sum-int8-4-inplace", False),
        ("Tensors must be contiguous", "allreduce-sum-int8-4-inplace-strided", True),
        ("Cannot use ReduceOp.AVG with Gloo", "allreduce-avg-float32-4-inplace", True),
        ("Backend gloo does not support alltoall", "alltoall-int8-4-outofplace", True),
        ("Unsupported Float8 type for NCCL reduction", "allreduce-sum-float8_e5m2-4-inplace", True),
        ("expected scalar type Float but found BFloat16", "allreduce-premulsum-bfloat16-4-inplace", True),
        ("expected scalar type Float but found BFloat16", "allreduce-sum-bfloat16-4-inplace", False),
    ],
)
def test_only_torchs_refusal_of_what_the_call_asks_for_is_a_skip(words, case, skipped):
    from mpharness.backends.torch.errors import translated_errors

    case = parse_id(case)
    call = SimpleNamespace(op=case.op, dtype=DTYPES[case.dtype], variant=case.scenario)
    expected = Unsupported if skipped else LibraryError
    with pytest.raises(expected, match=re.escape(words)), translated_errors(case.collective, call):
        raise RuntimeError(words)


@pytest.mark.parametrize(("later", "raised"), [(None, Unsupported), (RuntimeError("it broke"), LibraryError)])
def test_a_call_that_is_refused_late_leaves_none_of_its_group_running(monkeypatch, later, raised):
    from mpharness.backends.torch import backend

    refusal = RuntimeError("Cannot use ReduceOp.AVG with Gloo")
    works = [Mock(**{"wait.side_effect": error}) for error in (refusal, later, None)]
    waiting = iter(works)
    monkeypatch.setattr(backend, "join", Mock())
    monkeypatch.setattr(backend.TorchCall, "start", lambda *_, **__: [next(waiting)])
    gloo = backend.GlooBackend(Mock(library=None))
    call = SimpleNamespace(collective="reduce", op="avg", dtype=DTYPES["float32"], variant="", size=2)

    def group():
        with gloo.group():
            for _ in works:
                gloo.reduce(call)

    with pytest.raises(raised):
        group()
    assert [work.wait.call_count for work in works] == [1, 1, 1]


def test_torch_nccl_has_the_rounding_and_the_fp8_of_its_nccl():
    switch, a100 = {"STAND_IN_NVSWITCH": "1"}, {"STAND_IN_GPUS": "80,80"}
    machines = {
        "switch": (switch, [True, True]),
        "ring": ({**switch, "NCCL_ALGO": "Ring"}, [False, True]),
        "A100 on 2.27": ({**a100, "STAND_IN_VERSION": "22705"}, [False, False]),
        "A100 on 2.28": ({**a100, "STAND_IN_VERSION": "22809"}, [False, True]),
    }
    results = on_stand_ins({name: ("torch_contract", env, {}) for name, (env, _) in machines.items()})
    assert results == {name: [expected] * 2 for name, (_, expected) in machines.items()}


@pytest.mark.parametrize("layout", ["strided", "transposed"])
@pytest.mark.parametrize("dtype", ["uint8", "float8_e5m2", "bfloat16", "float32", "int64"])
def test_staging_keeps_every_bit_and_counts_writes_outside_the_tensor(layout, dtype):
    import torch

    from mpharness.backends.torch.tensors import stage

    raw = torch.arange(255, 255 - 24 * getattr(torch, dtype).itemsize, -1).to(torch.uint8)
    before = raw.clone()
    staged = stage(raw.view(getattr(torch, dtype)), layout, 12, rank=1)
    assert not staged.tensor.is_contiguous()
    assert torch.equal(staged.tensor.reshape(-1).contiguous().view(torch.uint8), before)

    raw.zero_()
    assert int(staged.unstage()) == 0
    assert torch.equal(raw, before)
    staged.whole[staged.tensor.storage_offset() + (1 if layout == "strided" else 24)] += 1
    assert int(staged.unstage()) == 1


@pytest.mark.slow
@pytest.mark.parametrize("processes", [1, 3, 4])
def test_a_whole_run_on_gloo_raises_no_false_alarm(processes):
    job = harness("--backend", "torch-gloo", processes=processes, timeout=600)
    assert_only_strided_cases_fail(job, IGNORE_STRIDES)
    assert_little_is_skipped(job)


@pytest.mark.gpu
def test_torch_nccl_runs_every_suite_on_a_shared_gpu(capsys):
    job = harness("--backend", "torch-nccl", "--shard", "1/3", timeout=240)
    with capsys.disabled():
        print(job.output)
    assert job.report["verdict"] in ("pass", "fail")
    assert job.report["counts"]["passed"] > 500
    assert_little_is_skipped(job)
    assert "with NCCL" in job.report["backend"]["version"]
    # The bugs of torch 2.11 that docs/torch.md shows.
    known = re.compile("premulsum-bfloat16|^reducescatter.*-(strided|transposed)|^scatter.*-strided")
    calls = [finding["call"] or finding["case"] for finding in job.report["findings"]]
    assert [call for call in calls if not known.search(call)] == []
