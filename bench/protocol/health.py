"""What a worker sees when it looks for the faults that every variant shares. `diagnosis.health` judges it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from bench.protocol.learning import Learning
from bench.protocol.message import Message
from bench.protocol.operators import Operator

FEWEST_ROWS = 16
"""With fewer rows, only the structure of a model can be judged, and not its values."""


@dataclass(frozen=True)
class WeightWithoutGradient(Message):
    name: str
    reason: Literal["unused", "cut", "detached", "zero_input", "unregistered"]
    """unused: no operator takes the weight. cut: no gradient reaches its layer. detached: an operator that is there
    to stop gradients cuts it off while other weights train, which may well be meant. zero_input: a gradient reaches
    the layer, but this weight's gradient is zero. unregistered: it gets a gradient, but the model does not list it."""
    cut_at: Operator | None = None
    """The operator that is handed a gradient and passes none back, if there is one."""


@dataclass(frozen=True)
class Units(Message):
    """A layer's activation function, over all the rows that were looked at."""

    operator: Operator
    weight: str
    """The name of a weight of the layer that feeds it."""
    rectifier: bool
    """Whether it is flat below 0, as a ReLU is. Any other has two limits."""
    is_output: bool
    low: float
    high: float
    """The span of what goes into it."""
    flat: float
    """The share of its values at which it passes next to no gradient."""
    stuck: float
    """The share of its units that are flat, on the same side, in every row."""
    flat_at_first: float = 0.0
    """The same share as `flat`, but with the first weights."""


@dataclass(frozen=True)
class DoubleActivation(Message):
    first: Operator
    second: Operator
    """The second is the one that the loss applies."""


@dataclass(frozen=True)
class CrossedRows(Message):
    """An operator that pairs each row of the prediction with each of the label. Shuffling the label changes nothing."""

    operator: Operator
    prediction: tuple[int, ...]
    label: tuple[int, ...]
    result: tuple[int, ...]
    """The three shapes."""


@dataclass(frozen=True)
class WrongSlope(Message):
    """An operator whose backward pass is not the derivative of its forward pass."""

    operator: Operator
    ratio: float | None
    """How many times its finite difference the gradient is, if they are proportional."""
    error: float
    """Their difference, as a share of the larger."""
    is_loss_operator: bool
    """It makes a gradient of its own, and ignores the one that it is handed."""


@dataclass(frozen=True)
class Prediction(Message):
    """The mean loss of the rows in prediction mode."""

    loss: float
    settled_loss: float
    """With the running statistics at which more training on these rows would leave them."""
    norm: Operator | None = None
    """The batch normalization whose statistics fit the batches worst."""
    running_mean: str | None = None
    """The name of that normalization's running mean."""
    loss_with_batch_statistics: float | None = None
    is_steady: bool = True
    """False if the model keeps state of its own, which may still be warming up."""
    first_difference: Operator | None = None
    """The first operator that only one of the two modes calls, or else the first that draws."""


@dataclass(frozen=True)
class Spread(Message):
    """How much an operator's operand and result vary from row to row."""

    operator: Operator
    weight: str | None
    before: float
    after: float


@dataclass(frozen=True)
class Health(Message):
    """All of it is with the last weights, unless its name says otherwise."""

    rows: int
    learning: Learning
    has_one_loss: bool = True
    """False for a step with several, as a GAN's. Their sum need not fall."""
    without_gradient: list[WeightWithoutGradient] = field(default_factory=list)
    trained: tuple[str, ...] = ()
    """The weights that get a gradient."""
    units: list[Units] = field(default_factory=list)
    double_activation: DoubleActivation | None = None
    crossed_rows: CrossedRows | None = None
    wrong_slope: WrongSlope | None = None
    prediction: Prediction | None = None
    spreads: list[Spread] = field(default_factory=list)
    """There is one for each operator up to the last layer."""
    first_spread: float | None = None
    """The spread of the last layer's result, with the first weights."""
    ran_out_of_time: bool = False
