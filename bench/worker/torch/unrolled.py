"""How PyTorch takes a step one function at a time. That is always eagerly, whatever the variant's mode."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, ContextManager
from unittest.mock import patch

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from bench.protocol.arrays import Arrays
from bench.worker.core.model_runner import Staged
from bench.worker.core.unrolled import OperandChanges, UnrolledStep
from bench.worker.torch import rules
from bench.worker.torch.model import Model
from bench.worker.torch.recorder import TorchRecorder
from bench.worker.torch.tensors import TENSORS

_RECURRENT = re.compile(r"(weight|bias)_([ih])h(?:_l(\d+))?(_reverse)?")


class TorchStep(UnrolledStep):
    tensors = TENSORS

    def __init__(
        self,
        model: Model,
        batch: Staged,
        exact: bool,
        rules_in_force: Callable[[], ContextManager[object]],
        autocast: Callable[[], ContextManager[object]],
        port_advice: dict[str, str],
    ) -> None:
        self._model, self._batch, self._exact, self._port_advice = model, batch, exact, port_advice
        self._rules_in_force, self._autocast = rules_in_force, autocast
        self.rows, self.batch_size = batch.rows, len(batch.rows)
        self._uses_batch_statistics = False
        self._further_roots: list[Any] = []

    def _copy(self, tensor: Any) -> Any:
        return tensor.detach().to(torch.float64 if self._exact and tensor.is_floating_point() else None, copy=True)

    @contextmanager
    def holding(self, weights: Arrays) -> Iterator[dict[str, Any]]:
        """Each tensor is given other contents and stays the same object, so every reference to it sees them."""
        live = {**self._model.parameters(), **self._model.buffers()}
        kept = {name: (tensor.data, tensor.grad if tensor.is_leaf else None) for name, tensor in live.items()}
        # The network may overwrite its inputs, so each pass gets its own.
        self.inputs, self.labels = ([*map(self._copy, side)] for side in (self._batch.inputs, self._batch.labels))
        try:
            for name, tensor in live.items():
                tensor.grad, tensor.data = None, self._copy(tensor)
                if name in weights:
                    tensor.data.copy_(torch.tensor(weights[name]))
            with ExitStack() as stack:
                stack.enter_context(self._rules_in_force())
                stack.enter_context(rules.Float64() if self._exact else ExitStack())
                yield {name: live[name] for name in live if name in weights}
        finally:
            for name, tensor in live.items():
                tensor.grad = None
                tensor.data, tensor.grad = kept[name]

    def is_trained(self, tensor: Any) -> bool:
        return bool(tensor.requires_grad)

    def _precision(self) -> ContextManager[object]:
        return ExitStack() if self._exact else self._autocast()

    def forward(self) -> Any:
        with self._precision():
            return self._model.call(self._model.net, self.inputs)

    def loss(self, outputs: Any) -> Any:
        with self._precision():
            return self._model.loss_of(outputs, self.labels)

    def backward(self, loss: Any, trained: Mapping[str, Any], scale: float = 1) -> Arrays:
        roots = [(root, torch.zeros_like(root)) for root in self._further_roots]
        if loss.requires_grad:
            roots.append((loss, torch.full_like(loss, scale if loss.ndim else scale * self.batch_size)))
        if roots:
            torch.autograd.backward(*zip(*roots))
        self._further_roots = []
        return TENSORS.to_host({name: torch.zeros_like(p) if p.grad is None else p.grad for name, p in trained.items()})

    def predict(self) -> Any:
        layers = self._model.net.modules() if self._uses_batch_statistics else ()
        norms = [layer for layer in layers if isinstance(layer, _BatchNorm) and layer.training]
        with self._model.predicting():
            for layer in norms:
                layer.train()
            return self.forward()

    def with_batch_statistics(self) -> ContextManager[object]:
        return patch.object(self, "_uses_batch_statistics", True)

    def seed(self, seed: int) -> None:
        torch.manual_seed(seed)

    def recorder(self, weights: Mapping[str, Any], each_calls_gradients: bool) -> TorchRecorder:
        recorder = TorchRecorder(self._model, each_calls_gradients, self.tensors)
        recorder.port_advice, self._further_roots = self._port_advice, recorder.further_roots
        return recorder

    def path_and_role(self, name: str) -> tuple[str, str]:
        path, _, role = name.rpartition(".")
        layer = self._model.layer(path)
        if found := _RECURRENT.fullmatch(role):
            kind, source, depth, reverse = found.groups()
            return name, ("" if depth is None else f"{'r' if reverse else 'l'}{depth}_") + f"{source}2h_{kind}"
        if "Norm" in type(layer).__name__:
            return name, {"weight": "gamma", "bias": "beta"}.get(role, role)
        return name, "alpha" if isinstance(layer, nn.PReLU) else role

    def changing_operands(self, changes: OperandChanges) -> ContextManager[object]:
        return rules.ChangedOperands(changes)
