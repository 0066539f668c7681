"""What a worker sees of the loop around a step: its updates, its epochs and its evaluation.

`diagnosis.loop` judges it.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Literal

from bench.protocol.arrays import Array, Arrays
from bench.protocol.message import Message

_MOST_STEPS_WITH_LABELS, _MOST_LABELS_OF_A_STEP = 500, 64

OddityKind = Literal[
    "lost_gradient", "lost_rows", "cleared_gradient", "leftover_gradient", "gradient_scale", "lost_state",
    "restarted_state", "weights_put_back", "never_updated", "left_out",
    "empty_epoch",
    "metric_not_finite", "metric_of_nothing", "metric_stuck", "metric_not_of_classes", "metric_not_reset",
    "metric_mixed", "printed_not_finite", "printed_stuck",
    "validation_trains", "inputs_differ",
    "wrong_labels", "swapped_arguments", "sorted_rows",
    "negative_rate", "zero_rate", "collapsed_rate",
    "graph_grows", "arrays_kept", "never_waits", "repeated_set_up",
]  # fmt: skip


@dataclass(frozen=True)
class Mend(Message):
    """A change to the loop that is made from outside, to see whether it helps."""

    kind: Literal[
        "add_up", "clear", "rescale", "keep_state", "keep_rate", "shuffle", "map_inputs", "train_output_layer"
    ]
    factor: float = 1.0
    """For `rescale`: what to multiply the gradients by."""
    scale: Array | None = None
    offset: Array | None = None
    """For `map_inputs`: what to multiply the validation's inputs by, and what to add then."""


@dataclass(frozen=True)
class Oddity(Message):
    """Something that breaks a rule of training. It may still be meant."""

    kind: OddityKind
    source: str | None = None
    step: int | None = None
    facts: dict[str, float | str] = field(default_factory=dict)
    """What its wording needs."""
    mend: Mend | None = None


@dataclass(frozen=True)
class OwnPrediction(Message):
    """A call that a script made of a network without training it."""

    step: int
    source: str
    inputs_hash: str
    """It covers the arguments and the trained weights, as they were when the step ended."""
    outputs: Arrays
    """Each is folded into a short array of sums."""


@dataclass(frozen=True)
class OwnValidation(Message):
    """What shows the score that a script works out for itself."""

    metrics: dict[str, float] = field(default_factory=dict)
    """What it last read from each metric that it had fed held-out rows."""
    printed: str = ""
    """The end of its output, in which a score that it works out by hand may stand."""
    is_within_reach: bool = False
    """Whether it has not validated yet, and has a loader that could be cut short to end the epoch."""
    error: str | None = None
    """What it raised when that was done."""
    epochs_ended: int = 0
    predictions: tuple[OwnPrediction, ...] = ()


@dataclass(frozen=True)
class LoopRecord(Message):
    rates: list[float] = field(default_factory=list)
    """The learning rate that each step really used. It is empty if the code applies one by hand."""
    rate_source: str | None = None
    labels: list[Array] = field(default_factory=list)
    """Some of the labels of each of the first steps, if they are classes."""
    loader_source: str | None = None
    can_shuffle: bool = False
    """Whether the rows come in their stored order, from a loader that could shuffle them."""
    epochs: int | None = None
    """How many epochs have ended. It is None if the epochs are matchbench's own."""
    oddities: list[Oddity] = field(default_factory=list)
    validation: OwnValidation = field(default_factory=OwnValidation)


def add_labels(labels: list[Array], of_a_step: Array) -> None:
    """Add to `LoopRecord.labels`, which is sent again and again, and so is kept small."""
    if len(labels) < _MOST_STEPS_WITH_LABELS:
        flat = of_a_step.ravel()
        labels.append(flat[:: math.ceil(flat.size / _MOST_LABELS_OF_A_STEP) or 1].copy())
