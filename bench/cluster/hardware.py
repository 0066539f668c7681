"""A node's processors and GPUs."""

import contextlib
import csv
import itertools
import os
import platform
import re
import socket
import subprocess
from pathlib import Path


def physical_cores() -> list[int]:
    """One logical processor of each core that this process may use: two threads of a core disturb each other."""
    cores: dict[str, int] = {}
    for cpu in sorted(os.sched_getaffinity(0)):
        try:
            siblings = Path(f"/sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list").read_text()
        except OSError:
            siblings = str(cpu)
        cores.setdefault(siblings, cpu)
    return list(cores.values())


def usable_cores() -> int:
    """No more than a container's quota allows."""
    count = len(physical_cores())
    with contextlib.suppress(OSError, ValueError):
        quota, period = Path("/sys/fs/cgroup/cpu.max").read_text().split()
        count = min(count, max(1, int(quota) // int(period)))
    return count


class Cores:
    """A claim on cores. Ray counts them but does not say which, so slots settle that among themselves.

    A claim is a bound abstract socket: it has no file, is seen by all users, and ends with its process.
    """

    def __init__(self, count: int) -> None:
        self.numbers: list[int] = []
        self.shared = False
        self._claims: list[socket.socket] = []
        available = physical_cores()
        if count > len(available):
            available = sorted(os.sched_getaffinity(0))
        for level in itertools.count():
            for core in available:
                if core not in self.numbers and self._claim(core, level):
                    self.numbers.append(core)
                    self.shared = self.shared or level > 0
                if len(self.numbers) == min(count, len(available)):
                    return

    def _claim(self, core: int, level: int) -> bool:
        claim = socket.socket(socket.AF_UNIX)
        try:
            claim.bind(f"\0matchbench-core-{core}-{level}")
        except OSError:
            claim.close()
            return False
        self._claims.append(claim)
        return True

    def release(self) -> None:
        for claim in self._claims:
            claim.close()


def pin(cores: list[int]) -> None:
    """Every thread of this process, and so all that it starts."""
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread), cores)


def processor_name() -> str:
    with contextlib.suppress(OSError):
        info = Path("/proc/cpuinfo").read_text()
        if name := re.search(r"^model name\s*: (.*)", info, re.MULTILINE):
            # Virtual machines often report only the brand, which would pool unlike generations.
            codes = re.search(r"^cpu family\s*: (\d+)\nmodel\s*: (\d+)", info, re.MULTILINE)
            vague = codes and not re.search(r"\d{3}", name[1])
            return " ".join(name[1].split()) + (f" (family {codes[1]}, model {codes[2]})" if codes and vague else "")
        if part := re.search(r"^CPU part\s*: (.*)", info, re.MULTILINE):
            return f"{platform.machine()} part {part[1]}"
    return platform.machine()


def _ask_driver(gpu: str, query: str) -> list[list[str]]:
    try:
        command = ["nvidia-smi", f"--id={gpu}", query, "--format=csv,noheader,nounits"]
        answer = subprocess.run(command, capture_output=True, text=True, timeout=30, check=True).stdout
    except (OSError, subprocess.SubprocessError):
        return []
    return list(csv.reader(answer.splitlines(), skipinitialspace=True))


def gpu_name_and_driver(gpu: str) -> tuple[str, str | None]:
    rows = [row for row in _ask_driver(gpu, "--query-gpu=name,driver_version") if len(row) == 2]
    return (rows[0][0], rows[0][1]) if rows else ("unknown GPU", None)


def gpu_processes(gpu: str) -> list[str]:
    rows = _ask_driver(gpu, "--query-compute-apps=pid,process_name,used_memory")
    return [f"{row[1]} (pid {row[0]}, {row[2]} MB)" for row in rows if len(row) == 3]
