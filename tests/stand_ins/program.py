"""This runs the GPU code of each process of a job on machines that do not exist, and prints what comes of it.

Its argument is JSON: for each name, the function below that is to run, its `env`, and its own arguments. In
`env`, `{process}` stands for the process's number.
"""

import ctypes
import json
import os
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock, patch

from mpharness.world.mpi import MpiTransport, start_mpi, stop_mpi

cupy = sys.modules["cupy"] = MagicMock()
sys.modules["cupy.cuda"] = cupy.cuda
cupy.cuda.runtime.CUDARuntimeError = type("CUDARuntimeError", (RuntimeError,), {})
cupy.cuda.runtime.getDeviceProperties = lambda n: {"gcnArchName": _of_gpu("STAND_IN_AMD", n).encode()}
cupy.cuda.Device = lambda n: SimpleNamespace(compute_capability=_of_gpu("STAND_IN_GPUS", n))


def _of_gpu(variable, device):
    return os.environ[variable].split(",")[device]


def _context(world, each=1, shared=False, session=False, **keywords):
    from mpharness.backends.base import Context
    from mpharness.spec.ids import parse_id
    from mpharness.spec.options import Selection

    ranks = range(world.process * each, (world.process + 1) * each)
    selection = Selection(
        settings=tuple(keywords.get("settings", {}).items()),
        cases=tuple(map(parse_id, keywords.get("cases", ()))),
    )
    return Context(
        world=world,
        ranks=ranks,
        size=world.processes * each,
        devices=tuple(range(each) if shared else ranks),
        ranks_per_gpu=world.processes if shared else 1,
        library=os.environ["STAND_IN_NCCL"],
        tracing=keywords.get("tracing", False),
        selection=None if session else selection,
    )


def _backend(world, name="nccl", **keywords):
    from mpharness.backends.load import BUILT_IN

    module, _, kind = BUILT_IN[name].partition(":")
    return getattr(__import__(module, fromlist=[kind]), kind)(_context(world, **keywords))


def _take_calls():
    """Return the calls that the stand-in for NCCL has had since the last time."""
    calls = (ctypes.c_char * 4096).in_dll(ctypes.CDLL(os.environ["STAND_IN_NCCL"]), "calls")
    lines, calls.value = calls.value.decode().splitlines(), b""
    return lines


def contract(world, **keywords):
    backend = _backend(world, **keywords)
    backend.close()
    found = backend.contract
    return {
        "either_neighbour": found.arithmetic.either_neighbour,
        "remarks": backend.remarks,
        "withheld": found.withheld,
        "fp8": [dtype for dtype in found.dtypes if dtype.startswith("float8")],
        "reduces_fp8": [dtype for dtype in found.dtypes if "e5m2" in dtype and found.combines("sum", dtype)],
    }


def rounded_either_way(world, ids, **keywords):
    """Return those of the cases whose own call may round to either neighbour."""
    from mpharness.spec.ids import parse_id

    backend = _backend(world, **keywords)
    backend.close()
    allowed = backend.contract.arithmetic.either_neighbour_in
    return [each for each in ids if allowed(parse_id(each), parse_id(each))]


