"""Changes to a run that may cure a fault. Each function proposes some; none is called tested until it is replayed."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from bench.protocol.arrays import Array
from bench.protocol.hello import Switch
from bench.protocol.operators import Clip
from bench.protocol.spec import RunSpec
from bench.protocol.workload import Choice
from bench.text import listing

_RATE_DIVISORS = (10, 100, 1000)
# A rate above this is a slip, and dividing it would not bring it near one that trains.
_ABSURD_RATE = 100
_ORDINARY_RATES = (1, 0.1, 0.01, 0.001)
# A column whose root mean square is larger than this has not been scaled.
_UNSCALED = 10
# Weights that are this many times larger or smaller than Xavier's are worth trying at that size.
_UNUSUAL_SIZE = 3
_OPTIONS_OF_EVERY_OPTIMIZER = ("learning_rate", "wd", "clip_gradient", "clip_global_norm")


@dataclass(frozen=True)
class Fault:
    """The facts about a fault that decide which remedies are worth trying."""

    spec: RunSpec
    """The run as it went wrong."""
    phase: str | None = None
    operator: str | None = None
    was_growing: bool = False
    """The loss had been growing before the fault."""
    wrong_forward_pass: bool = False
    in_native_code: bool = False
    """The run raised or crashed inside the framework."""
    clip: Clip | None = None
    """What would keep the operator's operand within its domain, if that only just leaves it."""
    rate_factor: float | None = None
    """How many times further the weights would have to move, for the training to change them."""


@dataclass(frozen=True)
class Remedy:
    text: str
    spec: RunSpec
    series: str | None = None
    """The remedies of one series grow stronger in turn, and are tried only until one works."""
    is_switch: bool = False
    """Whether the remedy only turns off a part of the framework. If such a remedy works, the framework is at fault."""


Proposer = Callable[[Fault], list[Remedy]]


def copied_outputs(fault: Fault) -> list[Remedy]:
    """Copy a parameter or input that the network returns unchanged"""
    spec = fault.spec
    if not spec.model_info.has("returns_a_variable") or spec.variant.mode not in ("hybridized", "static"):
        return []
    return [Remedy(spec.back_end.phrases.copy_outputs, spec.but(copied_outputs=True))]


def switches(fault: Fault) -> list[Remedy]:
    """The framework's switches"""
    spec, variant = fault.spec, fault.spec.variant
    return [
        Remedy(
            f"set {switch.name}={switch.value}",
            spec.but(variant=variant.but(env=variant.env | {switch.name: switch.value})),
            is_switch=True,
        )
        for switch in spec.back_end.switches
        if _could_help(switch, fault)
    ]


def _could_help(switch: Switch, fault: Fault) -> bool:
    variant = fault.spec.variant
    if switch.name in variant.env or variant.mode not in switch.modes:
        return False
    if switch.rules_out_bfloat16 and variant.bfloat16:
        return False
    if switch.part == "backward":
        return not fault.wrong_forward_pass and fault.phase != "predict"
    return switch.part == "both" or fault.phase != "backward"


def for_native_code(fault: Fault) -> list[Remedy]:
    """For an error or a crash in native code, those of `engine_failure`"""
    return copied_outputs(fault) + switches(fault) if fault.in_native_code else []


def _with_optimizer(spec: RunSpec, optimizer: Choice) -> RunSpec:
    return spec.but(workload=spec.workload.but(optimizer=optimizer))


def _at_rates(spec: RunSpec, verb: str, rates: list[float]) -> list[Remedy]:
    return [
        Remedy(
            f"{verb} the learning rate to {rate:g}",
            _with_optimizer(spec, spec.workload.optimizer.with_options(learning_rate=rate)),
            "scale",
        )
        for rate in (float(f"{rate:.6g}") for rate in rates)
        if rate
    ]


def lower_rates(fault: Fault) -> list[Remedy]:
    """A tenth, a hundredth and a thousandth of the learning rate; or if it is over 100, rates from 1 down"""
    if (rate := fault.spec.model_info.learning_rate) is None:
        return []  # A rate that is applied by hand cannot be changed from outside.
    rates = _ORDINARY_RATES if rate > _ABSURD_RATE else [rate / divisor for divisor in _RATE_DIVISORS]
    return _at_rates(fault.spec, "lower", list(rates))


def higher_rate(fault: Fault) -> list[Remedy]:
    """A learning rate at which the weights would move"""
    if not (fault.rate_factor and (rate := fault.spec.model_info.learning_rate)):
        return []
    rate *= 10 ** round(math.log10(fault.rate_factor))
    return _at_rates(fault.spec, "raise", [rate, rate / 10])


