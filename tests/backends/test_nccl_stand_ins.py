"""The NCCL backend on hardware and versions that are played by stand-ins, all in one job."""

import pytest

from tests.stand_ins.build import on_stand_ins

SWITCH = {"STAND_IN_NVSWITCH": "1"}
TWO_HOSTS = {"NCCL_HOSTID": "host{process}"}
NO_WINDOWS = {**SWITCH, "STAND_IN_VERSION": "22605"}
RING = {**NO_WINDOWS, "NCCL_ALGO": "Ring"}
COLLNET = {**TWO_HOSTS, "NCCL_COLLNET_ENABLE": "1"}
EIGHT = {"each": 4}
CASE = "allreduce-sum-float32-8-inplace"
NVLS, WINDOWS = "NVLS", "multimem kernels on windows"

SWITCHES = {
    "an HGX H100": (SWITCH, EIGHT, f"{NVLS}, {WINDOWS}"),
    "H100 with no switch": ({}, EIGHT, None),
    "NVLS forced with no switch": ({"NCCL_NVLS_ENABLE": "1"}, EIGHT, None),
    "a DGX A100": ({**SWITCH, "STAND_IN_GPUS": "80,80,80,80"}, {"each": 2}, None),
    "two GPUs": (SWITCH, {}, NVLS),
    "two GPUs on 2.28.3": ({**SWITCH, "STAND_IN_VERSION": "22803"}, {}, None),
    "four GPUs on 2.18": ({**SWITCH, "STAND_IN_VERSION": "21801"}, {"each": 2}, NVLS),
    "one shared GPU": (SWITCH, {"shared": True}, None),
    "one shared GPU on 2.28": ({**SWITCH, "STAND_IN_VERSION": "22809"}, {"shared": True}, None),
    "four shared GPUs": (SWITCH, {"shared": True, "each": 4}, None),
    "NVLS off": ({**SWITCH, "NCCL_NVLS_ENABLE": "0"}, EIGHT, None),
    "NVLS off in one process": ({**SWITCH, "NCCL_NVLS_ENABLE": "{process}"}, {}, NVLS),
    "a GPU on each of two hosts": ({**SWITCH, **TWO_HOSTS}, {}, None),
    "multi-node NVLink": ({**SWITCH, **TWO_HOSTS, "STAND_IN_CLUSTER": "7"}, {}, NVLS),
    "two NVLink systems": ({**SWITCH, **TWO_HOSTS, "STAND_IN_CLUSTER": "7{process}"}, {}, None),
    "multi-node NVLink off": (
        {**SWITCH, **TWO_HOSTS, "STAND_IN_CLUSTER": "7", "NCCL_MNNVL_ENABLE": "0"},
        {},
        None,
    ),
    "CUDA does not say": ({"STAND_IN_BROKEN": "1"}, {}, NVLS),
    "a ring": (RING, EIGHT, None),
    "a ring, but windows": ({**SWITCH, "NCCL_ALGO": "Ring"}, EIGHT, WINDOWS),
    "a ring and no windows": ({**SWITCH, "NCCL_ALGO": "Ring", "NCCL_WIN_ENABLE": "0"}, EIGHT, None),
    "all but NVLS": ({**NO_WINDOWS, "NCCL_ALGO": "^NVLS"}, EIGHT, None),
    "NVLSTree is left": ({**NO_WINDOWS, **TWO_HOSTS, "NCCL_ALGO": "^NVLS"}, EIGHT, NVLS),
    "NVLS for AllReduce": ({**NO_WINDOWS, "NCCL_ALGO": "ring;allreduce:tree,nvls"}, EIGHT, NVLS),
    "NVLS for AllGather": ({**NO_WINDOWS, "NCCL_ALGO": "ring;allgather:nvls"}, EIGHT, None),
    "another protocol": ({**NO_WINDOWS, "NCCL_PROTO": "LL"}, EIGHT, None),
    "--env asks for NVLS": (RING, {**EIGHT, "settings": {"NCCL_ALGO": ["Tree", "NVLS"]}}, NVLS),
    "--env asks for a ring": (NO_WINDOWS, {**EIGHT, "settings": {"NCCL_ALGO": ["Ring"]}}, None),
    "a case asks for NVLS": (RING, {**EIGHT, "cases": [CASE, f"{CASE}@NCCL_ALGO=NVLS"]}, NVLS),
    "the algorithms suite": (RING, {**EIGHT, "tracing": True}, NVLS),
    "a session may ask later": (RING, {**EIGHT, "session": True}, NVLS),
    "CollNet": (COLLNET, {}, "CollNet"),
    "CollNet on one host": ({"NCCL_COLLNET_ENABLE": "1"}, {}, None),
    "CollNet, but a tree": ({**COLLNET, "NCCL_ALGO": "Tree"}, {}, None),
}

