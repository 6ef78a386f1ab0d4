"""`preflight` on a mesh of Gloo groups, and whom it blames."""

from unittest.mock import MagicMock, Mock, call, patch

import pytest

from mpharness.api.preflight.culprits import RankSymptom, culprits
from mpharness.api.preflight.dimensions import Dimension, on_their_gpu
from tests.api.programs import workers_pass

ONE_HOST = dict.fromkeys(range(16), "n0")
FOUR_HOSTS = {rank: f"n{rank // 4}" for rank in range(16)}


def test_on_a_mesh(tmp_path):
    pytest.importorskip("torch")
    source = """
        import faulthandler, gc, os, random, signal, sys, threading, time
        from unittest.mock import patch
        import numpy as np, psutil, pytest, torch, torch.distributed as dist, torch._dynamo
        from torch.distributed.device_mesh import init_device_mesh
        import mpharness

        def state():
            return (
                random.getstate(), np.random.get_state()[1].tobytes(), torch.get_rng_state().tolist(),
                dict(os.environ), [signal.getsignal(number) for number in signal.valid_signals()],
                signal.set_wakeup_fd(-1), gc.get_threshold(), gc.isenabled(), faulthandler.is_enabled(),
                torch.get_num_threads(), threading.active_count(), psutil.Process().children(),
                sorted(os.listdir("/proc/self/fd")), dist.get_pg_count(),
            )

        def train(mesh, between):
            torch.manual_seed(dist.get_rank())
            model = torch.nn.parallel.DistributedDataParallel(
                torch.nn.Linear(64, 64), process_group=mesh.get_group("dp")
            )
            between()
            model(torch.randn(8, 64)).square().sum().backward()
            return model.module.weight.grad.numpy().tobytes()

        def flipping(name, rank, group, element):
            right = getattr(dist, name)

            def wrong(output, *arguments, **keywords):
                right(output, *arguments, **keywords)
                if dist.get_rank() == rank and keywords["group"] is group:
                    output.view(torch.uint8)[element] ^= 0x10

            return patch.object(dist, name, wrong)

        def worker(rank):
            mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("dp", "tp"))

            def passes_and_changes_nothing():
                before = state()
                result = mpharness.preflight(mesh)
                assert result.passed and result.ranks == 4, result
                assert state() == before

            faulthandler.enable()
            assert train(mesh, passes_and_changes_nothing) == train(mesh, lambda: None)

            quick = dict(maxbytes="4K", dtype="float32")
            with flipping("all_reduce", 3, mesh.get_group("tp"), -1):
                time.sleep(3 * (rank == 2))  # The timeout does not count the wait for a late rank.
                result = mpharness.preflight(mesh, timeout=2, **quick)
                assert {finding.rank for finding in result.findings} == {3}, result
                assert "wrong values in the communicator 'tp of ranks 2, 3'" in result.findings[0].message
                assert "as rank 1 of 2" in result.findings[1].message
                assert str(result).index("gives wrong values") < str(result).index("as rank 1 of 2"), result
                texts = [None] * 4
                dist.all_gather_object(texts, str(result))
                assert len(set(texts)) == 1

                result = mpharness.preflight(mesh["tp"], collective="allreduce", **quick)
                assert {finding.rank for finding in result.findings} == ({3} if rank > 1 else set()), result

            with flipping("all_to_all_single", 2, dist.group.WORLD, -1):
                result = mpharness.preflight(collective="alltoall", **quick)
            assert "the link from rank 3 to rank 2" in result.findings[0].message, result

            with pytest.raises(mpharness.UsageError, match="asked different things"):
                mpharness.preflight(mesh, seed=rank)
            with pytest.raises(mpharness.UsageError, match="Give a ProcessGroup"):
                mpharness.preflight("tp")
            assert not {"mpi4py.MPI", "cupy"} & sys.modules.keys()
    """
    workers_pass(tmp_path, source, 4)


@pytest.mark.parametrize(("bound", "made_current"), [("cuda:3", [call("cuda:3")]), (None, [])])
def test_a_group_that_is_bound_to_a_gpu_is_checked_on_that_one(bound, made_current):
    torch = MagicMock()
    dimension = Dimension("", Mock(bound_device_id=bound), (0, 1), "cuda")
    with patch.dict("sys.modules", torch=torch), on_their_gpu([dimension]):
        assert torch.cuda.device.call_args_list == made_current
        torch.cuda.device().__exit__.assert_not_called()
    assert torch.cuda.device().__exit__.call_count == len(made_current)
    torch.cuda.current_stream().synchronize.assert_called_once()


def all_wrong(*groups):
    return {("dim", ranks): [RankSymptom(rank, (), ()) for rank in ranks] for ranks in groups}


def test_a_wrong_sum_is_put_down_to_the_rank_where_the_failing_groups_cross():
    [finding] = culprits(all_wrong((4, 5, 6, 7), (2, 6, 10, 14)), FOUR_HOSTS)
    assert (finding.rank, finding.host) == (6, "n1")


def test_one_group_with_a_wrong_sum_blames_no_single_rank():
    [finding] = culprits(all_wrong((4, 5, 6, 7)), FOUR_HOSTS)
    assert (finding.rank, finding.host) == (None, "n1")


def test_a_node_that_all_failing_groups_reach_is_named_first():
    symptoms = {("dp", (n, n + 4, n + 8, n + 12)): [RankSymptom(n + 8, (), ())] for n in range(4)}
    assert culprits(symptoms, FOUR_HOSTS)[0].cause == "the node n2"
    assert [finding.rank for finding in culprits(symptoms, ONE_HOST)] == [8, 9, 10, 11]


def test_links_are_named_by_the_ranks_of_the_job():
    ranks = (1, 5, 9, 13)
    both_ways = {
        ("dp", ranks): [RankSymptom(5, (1, 13), (13,)), RankSymptom(13, (5,), (5,)), RankSymptom(9, (5,), ())]
    }
    assert [finding.cause for finding in culprits(both_ways, ONE_HOST)] == ["the link between ranks 5 and 13"]
    one_sender = {("dp", ranks): [RankSymptom(rank, (), (9,)) for rank in (1, 5, 13)]}
    assert [finding.cause for finding in culprits(one_sender, ONE_HOST)] == ["rank 9 on n0"]
