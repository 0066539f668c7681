"""Runs a graph one operator at a time, to find the first that makes a NaN or that is exported wrongly."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from bench.protocol.prediction import FaultyOperator
from bench.worker.mxnet import error_texts
from bench.worker.mxnet.graphs import operators, sites
from bench.worker.mxnet.graphs.graph import Graph
from bench.worker.mxnet.graphs.operators import Call, Proceed
from bench.worker.mxnet.prediction import onnx_export
from bench.worker.mxnet.prediction.served import ServedGraph

_LONGEST_ERROR = 200


def first_nan(graph: ServedGraph) -> FaultyOperator | None:
    return _first(graph, lambda call, outputs: not any(np.isnan(each.asnumpy()).any() for each in outputs))


def first_wrong_in_onnx(graph: ServedGraph, sizes_vary: bool) -> FaultyOperator | None:
    return _first(graph, lambda call, outputs: onnx_export.converts_rightly(call, outputs, sizes_vary))


def in_words(error: BaseException) -> str:
    text = " ".join(error_texts.without_native_stack(str(error)).split())
    return text[:_LONGEST_ERROR].rstrip(".") or type(error).__name__


def _first(graph: ServedGraph, is_sound: Callable[[Call, Sequence[Any]], bool]) -> FaultyOperator | None:
    found: list[FaultyOperator] = []

    def look(call: Call, proceed: Proceed) -> list[Any]:
        outputs = proceed(call)
        if call.node and not found:
            operator = sites.operator_of(call)  # Trying it makes other nodes.
            try:
                found.extend([] if is_sound(call, outputs) else [FaultyOperator(operator)])
            except Exception as error:
                found.append(FaultyOperator(operator, in_words(error)))
        return outputs

    with operators.applying(look):
        Graph(graph.symbol).run(graph.arrays)
    return next(iter(found), None)
