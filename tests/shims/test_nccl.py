"""Faults planted below the harness, in a library that wraps the libnccl that $NCCL_LIBRARY names."""

import ctypes
import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from mpharness.spec.scenarios import SCENARIOS
from mpharness.system import mps
from mpharness.system.ipc import new_job
from tests.jobs import harness
from tests.shims.planted import FAULTS, NCCL_ONLY, Planted, expected_findings, replay

SIDE_BY_SIDE = max(2, min(6, os.cpu_count() // 2))
CONTROL = Planted("(none)", kind="pass")


# Each fault in a newer call has its suite, the scenario that must fail, and the kind and words of a finding.
IN_NEWER_CALLS = {
    "config": ("configs", "config", "wrong-value", ""),
    "tree-ll": ("configs", "treell", "wrong-value", ""),
    "short-put": ("onesided", "put", "wrong-value", "never written"),
    "early-signal": ("onesided", "put", "wrong-value", ""),
    "no-wait": ("onesided", "put", "wrong-value", ""),
    "scalable": ("elastic", "scalable", "error", "wrong rank"),
    "not-suspended": ("elastic", "suspend", "error", "still active"),
    "not-resumed": ("elastic", "suspend", "error", "still suspended"),
    "shared-split": ("elastic", "splitshare", "error", "wrong rank"),
    "grow": ("elastic", "grow", "error", "wrong rank"),
    "not-revoked": ("elastic", "revoke", "hang", ""),
    "not-aborted": ("elastic", "shrinkabort", "hang", ""),
}


def has_configs():
    return hasattr(ctypes.CDLL(os.environ["NCCL_LIBRARY"]), "ncclAllReduceConfig")


@pytest.fixture(scope="module")
def shim(tmp_path_factory):
    if not (os.environ.get("NCCL_LIBRARY") and shutil.which("nvcc")):
        pytest.skip("needs nvcc, and NCCL_LIBRARY set to a libnccl 2.30 or later")
    folder, real = tmp_path_factory.mktemp("nccl"), Path(os.environ["NCCL_LIBRARY"]).resolve()
    (folder / "libnccl.so.2").symlink_to(real)
    library = folder / "libplanted.so"
    command = ["nvcc", "-O1", "-shared", "-Xcompiler", "-fPIC", f'-DREAL="{real}"', "-o", library]
    command += ["-arch=native"] if os.path.exists("/dev/nvidiactl") else []
    command += ["-DHAS_CONFIGS"] if has_configs() else []
    command += [Path(__file__).with_name("nccl.cu"), "-ldl", "-Xlinker"]
    subprocess.run([*command, f"--no-as-needed,--disable-new-dtags,-rpath,{folder},{real}"], check=True)
    return library


@pytest.fixture
def under_mps():
    """The variables of one daemon for many jobs, which would otherwise spend their time taking turns."""
    folder = mps.folder_for(new_job())
    daemon = mps.Daemon(folder, os.getpid())
    try:
        assert not daemon.error
        yield mps.variables(folder)
    finally:
        daemon.stop()


def test_what_the_shim_does_not_define_is_the_real_librarys(shim):
    ours, real = ctypes.CDLL(shim), ctypes.CDLL(os.environ["NCCL_LIBRARY"])
    for name, same in (("ncclSend", True), ("ncclGetVersion", True), ("ncclAllReduce", False)):
        addresses = {ctypes.cast(library[name], ctypes.c_void_p).value for library in (ours, real)}
        assert (len(addresses) == 1) == same


def planting(name):
    first_gpu = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    return {"PLANTED_FAULT": name, "CUDA_VISIBLE_DEVICES": first_gpu}


def journal_of(name):
    """The options that keep a job's journal, if $PLANTED_JOURNALS names a folder."""
    folder = os.environ.get("PLANTED_JOURNALS")
    return ("--journal", Path(folder, f"{name.strip('()')}.jsonl")) if folder else ()


def too_long(job):
    """What is wrong with a report of one fault, unless it is one entry in at most 50 lines."""
    entries, lines = len(job.report["causes"]), len(job.output.splitlines())
    return f"{entries} ENTRIES IN {lines} LINES" if entries != 1 or lines > 50 else None


def try_fault(fault, shim, under_mps):
    """Return whether all went as it must, a line of the table, and the output of the last job."""
    env, began = planting(fault.name) | under_mps, time.monotonic()
    words = ("--np", fault.ranks, "--library", shim, "--timeout", 30, *journal_of(fault.name))
    job = harness(*words, processes=None, env=env, timeout=180, verbose=False)
    line = f"{fault.name:20} exit {job.code} {time.monotonic() - began:3.0f} s"
    if fault is CONTROL:
        lines = job.output.splitlines()
        return job.code == 0 and len(lines) <= 15, f"{line}  {len(lines)} lines  {lines[-1]}", job.output
    if not (found := expected_findings(fault, job)):
        return False, f"{line}  MISSED", job.output
    if fault.kind != "note" and (flaw := too_long(job)):
        return False, f"{line}  {flaw}", job.output
    told = f"{found[0].get('smallest', found[0]['case'])}: {found[0]['message']}"
    if fault.intermittent:
        return True, f"{line}  caught            {told}", job.output
    job = replay(found[0], env=env)
    again = bool(expected_findings(fault, job))
    return again, f"{line}  caught, {'replays ' if again else 'NO REPLAY'}  {told}", job.output


@pytest.mark.gpu
def test_the_plain_run_catches_every_fault_and_the_replays_reproduce_them(shim, under_mps, capsys):
    """All ranks share one GPU, and none of these faults hangs. PLANTED_FAULTS may name the ones to try."""
    named = os.environ.get("PLANTED_FAULTS")
    faults = [
        fault for fault in (CONTROL, *NCCL_ONLY, *FAULTS[::-1]) if not named or fault.name in named.split(",")
    ]
    failed = []
    with ThreadPoolExecutor(SIDE_BY_SIDE) as pool, capsys.disabled():
        print()
        for right, line, output in pool.map(lambda fault: try_fault(fault, shim, under_mps), faults):
            print(line[:190], flush=True)
            if not right:
                failed.append(f"{line}\n{output[-1500:]}")
    assert not failed, "\n\n".join(failed)


def run_newer_calls(shim, name, *words):
    """Two of the faults hang, so no job uses MPS, and each has the GPU to itself."""
    if not has_configs():
        pytest.skip("needs NCCL_LIBRARY set to a libnccl 2.31 or later")
    ranks = 4 if name == CONTROL.name else 3 if name == "grow" else 2  # Four grow from more than one.
    words = ("-g", ranks, "--library", shim, *words, *journal_of(f"newer-{name.strip('()')}"))
    return harness(*words, processes=None, env=planting(name), verbose=False)


@pytest.mark.gpu
def test_the_newer_calls_pass_with_no_fault_planted(shim):
    job = run_newer_calls(shim, CONTROL.name, "--suite", "configs,onesided,elastic", "--timeout", 20)
    assert (job.code, job.report["counts"]["skipped"]) == (0, 0), job.output


@pytest.mark.gpu
@pytest.mark.parametrize("name", IN_NEWER_CALLS)
def test_a_fault_in_a_newer_call_is_caught(shim, name):
    suite, scenario, kind, words = IN_NEWER_CALLS[name]
    case = f"allreduce-sum-float32-4099-outofplace-{scenario}"
    cases = ("--case", case) if suite == "elastic" else ("--suite", suite)
    job = run_newer_calls(shim, name, *cases, "--timeout", 6 if kind == "hang" else 20)
    assert job.code, job.output
    caught = {
        finding["case"].partition("-")[0]
        for finding in job.report["findings"]
        if finding["kind"] == kind and words in finding["message"] and f"-{scenario}" in str(finding["case"])
    }
    assert caught, job.output
    assert not too_long(job), job.output
    if name == "config":
        assert caught == set(SCENARIOS["config"].collectives), job.output
