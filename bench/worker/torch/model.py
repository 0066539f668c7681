"""A model file's network, loss and hooks, and the match's batches as their tensors."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import nn

from bench.errors import UserError
from bench.protocol.node import NodePaths
from bench.protocol.spec import Device
from bench.protocol.workload import WorkloadSpec
from bench.worker import model_files
from bench.worker.batches.order import Batch
from bench.worker.core.model_runner import Staged
from bench.worker.core.patterns import matching
from bench.worker.torch import data, losses, settings, sites
from bench.worker.torch.tensors import seed_everything


def run_file(workload: WorkloadSpec, paths: NodePaths) -> ModuleType:
    settings.apply()
    seed_everything(0)
    return model_files.run(paths.local(workload.model.name))


class Model:
    def __init__(self, workload: WorkloadSpec, seed: int, device: Device, paths: NodePaths, is_port: bool) -> None:
        self.device, self.place, self.is_port = settings.torch_device(device), Path(workload.model.name).name, is_port
        with sites.noting_where_layers_are_made():
            self._workload, self._module = workload, run_file(workload, paths)
        self.dataset = data.obtain(workload, self._module, seed, paths)
        seed_everything(seed)
        self.net = self.build_network()
        # A pretrained network comes in prediction mode. If only some layers are in that mode, they are meant to be.
        self.net = (self.net if self.net.training else self.net.train()).to(self.device)
        self.has_own_data = workload.data.from_model_file and not is_port
        own_loss = self.function("loss") if is_port or not workload.loss else None
        with sites.noting_where_layers_are_made():
            name = workload.loss.name if workload.loss else losses.DEFAULT
            self.loss = losses.Loss(own_loss, name, self.has_own_data)
        self.modules = {"": self.net}
        if isinstance(self.loss.function, nn.Module):
            self.modules["loss"] = self.loss.function.to(self.device)
        self.dtypes: Sequence[Sequence[str]] = ()
        """The dtype of each input, and that of each label. `prepare` finds those that the model takes."""
        self._keywords = self._inputs_by_name()
        if settings.is_exact():
            settings.apply()

    def build_network(self) -> Any:
        found = self._module.model
        with sites.noting_where_layers_are_made():
            net = found if isinstance(found, nn.Module) or not callable(found) else found()
        if not isinstance(net, nn.Module):
            raise UserError(self.place, f"model() returned {type(net).__name__}", "Return a torch.nn.Module.")
        return getattr(net, "_orig_mod", net)  # Whether it is compiled is for each variant to say.

    def function(self, name: str) -> Callable[..., Any] | None:
        found = getattr(self._module, name, None)
        return found if callable(found) else None

    def parameters(self) -> dict[str, Any]:
        """A parameter that is shared has only its first name."""
        names: dict[Any, str] = {}
        for prefix, module in self.modules.items():
            for name, parameter in module.named_parameters(prefix):
                names.setdefault(parameter, name)
        return {name: parameter for parameter, name in names.items()}

    def buffers(self) -> dict[str, Any]:
        return {
            name: buffer for prefix, module in self.modules.items() for name, buffer in module.named_buffers(prefix)
        }

    def layer(self, path: str) -> Any:
        """The network's module at this path, or None."""
        try:
            return self.net.get_submodule(path)
        except AttributeError:
            return None

    def freeze(self) -> None:
        parameters = self.parameters()
        for pattern in self._workload.freeze:
            for name in matching(parameters, pattern, f"{self._workload.name}, freeze"):
                parameters[name].requires_grad_(False)

    def as_tensors(self, arrays: Sequence[Any], dtypes: Sequence[str]) -> list[Any]:
        return [
            torch.tensor(np.asarray(array), dtype=getattr(torch, dtype), device=self.device)
            for array, dtype in zip(arrays, dtypes)
        ]

    def to_device(self, batch: Batch) -> Staged:
        inputs, labels = self.as_tensors(batch.inputs, self.dtypes[0]), self.as_tensors(batch.labels, self.dtypes[1])
        # If the data has no labels, the loss is given the inputs. It gets copies, which the network cannot overwrite.
        return Staged(inputs, labels or [x.clone() for x in inputs], batch.rows)

    def make_lazy_weights(self, batch: Staged) -> None:
        """A lazy layer learns its shapes, and draws its weights, at its first call."""
        if any(map(nn.parameter.is_lazy, (*self.parameters().values(), *self.buffers().values()))):
            with self.predicting():
                self.call(self.net, batch.inputs)

    def _inputs_by_name(self) -> Sequence[str]:
        """If data() gives a dict whose keys are arguments of the network, the inputs are passed under those names."""
        names = self.dataset.facts.input_names or ()
        return names if inspect.signature(self.net.forward).parameters.keys() >= set(names) else ()

    def call(self, net: Any, inputs: Sequence[Any]) -> Any:
        """`net` is the network, or its compiled form."""
        return net(**dict(zip(self._keywords, inputs))) if self._keywords else net(*inputs)

    def loss_of(self, outputs: Any, labels: Sequence[Any]) -> Any:
        return self.loss(outputs, labels, bool(self.dtypes[1]))

    @contextmanager
    def predicting(self) -> Iterator[None]:
        modes = {layer: layer.training for layer in self.net.modules()}
        self.net.eval()
        try:
            with torch.no_grad():
                yield
        finally:
            self.net.train(modes[self.net])  # A layer's own train() may do more than set its flag.
            for layer, was_training in modes.items():
                layer.training = was_training
