"""Replaces random draws by constants, so that two runs which draw differently can be compared."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch._functorch.config

from bench.protocol.spec import in_place_of_draws
from bench.worker.torch import dropouts, traits
from bench.worker.torch.rules import Rule

_SAMPLERS = ("rand", "rand_like", "uniform", "randn", "randn_like", "normal", "bernoulli", "exponential", "poisson")
_CHOOSERS = ("randint", "randint_like", "multinomial", "random")
_waiting: list[NoDraws] = []
"""It holds the rule while the wrapped functions are to apply it."""


class NoDraws(Rule):
    """What stands in for a draw still depends on its settings, so that a changed rate shows."""

    def __init__(self, no_dropout: bool) -> None:
        super().__init__()
        self._no_dropout = no_dropout

    def apply(self, function: Any, args: Any, options: Any) -> Any:
        spelt = traits.spelling(function)
        name = spelt.rstrip("_")
        if name in dropouts.PLAIN:
            factor = self._factor(dropouts.rate(name, args, options), dropouts.PLAIN.index(name))
            return args[0].mul_(factor) if spelt != name or options.get("inplace") else args[0] * factor
        if name in dropouts.WITHIN:
            return self._without_its_dropout(function, name, args, options)
        if name not in (*_SAMPLERS, *_CHOOSERS, "randperm"):
            return function(*args, **options)
        draw = function(*args, **options)
        if name == "randperm":
            return draw.sort().values
        size = sum(abs(each) for each in (*args, *options.values()) if isinstance(each, float))
        value = 0 if name in _CHOOSERS else in_place_of_draws(size) / 2
        return torch.full_like(draw, value) if spelt == name else draw.fill_(value)

    @contextmanager
    def in_compiled_code(self) -> Iterator[None]:
        """The compiler would trace a rule with the model, and break its graph. So this goes by `wrap_functions`."""
        _waiting.append(self)
        try:
            yield
        finally:
            _waiting.pop()

    def _factor(self, rate: float, kind: int = 0) -> float:
        return in_place_of_draws(rate) * (1 + kind / 100) if rate and not self._no_dropout else 1.0

    def _without_its_dropout(self, function: Any, name: str, args: Any, options: Any) -> Any:
        position = dropouts.position_of_rate(name, args)
        if len(args) > position:
            result = function(*args[:position], 0.0, *args[position + 1 :], **options)
        else:
            result = function(*args, **{**options, "dropout_p": 0.0})
        factor = self._factor(dropouts.rate(name, args, options))
        return (result[0] * factor, *result[1:]) if isinstance(result, tuple) else result * factor


def wrap_functions() -> None:
    """Let `in_compiled_code` reach every function that draws. Call it before the model file can import any by name."""
    torch._functorch.config.enable_autograd_cache = False  # That cache would not know of the wrappers.
    names = (*dropouts.PLAIN, *dropouts.WITHIN, *_SAMPLERS, *_CHOOSERS, "randperm")
    for owner in (torch, torch.nn.functional, torch._VF, torch.Tensor):
        for name in (*names, *(f"{name}_" for name in names)):
            if callable(getattr(owner, name, None)):
                setattr(owner, name, torch.compiler.allow_in_graph(_wrapped(getattr(owner, name))))


def _wrapped(function: Any) -> Any:
    def call(*args: Any, **options: Any) -> Any:
        if not _waiting:
            return function(*args, **options)
        rule = _waiting.pop()  # As with any rule, what the function itself calls is left alone.
        try:
            return rule.apply(function, args, options)
        finally:
            _waiting.append(rule)

    call.__name__ = function.__name__
    return torch.compiler.disable(call)
