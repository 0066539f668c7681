"""A workload and a variant as a worker is told them: checked, with every default filled in."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from bench.protocol.message import Message

DEFAULT_STEPS = 200
# With five seeds, that times enough calls for a 99th percentile.
DEFAULT_PREDICTIONS = 300
DEFAULT_BATCH_SIZE = 32
MAX_STEPS = 10_000_000
CLIPS = ("clip_gradient", "clip_global_norm")
"""The optimizer's options that apply to one that the code makes for itself, too."""


@dataclass(frozen=True)
class Choice(Message):
    """An optimizer, loss, schedule or initializer, by its name in the suite."""

    name: str
    options: dict[str, Any] = field(default_factory=dict)

    def with_options(self, **options: Any) -> Choice:
        return Choice(self.name, {**self.options, **options})


@dataclass(frozen=True)
class ModelSpec(Message):
    kind: Literal["built_in", "zoo", "python", "exported"]
    name: str
    """For a Python file or an exported graph, its absolute path on the machine that started the suite."""
    options: dict[str, Any] = field(default_factory=dict)
    task: str = "classification"

    @property
    def in_zoo(self) -> bool:
        return self.kind == "zoo"

    @property
    def is_python(self) -> bool:
        return self.kind == "python"

    @property
    def is_file(self) -> bool:
        return self.kind in ("python", "exported")


@dataclass(frozen=True)
class DataSpec(Message):
    """Where the decoded rows are, and what is done to each batch of them."""

    key: str
    """The name of their folder in the node's data folder."""
    from_model_file: bool = False
    """The worker itself stores what the model file's data() returns. Any other data is decoded before it starts."""
    name: str = ""
    """What to call it in a message."""
    classes: int | None = None
    size: int | None = None
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    crop: int | None = None
    flip: bool | None = None
    in_colour: bool = False
    """Repeat grey images to three channels, as the zoo's models need."""


@dataclass(frozen=True)
class ScriptSpec(Message):
    """How a training script is started. Its path is the name of the workload's model."""

    args: tuple[str, ...]
    folder: str
    """Its working folder."""
    module: str | None = None
    """The name that it is run under, as by `python -m`."""
    cells: dict[str, str] | None = None
    """For a notebook: the Python of each cell, by what to add to the file's name for it."""
    samples_per_step: int | None = None
    loss_name: str | None = None


def split_argument(word: str) -> tuple[str, str]:
    """`--data=x` as `--data=` and `x`. An argument that is no flag is all value."""
    flag, equals, value = word.partition("=") if word.startswith("-") else ("", "", word)
    return flag + equals, value


@dataclass(frozen=True)
class WorkloadSpec(Message):
    """The fields are the suite's keys of the same names."""

    name: str
    model: ModelSpec
    data: DataSpec
    optimizer: Choice
    initializer: Choice
    loss: Choice | None
    schedule: Choice | None
    params: str | None
    freeze: tuple[str, ...]
    lr_mult: dict[str, float]
    wd_mult: dict[str, float]
    symbolic_head: str | None
    steps: int | None
    epochs: float | None
    batch_size: int | None
    shuffle: bool
    validation: float | None
    script: ScriptSpec | None = None
    predict: bool | None = None

    @property
    def warms_up(self) -> bool:
        return bool(self.schedule and self.schedule.options.get("warmup_steps"))


@dataclass(frozen=True)
class VariantSpec(Message):
    """The fields are the suite's keys of the same names, but for the last three."""

    mode: str = "hybridized"
    amp: bool = False
    amp_dtype: str | None = None
    dtype: str = "float32"
    fp32_ops: tuple[str, ...] = ()
    workers: int = 1
    scaling: str = "strong"
    env: dict[str, str] = field(default_factory=dict)
    python: str | None = None
    parts: dict[str, str] | None = None
    loader_workers: int | None = None
    runtime: str | None = None
    int8: bool | None = None
    fp32_layers: tuple[str, ...] | None = None
    as_written: bool = False
    """A script is left as it is. `mode` is then the mode that it was seen to train in."""
    code: str = ""
    """Tells the variant's own code from any other. It is empty if the variant runs the workload's."""
    back_end: str | None = None
    """The module that serves its code, if that is not the host's own."""

    @property
    def half(self) -> bool:
        """Whether any of it computes in 16 bits."""
        return self.amp or self.dtype == "float16"

    @property
    def is_exported(self) -> bool:
        """Whether it predicts from files that are made from the model, and not with the model's own code."""
        return bool(self.runtime or self.int8)

    @property
    def bfloat16(self) -> bool:
        return self.amp_dtype == "bfloat16"

    @property
    def scales_loss(self) -> bool:
        """bfloat16 has float32's range, so its gradients do not underflow and need no loss scaling."""
        return self.amp and not self.bfloat16

    @property
    def traced(self) -> bool:
        return self.mode != "imperative"

    def in_float32(self) -> VariantSpec:
        return self.but(amp=False, amp_dtype=None, dtype="float32", fp32_ops=())

    def global_batch(self, batch_size: int) -> int:
        return batch_size * self.workers if self.scaling == "weak" else batch_size
