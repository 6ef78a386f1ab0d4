"""A Gloo group is released just after a call, while its thread may still need the GIL to free the tensor.

Run with `torchrun --nproc-per-node 1`.
"""

import faulthandler

import numpy as np
import torch
import torch.distributed as dist

dist.init_process_group("gloo")
for _ in range(2000):
    faulthandler.dump_traceback_later(6, exit=True)
    group = dist.new_group()
    dist.all_reduce(torch.from_numpy(np.ones(4)), group=group)
    dist.destroy_process_group(group)
    del group
dist.destroy_process_group()
