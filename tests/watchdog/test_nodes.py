"""Two nodes: network namespaces with their own host names, IPC and /dev/shm, with 1 and 2 processes."""

import json
import shlex
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.jobs import Job, missing, mpi, run, without_mpi
from tests.watchdog.planting import PLAIN, case, outcome, words, words_without_mpi
from tests.watchdog.sandbox import namespaces

KINDS = ("net", "uts", "ipc", "mount")
NODE = "hostname {}; ip link set lo up; mount -t tmpfs none /dev/shm; mount -t sysfs none /sys"
FIRST, SECOND = "10.99.0.1", "10.99.0.2"


@pytest.fixture(scope="module")
def nodes():
    """Yield the words that enter each node."""
    if not shutil.which("ip"):
        missing("iproute2")
    with (
        namespaces(KINDS, NODE.format("node1")) as (_, first),
        namespaces(KINDS, NODE.format("node2"), first) as (pid, second),
    ):
        subprocess.run(
            [*first, *f"ip link add eth0 type veth peer name eth0 netns {pid}".split()], check=True
        )
        for enter, address in ((first, FIRST), (second, SECOND)):
            script = f"ip address add {address}/24 dev eth0; ip link set eth0 up"
            subprocess.run([*enter, "sh", "-ec", script], check=True)
        for enter in (first, second):
            script = "until grep -q up /sys/class/net/eth0/operstate; do sleep 0.05; done"
            subprocess.run([*enter, "sh", "-c", script], check=True, timeout=10)
        yield first, second


@pytest.fixture(scope="module")
def cluster(nodes, tmp_path_factory):
    (first, second), folder = nodes, tmp_path_factory.mktemp("cluster")
    onward = shlex.join(word for word in second if word not in ("--user", "--preserve-credentials"))
    (folder / "rsh").write_text(f'#!/bin/sh\nshift\nexec {onward} sh -c "$*"\n')
    (folder / "rsh").chmod(0o755)

    def start(fault, *options, hosts=f"{FIRST}:1\n{SECOND}:2\n", np=False):
        (folder / "hosts").write_text(hosts)
        env = {"HYDRA_HOST_FILE": f"{folder}/hosts", "HYDRA_LAUNCHER": "rsh", "HYDRA_IFACE": "eth0"}
        env |= {"HYDRA_LAUNCHER_EXEC": f"{folder}/rsh", "UCX_TLS": "tcp,self", "FAULT": fault}
        program = ["-m", "mpharness", *options, "--json", f"{folder}/report.json"]
        command = [mpi().python, *program, "--np", "3"] if np else mpi().command(3, *program)
        job = run([*first, *command], mpi().environment(env))
        assert subprocess.check_output([*second, "find", "/dev/shm", "-type", "f", "-print"]) == b"", job
        return Job(job.code, job.output, json.loads((folder / "report.json").read_text()))

    if mpi().flags:
        pytest.skip("needs MPICH's launcher")
    return start


def test_a_run_on_two_nodes_passes(cluster):
    job = cluster("::", *words(timeout=60))
    assert outcome(job) == (0, "pass", [])
    assert "2 nodes" in job.output


def test_a_hang_on_the_second_node_is_named(cluster):
    job = cluster("sleep:2:7", *words())
    assert outcome(job) == (3, "hang", [(2, case(7))])
    assert job.report["findings"][0]["host"] == "node2"
    assert "in sleep" in job.output


def test_np_goes_on_after_a_crash_with_process_0_on_another_node(cluster):
    job = cluster("segv:2:7", *words(timeout=60), hosts=f"{SECOND}:2\n{FIRST}:1\n", np=True)
    assert outcome(job) == (3, "crash", [(2, case(7))])
    assert (job.report["findings"][0]["host"], job.report["counts"]["passed"]) == ("node1", 4)


def under_torchrun(nodes, folder, rendezvous, fault, *options):
    """Run a torchrun on each node, and return the first node's job with the report, and the second's code."""
    bare, report = without_mpi(), folder / "report.json"
    env = bare.environment({"FAULT": fault, "GLOO_SOCKET_IFNAME": "eth0", "TMPDIR": str(folder)})

    def start(node):
        address = (FIRST, SECOND)[node]
        flags = {
            "static": [f"--node-rank={node}", f"--master-addr={FIRST}", "--master-port=29500"],
            # The second node holds the rendezvous, and yet process 0 is on the first.
            "c10d": ["--rdzv-backend=c10d", f"--rdzv-endpoint={SECOND}", f"--rdzv-conf=is_host={node}"],
        }[rendezvous]
        flags += ["--nnodes=2", f"--local-addr={address}"]
        command = bare.command(1 + node, "-m", "mpharness", *options, "--json", report, rendezvous=flags)
        return run([*nodes[node], *command], env)

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(start, range(2))
    for enter in nodes:
        assert subprocess.check_output([*enter, "find", "/dev/shm", "-type", "f", "-print"]) == b""
    assert report.exists(), first.output + second.output
    return Job(first.code, first.output + second.output, json.loads(report.read_text())), second.code


@pytest.mark.parametrize(
    ("fault", "timeout", "verdict"),
    [("sleep", 1, "hang"), pytest.param("segv", 60, "crash", marks=pytest.mark.slow)],
)
def test_torchrun_names_a_fault_on_the_second_node(nodes, tmp_path, fault, timeout, verdict):
    job, second = under_torchrun(nodes, tmp_path, "static", f"{fault}:2:7", *words_without_mpi(timeout))
    assert (*outcome(job), second) == (1, verdict, [(2, case(7))], 1)
    assert job.report["findings"][0]["host"] == "node2"


@pytest.mark.slow
@pytest.mark.parametrize("rendezvous", ["static", "c10d"])
def test_gloo_passes_on_two_nodes_under_torchrun(nodes, tmp_path, rendezvous):
    # torch 2.4 gives the workers a host's name, whatever --local-addr says.
    (tmp_path / "hosts").write_text(f"127.0.0.1 localhost\n{FIRST} node1\n{SECOND} node2\n")
    for enter in nodes if rendezvous == "c10d" else ():
        subprocess.run([*enter, "mount", "--bind", tmp_path / "hosts", "/etc/hosts"], check=True)
    job, second = under_torchrun(nodes, tmp_path, rendezvous, "::", *PLAIN.split(), "--count", "5,6")
    assert (*outcome(job), second) == (0, "pass", [], 0)
    assert "2 nodes" in job.output
