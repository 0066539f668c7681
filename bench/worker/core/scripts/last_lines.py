"""Adds what a script printed last to its failure."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from bench.protocol.evidence import Failure
from bench.text import without_escapes

_IN_THE_MESSAGE, _IN_THE_DETAIL, _LONGEST_LINE, _BYTES_READ = 4, 30, 200, 8000
_DUMP_OF_STACKS = re.compile(r"^(Fatal Python error|(Current t|T)hread 0x)", re.MULTILINE)


def added(failure: Failure, log: str) -> Failure:
    printed = without_escapes(_DUMP_OF_STACKS.split(log)[0])
    # A progress bar draws itself again after a carriage return, and only its last drawing is left on a screen.
    left = (line.strip().rpartition("\r")[2].strip() for line in printed.split("\n"))
    lines = [line[:_LONGEST_LINE] for line in left if line][-_IN_THE_DETAIL:]
    if lines and lines[-1] not in failure.detail:
        failure = failure.but(detail="\n".join(["The script's last lines:", *lines, "", failure.detail]))
    return failure.but(last_lines=tuple(lines[-_IN_THE_MESSAGE:]))


def own_log(size: int = _BYTES_READ) -> str:
    """The end of what this process has printed."""
    with suppress(OSError), open("/proc/self/fd/1", "rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - size))
        return log.read().decode(errors="replace")
    return ""
