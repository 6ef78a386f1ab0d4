"""A pytest run under mpirun or torchrun, from its start to the one code with which all its processes exit."""

import os
import sys
from collections.abc import Generator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import pytest

from mpharness.cli.usage_error import refuse
from mpharness.pytest_plugin.crash_report import SINK, ReportPaths
from mpharness.pytest_plugin.outcomes import first_nonempty
from mpharness.pytest_plugin.recording import RecordSender, junit_path, report_paths
from mpharness.pytest_plugin.run_errors import RunErrors
from mpharness.pytest_plugin.state import RENDEZVOUS, SESSION, options_of, register, setting
from mpharness.pytest_plugin.subprocess_run import ChildRun
from mpharness.spec.errors import UsageError
from mpharness.spec.options import Options
from mpharness.spec.text import parse_duration
from mpharness.system.launched import launched
from mpharness.system.streams import flush_output
from mpharness.watchdog.attached import watched

_FILE_OPTIONS = ("xmlpath", "htmlpath", "report_log", "json_report", "pastebin", "cacheclear")
"""Options of pytest and of common plug-ins with which processes would overwrite each other's files."""


def run_in_step(config: pytest.Config) -> Generator[None, Any, Any]:
    """Wrap `pytest_cmdline_main`, so that the launcher's processes run their tests in step."""
    launch = launched()
    if not config.getoption("mpharness") and (launch is None or launch.processes == 1):
        return (yield)
    with ExitStack() as stack:
        try:
            plugin = register(config, MpiSession(config, launch.process if launch else 0, stack))
        except UsageError as error:
            raise _refusal(error) from None
        try:
            code = yield
        except pytest.UsageError as error:
            if RENDEZVOUS not in config.stash:
                raise
            return plugin.finish(pytest.ExitCode.USAGE_ERROR, "\n".join(map(str, error.args)))
        return plugin.finish(code)


def _refusal(error: UsageError) -> pytest.UsageError:
    """Print an error once for all processes. Return pytest's with no message, which each would print."""
    refuse(error)
    return pytest.UsageError()


