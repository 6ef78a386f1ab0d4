"""Install released libraries, run the main job on each, and compare its failures with the known bugs."""

import argparse
import sys
import time
from pathlib import Path

from tests.jobs import ROOT
from tests.matrix.algorithms import check_algorithms
from tests.matrix.checks import check_release
from tests.matrix.libraries import InstallError, install
from tests.matrix.releases import RELEASES


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.matrix", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"all by default: {', '.join(RELEASES)}")
    parser.add_argument(
        "--folder", type=Path, default=ROOT / ".matrix", help="where the libraries and the logs are kept"
    )
    extent = parser.add_mutually_exclusive_group()
    extent.add_argument(
        "--short", action="store_true", help="a tenth of the cases, by default at 2 processes only"
    )
    parser.add_argument(
        "--np",
        type=int,
        action="append",
        help="processes for the run. Repeat it for more (default: 2 and 3)",
    )
    extent.add_argument(
        "--algorithms",
        action="store_true",
        help="judge all of `--suite algorithms` in place of the plain run, on the newest MPIs",
    )
    parser.add_argument("--install-only", action="store_true", help="run nothing")
    args = parser.parse_args()
    offered = [name for name, release in RELEASES.items() if release.algorithms_listed or not args.algorithms]
    for name in args.names:
        if name not in offered:
            parser.error(f"cannot check {name!r}. Choose from: {', '.join(offered)}")

    sizes = args.np or ((2,) if args.short else (2, 3))
    began, names, failed = time.monotonic(), args.names or offered, []
    for name in names:
        release, folder = RELEASES[name], args.folder.resolve() / name
        print(f"{name}: {release.version} on Python {release.python}", flush=True)
        try:
            install(release, folder)
        except InstallError as error:
            problems = [f"cannot install it: {error}"]
        else:
            if args.install_only:
                problems = []
            elif args.algorithms:
                problems = check_algorithms(release, folder, sizes=sizes)
            else:
                problems = check_release(release, folder, short=args.short, sizes=sizes)
        for problem in problems:
            print(f"  PROBLEM: {problem}", flush=True)
        if problems:
            failed.append(name)

    seconds = time.monotonic() - began
    if failed:
        print(f"FAIL: {', '.join(failed)}, in {seconds:.0f} s. The logs are in {args.folder}/NAME/logs")
        return 1
    done = "installed" if args.install_only else "as expected"
    print(f"{len(names)} of {len(names)} {done}, in {seconds:.0f} s")
    return 0


if __name__ == "__main__":
    sys.exit(main())
