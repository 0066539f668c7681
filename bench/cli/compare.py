"""`compare`."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from bench.cli.run import option
from bench.cli.status import Status
from bench.errors import UserError

if TYPE_CHECKING:
    from bench.analysis.comparison import Comparison

Threshold = Annotated[float, typer.Option(metavar="PERCENT", help="A smaller change is no regression.")]
GateThroughput = Annotated[
    bool, typer.Option("--gate-throughput", help="On like hardware, a fall in throughput is a regression too.")
]


def compare(
    old: Annotated[Path, typer.Argument(metavar="OLD", help="The result to compare with.", show_default=False)],
    new: Annotated[Path, typer.Argument(metavar="NEW", help="The result to judge.", show_default=False)],
    out: Annotated[Path | None, option("DIR", "Where to write compare.csv, .html and .md. Default: NEW.")] = None,
    threshold: Threshold = 5,
    gate_throughput: GateThroughput = False,
) -> None:
    """Say what changed between two results, and exit 1 on a regression."""
    from bench.analysis.comparison import Comparison
    from bench.store.folder import Folder

    share = parse_threshold(threshold)
    before, after = Folder(old).read(), Folder(new).read()
    _check_writable(out or new)
    comparison = Comparison(before, after, share, gate_throughput)
    if old.samefile(new):
        comparison.warnings.append("OLD and NEW are the same result.")
    publish(comparison, out or new)
    if not comparison.changes:
        cause = f"nothing in it can be compared with {old}"
        raise UserError(
            new, cause, "They need a finished workload in common, with one definition and a shared variant."
        )
    if comparison.having("regression"):
        raise typer.Exit(Status.GATE_FAILED)


def parse_threshold(percent: float) -> float:
    if not 0 <= percent < 100:
        raise UserError("--threshold", f"expected a percentage of at least 0 and under 100, not {percent:g}")
    return percent / 100


def publish(comparison: "Comparison", out: Path) -> None:
    from bench.report import comparison_files, comparison_terminal

    comparison_files.write(comparison, out)
    comparison_terminal.show(comparison, out / "compare.html")


def _check_writable(out: Path) -> None:
    existing = next(folder for folder in (out, *out.absolute().parents) if os.path.exists(folder))
    if not existing.is_dir():
        raise UserError("--out", f"{existing} is a file, not a folder")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise UserError("--out", f"cannot write in {existing}", "Choose another folder.")