def standardized_data(fault: Fault) -> list[Remedy]:
    """Standardized inputs and labels, if they are large"""
    sizes = {side: size for side, size in fault.spec.model_info.data.sizes.items() if size > _UNSCALED}
    if not sizes:
        return []
    what = listing(f"the {side} (now of size {size:.3g})" for side, size in sizes.items())
    text = f"standardize {what}: subtract each column's mean and divide by its deviation"
    return [Remedy(text, fault.spec.but(standardized=frozenset(sizes)), "scale")]


def _times_xaviers(weight: Array) -> float:
    fans = weight.size / weight.shape[0] + weight.size / weight.shape[1]
    return float(weight.astype(float).std() / math.sqrt(2 / fans))


def usual_weights(fault: Fault) -> list[Remedy]:
    """First weights of Xavier's size, if they are far from it"""
    spec, info = fault.spec, fault.spec.model_info
    if spec.workload.params or not spec.back_end.can("set_up"):
        return []
    sizes = {name: _times_xaviers(w) for name, w in info.weights.items() if w.ndim > 1 and name.endswith("weight")}
    odd = {name: size for name, size in sizes.items() if size and not 1 / _UNUSUAL_SIZE < size < _UNUSUAL_SIZE}
    if not odd:
        return []
    weights = info.weights | {name: info.weights[name] / size for name, size in odd.items()}
    text = f"initialize {listing(odd, 3)} with Xavier (now {next(iter(odd.values())):.2g} times that size)"
    return [Remedy(text, spec.but(model_info=info.but(weights=weights)), "scale")]


def shuffled_rows(fault: Fault) -> list[Remedy]:
    """Shuffled rows"""
    spec = fault.spec
    if spec.workload.shuffle or not spec.back_end.can("set_up"):
        return []
    return [Remedy("shuffle the rows", spec.but(workload=spec.workload.but(shuffle=True)))]


def clipped_operand(fault: Fault) -> list[Remedy]:
    """Clip the operand, if it only just leaves the operator's domain"""
    return [Remedy(fault.clip.described, fault.spec.but(clip=fault.clip))] if fault.clip else []


def lower_rates_if_growing(fault: Fault) -> list[Remedy]:
    """A lower learning rate, if the loss or the weights were growing"""
    return lower_rates(fault) if fault.was_growing else []


def more_float32(fault: Fault) -> list[Remedy]:
    """Keep the operator in float32, or use AMP in place of a cast"""
    spec, variant = fault.spec, fault.spec.variant
    if variant.dtype == "float16":
        with_amp = spec.but(variant=variant.but(amp=True, dtype="float32"))
        return [Remedy("use AMP in place of the cast to float16", with_amp)]
    if not variant.amp or not fault.operator:
        return _no_cast(spec)
    return [
        Remedy(
            f"keep {name} in float32, by adding it to AMP's fp32_ops",
            spec.but(variant=variant.but(fp32_ops=(*variant.fp32_ops, name))),
            "float32",
        )
        for name in spec.back_end.float32_substitutes.get(fault.operator, (fault.operator,))
    ]


def no_cast_or_more_float32(fault: Fault) -> list[Remedy]:
    """Drop the cast to float16, or keep the operator in float32"""
    return _no_cast(fault.spec) or more_float32(fault)


def _no_cast(spec: RunSpec) -> list[Remedy]:
    if not spec.back_end.can("set_up") or (spec.variant.dtype != "float16" and not spec.model_info.half):
        return []
    text = "drop the cast to float16" + (", and let AMP choose the types" if spec.variant.amp else "")
    return [Remedy(text, spec.but(variant=spec.variant.but(dtype="float32"), no_casts=spec.model_info.half))]


def other_optimizer(fault: Fault) -> list[Remedy]:
    """A larger epsilon, or else Adam"""
    spec, optimizer = fault.spec, fault.spec.workload.optimizer
    if spec.model_info.own.optimizer:
        return []
    remedies = [
        Remedy(f"set {key} = 1e-6", _with_optimizer(spec, optimizer.with_options(**{key: 1e-6})), "optimizer")
        for key in ("epsilon", "eps")
        if optimizer.options.get(key, 1) < 1e-6
    ]
    if optimizer.name != "adam":
        shared = {key: value for key, value in optimizer.options.items() if key in _OPTIONS_OF_EVERY_OPTIMIZER}
        with_adam = _with_optimizer(spec, Choice("adam", shared))
        remedies.append(Remedy(f"use adam in place of {optimizer.name}", with_adam, "optimizer"))
    return remedies
