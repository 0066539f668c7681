"""The `matchbench` command, and its one exit point.

Commands import what they need only when they run, so that `--help` and bad arguments are answered at once.
"""

import io
import signal
import sys
from typing import Annotated, NoReturn

import typer

from bench.cli import compare, doctor, history, logs, porting, results, run, scheduled, submit
from bench.cli.masked_output import mask_standard_error
from bench.cli.status import Status
from bench.errors import Unfinished, UserError
from bench.text import say

app = typer.Typer(
    help="Matched benchmarks of MXNet and PyTorch: which variant is fastest, whether all agree, and why one fails.",
    epilog="Exit status: 0 finished, 1 a gate failed, 2 bad input, 3 could not finish, 130 interrupted.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command(cls=run.RunCommand)(run.run)
app.command("check", cls=run.RunCommand, help=run.CHECK_HELP)(run.run)
for command in (
    porting.convert,
    porting.record,
    run.resume,
    results.report,
    compare.compare,
    history.history,
    logs.logs,
    submit.submit,
    submit.fetch,
    scheduled.scheduled,
    doctor.doctor,
):
    app.command()(command)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"matchbench {version('matchbench')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


def _exit(status: Status, message: object) -> NoReturn:
    say(message)
    sys.exit(status)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    mask_standard_error()
    # A scheduler's SIGTERM and a lost terminal end the work as Ctrl-C does, unless nohup has said otherwise.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, signal.default_int_handler)
    try:
        app(prog_name="matchbench")
    except UserError as error:
        _exit(Status.BAD_INPUT, f"Error: {error}")
    except Unfinished as error:
        _exit(Status.UNFINISHED, f"Could not finish: {error}")
    except OSError as error:
        file = f": {error.filename}" if error.filename else ""
        _exit(Status.UNFINISHED, f"Could not finish: {error.strerror or error}{file}.")
    except KeyboardInterrupt:
        sys.exit(Status.INTERRUPTED)
    except Exception:
        # Python's own status for this is 1, which would read as a failed gate.
        sys.excepthook(*sys.exc_info())
        _exit(Status.UNFINISHED, "Could not finish: this is a fault in matchbench.")
