"""What a large model costs in memory, and how busy the scheduler keeps a large cluster."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from bench.cluster import environment
from jobs.selfcheck import runners
from jobs.selfcheck.figure import Figure

_SLOTS, _MATCHES_A_SLOT = 64, 3


def memory(scratch: Path) -> Iterator[Figure]:
    script = str(Path(__file__).with_name("scripts") / "big.py")
    flags = ["--seeds", "1", "--steps", "16", "--no-profile", "--variants", "as-written,hybridized"]
    where = ["--device", "cpu", "--address", "local", "--out", str(scratch / "result")]
    alone = peak_megabytes([sys.executable, script])
    ours = peak_megabytes([*runners.COMMAND, "run", "--script", script, *flags, *where])
    yield Figure("A script with 100M parameters", alone, "{:,.0f} MB")
    yield Figure("Two variants of it, with all checks", ours, "{:,.0f} MB")
    yield Figure("Memory against the script's", ours / alone, "{:.1f}x", at_most=5)


def peak_megabytes(command: list[str]) -> float:
    """The proportional set size of the command and all that it starts, so that a shared page counts once."""
    peak = 0
    with psutil.Popen(command, env=runners.plain_env(), stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            total = 0
            with contextlib.suppress(psutil.Error):
                for each in (process, *process.children(recursive=True)):
                    with contextlib.suppress(psutil.Error):
                        total += each.memory_full_info().pss
            peak = max(peak, total)
            time.sleep(0.1)
    assert process.returncode == 0, command
    return peak / 2**20


def busy_slots(scratch: Path) -> Iterator[Figure]:
    module = [sys.executable, "-m", "jobs.selfcheck.sleeping_slots", str(_SLOTS), str(_MATCHES_A_SLOT), str(scratch)]
    env = environment.for_embedded(scratch) | {"PYTHONPATH": os.getcwd()}
    busy, opening = map(float, runners.output(module, env).split()[-2:])
    yield Figure(f"Opening {_SLOTS} slots", opening, "{:.0f} s")
    yield Figure(
        "The share of time that an open slot is busy, on scripted matches of 30 s", busy, "{:.1%}", at_least=0.95
    )
