"""The results that one suite has left in a folder, and the removal of old ones."""

import contextlib
import os
import re
from collections.abc import Iterator
from pathlib import Path

from bench.errors import UserError
from bench.store import ownership, standing
from bench.store.files import slug
from bench.store.folder import LOCK, MANIFEST, Folder


def results_of(suite: Path, root: Path) -> list[Folder]:
    """The suite's results in `root`, newest first.

    Anything doubtful is left out: links, renamed folders, and folders whose manifest cannot be read.
    """
    given_name = re.compile(rf"{ownership.DATED}{re.escape(slug(suite.stem))}(-\d+)?")
    found = []
    for path in root.iterdir():
        if given_name.fullmatch(path.name) and not path.is_symlink():
            folder = Folder(path)
            with contextlib.suppress(UserError, PermissionError):
                source = folder.manifest.suite_path
                if source and os.path.realpath(source) == os.path.realpath(suite):
                    found.append(folder)
    return sorted(found, key=lambda folder: (folder.manifest.created, folder.path.name), reverse=True)


def prune(suite: Path, root: Path, keep: int, current: Path) -> Iterator[Path]:
    """Remove what is older than the suite's newest `keep` finished results, but for the last good and the pinned.

    Yields each result removed. Its folder stays if the user has put files in it.
    """
    finished, results = 0, results_of(suite, root)
    spared = standing.last_good(results), standing.pinned(results)
    for folder in results:
        if finished < keep:
            finished += not folder.read().missing
        elif folder not in spared and not folder.path.samefile(current):
            try:
                with folder.locked():
                    _empty(folder.path)
            except UserError:  # It is being resumed.
                continue
            # The folder goes after its lock is released, because NFS cannot remove a folder while a file in it is open.
            for name in (MANIFEST, LOCK):
                (folder.path / name).unlink(missing_ok=True)
            _remove_if_empty(folder.path)
            yield folder.path


def _empty(path: Path) -> None:
    """Remove a result's files. Its manifest stays, so the next pruning can finish a removal that is cut short."""
    for folder in ownership.exports_of(path):
        ownership.remove_export(folder)
    for file in set(ownership.files_of(path)) - {path / MANIFEST}:
        file.unlink()
    for inner in path.iterdir():
        _remove_if_empty(inner)


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()
