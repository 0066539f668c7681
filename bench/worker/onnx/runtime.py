"""The one place that imports ONNX Runtime, and the lines by which an export is loaded into it."""

from __future__ import annotations

import importlib
import importlib.util
import os
from collections.abc import Sequence
from typing import Any

from bench.protocol.arrays import Array, Arrays
from bench.worker.core.prediction import loaders

FILE = "model.onnx"
HOW_TO_GET = 'matchbench\'s extra `onnx` is not installed; get it with `make setup-onnx`, or `pip install ".[onnx]"`'
_IMPORTS = """
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Without this, ONNX Runtime sends reports to its makers.
import numpy
import onnxruntime
"""
_LOADING = f"""
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", "").split(",")[0] or 0)  # 0 means every core.
session = onnxruntime.InferenceSession(os.path.join(FOLDER, "{FILE}"), options, ["CPUExecutionProvider"])
"""


def package(part: str = "") -> Any:
    """The package, or a module of it. Its telemetry can be switched off only before it is imported."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    if not importlib.util.find_spec("onnxruntime"):
        raise ImportError(HOW_TO_GET)
    return importlib.import_module(f"onnxruntime.{part}" if part else "onnxruntime")


def session(model: bytes | str, optimized_copy: str | None = None) -> Any:
    """`optimized_copy` is where to save the graph with its constants and batch normalizations folded in."""
    options = package().SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = len(os.sched_getaffinity(0)), 4
    if optimized_copy:
        options.graph_optimization_level = package().GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = optimized_copy
    return package().InferenceSession(model, options, ["CPUExecutionProvider"])


def run(model: bytes, feed: Arrays) -> list[Array]:
    outputs: list[Array] = session(model).run(None, feed)
    return outputs


def loader(fed: dict[str, int], inputs: Sequence[Array], remarks: Sequence[str]) -> str:
    """`fed` has the number of the input that each of the graph's own inputs takes."""
    feed = ", ".join(f"{name!r}: numpy.asarray(inputs[{n}], {str(inputs[n].dtype)!r})" for name, n in fed.items())
    return loaders.text(_IMPORTS, _LOADING, f"return session.run(None, {{{feed}}})", inputs, remarks)
