"""Makes a variant's export. The slots of a node share it, so that each seed need not calibrate again."""

from __future__ import annotations

import hashlib
import json
import shutil
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from bench.errors import UserError, nearest
from bench.protocol import requests
from bench.protocol.arrays import Arrays, hash_weights
from bench.protocol.node import NodePaths
from bench.protocol.prediction import LOADER, Export, FaultyOperator
from bench.worker.core.runner import Unsupported
from bench.worker.mxnet.graphs.graph import Graph
from bench.worker.mxnet.prediction import faulty_operators, int8, onnx_export
from bench.worker.mxnet.prediction.modes import GluonPredictor
from bench.worker.mxnet.prediction.served import ServedGraph, layer_of
from bench.worker.onnx import quantizing, runtime

_LAYERS = "layers.json"
_UNTRAINED = "The model's weights are not trained: some or all were drawn at random."


def handlers(predictor: Callable[[], Any], paths: NodePaths) -> dict[type, Callable[[Any], Any]]:
    return {
        requests.MakeExport: lambda request: _export(predictor(), request, paths),
        requests.FindFaultyOperator: lambda request: _faulty_operator(predictor(), request),
    }


def _graph_of(predictor: GluonPredictor, step: int = 0, rows: int | None = None) -> ServedGraph:
    return ServedGraph.of(predictor.parts.net, predictor.arguments(predictor.inputs_of(step, rows)))


def _faulty_operator(predictor: GluonPredictor, request: requests.FindFaultyOperator) -> FaultyOperator | None:
    graph = _graph_of(predictor, request.step, request.rows)
    if request.fault == "nan":
        return faulty_operators.first_nan(graph)
    return faulty_operators.first_wrong_in_onnx(graph, predictor.spec.model_info.data.shapes_vary)


def _export(predictor: GluonPredictor, request: requests.MakeExport, paths: NodePaths) -> Export:
    graph, variant, info = _graph_of(predictor), request.variant, predictor.spec.model_info
    # Every seed calibrates on the same rows, and never on those that are held out.
    batches = predictor.batches.of_size(predictor.batches.size, seed=0).first_rows(request.calibration_rows)
    feeds = [{name: np.asarray(each.inputs[n]) for name, n in graph.fed.items()} for each in batches if variant.int8]
    weights_hash, inputs = hash_weights(info.weights), [np.asarray(each) for each in predictor.batches[0].inputs]
    facts = Graph(graph.symbol).structure(), weights_hash, variant.runtime, variant.fp32_layers, request.is_a_trial
    remarks = [_UNTRAINED] * info.has("untrained") + predictor.batches.preparation()
    key = repr([*facts, remarks, [each.shape for each in inputs], [*map(hash_weights, feeds)]])
    folder = paths.caches / f"export-{hashlib.sha256(key.encode()).hexdigest()[:16]}"
    if not folder.exists():
        partial = Path(tempfile.mkdtemp(dir=paths.caches))
        try:
            _check_names(graph, variant.fp32_layers or ())
            if variant.runtime:
                layers = _write_onnx(graph, partial, feeds, variant.fp32_layers or (), info.data.shapes_vary)
                loader = runtime.loader(graph.fed, inputs, remarks)
            else:
                layers = int8.write(graph, partial, feeds, variant.fp32_layers or ())
                loader = int8.loader(graph, inputs, remarks)
            if variant.int8 and not layers:
                raise Unsupported("the model has no convolution or dense layer that is left to quantize")
            (partial / LOADER).write_text(loader, "utf-8")
            (partial / _LAYERS).write_text(json.dumps(layers))
            with suppress(OSError):  # Another slot has made the same export meanwhile.
                partial.rename(folder)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    return Export(folder, weights_hash, tuple(json.loads((folder / _LAYERS).read_text())))


def _check_names(graph: ServedGraph, names: Sequence[str]) -> None:
    known = {layer_of(call.node or "") for call in Graph(graph.with_unique_names().symbol).calls()}
    if unknown := [name for name in names if name not in known]:
        raise UserError("fp32_layers", f"the model has no layer {unknown[0]!r}", nearest(unknown[0], known))


def _write_onnx(
    graph: ServedGraph, folder: Path, feeds: Sequence[Arrays], in_float32: Sequence[str], sizes_vary: bool
) -> list[str]:
    onnx_export.require_an_exporter()
    try:
        model = onnx_export.convert(graph, sizes_vary)
        onnx_export.run(graph, model)
    except MemoryError:
        raise
    except Exception as error:
        found = faulty_operators.first_wrong_in_onnx(graph, sizes_vary)
        raise Unsupported(_refusal(found, faulty_operators.in_words(error))) from None
    if feeds:
        return quantizing.quantize(model, folder / runtime.FILE, feeds, in_float32, layer_of)
    (folder / runtime.FILE).write_bytes(model)
    return []


def _refusal(found: FaultyOperator | None, error: str) -> str:
    if not found:
        return f"each of its operators can be exported to ONNX, but not all of them together ({error})"
    site = found.operator.site
    place = f"`{found.operator.name}` in {site.layer}" + (f" ({site.source})" if site.source else "")
    return f"MXNet cannot export {place} to ONNX: {found.error or 'the exported operator computes something else'}"
