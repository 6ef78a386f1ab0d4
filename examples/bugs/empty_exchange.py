"""One rank describes nothing by a count of 0, and the other by items of an empty type. Run on 2 processes.

Each collective is started both ways round, on communicators of its own. All must end within two seconds.
"""

import time

import numpy as np
from mpi4py import MPI

world, empty, requests = MPI.COMM_WORLD, MPI.INT.Create_contiguous(0).Commit(), []
names = ("Ibcast", "Igather", "Igatherv", "Iscatter", "Iscatterv", "Iallgather", "Iallgatherv", "Ialltoall")
for name, typed_rank, comm in [(name, rank, world.Dup()) for name in names for rank in (0, 1)]:
    count, datatype = (3, empty) if world.rank == typed_rank else (0, MPI.INT)
    one, other = ([np.zeros(1, "i"), count, datatype] for _ in range(2))
    parts = [np.zeros(1, "i"), ([count] * 2, [0, count]), datatype]
    buffers = {
        "Ibcast": [one],
        "Iscatterv": [parts, one],
        "Igatherv": [one, parts],
        "Iallgatherv": [one, parts],
    }
    requests.append((name, getattr(comm, name)(*buffers.get(name, [one, other]))))
deadline = time.monotonic() + 2
while (stuck := [name for name, request in requests if not request.Test()]) and time.monotonic() < deadline:
    time.sleep(0.01)
stuck = world.allreduce(stuck)
assert not stuck, f"these never end: {', '.join(name for name in names if name in stuck)}"
