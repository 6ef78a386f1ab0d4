"""The one way in which a subcommand runs its processes: watched, and into one set of reports."""

import argparse
import json
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from mpharness.launcher.rounds import rounds_of
from mpharness.spec.errors import UsageError
from mpharness.spec.findings import Verdict
from mpharness.spec.options import Options, Outputs
from mpharness.watch.ending import Scribe
from mpharness.watch.forked import run_watched
from mpharness.watch.launched import launched
from mpharness.watch.post import Post


def run_job(
    args: argparse.Namespace, options: Options, outputs: Outputs, work: Callable[[Options, Post], Verdict]
) -> int:
    """Call this before NumPy, MPI or CUDA is loaded. `work` runs in a child, and only its watcher returns."""
    rounds, launch = rounds_of(options.selection), launched()
    if args.supervised:
        from mpharness.launcher.uplink import Uplink

        index, done, lost = json.loads(args.supervised)
        options = replace(options, selection=rounds[index].selection, done=done, lost=tuple(lost))
        return run_watched(partial(work, options), options.timeout, Uplink)

    unmet = [
        name for one in rounds for name, value in one.environment.items() if os.environ.get(name) != value
    ]
    if args.np and launch and launch.processes != 1:
        raise UsageError(
            f"--np starts a launcher, but {launch.launcher} started this process. Use one of them"
        )
    if unmet and launch and not args.np:
        raise UsageError(
            f"a library reads {unmet[0]} only once, so each value needs fresh processes. Start the job with "
            f"`mpharness --np {launch.processes or 'N'}` in place of {launch.launcher}, or set {unmet[0]} "
            "for all processes to the one value that you want"
        )
    if args.np or unmet:
        from mpharness.launcher.supervisor import Supervisor

        return Supervisor(outputs, options, args.argv, args.np).run(rounds)

    def open_account(watcher: object) -> Scribe:
        from mpharness.launcher.account import Account

        return Account(outputs)

    return run_watched(partial(work, options), options.timeout, open_account)
