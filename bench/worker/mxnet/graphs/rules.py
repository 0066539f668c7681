"""Rules that change how operators are computed. See `operators`."""

from __future__ import annotations

import re
from typing import Any

import numpy as np

from bench.protocol.operators import Clip, Operator
from bench.protocol.spec import RunSpec, in_place_of_draws
from bench.worker.mxnet.graphs import isolation, sites
from bench.worker.mxnet.graphs.operators import Call, Proceed, Rule, cast, in_float64
from bench.worker.mxnet.graphs.traits import BROADCASTING_FORMS

BATCH_NORMS = {"BatchNorm", "BatchNorm_v1", "_contrib_SyncBatchNorm", "_contrib_BatchNormWithReLU"}
LOOKUPS = {"Embedding", "take", "one_hot", "gather_nd", "_contrib_SparseEmbedding"}

_SETTINGS_OF_DRAWS = ("p", "loc", "scale", "low", "high", "lam", "alpha", "beta", "mu", "lower_bound", "upper_bound")
_NUMPY_SAMPLERS = {"_npi_uniform", "_npi_normal", "_npi_choice", "_npi_multinomial"}
NO_HALF_KERNEL_ON_A_GPU = {"LRN", "InstanceNorm"}
# On CPU these have no float16 kernel, or hand float16 to MKL-DNN, which refuses it.
_NO_HALF_KERNEL = {
    *("Convolution", "Deconvolution", "FullyConnected", "RNN", "dot", "batch_dot", "Pooling"),
    *("softmax", "log_softmax", "SoftmaxOutput", "SoftmaxActivation", "Concat", "transpose", "add_n"),
    *("_np_dot", "_np_transpose", "_npi_concatenate", "_npi_tensordot", "_npi_tensordot_int_axes"),
    *("_contrib_BilinearResize2D", "_contrib_AdaptiveAvgPooling2D", "_contrib_ROIAlign"),
    *("_contrib_interleaved_matmul_selfatt_qk", "_contrib_interleaved_matmul_selfatt_valatt"),
    *("_contrib_interleaved_matmul_encdec_qk", "_contrib_interleaved_matmul_encdec_valatt"),
}


def for_run(spec: RunSpec) -> list[Rule]:
    wanted: dict[Rule, object] = {
        broadcasting(spec.broadcast): spec.broadcast,
        clipping(spec.clip): spec.clip,
        marked_draws: spec.no_draws and spec.same_draws,
        no_dropout: spec.no_dropout,
        no_draws: spec.no_draws,
        no_batch_statistics: spec.no_batch_statistics,
        no_casts: spec.no_casts,
        half_kernels: spec.emulated,
        isolation.shielding(spec.shielded): spec.shielded,
        isolation.isolating(spec.isolated): spec.isolated,
    }
    return [rule for rule, on in wanted.items() if on]


def broadcasting(chosen: frozenset[Operator]) -> Rule:
    def rule(call: Call, proceed: Proceed) -> list[Any]:
        return proceed(call.but(op=BROADCASTING_FORMS[call.op]) if sites.operator_of(call) in chosen else call)

    return rule


def clipping(clip: Clip | None) -> Rule:
    def rule(call: Call, proceed: Proceed) -> list[Any]:
        if not clip or call.op != clip.operator.name or sites.operator_of(call) != clip.operator:
            return proceed(call)
        inputs, bounds = list(call.inputs), {"a_min": str(clip.low), "a_max": str(clip.high)}
        inputs[clip.operand] = proceed(Call("clip", [inputs[clip.operand]], bounds))[0]
        return proceed(call.but(inputs=inputs))

    return rule


def half_kernels(call: Call, proceed: Proceed) -> list[Any]:
    """Supply the float16 kernels that a GPU has: float16 in, float32 arithmetic, float16 out.

    Mixed types go through untouched, so that they fail here as they would there.
    """
    if call.out is not None or not call.dtypes or any(dtype is None for dtype in call.dtypes):
        return proceed(call)
    if call.op in ("amp_cast", "amp_multicast"):
        return _amp_casts(call, proceed)
    if call.dtypes[0] != np.float16:
        return proceed(call)
    if call.op in BATCH_NORMS and call.dtypes[1] == np.float32:
        output, *statistics = proceed(call.but(inputs=[cast(call.inputs[0], "float32", proceed), *call.inputs[1:]]))
        return [cast(output, "float16", proceed), *statistics]
    if call.op in _NO_HALF_KERNEL and all(dtype == np.float16 for dtype in call.dtypes):
        outputs = proceed(call.but(inputs=[cast(x, "float32", proceed) for x in call.inputs]))
        return [cast(output, "float16", proceed) for output in outputs]
    return proceed(call)


