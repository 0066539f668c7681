"""A step that is taken one operator at a time, on copies of the weights that leave the run itself untouched."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, Callable, ContextManager, Dict, Tuple

import numpy as np

from bench.protocol.arrays import Array, Arrays, by_number, rows_vary
from bench.protocol.recorded_step import RecordedCall, RecordedStep, Value

OperandChanges = Dict[Tuple[str, Tuple[Tuple[int, ...], ...], int], Callable[[Array], Array]]
"""A change for each operand that is named by its operator, the shapes of all the operands, and its own position."""


class TensorTools:
    """How to read a framework's tensors. As it stands, this reads NumPy's arrays."""

    def to_numpy(self, tensor: Any) -> Array:
        """A copy on the host. NumPy has no bfloat16, so that comes as float32."""
        return np.array(tensor)

    def peek(self, tensor: Any) -> Array:
        """Its values on the host. They may share the tensor's memory."""
        return self.to_numpy(tensor)

    def flatten(self, nested: Any) -> list[Any]:
        """The tensors in whatever a network returns."""
        return list(nested) if isinstance(nested, (list, tuple)) else [nested]

    def non_finite(self, tensors: Mapping[str, Any]) -> tuple[str, ...]:
        """The names of the tensors that hold NaN or infinity."""
        return tuple(name for name, tensor in tensors.items() if not np.isfinite(self.to_numpy(tensor)).all())

    def to_host(self, tensors: Mapping[str, Any]) -> Arrays:
        return {name: self.to_numpy(tensor) for name, tensor in tensors.items()}

    def numbered(self, name: str, nested: Any) -> Arrays:
        return by_number(name, [self.to_numpy(tensor) for tensor in self.flatten(nested)])


class CallAlone(ABC):
    """Makes a recorded call again on other operands, so that its backward pass can be checked."""

    kind: Hashable
    """Calls of one kind run the same code, so only one of them need be checked."""
    errors: tuple[type[Exception], ...] = (Exception,)
    """What is raised if the call cannot be taken out of its step."""

    @abstractmethod
    def results(self, operands: Sequence[Array]) -> list[Array]:
        """The forward pass, in float64."""

    @abstractmethod
    def gradients(self, operands: Sequence[Array], wanted: Sequence[int], handed: Sequence[Array]) -> list[Array]:
        """The backward pass, for the operands at the `wanted` positions. `handed` has a gradient for each result."""


class Listener(ABC):
    """Is told of each call as a step is recorded, and may change its values through the recorder."""

    recorder: Recorder

    @abstractmethod
    def heard(self, call: RecordedCall, again: Callable[[], list[Array]]) -> None:
        """`again` gives the call's results for the present values of its operands."""

    @abstractmethod
    def returned(self, outputs: Sequence[int]) -> None:
        """The network has returned these values."""


class Recorder(ABC):
    """Listens to a framework's operators. It numbers their values in the order in which they appear."""

    def __init__(self, tensors: TensorTools) -> None:
        self.phase = "forward"
        self.listener: Listener | None = None
        """With one, the values are not copied, so each holds only until its tensor is overwritten."""
        self.gradients_in: tuple[str, ...] = ("forward", "loss")
        """The phases whose calls' gradients are wanted, if any are."""
        self.calls: list[RecordedCall] = []
        self.values: list[Value] = []
        self._tensors = tensors
        self._kept: list[Any] = []  # The tensors are kept alive, so that no id is reused.
        self._numbers: dict[int, int] = {}

    def number(self, tensor: Any, is_result: bool = False) -> int:
        """A result always gets a new number, since an operator may have written it over an earlier value."""
        if is_result or id(tensor) not in self._numbers:
            self._numbers[id(tensor)] = len(self.values)
            read = self._tensors.peek if self.listener else self._tensors.to_numpy
            self.values.append(Value(read(tensor), kind="result" if is_result else "constant"))
            self._kept.append(tensor)
        return self._numbers[id(tensor)]

    @abstractmethod
    def listening(self) -> ContextManager[object]:
        """Within this, each operator that is called is added to `calls`."""

    @abstractmethod
    def complete(self, step: RecordedStep, went_backward: bool) -> None:
        """Add what is known only at the end, such as the gradients that each call passed back."""

    # Only the back end of a port needs these two.

    def overwrite(self, number: int, values: Array) -> None:
        """Give a value other contents, for all that use it from now on. Gradients flow as before."""
        raise NotImplementedError

    def replace_gradient(self, number: int, change: Callable[[Array], Array | None]) -> None:
        """`change` gets the value's gradient, or zeros if the backward pass is cut. It returns another, or None."""
        raise NotImplementedError


class UnrolledStep(ABC):
    """All that the instruments need of a step, whether a model's or a script's."""

    tensors: TensorTools
    inputs: list[Any]
    labels: list[Any]
    rows: Array
    """The data row at each position of the batch, if those are known."""
    batch_size: int
    has_one_loss = True

    @abstractmethod
    def holding(self, weights: Arrays) -> ContextManager[dict[str, Any]]:
        """Lend the parameters these weights, and yield their tensors. All the calls below are made within this."""

    @abstractmethod
    def is_trained(self, tensor: Any) -> bool: ...

    @abstractmethod
    def forward(self) -> Any: ...

    @abstractmethod
    def loss(self, outputs: Any) -> Any: ...

    @abstractmethod
    def backward(self, loss: Any, trained: Mapping[str, Any], scale: float = 1) -> Arrays:
        """The gradients of the loss's sum over the rows, times `scale`."""

    @abstractmethod
    def predict(self) -> Any: ...

    def predictions(self, outputs: Any) -> list[Any]:
        """Those of the outputs that the loss holds against labels, if that is plain.

        A network may also return a loss, or a hidden state. Their average would be no guess at anything.
        """
        first = outputs[0] if type(outputs) in (list, tuple) and len(outputs) == 1 else outputs
        has_labels = any(rows_vary(self.tensors.to_numpy(each)) for each in self.labels)
        return [first] if has_labels and len(getattr(first, "shape", ())) > 1 else []

    def replaced(self, outputs: Any, predictions: Sequence[Any]) -> Any:
        """The outputs to give to `loss`, with these tensors in the place of their `predictions`."""
        return type(outputs)(predictions) if type(outputs) in (list, tuple) else predictions[0]

    def loss_in_prediction(self) -> Any:
        return self.loss(self.predict())

    @abstractmethod
    def seed(self, seed: int) -> None: ...

    @abstractmethod
    def recorder(self, weights: Mapping[str, Any], each_calls_gradients: bool) -> Recorder: ...

    @abstractmethod
    def path_and_role(self, name: str) -> tuple[str, str]:
        """A parameter's `Value.path` and `Value.role`."""

    @abstractmethod
    def changing_operands(self, changes: OperandChanges) -> ContextManager[object]: ...

    def with_batch_statistics(self) -> ContextManager[object]:
        """Within this, a batch normalization uses its batch's own statistics, even in prediction."""
        return nullcontext()

    def mean(self, loss: Any) -> float:
        return float(self.tensors.to_numpy(loss).mean(dtype=np.float64))