class MpiSession:
    """A plug-in that joins the processes under a watchdog. Only process 0 prints and writes files."""

    def __init__(self, config: pytest.Config, process: int, stack: ExitStack) -> None:
        self._config, self._process, self._stack = config, process, stack
        folder = config.getoption("mpharness_child")
        self._child = ChildRun(config, Path(folder), process) if folder else None
        self._writes_files = process == 0 and not self._child
        self._sender = RecordSender()
        self._keep_files_apart()
        _keep_pytest_mpi_from_mpi(config)
        self._options, self._grace = options_of(config), setting(config, "grace", parse_duration)
        if self._child:
            register(config, self._child)
        if getattr(config.option, "numprocesses", None):
            raise UsageError("pytest-xdist's workers cannot be the ranks of a job. Leave out -n")
        if config.option.usepdb or config.option.trace:
            raise UsageError(
                "a debugger would stop one rank while the others wait. Leave out --pdb and --trace"
            )

    def _keep_files_apart(self) -> None:
        """Change the options so that no two processes write one file, and no two runs."""
        config, option = self._config, self._config.option
        if self._writes_files:
            junit = junit_path(config)
            if junit and junit.is_file() and not junit.is_symlink():
                from mpharness.report.inputs import inputs_of
                from mpharness.report.overwriting import refuse_overwriting

                named = Options(
                    backend=setting(config, "backend", str), library=setting(config, "library", str)
                )
                refuse_overwriting([("--junitxml", junit)], inputs_of(named))
                junit.unlink()  # An earlier run's must not pass for this one's.
        else:
            vars(option).update((name, None) for name in _FILE_OPTIONS if hasattr(option, name))
            log = hasattr(option, "log_file") and (option.log_file or config.getini("log_file"))
            if log:
                option.log_file = os.devnull if self._child else f"{log}.{self._process}"
        if option.basetemp:  # Each process empties its own.
            os.makedirs(option.basetemp, exist_ok=True)
            option.basetemp = os.path.join(option.basetemp, f"rank{self._process}")

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self) -> None:
        config = self._config
        if self._process and config.pluginmanager.has_plugin("terminalreporter"):
            config.get_terminal_writer()._file = self._stack.enter_context(open(os.devnull, "w"))  # noqa: SIM115
        if not self._writes_files and hasattr(config, "cache"):
            _keep_in_memory(config.cache)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        """Start the watchdog only now, since pytest's own handlers of fatal signals would displace its."""
        from mpharness.api.members import Members
        from mpharness.api.session import Session
        from mpharness.api.watching import ambient, world_of
        from mpharness.pytest_plugin.lockstep import Lockstep
        from mpharness.pytest_plugin.rendezvous import Rendezvous
        from mpharness.pytest_plugin.torch_groups import TorchStarter

        config, options, enter = self._config, self._options, self._stack.enter_context
        progress = enter(watched(options.timeout, SINK, self._report_paths()))
        if self._process == 0:
            self._sender.connect(progress)
        self._stack.push(self._record_exception)
        try:
            world = enter(world_of(Members()))
        except UsageError as error:
            raise _refusal(error) from error
        progress.join(world, options.ranks_per_process)
        rendezvous = config.stash[RENDEZVOUS] = Rendezvous(progress, world, options.timeout)
        sessions_world = enter(world_of(Members()))
        self._torch = TorchStarter(sessions_world, progress, options)
        config.stash[SESSION] = Session(sessions_world, rendezvous, options, None, start_torch=self._torch)
        enter(ambient(rendezvous, world, self._torch))
        lockstep = Lockstep(rendezvous, self._grace)
        register(config, RunErrors(lockstep.agree_on_final_teardown))
        register(config, lockstep)
        if self._process == 0:
            register(config, self._sender)

    def pytest_report_header(self) -> str:
        world = self._config.stash[RENDEZVOUS].world
        return f"mpharness: {world.processes} processes, backend {self._options.backend}"

    def _report_paths(self) -> ReportPaths:
        if self._child:
            return ReportPaths(for_parent=str(self._child.files.ending))
        return report_paths(self._config) if self._writes_files else ReportPaths()

    def _record_exception(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        """Tell the watchdog of an exception that leaves pytest, whose reports cannot show it."""
        if error:
            cause = error if error.args else error.__cause__ or error
            self._sender.record_run_error(f"{type(cause).__name__}: {cause}")

    def finish(self, code: int, usage_error: str = "") -> int:
        """Return the exit code of all processes, once process 0 has written everything.

        Nobody may leave sooner, since Open MPI kills a job at its first failure.
        """
        if RENDEZVOUS not in self._config.stash:
            return code
        from mpharness.pytest_plugin.rendezvous import RunStage

        rendezvous = self._config.stash[RENDEZVOUS]
        rendezvous.meet(RunStage.EXITING, "pytest")
        self._torch.close()
        usage_error = rendezvous.world.combine(usage_error, first_nonempty)
        if usage_error and self._process == 0:
            print(f"ERROR: {usage_error}", file=sys.stderr)
            self._sender.record_run_error(usage_error)
        flush_output()
        code = rendezvous.world.combine(int(code), first_nonempty)
        self._sender.finish(code)
        return code


def _keep_pytest_mpi_from_mpi(config: pytest.Config) -> None:
    """Under torchrun, pytest-mpi's options would start MPI by itself in each process, or fail to load it."""
    launch = launched()
    if launch and not launch.mpi:
        for name in ("with_mpi", "only_mpi"):
            if getattr(config.option, name, False):
                setattr(config.option, name, False)


def _keep_in_memory(cache: pytest.Cache) -> None:
    """Make pytest's cache keep what is set in memory, and still read the rest from disk."""
    own: dict[str, object] = {}
    stored = cache.get
    vars(cache).update(
        set=lambda key, value: own.update({key: value}),
        get=lambda key, default: own[key] if key in own else stored(key, default),
    )
