"""What a run is to train, and how."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bench.suite.variant import Variant
from bench.suite.workload import Workload

Array = NDArray[Any]
Arrays = dict[str, Array]

BROADCASTING_FORMS = {
    **{f"elemwise_{name}": f"broadcast_{name}" for name in ("add", "sub", "mul", "div")},
    **{f"_{name}": f"broadcast_{name}" for name in ("mod", "power", "maximum", "minimum", "hypot")},
    **{f"_{name}": f"broadcast_{name}" for name in ("equal", "not_equal", "greater", "greater_equal")},
    **{f"_{name}": f"broadcast_{name}" for name in ("lesser", "lesser_equal")},
}
"""What Python's operators and their kin become between Symbols, and what they become between NDArrays."""


@dataclass(frozen=True)
class Site:
    """Where an operator came from."""

    layer: str | None = None
    source: str | None = None


@dataclass(frozen=True)
class Operator:
    """The calls of one operator that one layer makes from one line."""

    name: str
    site: Site


@dataclass(frozen=True)
class Survey:
    """What preparing a match found out. Every run starts from it."""

    weights: Arrays
    steps: int
    batch_size: int
    image_size: tuple[int, int] | None = None
    """The size that images are scaled to, where the model needs another than the data has."""
    classes: int | None = None
    """How many classes the loss expects labels for, if it takes class numbers."""
    class_axis: int = -1
    has_graph: bool = True
    needs_graph: bool = False
    """A Symbol with control flow, which cannot be run operator by operator."""
    draws: bool = False
    """Whether the model has random operators."""
    looks_up: bool = False
    """Whether it has operators that take indices, as Embedding does."""
    float32_only: tuple[str, ...] = ()
    """Its operators that have no float16 kernel on a GPU."""
    deferred: bool = False
    """Whether some parameter learns its shape only from the first batch."""
    returns_a_variable: bool = False
    """Whether the network returns one of its inputs or parameters unchanged."""
    statistics: tuple[str, ...] = ()
    """The running statistics that training should move."""
    layout: Arrays = field(default_factory=dict)
    """A detector's anchors."""
    notes: tuple[str, ...] = ()

    @property
    def half(self) -> bool:
        """Whether the model holds float16 weights of its own accord."""
        return any(array.dtype == np.float16 for array in self.weights.values())


@dataclass(frozen=True)
class Device:
    kind: str = "cpu"
    index: int = 0


@dataclass(frozen=True)
class Rank:
    """A process's place among the Horovod ranks of its run."""

    index: int = 0
    hosts: tuple[str, ...] = ("",)
    """The node of each rank."""
    rendezvous: tuple[str, int] = ("", 0)
    address: str = ""


@dataclass(frozen=True)
class RunSpec:
    workload: Workload
    variant: Variant
    seed: int
    survey: Survey
    device: Device = field(default_factory=Device)
    rank: Rank = field(default_factory=Rank)
    no_draws: bool = False
    """Switch random operators off, so that variants can be compared whatever order or dtype they draw in."""
    no_batch_statistics: bool = False
    """Normalize by running statistics, so that variants can be compared however the batch is split."""
    no_casts: bool = False
    """Undo the model's own casts to float16."""
    isolated: frozenset[Operator] = frozenset()
    """Compute each of these alone, outside the graph and in float64."""
    shielded: frozenset[Operator] = frozenset()
    """Copy all that goes into these, and all that comes out."""
    broadcast: frozenset[Operator] = frozenset()
    """Give these their broadcasting forms."""
    copied_outputs: bool = False
    """Pass each output of the network through `identity`."""

    @property
    def half(self) -> bool:
        return self.variant.half or (self.survey.half and not self.no_casts)

    @property
    def emulated(self) -> bool:
        float16 = (self.variant.half and not self.variant.bfloat16) or (self.survey.half and not self.no_casts)
        return float16 and self.device.kind == "cpu"

    @property
    def may_use_tf32(self) -> bool:
        return self.device.kind == "gpu"

    @property
    def batch_size(self) -> int:
        """Rows a step, over all ranks."""
        return self.variant.global_batch(self.survey.batch_size)

    def but(self, **changes: Any) -> "RunSpec":
        return replace(self, **changes)
