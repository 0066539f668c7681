"""The runner of a PyTorch model, eager or compiled."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch._dynamo.utils import counters

from bench.protocol.arrays import Array, hash_values
from bench.protocol.evidence import Conditions, Failure
from bench.protocol.node import Breadcrumb
from bench.protocol.requests import Route, SaveState
from bench.protocol.spec import RunSpec
from bench.protocol.training import Update, Updates
from bench.worker.batches.order import Batch, Batches
from bench.worker.core.model_runner import ModelRunner, Staged
from bench.worker.torch import compiling, errors, like_mxnet, precision, rules, saving, settings, traps
from bench.worker.torch.model import Model
from bench.worker.torch.no_draws import NoDraws
from bench.worker.torch.optimizers import Updater
from bench.worker.torch.profiler import TorchProfiler
from bench.worker.torch.sites import Sites
from bench.worker.torch.tensors import TENSORS
from bench.worker.torch.unrolled import TorchStep


class TorchRunner(ModelRunner):
    tensors = TENSORS

    def __init__(self, spec: RunSpec, breadcrumb: Breadcrumb, batches: Batches, model: Model) -> None:
        super().__init__(spec, breadcrumb, batches)
        self._model, self._device, self._rows = model, model.device, spec.batch_size
        self._parameters = model.parameters()
        updater = like_mxnet.MXNetUpdater if model.is_port and not model.function("optimizer") else Updater
        self._updater = updater(model, spec.workload, spec.model_info.steps)
        if spec.mend and spec.mend.kind == "keep_rate":
            self._updater.scheduler = None
        self._scaler: Any = None
        if spec.variant.scales_loss:
            self.set_loss_scale(2.0**16)
        self._autocast = precision.autocast_for(spec, self._device)
        self._no_draws = NoDraws(spec.no_dropout) if spec.no_draws else None
        self._rules: list[Any] = [self._no_draws] if self._no_draws else []
        self._rules += [rules.Clipping(spec.clip, Sites(model.modules))] if spec.clip else []
        self._context = self._rules_and_autocast if self._rules else self._autocast
        # A clip is placed by its line of source, which compiled code does not have.
        self._net = compiling.compiled(model.net) if spec.variant.traced and not spec.clip else model.net
        self._has_yet_to_compile = self._net is not model.net
        self._hook = model.function("after_step")
        self.after_step = self._call_after_step if self._hook else None
        self.checks_every_step = bool(self._hook or spec.workload.optimizer.options.get("clip_gradient"))

    @contextmanager
    def _rules_in_force(self) -> Iterator[None]:
        with ExitStack() as stack:
            for rule in self._rules:
                stack.enter_context(rule)
            yield

    @contextmanager
    def _rules_and_autocast(self) -> Iterator[None]:
        no_draws = self._no_draws if self._net is not self._model.net else None
        with no_draws.in_compiled_code() if no_draws else self._rules_in_force(), self._autocast():
            yield

    def to_device(self, batch: Batch) -> Staged:
        return self._model.to_device(batch)

    def forward(self, batch: Staged) -> None:
        self._rows = len(batch.rows)
        with self._context():
            self.outputs = self._model.call(self._net, batch.inputs)
        if self._has_yet_to_compile:
            self._has_yet_to_compile = False
            compiling.require_a_graph()

    def compute_loss(self, batch: Staged) -> None:
        self.loss = self.loss_of(self.outputs, batch)

    def loss_of(self, outputs: Any, batch: Staged) -> Any:
        with self._context():
            return self._model.loss_of(outputs, batch.labels)

    def backward(self) -> None:
        for parameter in self._parameters.values():
            parameter.grad = None
        mean = self.loss.mean() if self.loss.ndim else self.loss
        (self._scaler.scale(mean) if self._scaler else mean).backward()

    def loss_keeper(self) -> Callable[[], Any]:
        return lambda: self.loss.detach()

    def update(self) -> None:
        if not self._scaler:
            self._updater.step(None)
            return
        # The scaler lowers its scale just when it skips. The scale is read as a tensor, so that nothing waits for it.
        before = self._scaler.scale(self._one)
        self._updater.step(self._scaler)
        self.skipped = self._scaler.scale(self._one) < before

    def _call_after_step(self, step: int) -> None:
        assert self._hook is not None
        live = self.weights()
        offered = dict(live)
        with torch.no_grad():
            self._hook(step, offered)
            for name, tensor in live.items():
                if offered.get(name, tensor) is not tensor:
                    tensor.copy_(offered[name])

    def weights(self) -> dict[str, Any]:
        """A buffer is looked up each time, since a model may put a new tensor in its place."""
        buffers = self._model.buffers()
        return {**self._parameters, **{name: buffers[name] for name in self.spec.model_info.details["buffers"]}}

    def gradients(self) -> dict[str, Any]:
        return {name: parameter.grad for name, parameter in self._updater.trained.items() if parameter.grad is not None}

    def trained_names(self) -> list[str]:
        return list(self._updater.trained)

    def write(self, tensor: Any, values: Array) -> None:
        given = torch.tensor(values, dtype=tensor.dtype)
        tensor.detach().copy_(given.to_sparse(tensor.sparse_dim()) if tensor.is_sparse else given)

    def predictor(self, batch: Staged) -> Callable[[Staged], Any]:
        def predict(batch: Staged) -> Any:
            with self._model.predicting(), self._context():
                return self._model.call(self._net, batch.inputs)

        return predict

    def wait(self) -> None:
        if self._device.type == "cuda":
            torch.cuda.synchronize(self._device)

    def seed(self, seed: int) -> None:
        torch.manual_seed(seed)

    @property
    def loss_scale(self) -> float | None:
        return float(self._scaler.get_scale()) if self._scaler else None

    @property
    def gradient_scale(self) -> float:
        return (self.loss_scale or 1.0) / self._rows

    def set_loss_scale(self, scale: float) -> None:
        self._scaler, self._one = torch.amp.GradScaler(self._device.type, scale), torch.ones((), device=self._device)

    def conditions(self) -> Conditions:
        on_a_gpu = any(parameter.is_cuda for parameter in self._parameters.values())
        graphs = {"graphs": str(counters["stats"]["unique_graphs"])} if self.spec.variant.traced else {}
        return Conditions("gpu" if on_a_gpu else "cpu", {**settings.read(self.spec.device), **graphs})

    def explain_error(self, error: Exception) -> Failure:
        return errors.describe(error, self.breadcrumb)

    def save_state(self, request: SaveState) -> list[Array]:
        self.load(request.weights)
        files = [saving.weights(self._model, self.spec.model_info.details["is_tied"])]
        if request.optimizer:
            files.append(saving.optimizer_state(self._model, self._updater, request.optimizer))
        return files

    def unroll(self, step: int, route: Route = "python", exact: bool = False) -> TorchStep:
        model, optimizer = self._model, type(self._updater.optimizer).__name__
        advice = traps.by_tensor(optimizer, model.loss.is_own) if model.is_port else {}
        return TorchStep(model, self.stage(self.batches[step]), exact, self._rules_in_force, self._autocast, advice)

    def latest_rate(self) -> float:
        return self._updater.latest_rate

    def left_alone(self) -> set[str]:
        return self._updater.trained.keys() - self._updater.settings().keys()

    def profiler(self, folder: Path) -> TorchProfiler:
        # A hook on a compiled network's layers would make it compile again.
        return TorchProfiler(self, None if self.spec.variant.traced else self._model.net, self._device)

    @contextmanager
    def noting_updates(self) -> Iterator[dict[str, Update]]:
        yield self._updater.settings()

    def read_updates(self) -> Updates:
        updater = self._updater
        has_own_code = self._hook or (updater.is_own and not self._model.is_port)
        found = Updates(hash_values(self.get_weights().values()) if has_own_code else "", updater.settings())
        if updater.scheduler:
            found.schedules.append(updater.rates_ahead())
            return found.but(updates={name: update.but(schedule=0) for name, update in found.updates.items()})
        return found