SUM, SCATTERED = "allreduce-sum-bfloat16-8-inplace", "reducescatter-sum-float64-8-inplace"
AVG, FP8_SUM = "allreduce-avg-float32-8-inplace", "allreduce-sum-float8_e5m2-8-inplace"
PREMULSUM, REDUCE = "allreduce-premulsum-float32-8-inplace", "reduce-sum-float32-8-inplace"
ON_A_RING, BY_LL, BY_NVLS = (f"{SUM}@NCCL_{words}" for words in ("ALGO=Ring", "PROTO=LL", "ALGO=NVLS"))
SUMS = [
    SUM,
    SCATTERED,
    AVG,
    FP8_SUM,
    PREMULSUM,
    REDUCE,
    ON_A_RING,
    BY_LL,
    BY_NVLS,
    f"{AVG}-window",
    f"{FP8_SUM}-window",
]
BLACKWELL = {**SWITCH, "STAND_IN_GPUS": ",".join(["100"] * 8)}
ON_A_SWITCH = {
    "H100": (SWITCH, EIGHT, [SUM, SCATTERED, BY_NVLS, f"{AVG}-window"]),
    "B200": (BLACKWELL, EIGHT, [SUM, SCATTERED, BY_NVLS, f"{AVG}-window", f"{FP8_SUM}-window"]),
    "a later NCCL": (
        {**SWITCH, "STAND_IN_VERSION": "23207"},
        EIGHT,
        [SUM, SCATTERED, AVG, BY_NVLS, f"{AVG}-window"],
    ),
    "rings unless a case says": (RING, {**EIGHT, "tracing": True}, [BY_NVLS]),
    "AllReduce alone": ({**NO_WINDOWS, "NCCL_ALGO": "ring;allreduce:nvls"}, EIGHT, [SUM, BY_NVLS]),
    "a network": (
        COLLNET,
        {},
        [SUM, SCATTERED, AVG, FP8_SUM, PREMULSUM, f"{AVG}-window", f"{FP8_SUM}-window"],
    ),
}

OCP, FNUZ = ["float8_e4m3fn", "float8_e5m2"], ["float8_e4m3fnuz", "float8_e5m2fnuz"]
FP8 = {
    ("22304", "90,90"): ([], False),
    ("22403", "90,90"): (OCP, True),
    ("22403", "80,80"): ([], False),
    ("22707", "90,89"): ([], False),
    ("22803", "90,80"): (OCP, False),
}
AMD_FP8 = {
    "gfx908,gfx908": FNUZ,
    "gfx90a:sramecc+:xnack-,gfx942": FNUZ,
    "gfx1100,gfx1100": FNUZ,
    "gfx950,gfx950": OCP,
    "gfx1201,gfx1200": OCP,
    "gfx942,gfx950": [],
}

