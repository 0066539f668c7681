"""Tells the files that matchbench wrote from a user's own, so that no command replaces or removes the latter."""

import contextlib
import os
import re
from collections.abc import Iterable
from pathlib import Path

from bench.errors import UserError
from bench.protocol.prediction import EXPORTED_FILES, LOADER, LOADER_BEGINNING

COMPARISON = ("compare.csv", "compare.html", "compare.md")
HISTORY = ("history.csv", "index.html")
LOGS = ("logs.csv", "logs.html")
CHECKS, PAIRS = "checks.csv", "pairs.csv"
"""A result of an earlier release has neither, so there a file of such a name may be the user's."""
PATCHES, PATCH_BEGINNING = "patches", "# Made by matchbench."
"""The same holds for that folder, so a patch is known by its first line."""
EXPORTS = "exports"
"""A folder in it is known by its loader's first line."""
AGAINST_THE_PINNED = "against-pinned"
GOOD, REJECTED, PINNED = "good", "rejected", "pinned"
RESULT = (
    *("manifest.json", "suite.toml", "inputs.json", "report.html", "summary.md"),
    *("summary.csv", CHECKS, PAIRS, "runs.csv", "findings.csv", "profile.csv"),
    *("matches/*.json", "timings/*.json", "logs/*.log", "reproducers/*.py", f"{PATCHES}/*.diff", "traces/*.json"),
)
"""What a run writes. No result is begun in a folder that has one of these names, so in a result they are all ours."""
DATED = r"\d{8}T\d{6}Z-"
"""How the name of a folder begins if matchbench chose it."""

_PAGE = "<!doctype html>.*?<title>{} \u00b7 matchbench</title>"
# How each file begins. A pattern must go on matching what earlier releases wrote.
_BEGINNINGS = {
    CHECKS: "workload,variant,check,outcome,reason",
    PAIRS: "workload,variant,parameter,source,transform",
    ".diff": re.escape(PATCH_BEGINNING),
    LOADER: re.escape(LOADER_BEGINNING),
    "compare.csv": "workload,variant,measure,outcome,old,new,",
    "compare.html": _PAGE.format("[^<]*: comparison"),
    "compare.md": r"### .*\nFrom [^\n]* to [^\n]*\. A regression is ",
    "history.csv": "result,created,suite,workload,variant,fingerprint,",
    "index.html": _PAGE.format("History"),
    "logs.csv": "file,throughput,final_loss,first_bad_line,recovered,cause",
    "logs.html": _PAGE.format("Training logs"),
}
_BYTES_READ = 1 << 16


def is_ours(path: Path) -> bool:
    """Whether it is a plain file that matchbench wrote. Locks and marks, which have no pattern, are empty."""
    if path.is_symlink() or not path.is_file():
        return False
    try:
        if not (beginning := _BEGINNINGS.get(path.name) or _BEGINNINGS.get(path.suffix)):
            return not path.stat().st_size
        with path.open("rb") as file:
            return bool(re.match(beginning.encode(), file.read(_BYTES_READ), re.DOTALL))
    except OSError:
        return False


def check_replaceable(folder: Path, names: Iterable[str], fix: str = "Move it, or choose another folder.") -> None:
    """Raise UserError if writing these files would replace anything that matchbench did not write."""
    for path in (folder / name for name in names):
        if os.path.lexists(path) and not is_ours(path):
            raise UserError(folder, f"{path.name} was not written by matchbench, and would be overwritten", fix)


def is_our_link(path: Path) -> bool:
    """Whether it is a link to a folder beside it that matchbench named. That folder may be gone."""
    return path.is_symlink() and bool(re.fullmatch(f"{DATED}[^/]+", os.readlink(path)))


def exports_of(result: Path) -> list[Path]:
    """The folders of exported models that matchbench wrote in a result."""
    folders = (loader.parent for loader in result.glob(f"{EXPORTS}/*/{LOADER}") if is_ours(loader))
    return [folder for folder in folders if not (folder.is_symlink() or folder.parent.is_symlink())]


def remove_export(folder: Path) -> None:
    """The loader goes last, since it is what shows the files to be ours. Any file of the user's stays."""
    for name in reversed(EXPORTED_FILES):
        (folder / name).unlink(missing_ok=True)
    for each in (folder, folder.parent):
        with contextlib.suppress(OSError):
            each.rmdir()


def files_of(result: Path) -> list[Path]:
    """The files that matchbench wrote in a result, with what a killed writer left. None of them is behind a link."""
    own = [path for pattern in (*RESULT, ".*.part", "*/.*.part") for path in result.glob(pattern)]
    own = [path for path in own if (path.name not in (CHECKS, PAIRS) and path.suffix != ".diff") or is_ours(path)]
    later = (*COMPARISON, *(f"{AGAINST_THE_PINNED}/{name}" for name in COMPARISON), GOOD, REJECTED, PINNED)
    own += [result / name for name in later if is_ours(result / name)]
    return [path for path in own if path.is_file() and not path.is_symlink() and not path.parent.is_symlink()]