def _amp_casts(call: Call, proceed: Proceed) -> list[Any]:
    """On CPU, amp_multicast refuses float16 and amp_cast takes three times as long as Cast."""
    floats = [dtype for dtype in call.dtypes if dtype in (np.float16, np.float32)]
    if not floats:
        return proceed(call)
    wanted = call.attrs["dtype"] if call.op == "amp_cast" else max(floats, key=lambda dtype: dtype.itemsize).name
    return [
        cast(x, wanted, proceed) if dtype in floats and dtype != wanted else x
        for x, dtype in zip(call.inputs, call.dtypes)
    ]


def is_random(call: Call) -> bool:
    if call.op == "Dropout":
        return float(call.attrs.get("p", 0.5)) > 0
    if call.op == "RNN":
        return float(call.attrs.get("p", 0)) > 0
    sampler = call.op.startswith(("_random_", "_sample_")) and "_pdf_" not in call.op
    return sampler or call.op in _NUMPY_SAMPLERS or call.op == "_shuffle" or call.attrs.get("act_type") == "rrelu"


def no_dropout(call: Call, proceed: Proceed) -> list[Any]:
    return proceed(call.setting(p=0) if call.op in ("Dropout", "RNN") else call)


def no_draws(call: Call, proceed: Proceed) -> list[Any]:
    """What stands in for a draw still depends on its settings, so that one which tracing has frozen shows."""
    if not is_random(call) or call.out is not None:
        return proceed(call)
    size = sum(abs(float(call.attrs[name])) for name in _SETTINGS_OF_DRAWS if name in call.attrs)
    factor = in_place_of_draws(size)
    if call.op in ("Dropout", "RNN", "LeakyReLU"):
        first, *rest = proceed(call.setting(act_type="leaky") if call.op == "LeakyReLU" else call.setting(p=0))
        return [*proceed(Call("_mul_scalar", [first], {"scalar": str(factor)})), *rest]
    if call.op == "_shuffle":
        return [call.inputs[0]]
    zeros = [proceed(Call("zeros_like", [draw]))[0] for draw in proceed(call)]
    if call.op in ("_random_randint", "_sample_multinomial", "_npi_choice", "_npi_multinomial"):
        return zeros
    return [proceed(Call("_plus_scalar", [zero], {"scalar": str(factor / 2)}))[0] for zero in zeros]


def marked_draws(call: Call, proceed: Proceed) -> list[Any]:
    """Makes what stands in for a draw depend on a dropout's axes too, and on whether the draw is uniform."""
    if not is_random(call) or call.out is not None:
        return proceed(call)
    mark = sum(2 ** int(axis) for axis in re.findall(r"\d+", call.attrs.get("axes", ""))) + ("uniform" in call.op)
    first, *rest = proceed(call)
    return [*proceed(Call("_mul_scalar", [first], {"scalar": str(1 + mark / 100)})), *rest] if mark else [first, *rest]


def moves_statistics(call: Call) -> bool:
    """Whether it is a batch normalization that moves its running statistics, its fourth and fifth inputs."""
    is_moving = call.op in BATCH_NORMS and float(call.attrs.get("momentum", 0.9)) < 1
    return is_moving and not call.flag("use_global_stats")


def no_batch_statistics(call: Call, proceed: Proceed) -> list[Any]:
    return proceed(call.setting(use_global_stats=True) if call.op in BATCH_NORMS else call)


def no_casts(call: Call, proceed: Proceed) -> list[Any]:
    if call.op in ("Cast", "amp_cast") and call.attrs["dtype"] == "float16":
        call = call.setting(dtype="float32")
    elif call.op == "_copyto" and call.out is not None and call.out.dtype == np.float16:
        # NDArray.astype allocates its result before the operator is called.
        widened = cast(call.inputs[0], "float32", proceed)
        call.out.handle, widened.handle = widened.handle, call.out.handle
        return [call.out]
    return proceed(call)


def float64(call: Call, proceed: Proceed) -> list[Any]:
    """Imperative only."""
    if call.out is not None or (call.run and not call.node):
        return proceed(call)
    if call.op == "Cast" and call.attrs["dtype"] in ("float16", "float32"):
        call = call.setting(dtype="float64")
    return in_float64(call, proceed)