def torch_contract(world, **keywords):
    """torch is real, but for its answers about CUDA, and it starts no process group."""
    from dataclasses import replace

    from mpharness.backends.torch import backend

    version = int(os.environ["STAND_IN_VERSION"])
    cuda = MagicMock(**{"nccl.version.return_value": (2, version // 100 % 100, version % 100)})
    cuda.get_device_capability = lambda n: divmod(int(_of_gpu("STAND_IN_GPUS", n)), 10)
    with (
        patch.multiple(backend, dist=MagicMock(), join=MagicMock()),
        patch.object(backend.torch, "cuda", cuda),
        patch.object(backend.TorchNcclBackend, "file", "libabsent.so"),
    ):
        found = backend.TorchNcclBackend(replace(_context(world, **keywords), library=None)).contract
    return [found.arithmetic.either_neighbour, "float8_e5m2" in found.dtypes]


def unknown_code(world, **keywords):
    from mpharness.backends.nccl.switches import switch_rounding

    return bool(switch_rounding(_context(world, **keywords)))


def _call(collective, op=None, variant=""):
    from mpharness.backends.base import Call
    from mpharness.spec.collectives import COLLECTIVES
    from mpharness.spec.dtypes import DTYPES

    root = int(COLLECTIVES[collective].rooted)
    shape = COLLECTIVES[collective].shape(5, 1, 2, root)
    send, recv = SimpleNamespace(address=1000), SimpleNamespace(address=2000)
    call = Call(collective, 30, 1, 2, send, recv, 5, DTYPES["float32"], op, root, False, shape)
    return call._replace(stream=40, variant=variant, scalar=bytes(4))


def calls(world, collective, op=None, variant=""):
    """Return what NCCL is asked when the call is made plainly, and when two of it are bound first."""
    backend, call = _backend(world), _call(collective, op, variant)
    getattr(backend, collective)(call)
    plain, bound = _take_calls(), backend.bind([call] * 2)
    early = _take_calls()
    bound()
    return plain, early, _take_calls()


def bound_calls(world, collectives):
    """Return the error that these calls end with when bound together, the waits, and what NCCL is asked."""
    from mpharness.spec.errors import LibraryError

    backend, raised = _backend(world), None
    with patch.object(backend._comms, "wait_until_idle") as wait:
        try:
            backend.bind([_call(collective) for collective in collectives])()
        except LibraryError as error:
            raised = str(error)
    return raised, wait.call_count, [call.split()[0] for call in _take_calls()]


def registration(world, kind, error=None):
    """Return what NCCL is asked around a registration, in which `error` is raised."""
    import mpharness

    backend, raised = _backend(world), None
    try:
        with backend.register([30], 100, kind):
            if error:
                raise getattr(mpharness, error)("planted")
    except Exception as caught:
        raised = type(caught).__name__
    return raised, _take_calls()


def one_sided(world):
    """Return why the calls were declined, if they were, and what NCCL is asked in a window at 4096."""
    from mpharness.spec.dtypes import DTYPES
    from mpharness.spec.errors import Unsupported

    backend, declined = _backend(world), None
    send, recv = SimpleNamespace(address=5000), SimpleNamespace(address=6096)
    call = SimpleNamespace(comm=30, stream=40, send=send, recv=recv, dtype=DTYPES["float32"])
    with patch("mpharness.memory.gpu.GpuMemory.region", lambda _: SimpleNamespace(address=4096)):
        try:
            with backend.register([30], 4096, "window"):
                backend.windows.signal(call, 1)
                backend.windows.put(call, 1, 2, 3, 5)
                backend.windows.wait_for(call, {0: 2, 1: 1})
        except Unsupported as error:
            declined = str(error)
    return declined, _take_calls()[2:-2]


def broken_promise(world, method):
    """Return the error of a method whose calls succeed and do nothing, and what NCCL is asked."""
    from mpharness.spec.errors import LibraryError

    try:
        getattr(_backend(world), method)([30])
    except LibraryError as error:
        return str(error), _take_calls()
    return None, _take_calls()


def devices(world, amd=False):
    from mpharness.run.devices import choose_devices
    from mpharness.spec.errors import UsageError
    from mpharness.spec.options import Options

    started, started_before_mps = ctypes.c_int.in_dll(ctypes.CDLL("libcuda.so.1"), "cuda_started"), []
    started.value = 0
    progress = MagicMock(start_mps=lambda *_, **__: started_before_mps.append(started.value))
    absent = {"cupy.cuda": None}
    with patch("mpharness.system.gpus._AMD_DEVICE", "/" if amd else ""), patch.dict(sys.modules, absent):
        try:
            found = choose_devices(world, progress, Options())
        except UsageError as error:
            return str(error)
    return found.labels[0], found.hardware, found.taking_turns, started_before_mps


def main():
    comm = start_mpi()
    from mpharness.world.world import World

    with World(MpiTransport(comm)) as world:
        results = {}
        for name, (function, env, keywords) in json.loads(sys.argv[1]).items():
            with patch.dict(
                os.environ, {key: value.format(process=world.process) for key, value in env.items()}
            ):
                results[name] = globals()[function](world, **keywords)
        everyone = world.on_node(results)
        if world.process == 0:
            print("RESULTS", json.dumps(everyone))
    stop_mpi()


main()
