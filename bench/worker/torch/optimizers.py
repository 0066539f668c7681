"""A model's update: its optimizer, with the suite's clipping, multipliers and schedule."""

from __future__ import annotations

import warnings
from collections import defaultdict
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from bench.errors import UserError
from bench.protocol.arrays import Array
from bench.protocol.training import UPDATES_AHEAD, Update
from bench.protocol.workload import Choice, WorkloadSpec
from bench.worker.core import patterns
from bench.worker.torch import losses, schedules
from bench.worker.torch.model import Model

_ONLY_FOR_SPEED = {"lr", "foreach", "fused", "capturable", "differentiable"}
_MOST_UPDATES_AHEAD = 100_000
_NAMES_FOR_THE_NETWORK = (["model"], ["net"], ["network"], ["module"])


def _from_the_suite(choice: Choice, parameters: list[Any]) -> Any:
    option = choice.options.get
    if choice.name in ("adam", "adamw"):
        kind, decay = (torch.optim.AdamW, 0.01) if choice.name == "adamw" else (torch.optim.Adam, 0)
        betas = option("beta1", 0.9), option("beta2", 0.999)
        return kind(parameters, option("learning_rate", 0.001), betas, option("epsilon", 1e-8), option("wd", decay))
    rate, momentum = option("learning_rate", 0.01), option("momentum", 0)
    nesterov = choice.name == "nag" and momentum > 0
    return torch.optim.SGD(parameters, rate, momentum, weight_decay=option("wd", 0), nesterov=nesterov)


class Updater:
    def __init__(self, model: Model, workload: WorkloadSpec, steps: int) -> None:
        self._workload, self._steps, self.updates = workload, steps, 0
        self.trained = {name: parameter for name, parameter in model.parameters().items() if parameter.requires_grad}
        if not self.trained:
            raise UserError(workload.name, "the model has no parameter to train")
        self._parameters = list(self.trained.values())
        self.scheduler: Any = None
        self.is_own = bool(own := model.function("optimizer"))
        if own:
            made = own(model.net if losses.required_arguments(own) in _NAMES_FOR_THE_NETWORK else self._parameters)
            self.optimizer, self.scheduler = made if isinstance(made, tuple) and len(made) == 2 else (made, None)
            self._check_own(f"{model.place}, optimizer()")
        else:
            self.optimizer = _from_the_suite(workload.optimizer, self._parameters)
        first = self.optimizer.param_groups[0]
        self.rate = float(first.get("initial_lr", first.get("lr")) or 0)
        self.latest_rate = self.rate
        self._apply_multipliers(model)
        # A remedy may ask for another rate than the model file's optimizer has.
        wanted = workload.optimizer.options.get("learning_rate") if self.is_own and not model.is_port else None
        self._rate_factor = wanted / self.rate if wanted and self.rate else 1.0
        self._norm_limit, self._limit = map(workload.optimizer.options.get, ("clip_global_norm", "clip_gradient"))

    def _check_own(self, place: str) -> None:
        if not isinstance(self.optimizer, torch.optim.Optimizer):
            fix = "Return an optimizer, or an optimizer and a scheduler that is stepped after each update."
            raise UserError(place, f"it returned {type(self.optimizer).__name__}", fix)
        if self.scheduler and losses.required_arguments(self.scheduler.step):
            cause = f"{type(self.scheduler).__name__} must be given a score, and a run validates only at its end"
            raise UserError(place, cause, "Return the optimizer alone, or a scheduler that counts updates.")
        keys = [key for key in ("schedule", "lr_mult", "wd_mult") if getattr(self._workload, key)]
        if self.scheduler and keys:
            raise UserError(
                place, f"it returns a scheduler, so `{keys[0]}` cannot be applied", "Leave one of them out."
            )

    def _apply_multipliers(self, model: Model) -> None:
        """Split each group of parameters by their multipliers."""
        parameters = model.parameters()
        rates, decays = (patterns.factors(parameters, self._workload, key) for key in ("lr_mult", "wd_mult"))
        factors = {parameters[name]: (rates.get(name, 1), decays.get(name, 1)) for name in (*rates, *decays)}
        groups = []
        for group in self.optimizer.param_groups if factors else ():
            by_factors = defaultdict(list)
            for parameter in group["params"]:
                by_factors[factors.get(parameter, (1, 1))].append(parameter)
            for (rate, decay), chosen in by_factors.items():
                changes = {
                    "params": chosen,
                    "lr": group["lr"] * rate,
                    "weight_decay": group.get("weight_decay", 0) * decay,
                }
                groups.append({**group, **changes})
        self.optimizer.param_groups = groups or self.optimizer.param_groups

    def step(self, scaler: Any) -> None:
        self.updates += 1
        if scaler and self._reads_gradients():
            scaler.unscale_(self.optimizer)
        if self._norm_limit:
            torch.nn.utils.clip_grad_norm_(self._parameters, self._norm_limit)
        factor, schedule = self._rate_factor, self._workload.schedule
        if schedule and self.rate:
            factor = schedules.rate_at(self.updates, schedule, self.rate * factor, self._steps) / self.rate
        self._update(scaler, factor)
        if scaler:
            scaler.update()
        if self.scheduler:
            self.scheduler.step()

    def _reads_gradients(self) -> bool:
        return bool(self._norm_limit or self._limit)

    def _update(self, scaler: Any, factor: float) -> None:
        """`factor` multiplies every group's rate in this update."""
        if self._limit:
            torch.nn.utils.clip_grad_value_(self._parameters, self._limit)
        rates = [(group, group["lr"]) for group in self.optimizer.param_groups] if factor != 1 else []
        for group, rate in rates:
            group["lr"] = rate * factor
        self.latest_rate = float(self.optimizer.param_groups[0].get("lr") or 0)
        if scaler:
            scaler.step(self.optimizer)
        else:
            self.optimizer.step()
        for group, rate in rates:
            group["lr"] = rate

    def settings(self) -> dict[str, Update]:
        """How the optimizer treats each of its weights, as things stand."""
        names, found = {parameter: name for name, parameter in self.trained.items()}, {}
        kind = type(self.optimizer)
        for group in self.optimizer.param_groups:
            values = {**group, **{f"beta{number}": beta for number, beta in enumerate(group.get("betas", ()), 1)}}
            numbers = {key: float(value) for key, value in values.items() if type(value) in (int, float, bool)}
            numbers.update(learning_rate=float(group.get("lr") or 0), wd=numbers.pop("weight_decay", 0.0))
            numbers.update(lr_mult=1.0, rescale_grad=1.0, clip_gradient=float(self._limit or 0))
            update = Update(kind.__name__, {key: numbers[key] for key in numbers.keys() - _ONLY_FOR_SPEED}, False)
            found.update({names[parameter]: update for parameter in group["params"] if parameter in names})
        return found

    def rates_ahead(self) -> Array:
        """The first group's rates at `UPDATES_AHEAD`, as far as the model file's scheduler goes. This moves it on."""
        rates: list[float] = []
        # A scheduler may raise beyond its last update, and it warns that the optimizer takes no steps.
        with suppress(Exception), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            for _ in range(_MOST_UPDATES_AHEAD):
                rates.append(float(self.optimizer.param_groups[0]["lr"]))
                self.scheduler.step()
        return np.array([rates[ahead - 1] for ahead in UPDATES_AHEAD.tolist() if ahead <= len(rates)])
