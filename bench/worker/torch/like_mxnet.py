"""Where PyTorch differs from MXNet in a way that no port can help, this makes a port's run compute as MXNet's does."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from bench.protocol.workload import WorkloadSpec
from bench.worker.torch.model import Model
from bench.worker.torch.optimizers import Updater

GROUPS_TIED = (
    "PyTorch's GroupNorm has a weight for each channel, and Gluon's one for each group. The port's were tied within "
    "each group for this comparison; untied, they will train apart."
)
# A rate of 0 stands for one this much smaller than the optimizer's, so that a momentum can be divided by it.
_ALMOST_NO_RATE = 1e-12


class MXNetUpdater(Updater):
    """This is for the suite's optimizer. One that the port defines for itself is left as it is."""

    def __init__(self, model: Model, workload: WorkloadSpec, steps: int) -> None:
        super().__init__(model, workload, steps)
        self._name, self._last_factor = workload.optimizer.name, 1.0
        self._epsilon = self.optimizer.defaults.get("eps")
        # MXNet's Adam clips after it has added the decay, and its other optimizers before.
        self._early_decays = []
        for group in self.optimizer.param_groups if self._name == "adam" and self._limit else ():
            self._early_decays += [(parameter, group["weight_decay"]) for parameter in group["params"]]
            group["weight_decay"] = 0

    def _update(self, scaler: Any, factor: float) -> None:
        groups, state, factor = self.optimizer.param_groups, self.optimizer.state, max(factor, _ALMOST_NO_RATE)
        with torch.no_grad():
            for parameter, decay in self._early_decays:
                if parameter.grad is not None:
                    parameter.grad.add_(parameter, alpha=decay)
            # MXNet adds epsilon before it corrects for the bias, and PyTorch after.
            for group in groups if self._epsilon is not None else ():
                group["eps"] = self._epsilon / math.sqrt(1 - group["betas"][1] ** self.updates)
            # MXNet's momentum holds each gradient times the rate of its own time.
            if factor != self._last_factor:
                for momentum in (each["momentum_buffer"] for each in state.values() if "momentum_buffer" in each):
                    momentum.mul_(self._last_factor / factor)
            self._last_factor = factor
            late = [(group["weight_decay"], group["params"]) for group in groups if self._name == "nag"]
            before = [(decay, parameter, parameter.clone()) for decay, chosen in late if decay for parameter in chosen]
            super()._update(scaler, factor)
            # MXNet's NAG adds the decay of the updated weight to its momentum, and PyTorch that of the weight before.
            for decay, parameter, old in before:
                if (momentum := state[parameter].get("momentum_buffer")) is not None:
                    momentum.add_(parameter - old, alpha=decay)


def tie_group_norms(net: Any) -> bool:
    """Give each GroupNorm one weight and one bias for each group. Returns whether that changed any."""

    def forward(layer: Any, x: Any) -> Any:
        weight, bias = (p.repeat_interleave(layer.num_channels // layer.num_groups) for p in (layer.weight, layer.bias))
        return functional.group_norm(x, layer.num_groups, weight, bias, layer.eps)

    layers = [each for each in net.modules() if isinstance(each, nn.GroupNorm) and each.affine]
    layers = [layer for layer in layers if layer.num_channels != layer.num_groups]
    for layer in layers:
        for name, parameter in list(layer.named_parameters()):
            tied = parameter.detach().reshape(layer.num_groups, -1).mean(1)
            setattr(layer, name, nn.Parameter(tied, parameter.requires_grad))
        layer.forward = partial(forward, layer)
    return bool(layers)
