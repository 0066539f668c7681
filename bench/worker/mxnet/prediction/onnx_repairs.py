"""Writes operators that MXNet's ONNX exporter gets wrong, or refuses, in terms of others that it gets right."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import Any

from bench.worker.mxnet.graphs.operators import Call, compose

_REDUCTIONS = ("sum", "mean", "max", "min", "prod")
_OTHER_NAMES = {"BatchNorm_v1": "BatchNorm", "_contrib_SyncBatchNorm": "BatchNorm", "broadcast_maximum": "_maximum"}
# The exporter compares each of these with one spelling of true, and takes its own default where a graph has none.
_FLAGS = {
    "FullyConnected": {"flatten": True, "no_bias": False},
    "Pooling": {"global_pool": False, "count_include_pad": True},
    "BatchNorm": {"fix_gamma": True},
}
_SETTINGS_OF_BATCH_NORM = ("eps", "axis", "fix_gamma")


class Repairs:
    def __init__(self, shape_of: Callable[[Any], Sequence[int]], sizes_vary: bool) -> None:
        """`sizes_vary` says that more than the first axis of a shape may change from batch to batch."""
        self._shape_of, self._sizes_vary = shape_of, sizes_vary
        self._node, self._made = "", 0

    def __call__(self, call: Call) -> list[Any]:
        self._node, self._made = call.node or "", 0
        if call.op != "broadcast_maximum" or len({tuple(self._shape_of(x)) for x in call.inputs}) == 1:
            call = call.but(op=_OTHER_NAMES.get(call.op, call.op))
        for name, default in _FLAGS.get(call.op, {}).items():
            call = call.setting(**{name: default if call.attrs.get(name, "None") == "None" else call.flag(name)})
        repairs = {
            "BatchNorm": self._batch_norm,
            "LeakyReLU": self._prelu,
            "Pooling": self._pooling,
            "L2Normalization": self._l2_normalization,
            "_contrib_AdaptiveAvgPooling2D": self._adaptive_pooling,
            "LRN": lambda call: call.setting(knorm=call.attrs.get("knorm", 2)),  # The exporter's default is 1.
            "rsqrt": lambda call: Call("reciprocal", [self._add("sqrt", *call.inputs)]),
            **dict.fromkeys(_REDUCTIONS, self._reduction),
        }
        return compose((repairs[call.op](call) if call.op in repairs else call).but(node=call.node))

    def _add(self, operator: str, *inputs: Any, **settings: Any) -> Any:
        self._made += 1
        return compose(Call(operator, inputs, node=f"{self._node}part{self._made}_").setting(**settings))[0]

    def _batch_norm(self, call: Call) -> Call:
        """The exporter ignores `fix_gamma`, and takes only the second axis."""
        data, gamma, *others = call.inputs
        settings = {name: value for name, value in call.attrs.items() if name in _SETTINGS_OF_BATCH_NORM}
        if call.flag("fix_gamma"):
            gamma = self._add("ones_like", gamma)
        axis = int(settings.pop("axis", "1"))
        if axis == 1 or (axis := axis % len(self._shape_of(data))) == 1:
            return Call("BatchNorm", [data, gamma, *others], settings)
        swapped = self._add("BatchNorm", self._add("SwapAxis", data, dim1=1, dim2=axis), gamma, *others, **settings)
        return Call("SwapAxis", [swapped]).setting(dim1=1, dim2=axis)

    def _prelu(self, call: Call) -> Call:
        """MXNet lays a vector of slopes along the channels, and ONNX along the last axis."""
        if call.attrs.get("act_type") != "prelu":
            return call
        data, slopes = call.inputs
        if len(self._shape_of(slopes)) > 1 or (axes := len(self._shape_of(data))) < 3:
            return call
        return call.but(inputs=[data, self._add("Reshape", slopes, shape=(1, -1, *[1] * (axes - 2)))])

    def _pooling(self, call: Call) -> Call:
        """The exporter refuses the name of the usual layout for one axis."""
        is_usual = call.attrs.get("layout", "None").startswith(("NC", "None"))
        return call.but(attrs={name: value for name, value in call.attrs.items() if name != "layout" or not is_usual})

    def _reduction(self, call: Call) -> Call:
        """The exporter ignores `exclude`."""
        if not (call.flag("exclude") and (named := _numbers(call.attrs.get("axis", "")))):
            return call
        axes = len(self._shape_of(call.inputs[0]))
        others = tuple(sorted(set(range(axes)) - {axis % axes for axis in named}))
        return call.setting(axis=others, exclude=False) if others else Call("_copy", call.inputs)

    def _l2_normalization(self, call: Call) -> Call:
        """The exporter has only one of the three modes, and that without its epsilon."""
        (data,) = call.inputs
        axes = range(len(self._shape_of(data)))
        over = {"instance": axes[1:], "channel": axes[1:2], "spatial": axes[2:]}[call.attrs.get("mode", "instance")]
        squares = self._add("sum", self._add("square", data), axis=tuple(over), keepdims=True)
        lengths = self._add("sqrt", self._add("_plus_scalar", squares, scalar=call.attrs.get("eps", "1e-10")))
        return Call("broadcast_div", [data, lengths])

    def _adaptive_pooling(self, call: Call) -> Call:
        """Where the result's size divides the input's, it is an ordinary pooling."""
        wanted = (_numbers(call.attrs.get("output_size", "")) or [1]) * 2
        sides = list(zip(self._shape_of(call.inputs[0])[2:], wanted))
        if wanted[:2] == [1, 1] or self._sizes_vary or any(given % size for given, size in sides):
            return call
        window = tuple(given // size for given, size in sides)
        return Call("Pooling", call.inputs).setting(kernel=window, stride=window, pool_type="avg", global_pool=False)


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"-?\d+", text)]
