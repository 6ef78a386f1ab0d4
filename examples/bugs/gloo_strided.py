"""The collectives that the arguments name must treat a matrix's column as a copy of it, or refuse it.

Run with `torchrun --nproc-per-node 2`.
"""

import sys

import torch
import torch.distributed as dist

dist.init_process_group("gloo")
root = dist.get_rank() == 0
calls = {
    "all_reduce": lambda x, out: dist.all_reduce(x),
    "reduce": lambda x, out: dist.reduce(x, 0),
    "broadcast": lambda x, out: dist.broadcast(x, 0),
    "scatter": lambda x, out: dist.scatter(x, [torch.arange(2)] * 2 if root else None),
    "gather": lambda x, out: dist.gather(x, list(out) if root else None),
    "all_to_all_single": lambda x, out: dist.all_to_all_single(out[0], x),
    "all_to_all_output": lambda x, out: dist.all_to_all_single(x, x.contiguous() + 5),
}
wrong = torch.zeros(len(sys.argv) - 1)
for number, name in enumerate(sys.argv[1:]):
    column = (torch.tensor([[1, 2], [3, 4]]) * 10 ** dist.get_rank())[:, 0]
    copy, (got, due) = column.contiguous(), torch.zeros(2, 2, 2, dtype=torch.int64)
    calls[name](copy, due)
    try:
        calls[name](column, got)
        wrong[number] = not (torch.equal(column, copy) and torch.equal(got, due))
    except ValueError as refusal:
        print(name, refusal)
dist.all_reduce(wrong)
assert not wrong.any(), f"{wrong.count_nonzero()} of {len(wrong)} collectives are wrong"
dist.destroy_process_group()
