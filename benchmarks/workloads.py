"""Correct functions on the host for the API to check. Each check takes a factor for the size of its input."""

import numpy as np

import mpharness

EXPERTS = 8


def fused(x, residual, weight, comm):
    summed = np.empty(x.shape, np.float32)
    comm.Allreduce(x.astype(np.float32), summed)
    summed += residual
    normed = summed / np.sqrt(np.square(summed).mean(-1, keepdims=True) + 1e-6) * weight
    return normed.astype(x.dtype), summed.astype(x.dtype)


def round_trip(x, expert_ids, weights, run_expert, comm):
    local = EXPERTS // comm.size
    chosen = [np.nonzero(expert_ids == expert) for expert in range(EXPERTS)]
    rows = [x[tokens] for tokens, _ in chosen]
    received = comm.alltoall([rows[rank * local : (rank + 1) * local] for rank in range(comm.size)])
    first = comm.rank * local
    results = [[run_expert(first + n, part) for n, part in enumerate(parts)] for parts in received]
    returned = [part for parts in comm.alltoall(results) for part in parts]
    combined = np.zeros(x.shape, np.float32)
    for (tokens, slots), part in zip(chosen, returned, strict=True):
        combined[tokens] += weights[tokens, slots][:, None] * part
    return combined.astype(x.dtype)


def check_kernel(factor):
    mpharness.check(
        fused,
        mpharness.references.allreduce_rmsnorm(eps=1e-6),
        inputs={"x": "ranks tokens hidden", "residual": "tokens hidden", "weight": "hidden"},
        outputs=["normed", "summed"],
        sizes={"tokens": range(1, 128 * factor + 1), "hidden": [2880, 4096, 8192]},
        dtype="bfloat16",
    ).assert_passed()


def check_moe(factor):
    sizes = {"tokens": range(128 * factor + 1), "hidden": [7168]}
    mpharness.check_moe(round_trip, experts=EXPERTS, topk=2, sizes=sizes, dtype="bfloat16").assert_passed()


def preflight(factor):
    """Under torchrun, on Gloo."""
    import torch.distributed as dist
    from torch.distributed.device_mesh import init_device_mesh

    mesh = init_device_mesh("cpu", (2,))
    mpharness.preflight(mesh, maxbytes=f"{25 * factor}M").assert_passed()
    dist.destroy_process_group()
