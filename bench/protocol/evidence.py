"""What a run reports to its match."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from bench.protocol.arrays import Array, Arrays
from bench.protocol.loop import LoopRecord, OwnValidation
from bench.protocol.message import Message
from bench.protocol.model_info import ModelTrait


@dataclass(frozen=True)
class Failure(Message):
    status: Literal["error", "crashed", "timeout", "out_of_memory", "unsupported"]
    message: str
    detail: str = ""
    """A traceback, or the stack at a crash."""
    step: int | None = None
    phase: str | None = None
    origin: Literal["framework", "tracing", "data", "empty_epoch", "machine", "limit", "other"] = "other"
    source: str | None = None
    operator: str | None = None
    layer: str | None = None
    signal: str | None = None
    rank: int | None = None
    mixed_types: bool = False
    """An operator refused operands of different dtypes."""
    overflows_16_bits: bool = False
    """An operator refused a number that is too large for its 16-bit operand."""
    crashed_in_framework: bool = False
    caused_by_peer: bool = False
    """It only followed from the failure of another rank."""
    advice: str | None = None
    """What to write instead, where the back end knows the error."""
    last_lines: tuple[str, ...] = ()
    """What a script printed just before."""
    idle_weight: str | None = None
    """The update failed because this weight had got no gradient. `source` is then where the weight was made."""
    needs_trait: ModelTrait | None = None
    """The code could not be prepared, and may be if it is started as one that has this trait."""

    @property
    def killed_from_outside(self) -> bool:
        return self.signal in ("SIGKILL", "SIGTERM")

    @property
    def killed_itself(self) -> bool:
        """Whether it died of a signal that native code brings on, such as SIGSEGV."""
        return self.signal is not None and not self.killed_from_outside


@dataclass(frozen=True)
class Started(Message):
    weights_hash: str
    seconds: float
    versions: dict[str, str] = field(default_factory=dict)
    """The versions of the libraries that it imported, if they were asked for."""


@dataclass(frozen=True)
class Incident(Message):
    """Something went non-finite."""

    step: int
    exact: bool
    """False if only the end of a turn was checked, so that it may have begun earlier in the turn."""
    loss: bool = False
    gradients: tuple[str, ...] = ()
    weights: tuple[str, ...] = ()
    statistics: tuple[str, ...] = ()
    in_hook: bool = False
    """The weights were finite until after_step() ran."""
    zero_gradient: bool = False
    """The weights went bad just where their gradient was 0."""
    was_dropped: bool = False
    """The script saw that the loss was not finite, and went on to its next batch."""
    rank: int | None = None


@dataclass(frozen=True)
class BadInput(Message):
    step: int
    row: int
    what: str
    is_class: bool = False
    """A label outside the classes, as opposed to a non-finite value."""
    others: tuple[int, ...] = ()
    """The batch's other rows with a non-finite value."""
    in_batch: bool = False
    """The rows are positions in the batch, since a script does not say which rows of its data those are."""


@dataclass(frozen=True)
class Conditions(Message):
    """Where and how a run really computes. Its own code can change both, so they are read after its first step."""

    device: str
    """`cpu` or `gpu`."""
    settings: dict[str, str] = field(default_factory=dict)
    """The framework's settings that bear on its speed, such as TF32."""


@dataclass
class Progress(Message):
    losses: list[float] = field(default_factory=list)
    hashes: list[str] = field(default_factory=list)
    """For each step, a digest of all batches up to it."""
    seconds: float = 0.0
    """The time of the steps after the lead-in."""
    lead_in_seconds: float = 0.0
    latencies: list[float] = field(default_factory=list)
    """For predictions: the seconds of each call after the lead-in."""
    skipped: list[int] = field(default_factory=list)
    loss_scale: float | None = None
    incident: Incident | None = None
    finite: bool = True
    """Whether all was finite after the last step."""
    breaks: list[int] = field(default_factory=list)
    """The steps after which the code validated or wrote a file."""
    bad_inputs: list[BadInput] = field(default_factory=list)
    outliers: list[BadInput] = field(default_factory=list)
    """These are looked for only in watched steps."""
    bad_metrics: dict[str, int] = field(default_factory=dict)
    norms: list[dict[str, float]] = field(default_factory=list)
    """When watched: each parameter's norm before each step."""
    weights_before: Arrays | None = None
    failure: Failure | None = None
    """What stopped it short of the steps asked for."""
    ended: bool = False
    """The script has run to its end, so there are no more steps."""
    data_seconds: float | None = None
    """How long all the steps waited for the user's own loader. That time is not in `seconds`."""
    weights_hash: str | None = None
    """A digest of the starting weights, where those exist only once the first step has begun."""
    conditions: Conditions | None = None
    """They are given once, with the first step."""
    loop: LoopRecord | None = None
    """For an observed run: all that has been seen of its loop so far."""


@dataclass(frozen=True)
class Finished(Message):
    val_accuracy: float | None = None
    val_loss: float | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    unmoved: tuple[str, ...] = ()
    bad_prediction: BadInput | None = None
    peak_device_mb: float | None = None
    own_validation: OwnValidation | None = None
    """It is None unless the code validates by itself, if at all."""
    modes: dict[str, list[str]] = field(default_factory=dict)
    """For a patched script: every mode in which each part of its network has trained."""
    mode_set_at: dict[str, str] = field(default_factory=dict)
    """For each part whose mode the script sets: the line that was the last to begin doing so."""


@dataclass(frozen=True)
class OperatorTime(Message):
    """One call of an operator, as the framework's profiler saw it."""

    operator: str
    """For a backward pass, the name of the forward operator, where that is known."""
    layer: str | None
    phase: str
    start_us: int
    duration_us: int


@dataclass(frozen=True)
class StepInputs(Message):
    """All that goes into a script's step besides the weights: its batch, its noise, and any state that it carries."""

    arrays: list[Array]
    program: str
    """A digest of what the step does with them. Two steps can be compared only if this is equal."""


@dataclass
class Tensors(Message):
    """One step's results. Gradients are unscaled, and summed over the global batch."""

    outputs: Arrays = field(default_factory=dict)
    loss: Arrays = field(default_factory=dict)
    gradients: Arrays = field(default_factory=dict)
    statistics: Arrays = field(default_factory=dict)
    updated: Arrays = field(default_factory=dict)
    prediction: Arrays = field(default_factory=dict)
    prediction_failure: Failure | None = None
    inputs: StepInputs | None = None
    """What a script fed into the step. The other side of a comparison is given the same."""
