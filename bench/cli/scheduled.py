"""`scheduled`: what cron, Slurm and Kubernetes call."""

import contextlib
import fcntl
import io
import os
import signal
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bench.cli import gate
from bench.cli.gate import FailOn
from bench.cli.run import Address, execute, option
from bench.cli.status import Status
from bench.errors import Unfinished, UserError
from bench.text import printable

if TYPE_CHECKING:
    from bench.analysis.result import Result
    from bench.execution import Execution
    from bench.store.folder import Folder
    from bench.suite.plan import Suite

_ALERT_SECONDS = 300
# Linux refuses to start a command that has a variable of more than 128 KB.
_LONGEST_REASON = 8000


def scheduled(
    suite: Annotated[Path, typer.Argument(metavar="SUITE", help="A TOML file.", show_default=False)],
    root: Annotated[Path, option("DIR", "The folder that holds the results.")],
    address: Address = None,
    fail_on: FailOn = "",
    on_failure: Annotated[str | None, option("CMD", "A shell command to run unless the exit status is 0.")] = None,
    keep: Annotated[int | None, option("N", "Keep only this suite's newest N finished results. Default: all.")] = None,
) -> None:
    """Run a suite unattended: never twice at once, and finishing an interrupted result before starting another."""
    job = _Job(suite.expanduser().absolute(), root.expanduser().absolute(), keep)
    try:
        job.run(address, gate.parse(fail_on))
    except (Exception, KeyboardInterrupt) as stop:
        if on_failure:
            _alert(on_failure, job.details(stop))
        raise


@dataclass
class _Job:
    suite: Path
    root: Path
    keep: int | None
    execution: "Execution | None" = None
    gate_report: str = ""

    def run(self, address: str | None, conditions: list[str]) -> None:
        from bench.suite.load import load_suite

        if self.keep is not None and self.keep < 1:
            raise UserError("--keep", f"expected at least 1, not {self.keep}", "Leave it out to keep every result.")
        plan = load_suite(self.suite)
        with self._alone():
            result = execute(address, lambda execution: self._resume_or_start(execution, plan))
            self._conclude(result, conditions)

    def _conclude(self, result: "Result", conditions: list[str]) -> None:
        """Everything that follows a finished result. The gate is last, since it raises."""
        from bench.store import retention

        if self.keep:
            try:
                for path in retention.prune(self.suite, self.root, self.keep, result.path):
                    _say(f"Removed {path}")
            except OSError as error:
                _say(f"Warning: old results could not all be removed: {error}")
        said = io.StringIO()
        try:
            with contextlib.redirect_stderr(said):
                gate.enforce(result, conditions)
        finally:
            self.gate_report = said.getvalue().strip()
            sys.stderr.write(said.getvalue())

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        """The kernel drops the lock when its holder ends, however it ends, so it is never stale."""
        from bench.store.files import slug

        try:
            self.root.mkdir(parents=True, exist_ok=True)
            lock = (self.root / f".{slug(self.suite.stem)}.lock").open("a")
        except (FileExistsError, NotADirectoryError, PermissionError) as error:
            raise UserError("--root", f"cannot use {self.root} as a folder: {error.strerror}") from None
        with lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Unfinished(f"An earlier job is still running {self.suite.stem} in {self.root}.") from None
            yield

    def _resume_or_start(self, execution: "Execution", plan: "Suite") -> None:
        from bench.store import retention

        self.execution = execution
        results = retention.results_of(self.suite, self.root)
        if results and results[0].read().missing:
            obstacle = _resume(execution, results[0], plan)
            if not obstacle:
                return
            execution.observer.notice(f"Cannot finish {results[0].path}: {obstacle}. Starting a new result.")
        execution.start(plan, None, self.root)

    def details(self, stop: BaseException) -> dict[str, str]:
        match stop:
            case typer.Exit():
                status, reason = stop.exit_code, self.gate_report
            case KeyboardInterrupt():
                status, reason = Status.INTERRUPTED, "Interrupted."
            case UserError():
                status, reason = Status.BAD_INPUT, str(stop)
            case Unfinished():
                status, reason = Status.UNFINISHED, str(stop)
            case _:
                status, reason = Status.UNFINISHED, f"{type(stop).__name__}: {stop}"
        folder = self.execution.folder if self.execution else None
        return {
            "MATCHBENCH_STATUS": str(int(status)),
            "MATCHBENCH_REASON": printable(reason)[:_LONGEST_REASON],
            "MATCHBENCH_SUITE": str(self.suite),
            "MATCHBENCH_RESULT": str(folder.path) if folder else "",
        }


def _resume(execution: "Execution", folder: "Folder", plan: "Suite") -> str | None:
    """Finish the result, or return why it never can be."""
    from bench.execution import manifest_of

    try:
        with folder.locked():
            pass
    except UserError:
        raise Unfinished(f"Another matchbench is still writing {folder.path}.") from None
    # `resume` goes by the result's own copy of the suite, to which `run` may have applied flags.
    if folder.manifest.workloads != manifest_of(plan).workloads:
        return "the suite or its files have changed since it was begun"
    execution.observer.notice(f"Finishing the interrupted result {folder.path}")
    try:
        execution.resume(folder.path)
    except UserError as error:
        if execution.folder:  # The result was accepted, so a new one would meet the same fault.
            raise
        return f"{error.place}: {error.cause}"
    return None


def _alert(command: str, details: dict[str, str]) -> None:
    """Whatever becomes of the command, the job's exit status stands."""
    sys.stdout.flush()
    try:
        process = subprocess.Popen(
            command, shell=True, env=os.environ | details, stdin=subprocess.DEVNULL, start_new_session=True
        )
    except OSError as error:
        _say(f"Warning: the --on-failure command could not be started: {error.strerror}.")
        return
    try:
        if status := process.wait(_ALERT_SECONDS):
            _say(f"Warning: the --on-failure command exited with status {status}.")
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        _say(f"Warning: the --on-failure command was ended after {_ALERT_SECONDS} seconds.")


def _say(text: str) -> None:
    print(printable(text), file=sys.stderr)
