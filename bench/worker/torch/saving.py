"""Writes a port's `state_dict` and its optimizer's, and proves that each loads as a user would load it."""

from __future__ import annotations

import io
from typing import Any

import numpy as np
import torch
from torch import nn

from bench.errors import UserError
from bench.protocol.arrays import Array
from bench.protocol.ports import OptimizerState
from bench.worker.torch.model import Model
from bench.worker.torch.optimizers import Updater


def _saved_and_loaded(state: Any) -> tuple[Array, Any]:
    torch.save(state, file := io.BytesIO())
    file.seek(0)
    return np.frombuffer(file.getbuffer(), np.uint8), torch.load(file, weights_only=True)


def weights(model: Model, is_tied: bool) -> Array:
    state = model.net.state_dict()
    for path, layer in model.net.named_modules(remove_duplicate=False) if is_tied else ():
        for name, tied in layer.named_parameters(path) if isinstance(layer, nn.GroupNorm) else ():
            state[name] = tied.detach().repeat_interleave(layer.num_channels // len(tied))
    file, loaded = _saved_and_loaded(state)
    model.build_network().load_state_dict(loaded, strict=True)
    return file


def optimizer_state(model: Model, updater: Updater, saved: OptimizerState) -> Array:
    """It is for the port's optimizer(). Without one, it is for PyTorch's SGD or Adam over all of `parameters()`."""
    optimizer, option = updater.optimizer, saved.optimizer.options.get
    is_adam = saved.optimizer.name == "adam"
    if type(optimizer) is not (torch.optim.Adam if is_adam else torch.optim.SGD):
        cause = f"it returns {type(optimizer).__name__}, and the states are those of {saved.optimizer.name}"
        raise UserError(f"{model.place}, optimizer()", cause)
    if not updater.is_own:
        optimizer.param_groups[0]["params"] = list(model.parameters().values())
    for group in optimizer.param_groups:
        group["lr"] *= option("learning_rate", 0) / updater.rate if updater.is_own else 1
    rates = {parameter: group["lr"] for group in optimizer.param_groups for parameter in group["params"]}
    for name, parameter in updater.trained.items():
        moments = [parameter.new_tensor(each[name]) for each in saved.moments if name in each]
        if moments and is_adam:
            step = torch.tensor(float(saved.updates))
            optimizer.state[parameter] = {"step": step, "exp_avg": moments[0], "exp_avg_sq": moments[1]}
        elif moments and rates.get(parameter):
            # MXNet's momentum is what it adds to the weight. PyTorch's is yet to be multiplied by the rate.
            optimizer.state[parameter] = {"momentum_buffer": -moments[0] / rates[parameter]}
    state = optimizer.state_dict()
    # The updater may have taken the decay out of the optimizer, to add it as MXNet does.
    as_for_users = {} if updater.is_own else {"weight_decay": option("wd", 0)}
    file, loaded = _saved_and_loaded({**state, "param_groups": [{**g, **as_for_users} for g in state["param_groups"]]})
    optimizer.load_state_dict({**loaded, "param_groups": state["param_groups"]})
    updater.updates = saved.updates
    return file