# Rank 1 of 2, root 1, five float32 (type 7) from 1000 to 2000, on communicator 30 and stream 40.
CALLS = {
    ("allreduce", "max"): ["AllReduce 1000 2000 5 7 2 30 40"],
    ("allreduce", "premulsum"): ["AllReduce 1000 2000 5 7 77 30 40", "RedOpDestroy 77"],
    ("allreduce", "sum", "config"): ["AllReduceConfig 5 72 1 1"],
    ("allreduce", "sum", "treell"): [f"AllReduceConfig 5 72 {-(2**31)} 1", "TREE_LL+^TREE_LL128"],
    ("reduce", "min"): ["Reduce 1000 2000 5 7 3 1 30 40"],
    ("reducescatter", "avg"): ["ReduceScatter 1000 2000 5 7 4 30 40"],
    ("broadcast",): ["Broadcast 1000 2000 5 7 1 30 40"],
    ("broadcast", None, "bcast"): ["Bcast 1000 5 7 1 30 40"],
    ("allgather",): ["AllGather 1000 2000 5 7 30 40"],
    ("scatter",): ["Scatter 1000 2000 5 7 1 30 40"],
    ("gather",): ["Send 1000 5 7 1 30 40", "Recv 2000 5 7 0 30 40", "Recv 2020 5 7 1 30 40"],
    ("sendrecv",): ["Send 1000 5 7 0 30 40", "Recv 2000 5 7 0 30 40"],
}
ENDINGS = [
    (kind, error) for kind in ("registered", "window") for error in (None, "LibraryError", "Unsupported")
]


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """Return a function that gives an experiment's result, on which the processes must agree."""
    conf = tmp_path_factory.mktemp("nccl") / "nccl.conf"
    conf.write_text("# NCCL_COLLNET_ENABLE=0\nNCCL_COLLNET_ENABLE=1\n")
    experiments = {name: ("contract", env, keywords) for name, (env, keywords, _) in SWITCHES.items()}
    for name, (env, keywords, _) in ON_A_SWITCH.items():
        experiments["sums", name] = "rounded_either_way", env, {"ids": SUMS, **keywords}
    experiments["conf"] = "contract", {**TWO_HOSTS, "NCCL_CONF_FILE": str(conf)}, {}
    experiments["own code"] = "unknown_code", {**SWITCH, "NCCL_NVLS_ENABLE": "0"}, {}
    experiments["own code, one GPU"] = "unknown_code", SWITCH, {"shared": True}
    for version, gpus in FP8:
        experiments[version, gpus] = "contract", {"STAND_IN_VERSION": version, "STAND_IN_GPUS": gpus}, {}
    for gpus in AMD_FP8:
        experiments[gpus] = "contract", {"STAND_IN_AMD": gpus}, {"name": "rccl"}
    for call in CALLS:
        experiments[call] = "calls", {}, dict(zip(("collective", "op", "variant"), call, strict=False))
    three = {"collectives": 3 * ["allgather"]}
    experiments["bound, failing"] = "bound_calls", {"STAND_IN_FAILING": "AllGather"}, three
    experiments["bound, in progress"] = "bound_calls", {"STAND_IN_IN_PROGRESS": "AllGather"}, three
    experiments["bound, mixed"] = "bound_calls", {}, {"collectives": ["allgather", "broadcast"]}
    for kind, error in ENDINGS:
        experiments[kind, error] = "registration", {}, {"kind": kind, "error": error}
    experiments["refused"] = "registration", {"STAND_IN_FAILING": "CommRegister"}, {"kind": "registered"}
    no_rma = {"STAND_IN_FAILING": "Signal", "STAND_IN_WARNING": "One sided RMA: host RMA is not supported"}
    experiments["one-sided"] = "one_sided", {}, {}
    experiments["no one-sided"] = "one_sided", no_rma, {}
    no_proxy = {**no_rma, "STAND_IN_WARNING": "One sided RMA: RMA proxy is not supported"}
    experiments["no one-sided on 2.29.2"] = "one_sided", no_proxy, {}
    for method in ("revoke", "suspend_and_resume"):
        experiments[method] = "broken_promise", {}, {"method": method}
    results = on_stand_ins({str(name): experiment for name, experiment in experiments.items()})

    def agreed(name):
        first, second = results[str(name)]
        assert first == second
        return first

    return agreed


