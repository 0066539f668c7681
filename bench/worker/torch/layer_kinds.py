"""Says which kind of layer a call is, with the settings that a port must have in common with its original."""

from __future__ import annotations

import math
import re
from typing import Any, Callable

from bench.protocol.recorded_step import LayerKind
from bench.worker.torch import dropouts

_OTHER_ACTIVATIONS = {
    *("sigmoid", "tanh", "softplus", "softsign", "silu", "mish", "selu", "elu", "celu", "gelu", "leaky_relu"),
    *("prelu", "rrelu", "hardswish", "hardsigmoid", "threshold", "minimum", "maximum", "min", "max", "where"),
}
_POSITION_OF_EPSILON = {"batch_norm": 7, "instance_norm": 7, "layer_norm": 4, "group_norm": 4}
_Argument = Callable[..., Any]


def of(name: str, args: Any, options: Any) -> LayerKind | None:
    def argument(position: int, key: str, default: Any = None) -> Any:
        return args[position] if len(args) > position else options.get(key, default)

    if not args:
        return None
    if found := re.fullmatch(r"conv(_transpose)?(\d)d", name):
        positions = {"stride": (3, 1), "padding": (4, 0), "dilation": (7 if found[1] else 5, 1)}
        sizes = {key: _for_each_axis(argument(at, key, usual), int(found[2])) for key, (at, usual) in positions.items()}
        return LayerKind("linear", {**sizes, "groups": argument(6, "groups", 1)})
    if name in _POSITION_OF_EPSILON:
        return LayerKind("normalization", _of_a_normalization(name, argument))
    if found := re.fullmatch(r"(adaptive_)?(max|avg)_pool(\d)d(_with_indices)?", name):
        return LayerKind("pooling", {"type": found[2], **({} if found[1] else _window(found, argument))})
    if name in (*dropouts.PLAIN, *dropouts.WITHIN):
        return _with_dropout(name, args, options)
    if (limits := _limits(name, argument)) is not None:
        return LayerKind("activation", {"limits": limits})
    if name in _OTHER_ACTIVATIONS:
        own = {"leaky_relu": ("negative_slope", 0.01), "elu": ("alpha", 1.0), "gelu": ("approximate", "none")}
        return LayerKind("activation", {key: argument(1, key, usual) for key, usual in filter(None, [own.get(name)])})
    simple: dict[str, Any] = {"linear": "linear", "embedding": "embedding", "matmul": "matmul", "mm": "matmul"}
    kind: Any = "recurrent" if name.endswith("_cell") else simple.get(name)
    return LayerKind(kind) if kind else None


def _for_each_axis(given: Any, axes: int) -> Any:
    sizes = (given,) if isinstance(given, int) else given
    return tuple(sizes) * (axes // len(sizes)) if isinstance(sizes, (list, tuple)) else given


def _of_a_normalization(name: str, argument: _Argument) -> dict[str, Any]:
    settings = {"eps": float(argument(_POSITION_OF_EPSILON[name], "eps", 1e-5))}
    # PyTorch's own layers pass the rest by name. torch.batch_norm takes the weights before the statistics.
    if name == "batch_norm" and argument(5, "training") and argument(1, "running_mean") is not None:
        settings["momentum"] = float(argument(6, "momentum", 0.1))
    return settings


def _window(found: re.Match[str], argument: _Argument) -> dict[str, Any]:
    kernel, axes, is_max = argument(1, "kernel_size"), int(found[3]), found[2] == "max"
    sizes = {"kernel_size": kernel, "stride": argument(2, "stride") or kernel, "padding": argument(3, "padding", 0)}
    flags = {} if is_max else {"count_include_pad": argument(5, "count_include_pad", True)}
    flags["ceil_mode"] = argument(4 + is_max, "ceil_mode", False)
    return {**{key: _for_each_axis(size, axes) for key, size in sizes.items()}, **flags}


def _with_dropout(name: str, args: Any, options: Any) -> LayerKind:
    rate = dropouts.rate(name, args, options)
    if name in dropouts.PLAIN:
        # The other kinds drop whole channels, so they draw once for each row and channel.
        shape = args[0].shape if name in ("dropout", "alpha_dropout") else args[0].shape[:2]
        return LayerKind("dropout", {"dropout": rate, "draws": math.prod(shape)} if rate else {})
    if name in dropouts.RECURRENT:
        layers = args[dropouts.position_of_rate(name, args) - 1]
        return LayerKind("recurrent", {"dropout": rate} if rate and layers > 1 else {})
    return LayerKind("attention", {"dropout": rate} if rate else {})


def _limits(name: str, argument: _Argument) -> tuple[float, ...] | None:
    """For a function that only cuts its operand off: the numbers at which it does."""
    given = {
        "relu": [0],
        "relu6": [0, 6],
        "hardtanh": [argument(1, "min_val", -1), argument(2, "max_val", 1)],
        "clamp": [argument(1, "min"), argument(2, "max")],
        "clamp_min": [argument(1, "min")],
        "clamp_max": [argument(1, "max")],
    }.get(name)
    return given and tuple(float(each) for each in given if isinstance(each, (int, float)) and math.isfinite(each))  # type: ignore[return-value]
