"""What some tests need that a machine may lack. Such a test is skipped, but in CI it fails."""

import os
import shutil
import subprocess
from functools import cache
from importlib.util import find_spec

import pytest

from tests.support.helpers import BARE_PYTHON, OLD_BUILD, TORCH_PYTHON


def chromium_path():
    return shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


def _succeeds(line):
    return subprocess.run(line, shell=True, capture_output=True, check=False).returncode == 0


_NEEDS = {
    "Chromium": (chromium_path, "apt-get install chromium"),
    "git": (lambda: shutil.which("git"), "apt-get install git"),
    "Horovod": (lambda: find_spec("horovod"), "make setup-horovod, which takes g++"),
    "namespaces": (
        lambda: _succeeds("unshare -rnm sh -c 'ip link set lo up && mount -t tmpfs none /tmp'"),
        "apt-get install iproute2, and allow user namespaces",
    ),
    "root": (lambda: _succeeds("unshare -m true"), "run as root, with the right to mount"),
    "Slurm": (lambda: shutil.which("slurmctld"), "apt-get install slurmctld slurmd slurm-client"),
    "strace": (lambda: _succeeds("strace -o /dev/null true"), "apt-get install strace, and allow ptrace"),
    "Python 3.8": ((BARE_PYTHON.parents[1] / ".installed").exists, "make setup-bare, with python3.8 on PATH"),
    "MXNet 1.6": (OLD_BUILD.exists, "make setup-others"),
    "PyTorch": (TORCH_PYTHON.exists, "make setup-others"),
}


@cache
def has(name):
    return bool(_NEEDS[name][0]())


def need(*names):
    for name in names:
        if not has(name):
            (pytest.fail if "CI" in os.environ else pytest.skip)(f"needs {name}: {_NEEDS[name][1]}")
