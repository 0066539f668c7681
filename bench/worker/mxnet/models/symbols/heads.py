"""The classic loss operators, such as SoftmaxOutput. Each gives a prediction and a gradient, but no loss.

Here each is written out as a loss that has the operator's gradient, so that there is a loss to report and to audit.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import mxnet as mx
from mxnet import gluon

from bench.worker.mxnet.graphs.graph import Graph

_REGRESSIONS = {
    "LinearRegressionOutput": gluon.loss.L2Loss,
    "MAERegressionOutput": gluon.loss.L1Loss,
    "LogisticRegressionOutput": gluon.loss.SigmoidBinaryCrossEntropyLoss,
}


@dataclass
class Head:
    operator: str
    options: dict[str, str]
    data: Any
    label: Any
    """The Symbols that go into it. MakeLoss has no label."""
    label_is_distribution: bool = False

    def flag(self, name: str) -> bool:
        return self.options.get(name, "0").lower() in ("1", "true")

    def number(self, name: str, default: float) -> float:
        return float(self.options.get(name, default))

    @property
    def normalization(self) -> str:
        return self.options.get("normalization", "null")

    @property
    def class_axis(self) -> int | None:
        """The axis of its data that every label picks from, if there is one."""
        if self.operator not in ("SoftmaxOutput", "SVMOutput") or self.label_is_distribution or self.flag("use_ignore"):
            return None
        return 1 if self.flag("multi_output") else -1

    def prediction(self) -> Any:
        """What the operator's forward pass gives, as a Symbol that needs no label."""
        if self.operator == "LogisticRegressionOutput":
            return mx.sym.sigmoid(self.data)
        if self.operator != "SoftmaxOutput":
            return self.data
        if self.flag("multi_output") or self.flag("preserve_shape"):
            return mx.sym.softmax(self.data, axis=1 if self.flag("multi_output") else -1)
        return mx.sym.reshape_like(mx.sym.softmax(mx.sym.flatten(self.data)), self.data)

    def standard_loss(self) -> Any:
        """The Gluon loss with the same gradient, or None if its options leave it without one."""
        changed = self.flag("preserve_shape") or self.number("smooth_alpha", 0) or self.number("grad_scale", 1) != 1
        if changed or self.normalization != "null":
            return None
        if self.operator == "SoftmaxOutput" and self.class_axis is not None:
            return gluon.loss.SoftmaxCrossEntropyLoss(axis=self.class_axis)
        return _REGRESSIONS[self.operator]() if self.operator in _REGRESSIONS else None


def _count(F: Any, marks: Any) -> Any:
    """The sum of an array of zeros and ones, or 1 if that is 0."""
    return F.BlockGrad(F.clip(F.sum(marks), 1, float("inf")))


def _softmax(F: Any, head: Head, data: Any, label: Any) -> Any:
    several, alpha = head.flag("multi_output"), head.number("smooth_alpha", 0)
    if head.label_is_distribution:
        axis = 1 if several else -1
        return -F.sum(F.log_softmax(data, axis=axis) * label)
    if several:
        data, label = F.reshape(data, (0, 0, -1)), F.reshape(label, (0, -1))
    elif not head.flag("preserve_shape"):
        data, label = F.flatten(data), F.reshape(label, (-1,))
    axis = 1 if several else -1
    logs = F.log_softmax(data, axis=axis)
    losses = -F.pick(logs, label, axis=axis)
    if alpha and not several:
        others = (-F.sum(logs, axis=axis) - losses) / F.BlockGrad(F.sum(F.ones_like(logs), axis=axis) - 1)
        losses = (1 - alpha) * losses + alpha * others
    counted = F.BlockGrad(label != head.number("ignore_label", -1))
    if head.flag("use_ignore"):
        losses = F.where(counted, losses, F.zeros_like(losses))
    if head.normalization == "valid":
        return F.sum(losses) / _count(F, counted)
    if several:
        losses = F.mean(losses, axis=1)
    return F.mean(losses) if head.normalization == "batch" else F.sum(losses)


def _regression(F: Any, head: Head, data: Any, label: Any) -> Any:
    label = F.reshape_like(label, data)
    if head.operator == "LogisticRegressionOutput":
        losses = F.Activation(data, act_type="softrelu") - data * label
    else:
        losses = F.abs(data - label) if head.operator == "MAERegressionOutput" else F.square(data - label) / 2
    return F.sum(F.mean(losses, axis=0, exclude=True))


def _hinge(F: Any, head: Head, data: Any, label: Any) -> Any:
    def shortfall(scores: Any) -> Any:
        distance = F.relu(head.number("margin", 1) - scores)
        return distance if head.flag("use_linear") else F.square(distance)

    data = F.flatten(data)
    own = F.pick(data, F.reshape(label, (-1,)))
    total = F.sum(shortfall(-data)) + F.sum(shortfall(own) - shortfall(-own))
    return total * head.number("regularization_coefficient", 1)


def _made_loss(F: Any, head: Head, data: Any, label: None) -> Any:
    if head.normalization == "valid":
        return F.sum(data) / _count(F, data > head.number("valid_thresh", 0))
    return F.sum(F.mean(data, axis=0) if head.normalization == "batch" else data)


TOTAL_LOSSES: dict[str, Callable[[Any, Head, Any, Any], Any]] = {
    "SoftmaxOutput": _softmax,
    "SVMOutput": _hinge,
    "MakeLoss": _made_loss,
    "make_loss": _made_loss,
    **dict.fromkeys(_REGRESSIONS, _regression),
}
"""For each loss operator, the function that gives its loss over a whole batch, before `grad_scale`."""


def heads_of(symbol: Any) -> dict[int, Head]:
    """The outputs that are loss operators, by their numbers. Any others are only there to be looked at."""
    graph, heads = Graph(symbol), {}
    for number, (output, edge) in enumerate(zip(symbol, graph.heads)):
        node = graph.nodes[edge[0]]
        if node["op"] in TOTAL_LOSSES:
            data, *label = output.get_children()
            heads[number] = Head(node["op"], node["arguments"], data, label[0] if label else None)
    return heads


class HeadsLoss(gluon.HybridBlock):  # type: ignore[misc]
    """The sum of the heads' losses, shared equally among the batch's rows.

    The network's outputs are each head's data, then the labels of those that have one, then a 1 for each row.
    """

    def __init__(self, heads: Sequence[Head], class_axis: int | None) -> None:
        super().__init__(prefix="loss_")
        self.heads, self.class_axis = tuple(heads), class_axis

    def hybrid_forward(self, F: Any, outputs: Sequence[Any], *unused_labels: Any) -> Any:
        labels, ones = iter(outputs[len(self.heads) : -1]), outputs[-1]
        totals = [
            TOTAL_LOSSES[head.operator](F, head, data, None if head.label is None else next(labels))
            * head.number("grad_scale", 1)
            for head, data in zip(self.heads, outputs)
        ]
        return F.broadcast_mul(F.BlockGrad(F.broadcast_div(ones, F.sum(ones))), F.add_n(*totals))
