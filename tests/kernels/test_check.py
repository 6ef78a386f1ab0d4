"""`check(kernel, reference)` as a user meets it. Each test is one program, since starting one is slow."""

from tests.api.programs import passes

HEAD = """
        import ctypes, numpy as np, mpharness
        from pytest import raises
        from tests.kernels.planted import *

        LONE = dict(inputs={"x": "ranks tokens hidden"}, sizes={"tokens": [0, 1, 5], "hidden": [7, 70]})
        QUICK = dict(exhaustive=True, suite="shapes")

        def only(result, kind, words):
            assert {finding.kind for finding in result.findings} == {kind}, result
            assert any(words in finding.message for finding in result.findings), result
"""


def test_the_ways_to_give_outputs_and_to_get_them_wrong(tmp_path):
    passes(
        tmp_path,
        HEAD
        + """
        def total(x, comm):
            return gathered(x, comm).sum(0).astype(x.dtype)

        def in_place(x, comm):
            x[...] = total(x, comm)

        def returns_its_input(x, comm):
            in_place(x, comm)
            return x

        def scribbles(x, comm):
            result = total(x, comm)
            x[...] = 0
            return result

        def overruns(x, out, comm):
            out[...] = total(x, comm)
            ctypes.memset(out.ctypes.data + out.nbytes, 0, 4 * comm.rank)

        def lazy(x, out, comm):
            whole = x.shape[1] // 32 * 32 or None
            out[:, :whole] = total(x, comm)[:, :whole]

        def doubles(x, comm):
            return 2 * total(x, comm)

        def own_order(x, comm):
            return total(x, comm) * np.float32(1 / 3) if comm.rank else total(x, comm) / np.float32(3)

        def throws(x):
            return x[100]

        with mpharness.open_session() as session:
            def check(kernel, reference=sum_reference, **more):
                return session.check(kernel, reference, **{**LONE, **QUICK, **more})

            check(total, dtype="float16,int32,float8_e4m3fn").assert_passed()
            check(in_place, outputs=["x"]).assert_passed()
            check(returns_its_input).assert_passed()
            check(scribbles, overwrites=["x"]).assert_passed()
            only(check(scribbles), "input-changed", "of the input x changed")
            only(check(overruns, outputs="y"), "overrun", "wrote 4 bytes past the end of y")
            only(check(lazy), "wrong-value", "64 to 69), in every token; the wrong elements were never")
            only(check(doubles), "wrong-value", "a constant factor of 2")
            only(check(lambda x, comm: total(x, comm).ravel()), "wrong-value", "(350,), not (5, 70)")
            only(check(lambda x, comm: total(x, comm).astype(float)), "wrong-value", "has the dtype float64")
            only(check(lambda x: None), "wrong-value", "returned 0 of 1 outputs")
            only(check(throws), "error", "throws raised IndexError")
            only(check(own_order, lambda x: x.sum(0) / 3), "ranks-disagree", "different bits")
            check(own_order, lambda x: x.sum(0) / 3, same_bits=False).assert_passed()

            assert check(total, sizes={"tokens": 0, "hidden": 7}).verdict == "nothing-checked"
            blind = check(total, lambda x: x.sum(0) + 1e20 - 1e20)
            assert blind.verdict == "nothing-checked" and "too wide to fail" in str(blind), blind

            sizes = {"tokens": range(9), "hidden": range(99)}
            unnamed = lambda x: x.sum(0)
            first = session.check(lazy, unnamed, inputs=LONE["inputs"], sizes=sizes)
            replay = first.findings[0].replay
            assert "case='kernel-float32-tokens=1-hidden=33-" in replay, replay
        again = eval(replay)
        assert again.counts["failed"] == len(again.cases) == 1
        """,
    )


