"""A hand-written or exported Symbol as a block, so that every mode has one kind of model to train."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import mxnet as mx
from mxnet import gluon
from mxnet.contrib import amp

from bench.errors import UserError
from bench.worker.mxnet import devices
from bench.worker.mxnet.graphs.graph import Graph
from bench.worker.mxnet.graphs.rules import BATCH_NORMS
from bench.worker.mxnet.models import sparse
from bench.worker.mxnet.models.symbols.variables import LABEL_NAME

_BY_SUFFIX = {
    "zeros": ("bias", "beta", "moving_mean", "running_mean", "state", "state_cell"),
    "ones": ("gamma", "moving_var", "running_var"),
}


def _initializer(described: str | None) -> str | None:
    """An exported graph may name an initializer that only the process which made it had."""
    try:
        return described if described and mx.init.create(described) else None
    except AssertionError:
        return None


class GraphBlock(gluon.HybridBlock):  # type: ignore[misc]
    """Unlike SymbolBlock, which always runs a cached graph, this is interpreted until it is hybridized."""

    def __init__(self, symbol: Any, input_names: list[str]) -> None:
        super().__init__(prefix="")
        self.graph = Graph(symbol)
        self.input_names = input_names
        variables = [node for node in self.graph.nodes if node["op"] == "null"]
        self._storage = {node["name"]: sparse.declared_storage(node["attrs"]) for node in variables}
        auxiliary = set(symbol.list_auxiliary_states())
        for node in variables:
            name, attrs = node["name"], node["attrs"]
            if name in self.input_names:
                continue
            by_suffix = next((init for init, suffixes in _BY_SUFFIX.items() if name.endswith(suffixes)), None)
            is_constant = attrs.get("__init__", "").lower().startswith("constant_")  # As Gluon exports a Constant.
            self._reg_params[name] = self.params.get(
                name,
                grad_req="null" if name in auxiliary or is_constant else "write",
                init=_initializer(attrs.get("__init__")) or by_suffix,
                lr_mult=float(attrs.get("__lr_mult__", 1)),
                wd_mult=float(attrs.get("__wd_mult__", 1)),
                dtype="float16" if attrs.get("__dtype__") == "2" else "float32",
                stype=self._storage[name],
                allow_deferred_init=True,
            )

    def hybrid_forward(self, F: Any, /, *inputs: Any, **parameters: Any) -> Any:
        feed = {**dict(zip(self.input_names, inputs)), **parameters}
        for name in self.input_names:
            if self._storage.get(name) == "csr" and getattr(feed[name], "stype", None) != "csr":
                feed[name] = F.cast_storage(feed[name], stype="csr")  # As Module does with a dense batch.
        if F is mx.nd:
            feed.update({name: sparse.in_storage(array, self._storage[name]) for name, array in parameters.items()})
        outputs = devices.for_model(self.graph.run(feed) if F is mx.nd else self.graph.splice(feed))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def input_shapes(self, inputs: Sequence[Any]) -> dict[str, Any]:
        """Of those inputs that the graph uses."""
        return {name: x.shape for name, x in zip(self.input_names, inputs) if name in self._storage}

    def infer_shape(self, *inputs: Any) -> None:
        # From the original graph, whose variables may carry shapes that nothing else implies.
        symbol = self.graph.symbol
        arguments, _, auxiliary = symbol.infer_shape_partial(**self.input_shapes(inputs))
        names = symbol.list_arguments() + symbol.list_auxiliary_states()
        for name, shape in zip(names, arguments + auxiliary):
            if name in self._reg_params:
                if not shape or min(shape) < 1:
                    raise ValueError(f"the shape of the variable {name!r} cannot be inferred from the data")
                self._reg_params[name].shape = shape

    def cast(self, dtype: str) -> None:
        """As for Gluon's layers, BatchNorm's parameters stay in float32."""
        kept = {name for call in self.graph.calls() if call.op in BATCH_NORMS for name in call.inputs[1:]}
        for name, parameter in self._reg_params.items():
            parameter.cast("float32" if name in kept else dtype)


def refuse_unfed_inputs(net: Any, inputs: list[Any], place: object) -> None:
    """In a graph, a label or a mask is a variable like any weight, and would be drawn at random and trained."""
    if isinstance(net, GraphBlock):
        symbol, fed = net.graph.symbol, net.input_names
    elif isinstance(net, gluon.SymbolBlock):
        symbol, fed = net._cached_graph[1], [variable.name for variable in net._cached_graph[0]]
    else:
        return

    used = set(symbol.list_arguments())

    def shapes(batches: int) -> list[Any]:
        given = {name: (batches * len(x), *x.shape[1:]) for name, x in zip(fed, inputs) if name in used}
        with suppress(mx.MXNetError):  # Such as a graph with a fixed batch size.
            return list(symbol.infer_shape_partial(**given)[0])
        return [None] * len(symbol.list_arguments())

    for name, shape, doubled in zip(symbol.list_arguments(), shapes(1), shapes(2)):
        per_row = shape and doubled and shape != doubled and not name.endswith(_BY_SUFFIX["zeros"])
        if name not in fed and (per_row or LABEL_NAME.search(name)):
            what = "has a value for each row of the batch" if per_row else "is named as a label"
            cause = f"the symbol's variable {name!r} {what}, so it is no weight, and the data has nothing to feed it"
            fix = (
                "Return the output that the loss is computed from, and define loss(). "
                "Or make it an input: return its array from data(), in a dict under its name."
            )
            raise UserError(place, cause, fix)


def convert_to_amp(block: Any, lists: dict[str, Any], dtype: str) -> None:
    """`amp.init` patches the functions that build graphs. A graph that is already built takes MXNet's graph pass."""

    def converted(symbol: Any, inputs: list[str]) -> Any:
        half, full, conditional = lists["target_precision_ops"], lists["fp32_ops"], lists["conditional_fp32_ops"]
        return amp.convert_symbol(symbol, dtype, half, full, conditional, data_names=inputs)

    if isinstance(block, GraphBlock):
        used = [name for name in block.input_names if name in block.graph.symbol.list_arguments()]
        block.graph = Graph(converted(block.graph.symbol, used))
    elif isinstance(block, gluon.SymbolBlock):
        inputs, symbol = block._cached_graph
        block._cached_graph = inputs, converted(symbol, [variable.name for variable in inputs])
