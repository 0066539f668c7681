"""Making folders, and writing that a crash or a full disk cannot leave half done."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from bench.errors import Unfinished, UserError


def check_writable(out: Path) -> None:
    """Raise UserError unless `out` is a writable folder, or can be created as one."""
    existing = next(folder for folder in (out, *out.absolute().parents) if os.path.exists(folder))
    if not existing.is_dir():
        raise UserError("--out", f"{existing} is a file, not a folder")
    if not os.access(existing, os.W_OK | os.X_OK):
        raise UserError("--out", f"cannot write in {existing}", "Choose another folder.")


def dated_folder(root: Path, name: str) -> Path:
    """A new `root/<UTC time>-<name>`."""
    stem = f"{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{slug(name)}"
    try:
        root.mkdir(parents=True, exist_ok=True)
        for number in itertools.count(1):
            path = root / (stem if number == 1 else f"{stem}-{number}")
            with contextlib.suppress(FileExistsError):
                path.mkdir()
                break
    except OSError as error:
        raise UserError(root, f"cannot make a folder in it: {error.strerror}", "Choose one with --out.") from None
    return path


def write_atomically(path: Path, content: str | bytes, private: bool = False) -> None:
    """A private file can be read only by its owner."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, 0o600 if private else 0o666)) as file:
            file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise Unfinished(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        if os.path.lexists(partial):
            partial.unlink()


def check_new(path: Path) -> None:
    """Raise UserError unless `new_file` can write it."""
    if os.path.lexists(path):
        raise UserError(path, "it exists already, and matchbench replaces no file", "Move it, or choose another --out.")
    check_writable(path.parent)


@contextlib.contextmanager
def new_file(path: Path) -> Iterator[BinaryIO]:
    """A file that did not exist. It is removed again unless the block ends well."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("xb")
    except OSError as error:
        raise Unfinished(f"Cannot write {path}: {error.strerror}.") from None
    try:
        with file:
            yield file
            file.flush()
            os.fsync(file.fileno())
    except BaseException:
        path.unlink()
        raise


def slug(name: str) -> str:
    """The name, made safe as part of a file name."""
    return re.sub(r"[^A-Za-z0-9._=-]+", "-", name).strip("-.")[:60] or "unnamed"
