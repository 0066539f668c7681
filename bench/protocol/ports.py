"""What a port is compared with, and what that comparison finds."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from bench.protocol.arrays import Arrays
from bench.protocol.message import Message
from bench.protocol.recorded_step import RecordedCall, RecordedStep
from bench.protocol.workload import Choice


@dataclass(frozen=True)
class Demonstration(Message):
    """What the original does with one batch, layer by layer, with its dropout switched off."""

    step: int
    rows: int
    """How many of the batch's rows were used. A large model's values would not fit in memory with all of them."""
    weights: Arrays
    training: RecordedStep
    prediction: RecordedStep
    is_full: bool
    """A brief one has only what it takes to tell whether a port agrees. A full one can show where it does not."""


@dataclass(frozen=True)
class ShownUpdate(Message):
    """One of the original's first updates."""

    gradients: Arrays
    updated: Arrays


@dataclass(frozen=True)
class LayerDifference(Message):
    phase: str
    """`forward`, `predict`, `loss` or `backward`; or `state`, if only the running statistics are affected."""
    own: RecordedCall | None
    theirs: RecordedCall | None
    """The port's call and the original's. One is None if that side has nothing in the place of the other."""
    gap: float | None = None
    """How far off the values are, as a share of their size. It is infinite for another shape."""
    settings: dict[str, tuple[Any, Any]] = field(default_factory=dict)
    """The port's value and the original's, for each setting that differs."""
    seen_at: int | None = None
    """For values in training: the index of the port's call at which they were seen to differ."""
    parameter: str | None = None
    """The port's parameter whose gradient differs."""


@dataclass(frozen=True)
class LayerComparison(Message):
    agrees: bool
    """Whether the outputs, the loss, the gradients and the predictions agree. Settings may differ all the same."""
    differences: list[LayerDifference] = field(default_factory=list)
    largest_gap: float = 0.0
    """The largest gap that was taken for rounding, among the layers' values."""


@dataclass(frozen=True)
class OptimizerState(Message):
    """What a Trainer has saved."""

    optimizer: Choice
    """With the rate of its next update."""
    updates: int
    moments: list[Arrays]
    """By parameter, as MXNet keeps them: the momentum, or Adam's mean and then its variance."""
