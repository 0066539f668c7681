"""Builds a workload's network, loss and hooks, wherever they come from."""

from __future__ import annotations

from pathlib import Path
from types import ModuleType
from typing import Any

import mxnet as mx
from mxnet import gluon

from bench.errors import UserError
from bench.protocol.dataset import Dataset
from bench.protocol.node import NodePaths
from bench.protocol.workload import WorkloadSpec
from bench.text import listing
from bench.worker.batches import shapes, summary
from bench.worker.core import patterns, returned_data
from bench.worker.mxnet import catalogue, devices
from bench.worker.mxnet.models import model_file, sparse, tasks, zoo
from bench.worker.mxnet.models.parts import Parts, required_arguments
from bench.worker.mxnet.models.symbols import adapt
from bench.worker.mxnet.models.symbols.heads import heads_of


def build(workload: WorkloadSpec, module: ModuleType | None, dataset: Dataset, paths: NodePaths) -> Parts:
    place = Path(workload.model.name).name
    if workload.predict:
        return _for_prediction(workload, module, dataset, paths, place)
    # Gluon numbers its names per process; a manager of our own makes them the same in all.
    with mx.name.NameManager():
        parts = _network(workload, module, dataset, paths)
        loss = _chosen_loss(workload, module)
        if isinstance(parts.net, mx.sym.Symbol):
            parts = adapt.as_parts(parts.net, dataset, shapes.batch_size(workload, dataset), loss is not None, place)
        _check_network(parts.net, dataset, place)
        parts.has_labels = bool(dataset.train.labels)
        if loss is not None:
            parts.loss, parts.head = loss, None
        elif parts.loss is None:
            if not parts.has_labels:
                fix = "Define loss() in the model file. To train the model to rebuild its input, use --loss l2."
                raise UserError(place, "the data has no labels, so the default loss cannot be used", fix)
            parts.loss = gluon.loss.SoftmaxCrossEntropyLoss()
    if not callable(parts.loss):
        cause = f"loss() returned {type(parts.loss).__name__}"
        raise UserError(place, cause, "Return a block, such as gluon.loss.L2Loss().")
    if workload.symbolic_head and not _is_plain_cross_entropy(parts.loss):
        raise UserError(place, "symbolic_head is SoftmaxOutput, but the loss is not plain softmax cross-entropy")
    if loss is not None and not parts.has_labels and required_arguments(loss) != 1:
        parts.notes.append("The data has no labels, so the loss is given the inputs in their place.")
    parts.head = workload.symbolic_head or parts.head
    parts.metrics, parts.after_step = model_file.metrics(module), model_file.after_step(module)
    _configure(parts.parameters(), workload)
    sparse.take_over(parts.parameters())
    return parts


def _for_prediction(
    workload: WorkloadSpec, module: ModuleType | None, dataset: Dataset, paths: NodePaths, place: str
) -> Parts:
    """The network alone, with no loss, no hooks and no room for gradients."""
    with mx.name.NameManager():
        parts = Parts(_network(workload, module, dataset, paths).net, None)
        if isinstance(parts.net, mx.sym.Symbol):
            parts = adapt.for_prediction(parts.net, dataset, shapes.batch_size(workload, dataset), place)
    _check_network(parts.net, dataset, place)
    parts.net.collect_params().setattr("grad_req", "null")
    sparse.take_over(parts.parameters())
    return parts


def ends_in_a_regression(workload: WorkloadSpec, module: ModuleType | None, dataset: Dataset, paths: NodePaths) -> bool:
    """Whether the model is a Symbol whose loss operator takes its labels for quantities."""
    with mx.name.NameManager():
        net = _network(workload, module, dataset, paths).net
    heads = heads_of(devices.classic(net)).values() if isinstance(net, mx.sym.Symbol) else ()
    return any(head.operator in ("LinearRegressionOutput", "MAERegressionOutput") for head in heads)


def _network(workload: WorkloadSpec, module: ModuleType | None, dataset: Dataset, paths: NodePaths) -> Parts:
    """Only a detector or a segmenter comes with its loss."""
    if module:
        return Parts(model_file.network(module), None)
    if workload.model.task != "classification":
        size = dataset.train.inputs[0].shape[-1]
        task = tasks.create(workload.model, dataset.facts.classes or 1, size, is_served=bool(workload.predict))
        return Parts(task.net, task.loss, task=task)
    if workload.model.is_file:
        return Parts(mx.sym.load_json(paths.local(workload.model.name).read_text("utf-8")), None)
    return Parts(zoo.build(workload.model, shapes.output_width(workload, dataset)), None)


def _check_network(net: Any, dataset: Dataset, place: str) -> None:
    if not isinstance(net, gluon.Block):
        raise UserError(place, f"model() returned {type(net).__name__}", "Return a Gluon block or a Symbol.")
    # A block of the user's own may take several arrays as one tuple, but Gluon's layers do not.
    while type(net) in (gluon.nn.Sequential, gluon.nn.HybridSequential) and len(net):
        net = net[0]
    inputs = dataset.train.inputs
    is_layer = type(net).__module__.startswith(gluon.nn.__name__) and not type(net).__name__.endswith("Lambda")
    if len(inputs) > 1 and is_layer and net.params.keys():
        given = f"{len(inputs)} inputs, with rows of {listing(map(summary.row_shape, inputs))}"
        raise UserError(place, f"the data has {given}, but {net.name} takes one", returned_data.TWO_SETS)


def _chosen_loss(workload: WorkloadSpec, module: ModuleType | None) -> Any:
    """The suite's, else the model file's, else None."""
    loss = catalogue.LOSSES[workload.loss.name](**workload.loss.options) if workload.loss else model_file.loss(module)
    return _PerSample(loss) if type(loss) is gluon.loss.PoissonNLLLoss else loss


class _PerSample(gluon.HybridBlock):  # type: ignore[misc]
    """Alone among Gluon's losses, PoissonNLLLoss returns the batch's mean. This gives that to each sample."""

    def __init__(self, loss: Any) -> None:
        super().__init__()
        self.loss = loss

    def hybrid_forward(self, F: Any, output: Any, label: Any) -> Any:
        return F.broadcast_add(F.zeros_like(F.sum(label, axis=0, exclude=True)), self.loss(output, label))


def _is_plain_cross_entropy(loss: Any) -> bool:
    return (
        type(loss) is gluon.loss.SoftmaxCrossEntropyLoss
        and loss._sparse_label
        and not loss._from_logits
        and loss._weight in (None, 1)
    )


def _configure(parameters: dict[str, Any], workload: WorkloadSpec) -> None:
    for pattern in workload.freeze:
        for name in patterns.matching(parameters, pattern, f"{workload.name}, freeze"):
            parameters[name].grad_req = "null"
    for key in ("lr_mult", "wd_mult"):
        for name, factor in patterns.factors(parameters, workload, key).items():
            setattr(parameters[name], key, factor)
