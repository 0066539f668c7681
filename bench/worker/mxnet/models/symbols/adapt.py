"""Turns a Symbol into a network and a loss."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import mxnet as mx

from bench.errors import UserError
from bench.protocol.dataset import Dataset
from bench.protocol.rows import SparseRows
from bench.text import count, listing
from bench.worker.mxnet import devices
from bench.worker.mxnet.models import sparse
from bench.worker.mxnet.models.parts import Parts
from bench.worker.mxnet.models.symbols.block import GraphBlock
from bench.worker.mxnet.models.symbols.heads import Head, HeadsLoss, heads_of
from bench.worker.mxnet.models.symbols.variables import LABEL_NAME, Variables


def as_parts(symbol: Any, dataset: Dataset, batch_size: int, has_own_loss: bool, place: object) -> Parts:
    """With `has_own_loss`, the loss operators are only cut off. The loss is None if the symbol has none of them."""
    symbol, facts, rows = devices.classic(symbol), dataset.facts, dataset.train
    heads = list(heads_of(symbol).values())
    body = mx.sym.Group([head.data for head in heads]) if heads else symbol
    in_body = set(body.list_arguments())
    in_labels = [name for head in heads if head.label is not None for name in head.label.list_arguments()]
    variables = Variables(symbol, [name for name in in_labels if name not in in_body], place)
    inputs = variables.inputs(facts.input_names, len(rows.inputs))
    # Without any loss, a label in the graph may go to a custom loss operator, whose loss cannot be known.
    labels = variables.labels(facts.label_names, len(rows.labels), inputs) if heads or has_own_loss else []
    width = _sparse_width(body, inputs, dataset, batch_size)

    def parts(outputs: Any, loss: Any = None, head: str | None = None) -> Parts:
        fed = labels if set(labels) & set(outputs.list_arguments()) else []
        net = GraphBlock(outputs, inputs + fed)
        return Parts(net, loss, head, labels_in_net=len(fed), sparse_width=width, notes=variables.notes)

    if has_own_loss or not heads:
        return parts(body)
    arrays = dict(zip(inputs + labels, (*rows.inputs, *rows.labels)))
    shapes = {name: (batch_size, *array.shape[1:]) for name, array in arrays.items()}
    for head in heads:
        head.label_is_distribution = head.operator == "SoftmaxOutput" and _label_has_shape_of_data(head, shapes)
    first = heads[0]
    takes_first_label = first.label is not None and [first.label.name] == labels[:1]
    if len(heads) == 1 and takes_first_label and (loss := first.standard_loss()):
        return parts(body, loss, first.operator)
    variables.notes.append(_how_the_loss_is_made(heads))
    ones = mx.sym.ones_like(mx.sym.sum(mx.sym.var((inputs + labels)[-1]), axis=0, exclude=True))
    fixed = [*(head.label for head in heads if head.label is not None), mx.sym.cast(ones, "float32")]
    outputs = mx.sym.Group([*body, *map(mx.sym.BlockGrad, fixed)])
    return parts(outputs, HeadsLoss(heads, first.class_axis if takes_first_label else None))


def for_prediction(symbol: Any, dataset: Dataset, batch_size: int, place: object) -> Parts:
    """A loss operator gives what it does in prediction. An output that cannot be had without a label is left out."""
    symbol = devices.classic(symbol)
    heads = heads_of(symbol)
    outputs = [heads[number].prediction() if number in heads else each for number, each in enumerate(symbol)]
    if not (kept := [each for each in outputs if not any(map(LABEL_NAME.search, each.list_arguments()))]):
        raise UserError(place, "every output of the symbol needs a label", "Export the network without its loss.")
    body = mx.sym.Group(kept)
    variables = Variables(body, [], place)
    inputs = variables.inputs(dataset.facts.input_names, len(dataset.train.inputs))
    if left_out := len(outputs) - len(kept):
        variables.notes.append(f"Left out, for want of a label: {count(left_out, 'output')} of the symbol.")
    width = _sparse_width(body, inputs, dataset, batch_size)
    return Parts(GraphBlock(body, inputs), None, sparse_width=width, notes=variables.notes)


def _sparse_width(body: Any, inputs: list[str], dataset: Dataset, batch_size: int) -> int | None:
    first = dataset.train.inputs[0]
    return sparse.width_for(body, inputs[0], batch_size, first.width) if isinstance(first, SparseRows) else None


def _label_has_shape_of_data(head: Head, shapes: dict[str, Any]) -> bool:
    both = mx.sym.Group([head.data, head.label])
    with suppress(mx.MXNetError):  # Training will report that the data does not fit.
        data, label = both.infer_shape_partial(**{n: shapes[n] for n in both.list_arguments() if n in shapes})[1]
        return bool(data) and data == label
    return False


def _how_the_loss_is_made(heads: list[Head]) -> str:
    names = listing(head.operator for head in heads)
    note = f"The loss is the one whose gradient is that of the symbol's {names}, with every option kept."
    if any(head.normalization != "null" for head in heads):
        note += " As in Module, it is divided by the batch size after the operator's own normalization."
    return note
