"""A workload's network, loss and hooks, and how each is called."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any

from mxnet import gluon

from bench.protocol.arrays import Arrays
from bench.protocol.rows import BatchRows, SparseRows
from bench.worker.batches.order import Batch
from bench.worker.mxnet import devices
from bench.worker.mxnet.graphs.operators import as_list
from bench.worker.mxnet.graphs.tracing import is_one_graph
from bench.worker.mxnet.models.tasks import Task


@dataclass
class Parts:
    net: Any
    loss: Any
    """It is None for a model that only predicts."""
    head: str | None = None
    """The classic loss operator that ends the graph in symbolic mode."""
    metrics: list[Any] = field(default_factory=list)
    after_step: Callable[[int, dict[str, Any]], None] | None = None
    task: Task | None = None
    has_labels: bool = True
    """If the data has none, the loss is given the inputs in their place."""
    labels_in_net: int = 0
    """How many of the labels the network takes, after its inputs."""
    sparse_width: int | None = None
    """How many columns the network wants in its first input, if that is sparse."""
    notes: list[str] = field(default_factory=list)

    @property
    def blocks(self) -> list[Any]:
        """The network, and the loss unless that is a plain function."""
        return [block for block in (self.net, self.loss) if isinstance(block, gluon.Block)]

    def parameters(self) -> dict[str, Any]:
        """In name order, which is the order in which every mode updates them."""
        return dict(sorted(item for block in self.blocks for item in block.collect_params().items()))

    def inputs_on_device(
        self, inputs: Sequence[BatchRows], context: Any, dtype: str | None = None, indices: Container[int] = ()
    ) -> list[Any]:
        """The inputs whose numbers are in `indices` are never cast."""
        first, *others = inputs
        if self.sparse_width and isinstance(first, SparseRows):
            first = replace(first, width=self.sparse_width)
        return [
            devices.to_device(x, context, dtype if dtype and x.dtype.kind == "f" and number not in indices else None)
            for number, x in enumerate([first, *others])
        ]

    def on_device(
        self, batch: Batch, context: Any, input_dtype: str | None = None, indices: Container[int] = ()
    ) -> tuple[list[Any], list[Any]]:
        """The batch's inputs and labels."""
        inputs = self.inputs_on_device(batch.inputs, context, input_dtype, indices)
        labels = [devices.to_device(y, context) for y in batch.labels or batch.inputs]
        return devices.for_model([*inputs, *labels[: self.labels_in_net]]), devices.for_model(labels)

    def encode(self, inputs: list[Any], labels: list[Any], layout: Arrays) -> tuple[list[Any], list[Any]]:
        return self.task.encode(inputs[0], labels[0], layout) if self.task else (inputs, labels)

    def net_arguments(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        as_one_tuple = len(inputs) > 1 and required_arguments(self.net) == 1
        return (tuple(inputs),) if as_one_tuple else tuple(inputs)

    def loss_arguments(self, outputs: Any, labels: Sequence[Any]) -> tuple[Any, ...]:
        """`(output, label)`, where either may be a tuple; or every array by itself, if the loss is written so."""
        required, each_output = required_arguments(self.loss), as_list(outputs)
        if required == 1 and not self.has_labels:
            return (outputs,)
        if required == len(each_output) + len(labels) > 2:
            return (*each_output, *labels)
        if self.loss_takes_first_output(len(labels)):
            return (each_output[0], *labels)
        return outputs, labels[0] if len(labels) == 1 else tuple(labels)

    def loss_takes_first_output(self, labels: int) -> bool:
        """Gluon's losses take one output, a label and perhaps a weight for each sample. Others may be written so."""
        return type(self.loss).__module__ == gluon.loss.__name__ or required_arguments(self.loss) == 1 + labels > 2


@lru_cache(maxsize=None)
def required_arguments(block: Any) -> int | None:
    """How many arrays a block or function must be called with, if its signature says."""
    hybrid = is_one_graph(block)
    function = block.hybrid_forward if hybrid else block.forward if isinstance(block, gluon.Block) else block
    arguments = list(inspect.signature(function).parameters.values())[hybrid:]
    if any(argument.kind is argument.VAR_POSITIONAL for argument in arguments):
        return None
    own = getattr(block, "_reg_params", {})
    return sum(a.default is a.empty and a.kind is not a.VAR_KEYWORD and a.name not in own for a in arguments)
