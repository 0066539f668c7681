"""The two ways to run a workload: through the `matchbench` command, and through the plain script."""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import tomli_w

import bench
from bench import system
from bench.data import decode
from bench.match.processes.host import STEADY_ALLOCATOR
from bench.suite.load import DEFAULT_SUITE
from bench.suite.workload import Workload
from bench.worker.batches import shapes
from bench.worker.batches.order import Batches

COMMAND = [sys.executable, "-m", "bench"]


def matchbench(
    keys: Mapping[str, Any], scratch: Path, after_a_round: Callable[[bench.Result], None] | None = None
) -> tuple[bench.Result, float]:
    """The result, and the seconds that the whole command took.

    The command is held still while `after_a_round` is given the result so far. That is how a bare figure is taken at
    the same time as matchbench's, on a machine whose speed moves by 20% from one minute to the next.
    """
    folder = Path(tempfile.mkdtemp(dir=scratch))
    (folder / "selfcheck.toml").write_text(tomli_w.dumps({"device": "cpu", **keys}))
    started, rounds = time.monotonic(), 0
    command = [*COMMAND, "run", folder / "selfcheck.toml", "--out", folder / "result", "--address", "local"]
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(output, command)
        while after_a_round and wait([running], timeout=0.05).not_done:
            if (saved := len(list(folder.glob("result/matches/*-alone*.json")))) > rounds:
                with _children_stopped():
                    after_a_round(bench.load(folder / "result"))
                rounds = saved
        running.result()
    seconds = time.monotonic() - started
    result = bench.load(folder / "result")
    # The default suite holds a model that AMP cannot run.
    if failed := result.runs.error[~result.runs.emulated].dropna().tolist():
        sys.exit(f"A run failed, so nothing can be measured: {failed[0]}")
    return result, seconds


@contextlib.contextmanager
def _children_stopped() -> Iterator[None]:
    stopped = []
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if child.status() != psutil.STATUS_STOPPED:
                child.suspend()
                stopped.append(child)
    try:
        yield
    finally:
        for child in reversed(stopped):
            with contextlib.suppress(psutil.Error):
                child.resume()


def default_suite(**changes: Any) -> dict[str, Any]:
    return tomllib.loads(DEFAULT_SUITE.read_text()) | changes


def output(command: list[Any], env: Mapping[str, str] | None = None) -> str:
    done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(f"{command[1:3]} exited with status {done.returncode}:\n{done.stderr[-2000:]}")
    return done.stdout


def plain_env() -> dict[str, str]:
    return os.environ | system.library_path()


def slot_env() -> dict[str, str]:
    """For a bare loop that is to have the threads and allocator of a match's runs."""
    return plain_env() | STEADY_ALLOCATOR | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def plain_command(workload: Workload, mode: str, seed: int, scratch: Path, **more: Any) -> list[str]:
    """The command that runs the plain script.

    The script is given data that is already decoded and resized, which favours it in a comparison of wall time.
    """
    assert workload.batch_size is not None
    data = scratch / f"{workload.name}.npz"
    if not data.exists():
        dataset, spec = decode.decode(workload, scratch / "decoded"), workload.spec()
        whole = Batches(dataset, spec, 0, len(dataset.train), shapes.image_size(spec, dataset))[0]
        np.savez(data, images=np.asarray(whole.inputs[0]), labels=np.asarray(whole.labels[0]))
    settings = {
        "model": {"name": workload.model.name, **workload.model.options},
        "optimizer": {"name": workload.optimizer.name, **workload.optimizer.options},
        "cosine": workload.schedule is not None,
        **{"data": str(data), "steps": workload.steps, "batch_size": workload.batch_size},
        **{"mode": mode, "seed": seed, "on_request": False, "mark": None, **more},
    }
    return [sys.executable, str(Path(__file__).with_name("plain_script.py")), json.dumps(settings)]
