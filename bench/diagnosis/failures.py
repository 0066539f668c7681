"""Explains a run that raised, crashed, hung or ran out of memory."""

import re
from pathlib import Path

from bench.diagnosis import wording
from bench.protocol.evidence import Failure, Site
from bench.store.records import Finding

SENT_FROM_OUTSIDE = ("SIGKILL", "SIGTERM")
_MIXED_TYPES = re.compile(
    r"uniform type|[Tt]ype inconsistent|expected b?float\d+, got b?float\d+|data type do not match|type_flag_ ==|"
    r"[Ii]ncompatible attr.*(float|int)\d+"
)
_STACK_LINE = re.compile(r'File "(?!.*/(?:mxnet|bench|python3\.\d+(?!/site-packages))/)([^"<]+)", line (\d+)')
_IN_MXNET = re.compile(r'Current thread[^\n]*\n\s*File "[^"]*/mxnet/')


def explain(failure: Failure, model_is_valid: bool) -> Finding:
    """`model_is_valid`: some other way of running the model got past this point."""
    where = " ".join(filter(None, [f"at step {failure.step}" * (failure.step is not None), _during(failure.phase)]))
    source = failure.source or _source(failure.detail)
    what = f"{failure.message.rstrip('.')}{f' ({source})' if source else ''}."
    finding = Finding(
        cause="unknown",
        message=f"It failed{f' {where}' if where else ''}: {what}",
        step=failure.step,
        phase=failure.phase,
        operator=failure.operator,
        layer=failure.layer,
        source=source,
        rank=failure.rank,
        detail=failure.detail,
    )
    if failure.origin == "empty_epoch":
        message = f"The data source ran dry: {failure.message}. A script would print a loss of 0 and NaN metrics."
        return finding.but(cause="empty_epoch", message=message, suggestion="make the iterator's reset() rewind it")
    if failure.origin == "data":
        return finding.but(cause="bad_input", message=failure.message)
    if failure.status == "out_of_memory":
        message = f"It ran out of memory{f' {where}' if where else ''}: {what}"
        return finding.but(message=message, suggestion="use a smaller batch or model")
    if _MIXED_TYPES.search(failure.message):
        named = wording.operator(failure.operator, Site(failure.layer)) if failure.operator else "An operator"
        message = f"{named} was given mixed types {where}: {what}"
        return finding.but(cause="dtype_mismatch", message=message, suggestion="give its operands one dtype")
    if failure.origin == "tracing" and model_is_valid:
        suggestion = "a Symbol has no shape or values, so use operators in their place, such as reshape((0, -1))"
        return finding.but(
            cause="tracing", message=f"The model's Python fails when it is traced: {what}", suggestion=suggestion
        )
    # With no Python frame of its own, the thread that crashed is one of MXNet's workers.
    native = failure.signal not in (None, *SENT_FROM_OUTSIDE) and (
        "Current thread" not in failure.detail or bool(_IN_MXNET.search(failure.detail))
    )
    if model_is_valid and (native or failure.origin == "mxnet"):
        message = f"MXNet failed{f' {where}' if where else ''} on a model that runs another way: {what}"
        return finding.but(cause="engine_failure", message=message, suggestion="use a variant that runs it")
    if failure.status == "timeout":
        return finding.but(suggestion="if it was only slow, raise that limit; if not, the stack shows where it waits")
    return finding


def _during(phase: str | None) -> str:
    names = {"build": "while it was built", "input": "while reading a batch", "loss": "in the loss"}
    names |= {"update": "in the update", "metric": "in a metric", "predict": "in prediction"}
    return names.get(phase, f"in the {phase} pass") if phase else ""


def _source(stack: str) -> str | None:
    line = _STACK_LINE.search(stack) if "most recent call first" in stack else None
    return f"{Path(line[1]).name}:{line[2]}" if line else None