@pytest.mark.parametrize("name", SWITCHES)
def test_either_neighbour_is_allowed_just_where_a_switch_may_sum(result, name):
    ways, found = SWITCHES[name][2], result(name)
    assert found["either_neighbour"] == bool(ways)
    told = [remark.rpartition(" (")[2] for remark in found["remarks"] if "either neighbour" in remark]
    assert told == ([f"{ways})"] if ways else [])


@pytest.mark.parametrize("name", ON_A_SWITCH)
def test_the_calls_that_no_switch_can_take_keep_the_sharp_bounds(result, name):
    assert result(("sums", name)) == ON_A_SWITCH[name][2]


def test_nccls_configuration_file_counts(result):
    assert result("conf")["either_neighbour"]


def test_a_users_own_code_may_multicast_whatever_nccl_is_told(result):
    assert (result("own code"), result("own code, one GPU")) == (True, False)


@pytest.mark.parametrize("machine", FP8, ids=str)
def test_fp8_is_offered_only_where_nccl_takes_it(result, machine):
    assert (result(machine)["fp8"], bool(result(machine)["reduces_fp8"])) == FP8[machine]


@pytest.mark.parametrize("gpus", AMD_FP8)
def test_rccls_fp8_is_fnuz_on_all_but_gfx950_and_gfx12(result, gpus):
    assert (result(gpus)["fp8"], result(gpus)["reduces_fp8"]) == (AMD_FP8[gpus], AMD_FP8[gpus][1:])


@pytest.mark.parametrize("call", CALLS, ids=str)
def test_a_call_reaches_nccl_alike_whether_or_not_it_was_bound(result, call):
    assert result(call) == [CALLS[call], [], 2 * CALLS[call]]


def test_bound_calls_end_at_the_first_that_fails(result):
    assert result("bound, failing") == ["ncclAllGather failed: internal error", 0, ["AllGather"]]


def test_each_bound_call_that_is_left_in_progress_is_waited_for(result):
    assert result("bound, in progress") == [None, 3, 3 * ["AllGather"]]


def test_calls_of_different_functions_can_be_bound_together(result):
    assert result("bound, mixed") == [None, 0, ["AllGather", "Broadcast"]]


@pytest.mark.parametrize(("kind", "error"), ENDINGS)
def test_a_registration_is_released_however_it_ends(result, kind, error):
    prefix = "CommWindow" if kind == "window" else "Comm"
    assert result((kind, error)) == [
        error,
        ["MemAlloc", f"{prefix}Register", f"{prefix}Deregister", "MemFree"],
    ]


def test_memory_is_freed_if_it_cannot_be_registered(result):
    assert result("refused") == ["LibraryError", ["MemAlloc", "CommRegister", "MemFree"]]


def test_a_put_goes_to_its_offset_in_the_window(result):
    assert result("one-sided") == [
        None,
        [
            "Signal 1 0 0 0 30 40",
            "PutSignal 5008 5 7 1 1 2012 0 0 0 30 40",
            "WaitSignal 2 0 0 0 30 40",
            "WaitSignal 1 1 0 0 30 40",
        ],
    ]


def test_ranks_that_have_no_one_sided_calls_decline_them(result):
    for name in ("no one-sided", "no one-sided on 2.29.2"):
        assert result(name)[0] == "NCCL has no one-sided calls between these ranks"


def test_a_call_that_the_library_lacks_is_named(result):
    withheld = result("two GPUs")["withheld"]
    assert (withheld["grow"], "put" in withheld) == ("this NCCL has no ncclCommGrow", False)


def test_a_revoked_communicator_must_refuse_calls(result):
    error, calls = result("revoke")
    assert "not ncclInvalidUsage" in error
    assert calls == ["CommRevoke 30 0", "AllReduce 0 0 0 0 0 30 0"]


def test_a_suspended_communicator_must_say_so(result):
    error, calls = result("suspend_and_resume")
    assert "still active" in error
    assert calls == ["CommSuspend 30 1", "CommResume 30"]
