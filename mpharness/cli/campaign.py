"""`mpharness campaign` runs the jobs of a plan, and gives one report of them."""

import argparse
import os
import sys
import time
from importlib import import_module
from pathlib import Path

from mpharness.campaign import commands, reports, summary, values
from mpharness.campaign.attempt import files_of
from mpharness.campaign.devices import find_devices
from mpharness.campaign.digest import shown
from mpharness.campaign.job import CampaignPlan, PlannedJob
from mpharness.campaign.outcome import CampaignResult
from mpharness.campaign.plan import matches, read_plan
from mpharness.campaign.runner import Runner, make_folder, outcome_without_running
from mpharness.campaign.schedule import GpuIds, in_starting_order, shard
from mpharness.cli.main import Parser
from mpharness.cli.options import options_of, selection_of
from mpharness.cli.report_options import outputs_of
from mpharness.report.console import Console
from mpharness.report.files import targets
from mpharness.report.inputs import inputs_of
from mpharness.report.overwriting import NamedFile, named_outputs, refuse_overwriting
from mpharness.report.reporter import console_for, warn
from mpharness.report.words import listed, several
from mpharness.spec.errors import UsageError
from mpharness.spec.text import parse_shard
from mpharness.system.launched import in_slurm_shell, launched

_RETRIES_CHECKED = 20
_CHECKING = ("links", "bench", "selftest")
"""The subcommands that keep a journal."""


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("plan", type=Path, metavar="PLAN.toml")
    add("--job", action="append", default=[], metavar="PATTERN", help="run only these jobs; repeatable")
    add("--disable", action="append", default=[], type=Path, metavar="FILE", help="one more disable list")
    add("--shard", type=parse_shard, default=(1, 1), metavar="K/N", help="run the K-th of N parts")
    add(
        "--devices", metavar="LIST", help="the GPUs to use, as in CUDA_VISIBLE_DEVICES (default: all visible)"
    )
    add("--logs", type=Path, default=Path("mpharness-logs"), metavar="DIR", help="default: %(default)s")
    add("-x", action="store_true", dest="stop_at_failure", help="start no more jobs after a failure")
    add("--dry-run", action="store_true", help="check the plan and show its jobs, but run nothing")
    for name in ("JSON", "JUnit", "HTML"):
        add(f"--{name.lower()}", metavar="FILE", help=f"write the merged report as {name}")
    add("--journal", metavar="FILE", help="write the jobs' outcomes as a journal for `mpharness report`")


def execute(args: argparse.Namespace) -> int:
    launch = None if in_slurm_shell() else launched()
    if launch and launch.processes != 1:
        raise UsageError("a campaign starts its own launchers. Run it once, without mpirun or srun")
    plan = read_plan(args.plan, args.disable)
    jobs = _chosen(plan, shard(plan.jobs, *args.shard), args.job)
    devices = find_devices(args.devices)
    arguments: dict[str, argparse.Namespace] = {}
    for job in jobs:
        with values.at(f"{plan.path}: job {job.name!r}"):
            if job.harness and not job.disabled:
                with values.at("mpharness"):
                    arguments[job.name] = _parse_arguments(job)
            if not outcome_without_running(job, devices):
                commands.check_startable(job)
    _protect_files(args, plan, jobs, arguments)
    if args.dry_run:
        _show(jobs, devices)
        return 0
    return _run(args, plan, jobs, devices)


def _chosen(plan: CampaignPlan, jobs: list[PlannedJob], patterns: list[str]) -> list[PlannedJob]:
    for pattern in patterns:
        if not any(matches(job, pattern) for job in plan.jobs):
            raise UsageError(
                f"--job {pattern} matches no job. Choose from: {listed([j.name for j in plan.jobs])}"
            )
    return [job for job in jobs if not patterns or any(matches(job, pattern) for pattern in patterns)]


