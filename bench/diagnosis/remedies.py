"""The few remedies that fit each cause. Each is a run to replay; none is called tested until it has been."""

from dataclasses import dataclass

from bench.diagnosis.disagreements import FAULTS_IN_MXNET
from bench.diagnosis.failures import SENT_FROM_OUTSIDE
from bench.protocol.evidence import Failure
from bench.protocol.spec import RunSpec
from bench.store.records import Finding
from bench.suite.component import Optimizer

# MXNet's learning rates where a suite gives none.
_DEFAULT_RATE = {"adam": 0.001, "nadam": 0.001, "lamb": 0.001, "rmsprop": 0.001, "adamax": 0.002, "ftrl": 0.1}
_RATE_DIVISORS = (10, 100, 1000)
_HALF_KERNELS = ("FullyConnected", "Convolution")


@dataclass(frozen=True)
class Remedy:
    text: str
    spec: RunSpec
    ladder: str | None = None
    """Remedies of one ladder grow stronger in turn, and are tried only until one works."""


def candidates(finding: Finding, spec: RunSpec, failure: Failure | None = None) -> list[Remedy]:
    """`failure` is what ended the run, if anything did."""
    in_native_code = failure and (failure.origin == "mxnet" or failure.signal not in (None, *SENT_FROM_OUTSIDE))
    if finding.cause in (*FAULTS_IN_MXNET, "engine_failure") or (finding.cause == "unknown" and in_native_code):
        return _copied_outputs(spec) + _engine_switches(finding, spec)
    if finding.cause == "divergence":
        return _lower_rates(spec)
    if finding.cause == "half_precision":
        return (_lower_rates(spec) if finding.onset_step is not None else []) + _more_float32(finding, spec)
    if finding.cause == "dtype_mismatch":
        return _no_cast(spec) or _more_float32(finding, spec)
    if finding.cause == "optimizer":
        return _other_optimizer(spec)
    return []


def _copied_outputs(spec: RunSpec) -> list[Remedy]:
    if not spec.survey.returns_a_variable or spec.variant.mode not in ("hybridized", "static"):
        return []
    text = "pass each parameter or input that the network returns unchanged through F.identity"
    return [Remedy(text, spec.but(copied_outputs=True))]


def _engine_switches(finding: Finding, spec: RunSpec) -> list[Remedy]:
    variant, on_cpu = spec.variant, spec.device.kind == "cpu"
    fits = {
        ("MXNET_EXEC_INPLACE_GRAD_SUM_CAP", "100"): variant.traced
        and (finding.cause, finding.phase) != ("wrong_output", "forward")
        and finding.phase != "predict",
        ("MXNET_USE_FUSION", "0"): variant.traced and not on_cpu,
        ("MXNET_MKLDNN_ENABLED", "0"): on_cpu and not variant.bfloat16,
        ("MXNET_SUBGRAPH_BACKEND", "NONE"): on_cpu and variant.mode == "symbolic" and finding.phase != "backward",
    }
    return [
        Remedy(f"set {name}={value}", spec.but(variant=variant.but(env=variant.env | {name: value})))
        for (name, value), fitting in fits.items()
        if fitting and name not in variant.env
    ]


def _with_optimizer(spec: RunSpec, optimizer: Optimizer) -> RunSpec:
    return spec.but(workload=spec.workload.but(optimizer=optimizer))


def _lower_rates(spec: RunSpec) -> list[Remedy]:
    optimizer = spec.workload.optimizer
    rate = optimizer.options.get("learning_rate", _DEFAULT_RATE.get(optimizer.name, 0.01))
    lower = [float(f"{rate / factor:.6g}") for factor in _RATE_DIVISORS]
    return [
        Remedy(
            f"lower the learning rate to {value:g}", _with_optimizer(spec, optimizer.but(learning_rate=value)), "rate"
        )
        for value in lower
    ]


def _more_float32(finding: Finding, spec: RunSpec) -> list[Remedy]:
    variant = spec.variant
    if variant.dtype == "float16":
        return [
            Remedy("use AMP in place of the cast to float16", spec.but(variant=variant.but(amp=True, dtype="float32")))
        ]
    if not variant.amp or not finding.operator:
        return _no_cast(spec)
    # A cast only prepares the operand of a float16 kernel, and it is that kernel which must be kept in float32.
    operators = _HALF_KERNELS if finding.operator in ("amp_cast", "amp_multicast") else (finding.operator,)
    return [
        Remedy(
            f"keep {name} in float32, by adding it to AMP's fp32_ops",
            spec.but(variant=variant.but(fp32_ops=(*variant.fp32_ops, name))),
            "float32",
        )
        for name in operators
    ]


def _no_cast(spec: RunSpec) -> list[Remedy]:
    if spec.variant.dtype != "float16" and not spec.survey.half:
        return []
    text = "drop the cast to float16" + (", and let AMP choose the types" if spec.variant.amp else "")
    return [Remedy(text, spec.but(variant=spec.variant.but(dtype="float32"), no_casts=spec.survey.half))]


def _other_optimizer(spec: RunSpec) -> list[Remedy]:
    optimizer = spec.workload.optimizer
    remedies = [
        Remedy(f"set {key} = 1e-6", _with_optimizer(spec, optimizer.but(**{key: 1e-6})), "optimizer")
        for key in ("epsilon", "eps")
        if optimizer.options.get(key, 1) < 1e-6
    ]
    if optimizer.name != "adam":
        shared = {key: value for key, value in optimizer.options.items() if key in ("learning_rate", "wd")}
        adam = Optimizer.model_validate({"name": "adam", **shared})
        remedies.append(Remedy(f"use adam in place of {optimizer.name}", _with_optimizer(spec, adam), "optimizer"))
    return remedies


def in_light_of_trials(finding: Finding) -> Finding:
    """What was tried is evidence too."""
    if finding.cause == "unknown" and any("MXNET_" in remedy for remedy in finding.tested):
        return finding.but(cause="engine_failure")
    if finding.cause == "divergence" and finding.row is None and len(finding.failed) == len(_RATE_DIVISORS):
        layer = finding.layer or "the weights"
        return finding.but(suggestion=f"look at what else changes {layer}, since lower learning rates diverge too")
    return finding
