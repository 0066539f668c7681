"""What a back end finds out about a piece of code when it prepares a match. Every run of that code starts from it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from bench.protocol.arrays import Arrays
from bench.protocol.message import Message

ModelTrait = Literal[
    "draws",  # It has random operators.
    "deferred",  # Some parameter learns its shape only from the first batch.
    "edits_weights",  # It has an after_step() hook.
    "gamma_per_group",  # It has a group normalization with one scale for each group, and not for each channel.
    "half",  # It casts to float16 or turns AMP on by itself.
    "loss_depends_on_split",  # Each rank normalizes the loss over its own rows, so the number of ranks changes it.
    "loss_outside_step",  # No operator of a step computes its loss, so a step that is taken again has none.
    "loss_unknown",  # No loss was seen, so the mean of the outputs is reported in its place.
    "maps_gpus",  # It asks for a GPU where there is none, and is given the CPU in its place.
    "may_warm_up",  # A schedule or a hook may hold the training back in its first steps.
    "mixed_modes",  # As it is written, some of its parts are graphs and others are not.
    "returns_a_variable",  # The network returns one of its inputs or parameters unchanged.
    "scales_loss",  # It turns AMP on by itself.
    "several_losses",  # Several optimizers each have a loss, as in a GAN, so their sum need not fall.
    "traceable",  # The user's Python is traced once into a graph, which can freeze what changes from call to call.
    "untrained",  # It is to predict, and matchbench had to draw some of its weights.
]


def model_traits(conditions: dict[ModelTrait, object]) -> frozenset[ModelTrait]:
    return frozenset(trait for trait, holds in conditions.items() if holds)


@dataclass(frozen=True)
class DataInfo(Message):
    description: str = ""
    """The data's name and shape, in words."""
    image_size: tuple[int, int] | None = None
    """The size that images are scaled to, where the model needs another than the data has."""
    classes: int | None = None
    """How many classes the loss expects labels for, if it takes class numbers."""
    class_axis: int = -1
    shapes_vary: bool = False
    """Whether the batches differ in shape."""
    sizes: dict[str, float] = field(default_factory=dict)
    """For `inputs` and `labels`, if they are quantities: the root mean square of the largest column."""
    loader_seconds: float | None = None
    """For a model file with a loader: how long that takes for a row."""
    loader_prefetches: bool = False


@dataclass(frozen=True)
class VariantInfo(Message):
    """What one variant makes of the code."""

    mode: str
    """The mode that it really trains in. That of `as-written` is known only once the code has been seen to run."""
    why_unsupported: str | None = None
    """Why it cannot run this code. A variant never falls back to another mode."""
    repeats_another: bool = False
    """Whether it is unsupported only because it would train just as another variant does."""
    remarks: tuple[str, ...] = ()
    """Sentences that say where it changes less of the code than its name suggests."""


@dataclass(frozen=True)
class OwnChoices(Message):
    """The parts of the training that the code sets up for itself, and that the suite therefore cannot set."""

    optimizer: str | None = None
    seeds: tuple[int, ...] = ()
    """The seeds that it set, in order. Every run uses these, since the code may take its seed from the clock."""
    env: dict[str, str] = field(default_factory=dict)
    """The framework's variables that it sets. They must be in place before the framework is imported."""
    threads: str | None = None
    """The value that it gives OMP_NUM_THREADS, if it changes that."""


@dataclass(frozen=True)
class ModelInfo(Message):
    weights: Arrays
    steps: int
    batch_size: int
    variants: dict[str, VariantInfo] = field(default_factory=dict)
    """The variants that the back end was asked about, by name."""
    data: DataInfo = field(default_factory=DataInfo)
    traits: frozenset[ModelTrait] = frozenset()
    own: OwnChoices = field(default_factory=OwnChoices)
    learning_rate: float | None = None
    """The optimizer's rate. It is None if the code updates its weights by hand."""
    statistics: tuple[str, ...] = ()
    """The names of the running statistics that training should move."""
    not_loaded: tuple[str, ...] = ()
    """With `params`: the parameters that the file lacks, or has in another shape."""
    audit_limit: str | None = None
    """Why a step cannot be taken again from other weights, if it cannot."""
    notes: tuple[str, ...] = ()
    parts: tuple[str, ...] = ()
    """The blocks that can each be given a mode of their own."""
    kinds: dict[str, str] = field(default_factory=dict)
    """The class of each such block, and of each block within one, by name. Those too can be given a mode."""
    loader_workers: int | None = None
    """How many workers its training loader has, if that number can be changed."""
    details: dict[str, Any] = field(default_factory=dict)
    """Whatever else the back end wants to tell its own runners. Nothing else reads it."""

    def has(self, trait: ModelTrait) -> bool:
        return trait in self.traits

    @property
    def half(self) -> bool:
        """Whether the code computes in float16 of its own accord."""
        return self.has("half") or any(array.dtype == np.float16 for array in self.weights.values())
