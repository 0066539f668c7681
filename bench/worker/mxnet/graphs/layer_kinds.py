"""Says which kind of layer a call is, with its settings as PyTorch would have them."""

from __future__ import annotations

import math
import re
from typing import Any

from mxnet import autograd

from bench.protocol.recorded_step import LayerKind
from bench.worker.mxnet.graphs import rules, traits
from bench.worker.mxnet.graphs.operators import Call

_USUAL_EPSILON = {**dict.fromkeys(rules.BATCH_NORMS, 1e-3), "InstanceNorm": 1e-3, "LayerNorm": 1e-5, "GroupNorm": 1e-5}
_OTHER_ACTIVATIONS = {
    *("sigmoid", "tanh", "softrelu", "softsign", "hard_sigmoid", "where"),
    *("maximum", "minimum", "broadcast_maximum", "broadcast_minimum", "_maximum", "_minimum"),
}
_SIMPLE: dict[str, Any] = {
    "FullyConnected": "linear",
    "Embedding": "embedding",
    "_contrib_AdaptiveAvgPooling2D": "pooling",
}


def of(call: Call) -> LayerKind | None:
    attrs, function = call.attrs, traits.function_of(call.op, call.attrs)
    if call.op in ("Convolution", "Deconvolution"):
        sizes = _sizes(call, stride="stride", padding="pad", dilation="dilate")
        return LayerKind("linear", {**sizes, "groups": int(attrs.get("num_group", 1))})
    if call.op in _USUAL_EPSILON:
        return LayerKind("normalization", _of_a_normalization(call))
    if call.op == "Pooling":
        return LayerKind("pooling", _of_a_pooling(call))
    if call.op in ("Dropout", "RNN"):
        return _with_dropout(call)
    if function in ("relu", "clip") or function.endswith(("maximum_scalar", "minimum_scalar")):
        given = [float(attrs[key]) for key in ("a_min", "a_max", "scalar") if attrs.get(key, "None") != "None"]
        return LayerKind("activation", {"limits": (0.0,) if function == "relu" else (*filter(math.isfinite, given),)})
    if call.op == "LeakyReLU":
        slope = float(attrs.get("slope", 0.25))
        own: dict[str, Any] = {"leaky": {"negative_slope": slope}, "elu": {"alpha": slope}}
        own["gelu"] = {"approximate": "none"}
        return LayerKind("activation", own.get(attrs.get("act_type", "leaky"), {}))
    if function in _OTHER_ACTIVATIONS:
        return LayerKind("activation")
    if function in ("dot", "matmul"):
        return LayerKind("linear" if call.flag("transpose_b") else "matmul")
    return LayerKind(_SIMPLE[call.op]) if call.op in _SIMPLE else None


def _numbers(call: Call, key: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"-?\d+", call.attrs.get(key, ""))))


def _sizes(call: Call, **keys: str) -> dict[str, Any]:
    axes = len(_numbers(call, "kernel"))
    return {name: _numbers(call, key) or (int(key != "pad"),) * axes for name, key in keys.items()}


def _of_a_normalization(call: Call) -> dict[str, Any]:
    settings: dict[str, Any] = {"eps": float(call.attrs.get("eps", _USUAL_EPSILON[call.op]))}
    if call.op in rules.BATCH_NORMS:
        settings["fix_gamma"] = "fix_gamma" not in call.attrs or call.flag("fix_gamma")
        settings["channel_axis"] = int(call.attrs.get("axis", 1))
        if autograd.is_training() and not call.flag("use_global_stats"):
            settings["momentum"] = round(1 - float(call.attrs.get("momentum", 0.9)), 7)
    return settings


def _of_a_pooling(call: Call) -> dict[str, Any]:
    settings: dict[str, Any] = {"type": call.attrs.get("pool_type", "max")}
    if not call.flag("global_pool"):
        settings.update(_sizes(call, kernel_size="kernel", stride="stride", padding="pad"))
        settings["ceil_mode"] = call.attrs.get("pooling_convention") == "full"
        settings["count_include_pad"] = call.attrs.get("count_include_pad", "1").lower() not in ("0", "false")
    return settings


def _with_dropout(call: Call) -> LayerKind:
    is_on = autograd.is_training() or call.attrs.get("mode") == "always"
    rate = float(call.attrs.get("p", 0.5 * (call.op == "Dropout"))) * is_on
    if call.op == "RNN":
        return LayerKind("recurrent", {"dropout": rate} if rate and int(call.attrs["num_layers"]) > 1 else {})
    shape = call.inputs[0].shape
    shared = {axis % len(shape) for axis in _numbers(call, "axes")}
    draws = math.prod(length for axis, length in enumerate(shape) if axis not in shared)
    return LayerKind("dropout", {"dropout": rate, "draws": draws} if rate else {})
