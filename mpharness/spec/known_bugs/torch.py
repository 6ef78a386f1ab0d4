"""The known bugs of torch.distributed."""

from mpharness.spec.known_bugs.bug import KnownBug

BUGS = (
    KnownBug(
        versions=("torch 2.4.1",),
        what="Gloo's `reduce_scatter_tensor` gives the sum, whatever the op",
        fixed_by="torch 2.13.0",
        calls=("reducescatter-prod-*", "reducescatter-m??-*", "reducescatter-avg-*"),
        program="gloo_reduce_scatter_max.py",
        output="the maximum is 2",
    ),
    KnownBug(
        versions=("torch 2.4.1",),
        what="Gloo's float16 reductions keep the old value where the new one equals its bit pattern: the "
        "maximum of 3 and 16,896 is 3",
        fixed_by="torch 2.13.0",
        calls=("*reduce*-float16-*",),
        program="gloo_float16.py",
        output="the maxima are",
    ),
    KnownBug(
        versions=("torch 2.4.1",),
        what="Releasing a Gloo group just after a call now and then never ends, since it holds the GIL that "
        "Gloo's thread needs",
        fixed_by="torch 2.13.0",
        kinds=("hang",),
        found_as="Avoided",
        program="gloo_destroy.py",
        output="Timeout",
        processes=1,
    ),
    KnownBug(
        versions=("torch 2.4.1", "torch 2.13.0", "torch 2.14.1"),
        what="Gloo's `all_reduce`, `reduce`, `broadcast` and `scatter` treat a strided tensor as contiguous",
        issue="pytorch/pytorch#192920",
        calls=("allreduce-*-strided", "reduce-*-strided", "broadcast-*-strided", "scatter-*-strided"),
        kinds=("wrong-value", "overrun"),
        program="gloo_strided.py all_reduce reduce broadcast scatter",
        output="4 of 4 collectives are wrong",
    ),
    KnownBug(
        versions=("torch 2.4.1",),
        what="Gloo's `gather` and `all_to_all_single` treat a strided or transposed input as contiguous",
        fixed_by="torch 2.13.0",
        calls=("gather-*-strided", "gather-*-transposed", "alltoall*-strided", "alltoall*-transposed"),
        kinds=("wrong-value", "overrun"),
        program="gloo_strided.py gather all_to_all_single",
        output="2 of 2 collectives are wrong",
    ),
    KnownBug(
        versions=("torch 2.13.0", "torch 2.14.1"),
        what="Gloo's `all_to_all_single` treats a strided or transposed output as contiguous, though it "
        "refuses such an input",
        calls=("alltoall-*-strided",),
        kinds=("wrong-value", "overrun"),
        program="gloo_strided.py all_to_all_output",
        output="1 of 1 collectives are wrong",
    ),
    KnownBug(
        versions=("torch-nccl 2.11.0",),
        what="`scatter` and `reduce_scatter_tensor` treat a strided tensor as contiguous, and the second "
        "also misreads a transposed one",
        calls=("scatter-*-strided", "reducescatter-*-strided", "reducescatter-*-transposed"),
        kinds=("wrong-value", "overrun"),
    ),
    KnownBug(
        versions=("torch-nccl 2.11.0",),
        what="`premulsum` of bfloat16 with a factor from the host gives wrong values",
        calls=("*-premulsum-bfloat16-*",),
    ),
    KnownBug(
        versions=("torch-symm 2.11.0",),
        what="Symmetric memory that is freed keeps its address space: 128 MiB for each allocation of 32 MiB "
        "at 2 processes. `symm_mem_address_space.py` shows it, on a GPU",
        kinds=("leak",),
        leaks="address space",
    ),
)
