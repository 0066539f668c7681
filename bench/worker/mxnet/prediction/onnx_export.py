"""Converts a graph with MXNet's ONNX exporter, and finds the operator at which that goes wrong."""

from __future__ import annotations

import importlib.util
from collections.abc import Sequence
from typing import Any
from unittest.mock import patch

import mxnet as mx
import numpy as np

from bench.protocol.arrays import Array, norm
from bench.worker.core.runner import Unsupported
from bench.worker.mxnet.graphs.graph import Graph
from bench.worker.mxnet.graphs.operators import Call, compose
from bench.worker.mxnet.prediction.onnx_repairs import Repairs
from bench.worker.mxnet.prediction.served import ServedGraph
from bench.worker.onnx import runtime

# The exporter writes its nodes for this operator set, though it labels them with the newest that onnx knows.
_OPSET, _FILE_FORMAT = 13, 8
_ROUNDING = 1e-4


def require_an_exporter() -> None:
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise Unsupported(runtime.HOW_TO_GET)
    if not importlib.util.find_spec("mxnet.onnx"):
        raise Unsupported("the ONNX exporter that matchbench uses came with MXNet 1.9")
    if not hasattr(onnx := importlib.import_module("onnx"), "mapping"):
        raise Unsupported(f"MXNet's exporter needs onnx 1.18 or older, and this is {onnx.__version__}")


def convert(graph: ServedGraph, sizes_vary: bool = False) -> bytes:
    """The batch size is left open, and with `sizes_vary` so is every other size of an input."""
    import onnx
    from mxnet.onnx.mx2onnx._export_onnx import MXNetGraph

    def shape_of(symbol: Any) -> Sequence[int]:
        known = {name: graph.arrays[name].shape for name in symbol.list_inputs()}
        shape: Sequence[int] = symbol.infer_shape_partial(**known)[1][0]
        return shape

    def open_shape(name: str) -> tuple[Any, ...]:
        shape = graph.arrays[name].shape
        return ("rows", *(None if sizes_vary else size for size in shape[1:])) if name in graph.fed else shape

    repaired = Graph(graph.with_unique_names().symbol).splice({}, Repairs(shape_of, sizes_vary))
    outputs = [f"output_{number}_" for number in range(len(repaired))]
    symbol = mx.sym.Group([compose(Call("_copy", [each], node=name))[0] for name, each in zip(outputs, repaired)])
    # The weights are passed as inputs and filled in afterwards. The exporter would copy them one number at a time, and
    # would leave them among the inputs, where ONNX Runtime cannot fold them.
    names = symbol.list_inputs()
    types = [onnx.helper.np_dtype_to_tensor_dtype(np.dtype(graph.arrays[name].dtype)) for name in names]
    with patch.object(onnx.checker, "check_graph"):  # It checks against the newest operator set.
        made = MXNetGraph().create_onnx_graph_proto(
            symbol,
            {},
            [graph.arrays[name].shape for name in names],
            types,
            False,
            _OPSET,
            True,
            [*map(open_shape, names)],
        )
    used = {name for node in made.node for name in node.input}
    made.initializer.extend(onnx.numpy_helper.from_array(x.asnumpy(), n) for n, x in graph.weights.items() if n in used)
    # It lists the outputs in the order in which they are computed, which need not be the model's.
    for listed, wanted in ((made.input, graph.fed), (made.output, outputs)):
        by_name = {each.name: each for each in listed}
        del listed[:]
        listed.extend(by_name[name] for name in wanted)
    model = onnx.helper.make_model(made, opset_imports=[onnx.helper.make_opsetid("", _OPSET)], ir_version=_FILE_FORMAT)
    converted: bytes = model.SerializeToString()
    return converted


def run(graph: ServedGraph, model: bytes) -> list[Array]:
    return runtime.run(model, {name: graph.arrays[name].asnumpy() for name in graph.fed})


def converts_rightly(call: Call, outputs: Sequence[Any], sizes_vary: bool) -> bool:
    """Exports this one call, and runs it on the call's own operands. Raises whatever stops either."""
    arrays = {f"operand{number}": array for number, array in enumerate(call.inputs)}
    settings = {name: value for name, value in call.attrs.items() if name != "ctx"}
    made = compose(call.but(inputs=[mx.sym.var(name) for name in arrays], attrs=settings, node="alone"))
    alone = ServedGraph(mx.sym.Group(made), arrays, dict.fromkeys(list(arrays)[:1], 0))
    pairs = zip(run(alone, convert(alone, sizes_vary)), (output.asnumpy() for output in outputs))
    return all(theirs.shape == ours.shape and _is_close(theirs, ours) for theirs, ours in pairs)


def _is_close(theirs: Array, ours: Array) -> bool:
    usual = norm(ours[np.isfinite(ours)]) / np.sqrt(max(ours.size, 1))
    return bool(np.allclose(theirs, ours, _ROUNDING, _ROUNDING * usual, equal_nan=True))
