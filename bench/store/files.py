"""Writing that a crash or a full disk cannot leave half done."""

import os
import re
from pathlib import Path

from bench.errors import Unfinished


def write_atomically(path: Path, content: str | bytes) -> None:
    partial = path.with_name(f".{path.name}.{os.getpid()}.part")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            file.write(content.encode(errors="backslashreplace") if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise Unfinished(f"Cannot write {path}: {error.strerror}.") from None
    finally:
        if os.path.lexists(partial):
            partial.unlink()


def slug(name: str) -> str:
    """Safe as part of a file name."""
    return re.sub(r"[^A-Za-z0-9._=-]+", "-", name).strip("-.")[:60] or "unnamed"