def _parse_arguments(job: PlannedJob) -> argparse.Namespace:
    """Return the arguments of an mpharness job, parsed and checked as the job itself will."""
    name, words = commands.subcommand(job), commands.harness_words(job, ["--journal", ""])
    if name not in (None, *_CHECKING):
        raise UsageError(
            f"write options, alone or after one of {', '.join(_CHECKING)}, not {name!r}. "
            'For anything else, use command = "mpharness ..."'
        )
    parser = Parser(f"mpharness {name or ''}".strip(), add_help=False, allow_abbrev=False)
    import_module(f"mpharness.cli.{name or 'check'}").configure(parser)
    args = parser.parse_args(words[bool(name) :])
    if args.np != job.processes:
        raise UsageError(f"remove --np, and write processes = {args.np}")
    if args.journal:
        raise UsageError("remove --journal. The campaign keeps each job's journal beside its log")
    selection_of(args)
    return args


def _protect_files(
    args: argparse.Namespace,
    plan: CampaignPlan,
    jobs: list[PlannedJob],
    arguments: dict[str, argparse.Namespace],
) -> None:
    """Refuse a report or a log that would overwrite another, or anything that the plan or a job reads."""
    inputs: list[NamedFile] = [("the plan", plan.path)]
    inputs += [("a disable list", path) for path in plan.disable_lists]
    merged = named_outputs(outputs_of(args))
    all_logs: list[NamedFile] = []
    reports_of_jobs: dict[Path, str] = {}
    for job in jobs:
        role = f"an input of the job {job.name}"
        attempts = range(1, min(job.retries, _RETRIES_CHECKED) + 2)
        logs = [("--logs", path) for number in attempts for path in files_of(job, number, args.logs)]
        all_logs += logs
        if parsed := arguments.get(job.name):
            options = options_of(parsed, selection_of(parsed))
            inputs += [(role, path) for _, path in inputs_of(options, job.directory, os.environ | job.env)]
            for option, path in named_outputs(outputs_of(parsed)):
                reports_of_jobs[job.directory / path] = f"{option} of the job {job.name}"
        elif not job.harness:
            # Any word may name a file. A command may well read what another job writes.
            words = [(role, job.directory / word.rpartition("=")[2]) for word in job.words]
            refuse_overwriting([*merged, *logs], words)
    own = [(option, path) for path, option in reports_of_jobs.items() if not path.is_relative_to("/dev")]
    refuse_overwriting([*merged, *all_logs, *own], inputs)


def _show(jobs: list[PlannedJob], devices: GpuIds) -> None:
    console = Console(sys.stdout)
    for job in in_starting_order(jobs):
        needs = "all GPUs" if job.gpus is None else several(job.gpus, "GPU")
        if job.exclusive:
            needs += ", alone"
        console.print(f"{job.name} ({needs})", f"  {shown(job)}")
        if outcome := outcome_without_running(job, devices):
            console.print(f"  {outcome.status}: {outcome.reason}")
    console.print(f"{several(len(jobs), 'job')}, {several(len(devices), 'GPU')}. Nothing was run.")


def _run(args: argparse.Namespace, plan: CampaignPlan, jobs: list[PlannedJob], devices: GpuIds) -> int:
    began = time.monotonic()
    make_folder(args.logs)
    files = targets(outputs_of(args))
    console = console_for(files)
    progress = summary.StatusPrinter(console, len(jobs))
    runner = Runner(args.logs, progress, html="html" in files, stop_at_failure=args.stop_at_failure)
    runner.clear_logs(jobs)
    again = ["mpharness", "campaign", str(plan.path)]
    again += [word for file in args.disable for word in ("--disable", str(file))]
    if args.devices is not None:
        again += ["--devices", args.devices]
    with runner.catching_signals():
        for target in files.values():
            target.clear()
        console.print(
            f"{plan.path}: {several(len(jobs), 'job')}, {several(len(devices), 'GPU')}, logs in {args.logs}"
        )
        outcomes = runner.run(plan, jobs, devices)
        results = CampaignResult(
            plan=plan,
            outcomes=outcomes,
            devices=devices,
            shard=args.shard,
            seconds=time.monotonic() - began,
            signal=runner.signal,
            command=again,
        )
        lost = reports.write_all(files, results)
        console.print(*summary.summary(results))
    for message in lost:
        warn(message)
    return results.score.exit_code
