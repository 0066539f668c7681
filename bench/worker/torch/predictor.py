"""Prediction with a PyTorch model, eager or compiled."""

from __future__ import annotations

from collections.abc import Sequence

import torch

from bench.protocol.arrays import Array
from bench.protocol.evidence import Conditions
from bench.protocol.node import Breadcrumb
from bench.protocol.rows import BatchRows
from bench.protocol.spec import RunSpec
from bench.worker.batches.order import Batches
from bench.worker.core.prediction.predictor import Predictor
from bench.worker.torch import compiling, precision, settings
from bench.worker.torch.model import Model
from bench.worker.torch.tensors import TENSORS, tensors_in


class TorchPredictor(Predictor):
    def __init__(self, spec: RunSpec, breadcrumb: Breadcrumb, batches: Batches, model: Model) -> None:
        super().__init__(spec, breadcrumb, batches)
        self._model, self._autocast = model, precision.autocast_for(spec, model.device)
        live = {**model.parameters(), **model.buffers()}
        torch.set_grad_enabled(False)
        for name, values in spec.model_info.weights.items():
            live[name].copy_(torch.tensor(values, dtype=live[name].dtype))
        model.net.eval()
        self._net = compiling.compiled(model.net) if spec.variant.traced else model.net
        self._has_yet_to_compile = spec.variant.traced

    def call(self, inputs: Sequence[BatchRows]) -> list[Array]:
        with self._autocast():
            outputs = self._model.call(self._net, self._model.as_tensors(inputs, self._model.dtypes[0]))
        if self._has_yet_to_compile:
            self._has_yet_to_compile = False
            compiling.require_a_graph()
        return [TENSORS.peek(output) for output in tensors_in(outputs)]

    def conditions(self) -> Conditions:
        return Conditions("gpu" if self._model.device.type == "cuda" else "cpu", settings.read(self.spec.device))
