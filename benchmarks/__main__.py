"""`python -m benchmarks [NAME ...]`."""

import argparse
from importlib.util import find_spec

from benchmarks import (
    bandwidth,
    beside_nccl_tests,
    costs,
    features,
    interfaces,
    oracle_scaling,
    races,
    real_kernel,
)
from mpharness.system.gpus import has_gpu

BENCHMARKS = {
    "sweep": beside_nccl_tests.sweep,
    "agreement": beside_nccl_tests.agreement,
    "bandwidth": lambda args: bandwidth.main(),
    "start-up": costs.start_up,
    "small": costs.small_cases,
    "large": costs.large_case,
    "many-cases": costs.many_cases,
    "many-ranks": costs.many_ranks,
    "oracle": lambda args: oracle_scaling.main(),
    "interfaces": lambda args: interfaces.main(),
    "features": lambda args: interfaces.features(),
    "suites": features.suites,
    "jobs": features.jobs,
    "races": races.races,
    "flashinfer": real_kernel.flashinfer,
}

parser = argparse.ArgumentParser("python -m benchmarks")
parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(BENCHMARKS)} (default: all)")
parser.add_argument(
    "--nccl-tests", metavar="DIR", help="holds all_reduce_perf and the others, built with MPI"
)
parser.add_argument("--library", metavar="PATH", help="a libnccl.so.2, of 2.30 or later beside nccl-tests")
args = parser.parse_args()
if unknown := set(args.names) - set(BENCHMARKS):
    parser.error(f"no benchmark {unknown.pop()}")
for name in args.names or BENCHMARKS:
    if name == "sweep" and not has_gpu():
        print("\nsweep: left out without a GPU")
    elif name == "flashinfer" and not (has_gpu() and find_spec("flashinfer")):
        print(f"\n{name}: left out without a GPU and flashinfer-python")
    elif name == "agreement" and not args.nccl_tests:
        print(f"\n{name}: left out without --nccl-tests")
    else:
        BENCHMARKS[name](args)
