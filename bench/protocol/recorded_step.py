"""One step as a list of operator calls and their values, in NumPy.

Every back end records a step in this form. The health check, the search for a NaN, the comparison of two pieces of
code and the reproducers all read it, and know an operator only by its traits. Calls refer to values by their index.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np

from bench.protocol.arrays import Array, Arrays
from bench.protocol.message import Message
from bench.protocol.operators import Operator, Trait

_NOT_SENT: Array = np.zeros(0)


@dataclass(frozen=True)
class ArraySummary(Message):
    size: int = 0
    dtype: str = ""
    low: float | None = None
    high: float | None = None
    """The least and the greatest of its finite values."""
    nans: int = 0
    infs: int = 0
    vanished: int = 0
    """How many values are so near 0 that their square underflows."""
    bad_rows: tuple[int, ...] = ()
    """The positions in the batch that hold a non-finite value, if the first axis is the batch."""
    outlier_row: int | None = None

    @property
    def bad(self) -> bool:
        return bool(self.nans or self.infs)


@dataclass(frozen=True)
class LayerKind(Message):
    """What a call is, in words that both frameworks share."""

    name: Literal[
        "linear", "matmul", "normalization", "embedding", "recurrent", "attention", "activation", "pooling", "dropout"
    ]
    """A convolution is `linear` too. `matmul` takes its weight with the inputs as rows."""
    settings: dict[str, Any] = field(default_factory=dict)
    """Under PyTorch's names, and with its meanings. A dropout that is switched off has no `dropout` among them."""


@dataclass(eq=False)
class Value(Message):
    """An array of the step. All of a step's arrays are too large to send, so `Record.detail` chooses what is kept."""

    array: Array = field(default_factory=lambda: _NOT_SENT)
    summary: ArraySummary = field(default_factory=ArraySummary)
    quantiles: Array = field(default_factory=lambda: _NOT_SENT)
    """Evenly spaced quantiles of the values. They do not depend on how the array is laid out."""
    kind: Literal["input", "label", "parameter", "constant", "result"] = "constant"
    name: str | None = None
    """For a parameter: its name in the match."""
    path: str = ""
    """For a parameter: the attributes that lead to it, such as `body.0.weight`."""
    role: str = ""
    """For a parameter: what it is to its layer, in Gluon's words, such as `weight`, `gamma` or `l0_i2h_bias`."""
    is_trained: bool = False
    moments: tuple[float, ...] = ()
    """For the audit of a port: its size, and three sums that do not depend on how it is laid out."""
    gradient: Array | None = None
    """For the audit of a port: the gradient of the loss with respect to it."""


@dataclass(eq=False)
class RecordedCall(Message):
    operator: Operator
    inputs: tuple[int, ...]
    outputs: tuple[int, ...] = ()
    phase: str = "forward"
    settings: dict[str, str] = field(default_factory=dict)
    shown_settings: str = ""
    """The settings that are worth showing to a user."""
    scalar: str | None = None
    """A number that the operator takes as a setting, as `x ** 0.5` does."""
    function: str | None = None
    """What it computes, where the operator's name does not say: `relu` for an `Activation`."""
    gradients: list[Value | None] = field(default_factory=list)
    """What this call alone passed back to each input, if that was recorded."""
    statistics: tuple[int, int] | None = None
    channel_axis: int = 1
    """For a batch normalization in training: the running mean and variance that it moves, and the axis of those."""
    kind: LayerKind | None = None
    made_at: str | None = None
    """If one of the framework's own layers made the call: the user's line that built that layer."""
    port_advice: str | None = None
    """The usual reason why a port goes wrong at this operator."""
    is_reproducible: bool = False
    """Whether a script could make this call without any of the user's code."""
    template: str | None = None
    """For an operator that holds graphs of its own: how to write it, with {0} and so on for its operands."""
    alone: Any = None
    """A `CallAlone` that makes the call again on other operands. It never leaves the worker."""

    def has(self, *traits: Trait) -> bool:
        return self.operator.has(*traits)

    def is_a(self, *kinds: str) -> bool:
        return bool(self.kind and self.kind.name in kinds)

    def setting(self, name: str) -> Any:
        return self.kind.settings.get(name) if self.kind else None

    @property
    def named(self) -> Operator:
        """The operator, under the name of the function that it computes."""
        return self.operator.but(name=self.function or self.operator.name)


