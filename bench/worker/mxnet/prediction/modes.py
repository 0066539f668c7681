"""Prediction in the four modes, as a server would call each."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import mxnet as mx

from bench.protocol.arrays import Array
from bench.protocol.evidence import Conditions
from bench.protocol.node import Breadcrumb
from bench.protocol.requests import PredictionRoute
from bench.protocol.rows import BatchRows, SparseRows
from bench.worker.core.prediction.predictor import Predictor
from bench.worker.mxnet import devices, switches
from bench.worker.mxnet.graphs import operators, rules
from bench.worker.mxnet.graphs.ruled import RuledGraphs
from bench.worker.mxnet.graphs.tracing import TracedGraph, is_one_graph
from bench.worker.mxnet.models.loaded import LoadedModel


class GluonPredictor(Predictor):
    def __init__(self, model: LoadedModel, breadcrumb: Breadcrumb) -> None:
        super().__init__(spec := model.spec, breadcrumb, model.batches)
        self.parts, self._context = model.parts, devices.context(spec.device)
        self._cast = "float16" if spec.variant.dtype == "float16" else None
        self._as_indices = self.batches.whole_numbered_inputs() if spec.model_info.details["looks_up"] else []
        first, *others = self.batches.dataset.train.inputs
        self._is_plain = not (others or spec.half or isinstance(first, SparseRows) or mx.is_np_array())
        """Whether a call needs none of the general conversions, which would add 2% to half a millisecond."""
        self._graphs = RuledGraphs(spec)
        for rule in reversed(self._graphs.rules):
            operators.install(rule)
        self._graphs.put_in_mode([self.parts.net], spec.variant.mode)

    def arguments(self, inputs: Sequence[BatchRows]) -> tuple[Any, ...]:
        arrays = self.parts.inputs_on_device(inputs, self._context, self._cast, self._as_indices)
        return self.parts.net_arguments(devices.for_model(arrays))

    def _forward(self, arguments: tuple[Any, ...]) -> Any:
        return self.parts.net(*arguments)

    def call(self, inputs: Sequence[BatchRows]) -> list[Array]:
        if not self._is_plain:
            return _on_host(self._forward(self.arguments(inputs)))
        outputs = self._forward((mx.nd.array(inputs[0], self._context, inputs[0].dtype),))
        return [outputs.asnumpy()] if isinstance(outputs, mx.nd.NDArray) else _on_host(outputs)

    def call_by(self, route: PredictionRoute, inputs: Sequence[BatchRows]) -> list[Array] | None:
        net, arguments = self.parts.net, self.arguments(inputs)
        if route == "float64":
            with operators.applying(rules.float64):
                return _on_host(net(*arguments))
        if route == "graph" and is_one_graph(net):
            return _on_host(TracedGraph.of(net, arguments).run(*arguments))
        return None

    def conditions(self) -> Conditions:
        return switches.conditions(self.spec.device, self._context.device_type)


class ModulePredictor(GluonPredictor):
    """Binding for inference is what lets MXNet fuse layers. Each shape of batch is bound when it is first met."""

    def __init__(self, model: LoadedModel, breadcrumb: Breadcrumb) -> None:
        super().__init__(model, breadcrumb)
        self._weights = {name: each._data[0].as_nd_ndarray() for name, each in model.parameters.items()}
        self._by_shapes: dict[tuple[Any, ...], tuple[Any, list[int]]] = {}

    def _bind(self, arguments: tuple[Any, ...]) -> tuple[Any, list[int]]:
        """The Module, and which of the inputs it takes."""
        trace = TracedGraph.of(self.parts.net, arguments)
        feed = devices.classic(trace.feed(arguments))
        symbol = self._graphs.under_rules(trace.symbol, feed)
        fed = [name for name in feed if name in symbol.list_arguments()]
        module = mx.mod.Module(symbol, fed, None, context=self._context)
        module.bind([mx.io.DataDesc(name, feed[name].shape, feed[name].dtype) for name in fed], for_training=False)
        module.set_params(self._weights, self._weights, allow_extra=True)
        return module, [list(feed).index(name) for name in fed]

    def _forward(self, arguments: tuple[Any, ...]) -> Any:
        arrays = devices.flatten(arguments)
        if (shapes := tuple(array.shape for array in arrays)) not in self._by_shapes:
            self._by_shapes[shapes] = self._bind(arguments)
        module, fed = self._by_shapes[shapes]
        module.forward(mx.io.DataBatch([arrays[index].as_nd_ndarray() for index in fed]), is_train=False)
        return module._exec_group.execs[0].outputs


def _on_host(outputs: Any) -> list[Array]:
    return [devices.to_numpy(output) for output in devices.flatten(outputs)]
