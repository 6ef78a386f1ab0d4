"""An exchange in which a rank is its own neighbor several times over. Run on 1 process.

The arguments are mpi4py's method, such as Neighbor_alltoall or Ineighbor_alltoallw, and a topology: a
periodic `ring`, a `torus` of two dimensions, or a `graph` with a repeated edge.
"""

import sys

import numpy as np
from mpi4py import MPI

name, topology = sys.argv[1:]
if topology == "graph":  # Repeated edges are matched in their order.
    comm, due = MPI.COMM_SELF.Create_dist_graph_adjacent([0, 0], [0, 0]), [0, 1]
else:  # What goes down in a dimension arrives from above in that dimension.
    dimensions = 1 if topology == "ring" else 2
    comm, due = (
        MPI.COMM_SELF.Create_cart([1] * dimensions, [True] * dimensions),
        [1, 0, 3, 2][: 2 * dimensions],
    )
blocks = len(due)
sent, received = np.arange(blocks, dtype="i"), np.zeros(blocks, "i")
layout = [([1] * blocks, range(0, 4 * blocks, 4)), [MPI.INT] * blocks] if name.endswith("w") else [MPI.INT]
if request := getattr(comm, name)([sent, *layout], [received, *layout]):
    request.Wait()
assert list(received) == due, f"it received {received}, not {due}"
