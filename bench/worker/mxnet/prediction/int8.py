"""MXNet's own int8: layers are fused, calibrated by the range of their values, and quantized for MKL-DNN."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import mxnet as mx
from mxnet.contrib.quantization import quantize_model_mkldnn

from bench.protocol.arrays import Array, Arrays
from bench.worker.core.prediction import loaders
from bench.worker.mxnet import old_numpy
from bench.worker.mxnet.graphs.graph import Graph
from bench.worker.mxnet.prediction.served import ServedGraph, layer_of

_GRAPH, _WEIGHTS = "model-symbol.json", "model-0000.params"
_LAYERS = ("Convolution", "FullyConnected", "Embedding")
_LOADING = f"""
files = os.path.join(FOLDER, "{_GRAPH}"), os.path.join(FOLDER, "{_WEIGHTS}")
net = mx.gluon.SymbolBlock.imports(files[0], {{names!r}}, files[1], mx.cpu())
net.hybridize(static_alloc=True, static_shape=True)
"""


class _Calibration(mx.io.DataIter):  # type: ignore[misc]
    """It has only the batches that are shaped as the first, since MXNet stops measuring when it has to bind again."""

    def __init__(self, feeds: Sequence[Arrays]) -> None:
        super().__init__(batch_size=1)
        self.provide_data = [mx.io.DataDesc(name, array.shape, array.dtype) for name, array in feeds[0].items()]
        self.provide_label: list[Any] = []
        self._remaining = (feed for feed in feeds if all(feed[name].shape == x.shape for name, x in feeds[0].items()))

    def next(self) -> Any:
        return mx.io.DataBatch([mx.nd.array(array, dtype=array.dtype) for array in next(self._remaining).values()])


def write(graph: ServedGraph, folder: Path, feeds: Sequence[Arrays], in_float32: Collection[str]) -> list[str]:
    """Returns the layers that were quantized."""
    graph = graph.with_unique_names()
    nodes = [call.node or "" for call in Graph(graph.symbol).calls() if call.op in _LAYERS]
    kept = [node for node in nodes if layer_of(node) in in_float32]
    if not (layers := list(dict.fromkeys(layer_of(node) for node in nodes if node not in kept))):
        return []
    statistics = set(graph.symbol.list_auxiliary_states())
    symbol, arguments, states = quantize_model_mkldnn(
        graph.symbol,
        {name: array for name, array in graph.weights.items() if name not in statistics},
        {name: array for name, array in graph.weights.items() if name in statistics},
        data_names=list(graph.fed),
        label_names=None,
        excluded_sym_names=kept,
        calib_mode="naive",
        calib_data=_Calibration(feeds),
        quantized_dtype="auto",
    )
    symbol.save(str(folder / _GRAPH))
    arrays = {**states, **arguments}
    saved = {f"arg:{name}": arrays[name] for name in symbol.list_arguments() if name in arrays}
    mx.nd.save(str(folder / _WEIGHTS), {**saved, **{f"aux:{n}": arrays[n] for n in symbol.list_auxiliary_states()}})
    return layers


def loader(graph: ServedGraph, inputs: Sequence[Array], remarks: Sequence[str]) -> str:
    imports = "\n".join(["import os", "", *old_numpy.lines(), "import mxnet as mx"])
    given = ", ".join(f"mx.nd.array(inputs[{n}], dtype={str(inputs[n].dtype)!r})" for n in graph.fed.values())
    outputs = f"net({given})" if len(graph.symbol) > 1 else f"[net({given})]"
    predicting = f"return [output.asnumpy() for output in {outputs}]"
    return loaders.text(imports, _LOADING.format(names=list(graph.fed)), predicting, inputs, remarks)
