"""The findings of a workload whose steps are predictions."""

import json
from collections.abc import Sequence

from bench.causes import Cause
from bench.diagnosis import wording
from bench.diagnosis.tolerance import Gap
from bench.protocol.evidence import BadInput
from bench.protocol.hello import BackEndInfo
from bench.protocol.prediction import FaultyOperator
from bench.store.records import Finding, Quality
from bench.text import count, listing

_MOST_NAMED = 6


def _how_far(gap: Gap) -> str:
    if gap.size == float("inf"):
        return f"its {gap.name} has another shape than the model's, or is not finite where that is"
    return f"its {gap.name} is off by {gap.relative * 100:.2g}% of its size"


def _at(finding: Finding, found: FaultyOperator | None) -> Finding:
    if not found:
        return finding
    operator = found.operator
    return finding.but(operator=operator.name, layer=operator.site.layer, source=operator.site.source)


def _wrong(cause: Cause, step: int, message: str, suggestion: str | None = None) -> Finding:
    return Finding(cause=cause, step=step, phase="predict", message=message, wrong=True, suggestion=suggestion)


def in_onnx(finding: Finding, found: FaultyOperator | None) -> Finding:
    """Add the outcome of exporting each operator by itself."""
    if not found:
        return finding.adding("No operator is wrong when it is exported by itself.")
    what = (
        f"fails when it is exported by itself: {found.error}"
        if found.error
        else "is the first that is exported wrongly"
    )
    finding = finding.adding(f"{wording.operator(found.operator)} {what}.")
    return _at(finding, found).but(suggestion="write that layer with other operators, or serve the model with MXNet")


def wrong_export(step: int, gap: Gap) -> Finding:
    return _wrong(Cause.WRONG_OUTPUT, step, f"The ONNX export computes something else: {_how_far(gap)}.")


def not_handed_over(rows: int, why: Gap | str) -> Finding:
    what = _how_far(why) if isinstance(why, Gap) else why.rstrip(".")
    message = f"The export does not work in a fresh process, with a batch of {count(rows, 'row')}: {what}."
    return _wrong(Cause.WRONG_OUTPUT, 0, message)


def other_code(step: int, gap: Gap) -> Finding:
    return _wrong(Cause.DIFFERENT_MODEL, step, f"From the same weights, it predicts something else: {_how_far(gap)}.")


def traced(step: int, gap: Gap, back_end: BackEndInfo) -> Finding:
    message = f"The model predicts something else {back_end.phrases.when_traced}, even one operator at a time"
    return _wrong(Cause.TRACING, step, f"{message}: {_how_far(gap)}.", back_end.phrases.python_differs)


def wrong_mode(step: int, gap: Gap) -> Finding:
    return _wrong(Cause.WRONG_OUTPUT, step, f"It does not predict what the model's Python does: {_how_far(gap)}.")


def nan_from_the_data(bad: BadInput) -> Finding:
    message = f"It predicts NaN at step {bad.step}, since in {wording.row(bad)} {bad.what}."
    return Finding(
        cause=Cause.BAD_INPUT,
        step=bad.step,
        phase="input",
        row=bad.row,
        message=message,
        suggestion=wording.MEND_THE_ROW,
    )


def nan_from_the_model(step: int, found: FaultyOperator | None) -> Finding:
    where = f" The first NaN comes from {wording.operator(found.operator)}." if found else ""
    message = f"It predicts NaN at step {step}, as the model's Python does in float32.{where}"
    finding = Finding(cause=Cause.UNKNOWN, step=step, phase="predict", message=message)
    return _at(finding, found).put_down_to(Cause.INVALID_OPERATION) if found else finding


def of_rounding(is_int8: bool, message: str, step: int | None = None) -> Finding:
    cause = Cause.QUANTIZATION if is_int8 else Cause.HALF_PRECISION
    return Finding(cause=cause, step=step, phase="predict", message=message, suggestion="predict in float32")


def kept(quality: Quality) -> str:
    """'99.8% (99.5% to 100.1%) of float32's accuracy'."""
    measure = "accuracy" if quality.measure == "accuracy" else "quality, by squared error"
    return f"{quality.kept:.1%} ({quality.low:.1%} to {quality.high:.1%}) of float32's {measure}"


def scores(quality: Quality) -> str:
    """'91.2% against 91.3%, on 10,000 held-out rows'."""
    style = ".2%" if quality.measure == "accuracy" else ".4g"
    return f"{quality.score:{style}} against {quality.of_float32:{style}}, on {count(quality.rows, 'held-out row')}"


def with_float32_layers(finding: Finding, layers: Sequence[str], quality: Quality, is_enough: bool) -> Finding:
    key = f"`fp32_layers = {json.dumps(list(layers), ensure_ascii=False)}`"
    remedy = (
        f"keep {listing(layers, _MOST_NAMED)} in float32, with the variant's key {key}; it then keeps {kept(quality)}"
    )
    finding = finding.but(layer=layers[0], suggestion=None)
    return (
        finding.but(tested=[remedy])
        if is_enough
        else finding.but(suggestion=f"{remedy}, which takes more rows to confirm")
    )