@dataclass(eq=False)
class RecordedStep(Message):
    calls: list[RecordedCall]
    values: list[Value]
    outputs: tuple[int, ...]
    """The values that the network returned."""
    loss: int | None
    """The value of the loss. It is None if the recording stopped before that."""
    rows: Array
    """The data row at each position of the batch. It is empty if those are not known."""
    batch_size: int = 0
    gradients: Arrays = field(default_factory=dict)
    """The gradient of each trained parameter, after a backward pass. Only a demonstration sends it."""
    unregistered: tuple[str, ...] = ()
    """The weights that got a gradient in that pass, although they are not among the model's parameters."""
    output_samples: list[Array] = field(default_factory=list)
    """With quantiles: some values of each output, in their order."""
    port_advice: dict[str, str] = field(default_factory=dict)
    """By the kind of tensor that differs, such as `statistics`: the usual reason in a port."""

    def without_values(self) -> RecordedStep:
        """Its calls, and the size of each value."""
        values = [v.but(array=_NOT_SENT, gradient=None, moments=v.moments or (v.array.size,)) for v in self.values]
        return self.but(calls=[call.but(alone=None, gradients=[]) for call in self.calls], values=values, gradients={})

    @cached_property
    def parameters(self) -> dict[str, int]:
        """The value of each parameter, by its name."""
        return {value.name: number for number, value in enumerate(self.values) if value.name}

    @cached_property
    def producer(self) -> dict[int, RecordedCall]:
        return {number: call for call in self.calls for number in call.outputs}

    @cached_property
    def users(self) -> dict[int, list[RecordedCall]]:
        found: dict[int, list[RecordedCall]] = defaultdict(list)
        for call in self.calls:
            for number in dict.fromkeys(call.inputs):
                found[number].append(call)
        return found

    def _with_dependents(self, numbers: list[int]) -> set[int]:
        return {*numbers, *(number for call in self.after(numbers) for number in call.outputs)}

    @cached_property
    def from_batch(self) -> set[int]:
        """The values that depend on the batch."""
        return self._with_dependents([n for n, value in enumerate(self.values) if value.kind in ("input", "label")])

    @cached_property
    def learned(self) -> set[int]:
        """The values that depend on a weight that is trained."""
        return self._with_dependents([number for number, value in enumerate(self.values) if value.is_trained])

    @cached_property
    def calls_on_batch(self) -> list[RecordedCall]:
        """The calls on something that depends on the batch. The others only prepare weights or constants."""
        return [call for call in self.calls if not self.from_batch.isdisjoint(call.inputs)]

    def sources(self, call: RecordedCall) -> list[RecordedCall]:
        """The calls on the batch whose results this call takes."""
        return [self.producer[n] for n in call.inputs if n in self.producer and n in self.from_batch]

    @cached_property
    def _weights(self) -> dict[int, tuple[str, ...]]:
        """For each value that is made of weights alone, as an RNN's joined weights are: their names."""
        made: dict[int, tuple[str, ...]] = {
            n: (name,) for name, n in self.parameters.items() if n not in self.from_batch
        }
        for call in (call for call in self.calls if self.from_batch.isdisjoint(call.inputs)):
            made.update(dict.fromkeys(call.outputs, tuple(name for n in call.inputs for name in made.get(n, ()))))
        return made

    def weights_of(self, call: RecordedCall) -> tuple[str, ...]:
        return tuple(name for number in call.inputs for name in self._weights.get(number, ()))

    def batch_inputs(self, call: RecordedCall) -> list[int]:
        return [number for number in call.inputs if number in self.from_batch]

    def is_layer(self, call: RecordedCall) -> bool:
        """Whether the call applies weights to something that came from the batch, and is not a penalty on them."""
        joins = bool(self.weights_of(call)) and not self.from_batch.isdisjoint(call.inputs)
        is_penalty = call.has("adds") and any(
            number in self._weights and number in self.producer and self.values[number].array.size == 1
            for number in call.inputs
        )
        return joins and not is_penalty

    @cached_property
    def layers(self) -> list[RecordedCall]:
        return [call for call in self.calls if self.is_layer(call)]

    def after(self, numbers: Iterable[int], through: tuple[Trait, ...] = ()) -> list[RecordedCall]:
        """The calls that these values reach, in order. With `through`, only calls with such a trait pass them on."""
        reached, found = set(numbers), []
        for call in self.calls:
            if reached.intersection(call.inputs):
                found.append(call)
                if not through or call.has(*through):
                    reached.update(call.outputs)
        return found

    def follows_every_layer(self, call: RecordedCall) -> bool:
        """Whether the call's result reaches the loss, with no layer on the way."""
        later = self.after(call.outputs)
        return any(self.loss in each.outputs for each in (call, *later)) and not any(map(self.is_layer, later))

    def gradient_of(self, number: int) -> Array:
        """The gradient of the loss with respect to a value. It needs each call's gradients to have been recorded."""
        total: Array = np.full(self.values[number].array.shape, float(number == self.loss))
        for call in self.users[number]:
            for operand, gradient in zip(call.inputs, call.gradients):
                if operand == number and gradient is not None:
                    total = total + gradient.array.reshape(total.shape)
        return total

    def is_handed_a_gradient(self, call: RecordedCall) -> bool:
        return any(self.gradient_of(number).any() for number in call.outputs)
