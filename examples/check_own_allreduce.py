"""Check a hand-written AllReduce, with the oracle alone.

mpirun -np 4 python examples/check_own_allreduce.py
"""

import numpy as np

import mpharness


def ring_allreduce(send, recv, comm):
    """Pass each rank's input round the ring, and add them up in rank order, so that all get the same bits."""
    parts = {comm.rank: send.view(np.uint8)}
    for step in range(1, comm.size):
        passed, arriving = parts[(comm.rank - step + 1) % comm.size], np.empty(send.nbytes, np.uint8)
        comm.Sendrecv(passed, (comm.rank + 1) % comm.size, recvbuf=arriving)
        parts[(comm.rank - step) % comm.size] = arriving
    with np.errstate(all="ignore"):
        recv[:] = sum(
            (parts[rank].view(send.dtype) for rank in range(1, comm.size)), parts[0].view(send.dtype)
        )


with mpharness.open_session() as session:
    result = session.check(ring_allreduce, dtype="int32,float32,bfloat16,float8_e5m2", placement="all")
    if session.process == 0:
        print(result)
raise SystemExit(0 if result.passed else 1)
