"""What 500 shapes of FlashInfer's fused kernel take to check, on two ranks that share a GPU under MPS."""

import time

from benchmarks.beside_nccl_tests import sharing
from benchmarks.common import show, timed, torchrun_command


def flashinfer(args):
    with sharing(args) as env:
        # The kernels of both ranks must fit on the GPU together, and torch must keep its own NCCL.
        env["CUDA_MPS_ACTIVE_THREAD_PERCENTAGE"] = "48"
        del env["LD_LIBRARY_PATH"]
        run = timed(torchrun_command(2, ["-m", "benchmarks.real_kernel"]), env)
    rows = [line.split()[1:] for line in run.output.splitlines() if line.startswith("shapes:")]
    show("FlashInfer's one-shot kernel in bfloat16, start-up left out", ("shapes", "seconds"), *rows)


def check_shapes():
    import torch.distributed as dist

    from examples.flashinfer_fused_allreduce import HIDDEN, check_fused, start

    workspace = start()
    for most_tokens in (1, 50):  # The first check compiles CuPy's kernels.
        sizes = {"tokens": range(1, most_tokens + 1), "hidden": HIDDEN}
        began = time.perf_counter()
        result = check_fused(workspace, True, sizes=sizes, dtype="bfloat16", suite="shapes", exhaustive=True)
        seconds = time.perf_counter() - began
        result.assert_passed()
    if dist.get_rank() == 0:
        print(f"shapes: {len(result.cases)} {seconds:.2f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    check_shapes()
