import contextlib
import csv
import os
import random
import subprocess
import sys
import time
import uuid
from pathlib import Path

import psutil

from bench.execution import manifest_of
from bench.match.conduct import conduct
from bench.report.derived import rebuild
from bench.store.folder import Folder
from bench.store.records import MatchRecord, RunRecord, Slot, Turn
from bench.suite.load import load_suite

ROOT = Path(__file__).parents[2]
COMMAND = str(Path(sys.executable).with_name("matchbench"))
BARE_PYTHON = ROOT / ".venv" / "bare" / "bin" / "python"
OLD_BUILD = ROOT / ".venv" / "old-mxnet" / "bin" / "python"
TORCH_PYTHON = Path(os.environ.get("TORCH_PYTHON") or ROOT / ".venv" / "torch" / "bin" / "python")
MODES = ["imperative", "hybridized", "static", "symbolic"]


def matchbench(*arguments, **options):
    return subprocess.run([COMMAND, *map(str, arguments)], capture_output=True, text=True, check=False, **options)


def rows(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def runs(record):
    return {run.variant: run for run in record.runs}


def statuses(record):
    return {run.variant: run.status for run in record.runs}


def causes(record):
    return {(finding.variant, finding.cause) for finding in record.findings}


def wait_until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited too long"
        time.sleep(0.05)
    return found


class Marked:
    """An environment by which everything that a command starts can be found, whoever adopts it."""

    def __init__(self):
        self.mark = uuid.uuid4().hex
        # Ray's workers otherwise write their titles over their environment.
        self.env = os.environ | {"MATCHBENCH_TEST_MARK": self.mark, "SPT_NOENV": "1"}

    def processes(self):
        found = []
        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if process.environ().get("MATCHBENCH_TEST_MARK") == self.mark:
                    found.append(process)
        return found


def made_run(variant, seconds=0.01, noise=0.0, turns=24, rng=random, **fields):
    """A stored run, for testing what is derived from records."""
    defaults = {
        "status": "ok",
        "agreement": "identical",
        "batch_size": 32,
        "losses": [1.0] * 18 + [0.5] * 2,
        "turns": [Turn(0, step, 1, seconds * rng.lognormvariate(0, noise)) for step in range(turns)],
    }
    return RunRecord(variant=variant, **defaults | fields)


def made_result(path, make_runs, findings=lambda plan: (), slot=lambda plan: Slot(name="test"), **keys):
    """A stored result. `make_runs(plan)` gives each match's runs."""
    suite = load_suite({"confirm": False} | (keys if "script" in keys else {"model": "mlp", **keys}))
    folder = Folder(path)
    folder.create(manifest_of(suite), "")
    for plan in suite.matches():
        name, seed = plan.key
        found = {"runs": make_runs(plan), "findings": list(findings(plan)), "slots": [slot(plan)]}
        folder.save(MatchRecord(workload=name, seed=seed, health_checked=plan.workload.health or None, **found))
    return path


def played_result(path, host, **keys):
    """A stored result of real matches, with no Ray, health check, profile or rounds alone."""
    suite, folder = load_suite({"confirm": False, "health": False, "profile": False} | keys), Folder(path)
    folder.create(manifest_of(suite), "")
    for plan in suite.matches():
        folder.save(conduct(plan, [host]).record)
    return rebuild(path).path
