"""Runs an export through the very file that is handed over with it, so that what is timed is what the user gets."""

from __future__ import annotations

import runpy
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from time import perf_counter
from typing import Any, NoReturn

import numpy as np

from bench.protocol.arrays import Array
from bench.protocol.evidence import Conditions, Started
from bench.protocol.node import Breadcrumb, NodePaths
from bench.protocol.prediction import LOADER
from bench.protocol.requests import PredictionRoute
from bench.protocol.rows import BatchRows
from bench.protocol.spec import RunSpec
from bench.worker.batches.order import Batches
from bench.worker.core import stored_data
from bench.worker.core.prediction.predictor import Predictor

# It predicts each file of inputs in turn, and saves the outputs of the last in that file's place.
_FRESH_PROCESS = """
import runpy, sys, numpy
predict = runpy.run_path(sys.argv[1])["predict"]
for file in sys.argv[2:]:
    outputs = predict(*numpy.load(file).values())
numpy.savez(file, *outputs)
"""


class Exported(Predictor):
    def __init__(self, spec: RunSpec, breadcrumb: Breadcrumb, batches: Batches, paths: NodePaths) -> None:
        super().__init__(spec, breadcrumb, batches)
        assert spec.export
        self._loader, self._scratch = str(spec.export.folder / LOADER), paths.caches
        self._predict: Any = runpy.run_path(self._loader)["predict"]

    def call(self, inputs: Sequence[BatchRows]) -> list[Array]:
        outputs: list[Array] = self._predict(*inputs)
        return outputs

    def call_by(self, route: PredictionRoute, inputs: Sequence[BatchRows]) -> list[Array] | None:
        """The fresh process first takes a batch of the usual size, since a runtime may keep the shapes that it saw."""
        if route != "fresh_process":
            return None
        with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
            files = [Path(folder, name) for name in ("usual.npz", "asked.npz")]
            for file, arrays in zip(files, (self.batches[0].inputs, inputs)):
                np.savez(file, *map(np.asarray, arrays))
            command = [sys.executable, "-c", _FRESH_PROCESS, self._loader, *map(str, files)]
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
            if done.returncode:
                print(done.stderr)
                raise RuntimeError(done.stderr.strip().rpartition("\n")[2] or f"it ended with status {done.returncode}")
            return list(np.load(files[-1]).values())

    def conditions(self) -> Conditions:
        return Conditions("cpu")


def start(spec: RunSpec, paths: NodePaths, breadcrumb: Breadcrumb) -> tuple[Exported, Started]:
    def call_data(seed: int) -> NoReturn:
        raise AssertionError("the data was stored when the match was prepared")

    assert spec.export
    dataset = stored_data.obtain(spec.workload, spec.seed, paths, call_data)
    dataset = stored_data.with_labels_for_the_loss(dataset, spec.workload, lambda: False)
    batches = Batches(dataset, spec.workload, spec.seed, spec.batch_size, spec.model_info.data.image_size)
    started = perf_counter()
    runner = Exported(spec, breadcrumb, batches, paths)
    return runner, Started(spec.export.weights_hash, perf_counter() - started)
