"""Training with autograd and a Trainer: imperatively, or through cached graphs."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import mxnet as mx
from mxnet import autograd
from mxnet.contrib import amp

from bench.worker.core.model_runner import Staged
from bench.worker.mxnet.devices import flatten
from bench.worker.mxnet.graphs.tracing import TracedGraph
from bench.worker.mxnet.modes.base import MXNetRunner
from bench.worker.mxnet.training import distributed, optimizers


class Imperative(MXNetRunner):
    def set_up(self, first: Staged) -> None:
        self.trained = list(self.parameters)
        optimizer = optimizers.create(self.spec, list(self.parameters.values()))
        self.trainer = distributed.trainer(self.spec, self.parameters, optimizer)
        self.updater = self.trainer._updaters[0]
        if self.scaler:
            amp.init_trainer(self.trainer)
        self.graphs.put_in_mode(self.parts.blocks, self.spec.variant.mode)

    def forward(self, batch: Staged) -> None:
        self.rows = len(batch.rows)
        with autograd.record():
            self.outputs = self.widened(self.parts.net(*self.parts.net_arguments(batch.inputs)))

    def compute_loss(self, batch: Staged) -> None:
        with autograd.record():
            self.loss = self.parts.loss(*self.parts.loss_arguments(self.outputs, batch.labels))

    def backward(self) -> None:
        if not self.scaler:
            self.loss.backward()
        else:
            with autograd.record(), amp.scale_loss(self.loss, self.trainer) as scaled:
                autograd.backward(scaled)
        if self.spec.variant.workers > 1:
            self.trainer.allreduce_grads()

    def _apply_gradients(self) -> None:
        # Horovod's trainer divides by the ranks itself. A parameter that the step did not use is left alone.
        self.trainer.update(self.rows, ignore_stale_grad=True)

    def predictor(self, batch: Staged) -> Callable[[Staged], Any]:
        return lambda batch: self.parts.net(*self.parts.net_arguments(batch.inputs))

    def weights(self) -> dict[str, Any]:
        return {name: parameter._data[0].as_nd_ndarray() for name, parameter in self.parameters.items()}

    def gradients(self) -> dict[str, Any]:
        return {name: p._grad[0].as_nd_ndarray() for name, p in self.parameters.items() if p.grad_req != "null"}


class Hybridized(Imperative):
    def predictor(self, batch: Staged) -> Callable[[Staged], Any]:
        # GluonCV's detectors branch on the training mode, and its scripts trace them again to predict.
        if not self.parts.task:
            return super().predictor(batch)
        arguments = self.parts.net_arguments(batch.inputs)
        trace = self.prediction_trace = TracedGraph.of(self.parts.net, arguments)
        symbol = self.graphs.under_rules(trace.symbol, trace.feed(arguments))
        graph = mx.nd.CachedOp(symbol)

        def predict(batch: Staged) -> Any:
            arrays = trace.arrays(self.parts.net_arguments(batch.inputs))
            return trace.regroup(flatten(graph(*(arrays[name] for name in symbol.list_inputs()))))

        return predict
