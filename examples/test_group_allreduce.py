"""Groups of AllReduce calls under pytest, on NCCL where there is a GPU and on MPI where there is none.

mpirun -np 8 python -m pytest --with-mpi -x examples/test_group_allreduce.py
pytest examples/test_group_allreduce.py      # the last test starts its own mpirun
"""

import numpy as np
import pytest

from mpharness.pytest_plugin import suite_tests

# One test for each case, with ids such as allreduce-sum-float32-4097-inplace-group3.
test_groups = pytest.mark.mpi(suite_tests(suite="groups", collective="allreduce", op="sum"))


@pytest.mark.mpi(min_size=2)
@pytest.mark.parametrize("calls", [2, 16])
def test_one_group(mpharness_session, calls):
    mpharness_session.run(f"allreduce-sum-float32-4097-outofplace-group{calls}").assert_passed()


@pytest.mark.mpharness_processes(2, 4, 8)
def test_calls_of_ones_own(mpharness_comm, mpharness_barrier):
    comm = mpharness_comm
    buffers = [np.full(1000, comm.rank + call, np.int64) for call in range(3)]
    totals = [np.empty_like(buffer) for buffer in buffers]
    mpharness_barrier()
    for request in [comm.Iallreduce(*pair) for pair in zip(buffers, totals, strict=True)]:
        request.Wait()
    for call, total in enumerate(totals):
        assert (total == sum(range(comm.size)) + call * comm.size).all()
