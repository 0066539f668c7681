"""`logs`."""

import contextlib
import itertools
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from bench.cli.run import option
from bench.errors import UserError


def logs(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Training logs, plain or gzipped.", show_default=False)
    ],
    out: Annotated[Path | None, option("DIR", "Where to write. Default: results/<UTC time>-logs.")] = None,
) -> None:
    """Read existing training logs: speed, final loss, and where a run went wrong."""
    from bench.logs.scan import read_log
    from bench.report import logs_page

    if out:
        if blocker := next((path for path in (out, *out.parents) if path.exists() and not path.is_dir()), None):
            raise UserError("--out", f"{blocker} is a file, not a folder")
        if foreign := logs_page.foreign_files(out):
            raise UserError("--out", f"{foreign[0]} was not written by matchbench logs", "Choose another folder.")
    readings = [read_log(file) for file in dict.fromkeys(files)]
    folder = out or _new_folder(Path("results"))
    logs_page.write(readings, folder)
    logs_page.show(readings, folder)


def _new_folder(root: Path) -> Path:
    """It is no result, so `root/latest` stays as it is."""
    stem = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-logs"
    numbers = itertools.count(2)
    path = root / stem
    try:
        root.mkdir(exist_ok=True)
        while True:
            with contextlib.suppress(FileExistsError):
                path.mkdir()
                return path
            path = root / f"{stem}-{next(numbers)}"
    except OSError as error:
        raise UserError(root, f"cannot make a folder: {error.strerror}", "Choose one with --out.") from None
