"""The one way in which a subcommand runs its processes: each under a watchdog, into one set of reports."""

import argparse
import gc
import json
import os
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NoReturn

from mpharness.launch.environments import Environment, environments_of
from mpharness.spec.errors import UsageError
from mpharness.spec.options import Options
from mpharness.spec.outputs import Outputs
from mpharness.system.launched import TORCHRUN, in_slurm_shell, launched
from mpharness.system.streams import flush_output
from mpharness.watchdog.job_exit import RecordSink, say
from mpharness.watchdog.progress import Progress

Work = Callable[[Options, Progress], object]


def run_job(args: argparse.Namespace, options: Options, outputs: Outputs, work: Work) -> int:
    """Run `work` in a child and return the exit code. Call this before NumPy, MPI or CUDA is loaded."""
    environments = environments_of(options.selection)
    if args.supervised:
        _run_for_supervisor(args.supervised, environments, options, work)

    launch = None if in_slurm_shell() else launched()
    if args.np and launch and launch.by_hand:
        launch = None  # A cluster may set RANK and WORLD_SIZE for a whole container.
    unset = [
        name
        for environment in environments
        for name, value in environment.variables.items()
        if os.environ.get(name) != value
    ]
    if args.np and launch and launch.processes != 1:
        raise UsageError(
            f"--np starts a launcher, but {launch.launcher} started this process. Use one of them"
        )
    if args.launcher != "auto" and not args.np:
        raise UsageError("--launcher chooses what --np starts. Add --np N, or leave it out")
    if unset and launch and not args.np:
        raise UsageError(
            f"a library reads {unset[0]} only once, so each value needs fresh processes. Start the job with "
            f"`mpharness --np {launch.processes or 'N'}` in place of {launch.launcher}, or set {unset[0]} "
            "for all processes to the one value that you want"
        )
    if args.np or unset:
        from mpharness.launch.supervisor import Supervisor

        code = Supervisor(outputs, options, args.argv, args.np, args.launcher).run(environments)
        gc.freeze()  # Python then exits sooner.
        return code

    from mpharness.watchdog.forked import run_watched  # The supervisor starts sooner without it.

    def open_reports(watchdog: object) -> RecordSink:
        from mpharness.launch.report_sink import ReportSink

        if (
            launch
            and launch.launcher == TORCHRUN
            and os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0"
        ):
            say("torchrun has restarted the job. The reports cover this attempt, not those that failed")
        return ReportSink(outputs, options)

    code = run_watched(partial(work, options), options.timeout, open_reports)
    if launch and not launch.by_hand:
        _exit_at_once(code)
    return code


def _exit_at_once(code: int) -> NoReturn:
    """End a watchdog for which a launcher waits. Its files are closed, and Python's teardown takes 10 ms."""
    flush_output()
    os._exit(code)


def _run_for_supervisor(part: str, environments: list[Environment], options: Options, work: Work) -> NoReturn:
    """Run the part of the job that the supervisor has named: an environment, and where to go on in it."""
    from mpharness.launch.supervisor_sink import SupervisorSink
    from mpharness.watchdog.forked import run_watched

    index, outside_mps, fields, start_up = json.loads(part)
    options = replace(options, selection=environments[index].selection, frozen_part="deferred")
    options = replace(options, start_up=tuple(map(tuple, start_up)))
    if start_up:
        options = replace(options, leak_check=False, soak=None)
    if outside_mps:
        options = replace(options, frozen_part="only", mps=False, leak_check=False)
    case_timeout = None
    if fields:
        from mpharness.spec.set_aside import Resume

        resume = Resume.from_json(fields)
        options, case_timeout = replace(options, resume=resume), resume.case_timeout
    code = run_watched(partial(work, options), options.timeout, SupervisorSink, case_timeout)
    _exit_at_once(code)
