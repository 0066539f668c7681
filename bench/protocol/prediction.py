"""What is exchanged only for a workload whose steps are predictions."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from bench.protocol.arrays import Array
from bench.protocol.message import Message
from bench.protocol.operators import Operator

LOADER, LOADER_BEGINNING = "load.py", "# Made by matchbench."
"""The file beside an export that loads it, and how that file begins. It defines `predict(*inputs)`."""
EXPORTED_FILES = (LOADER, "model.onnx", "model-symbol.json", "model-0000.params")
CALIBRATION_ROWS = 256
Measure = Literal["accuracy", "squared error"]


@dataclass(frozen=True)
class Export(Message):
    """A model that has been converted for serving. A run of it has nothing but these files."""

    folder: Path
    """It is on the node that made it."""
    weights_hash: str
    """Of the weights that it was made from."""
    layers: tuple[str, ...] = ()
    """For int8: the layers that were quantized."""


@dataclass(frozen=True)
class Scoring(Message):
    """How a model's first output is held against the labels."""

    measure: Measure
    constant: float
    """The best guess that ignores the input."""
    class_axis: int | None = None
    threshold: float | None = None
    """For an output that has a yes or a no for each label: the value above which it means yes."""


@dataclass(frozen=True)
class RowScores(Message):
    """Each array has a value for each row."""

    own: Array
    of_the_constant: Array
    is_last: bool


@dataclass(frozen=True)
class FaultyOperator(Message):
    operator: Operator
    error: str | None = None
    """It is None if the operator ran, and gave wrong values."""