def test_shapes_dtypes_limits_and_refusals(tmp_path):
    passes(
        tmp_path,
        HEAD
        + """
        def scattered_reference(x, scale, rank):
            rows = x.shape[1] // x.shape[0]
            summed = (x * scale[:, None, None]).sum(0)[rank * rows : (rank + 1) * rows]
            return summed, summed.sum(-1)

        def scattered(x, scale, sums, comm):
            assert (x.dtype, scale.dtype, scale.shape) == (BFLOAT16, np.float32, ()) and 1 <= scale <= 2
            summed = np.split(gathered(x.astype(np.float32) * scale, comm).sum(0), comm.size)[comm.rank]
            sums[...] = summed.sum(-1)
            return summed.astype(x.dtype)

        pool, seen = [], set()

        def allocate(size):
            pool.append(np.empty(size, np.uint8))
            return pool[-1]

        def strict(x, out, comm):
            assert np.shares_memory(x, pool[-1]) and np.shares_memory(out, pool[-1])
            assert x.ctypes.data % 16 == out.ctypes.data % 16 == x.nbytes % 48 == 0 and x.nbytes <= 4800
            seen.update([x.nbytes, ("past 32", x.ctypes.data % 32)])
            out[...] = gathered(x, comm).sum(0)

        with mpharness.open_session() as session:
            session.check(
                scattered,
                scattered_reference,
                inputs={"x": "ranks ranks*tokens hidden/2", "scale": "ranks: float32"},
                outputs={"rows": None, "sums": "float32"},
                values={"scale": lambda draw, shape: draw.uniform(1, 2, shape)},
                sizes={"tokens": [1, 3], "hidden": [8, 9, 130]},
                dtype="bfloat16",
                **QUICK,
            ).assert_passed()

            limits = dict(alignment=16, multiple_of=48, most_bytes=4800, allocate=allocate)
            wide = dict(inputs={"x": "ranks n"}, sizes={"n": range(1, 10**12)})
            result = session.check(strict, sum_reference, **wide, **limits, seconds=1)
            result.assert_passed()
            assert {48, 4800, ("past 32", 16)} <= seen and len(pool) == 1 and not result.counts["skipped"]

            # In the arena too, where the last buffer then ends off a tile.
            summing = lambda x, comm: gathered(x, comm).sum(0)
            session.check(summing, sum_reference, **LONE, alignment=16, **QUICK).assert_passed()

            for words, keywords in {
                "GiB in each process": wide,
                "unknown size 'token'": {**LONE, "inputs": {"x": "ranks token hidden"}},
                "unknown keyword 'count'": {**LONE, "count": 3},
                "must take y by name": {**LONE, "inputs": {"y": "ranks tokens hidden"}},
                "takes no shape": {**wide, "sizes": {"n": 3}, "multiple_of": 16},
                "at least one value": {**wide, "sizes": {"n": []}},
                "not the id of a kernel's case": {**LONE, "case": "allreduce-sum-int32-1-inplace"},
            }.items():
                with raises(mpharness.UsageError, match=words):
                    session.check(strict, sum_reference, **keywords)
            with raises(mpharness.UsageError, match="GiB in each process"):
                shapes = dict(inputs={"x": "ranks m k", "w": "k n"}, sizes={"m": 10**6, "k": 1, "n": 10**6})
                session.check(lambda x, w: None, lambda x, w: x.sum(0) @ w, **shapes)
        """,
    )


def test_a_missing_exit_barrier_fails_in_races(tmp_path):
    passes(
        tmp_path,
        HEAD
        + """
        from mpi4py import MPI

        world = MPI.COMM_WORLD
        window = MPI.Win.Allocate_shared(1 << 16, comm=world)
        boxes = [np.frombuffer(window.Shared_query(rank)[0], np.float32) for rank in range(world.size)]

        def one_shot(x, out, comm):
            boxes[comm.rank][: x.size] = x.ravel()
            comm.Barrier()
            out[...] = sum(box[: x.size] for box in boxes).reshape(x.shape)

        def fenced(x, out, comm):
            one_shot(x, out, comm)
            comm.Barrier()

        with mpharness.open_session() as session:
            session.check(fenced, sum_reference, **LONE, suite="races", seconds=0.5).assert_passed()
            result = session.check(one_shot, sum_reference, **LONE, suite="races", seconds=60)
            only(result, "wrong-value", " of pass ")
            case = result.findings[0].replay.split("case='")[1].split("'")[0]
            assert "-races:" in case
            only(session.check(one_shot, sum_reference, **LONE, case=case), "wrong-value", " of pass ")
        """,
    )
