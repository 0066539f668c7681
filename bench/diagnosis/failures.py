"""Explains a run that raised, crashed, hung or ran out of memory."""

import re

from bench.diagnosis import interfaces, wording
from bench.protocol import frames
from bench.protocol.evidence import Failure
from bench.protocol.spec import Operator, Site
from bench.store.records import Finding

SENT_FROM_OUTSIDE = ("SIGKILL", "SIGTERM")
_MIXED_TYPES = re.compile(
    r"uniform type|[Tt]ype inconsistent|expected b?float\d+, got b?float\d+|data type do not match|type_flag_ ==|"
    r"[Ii]ncompatible attr.*(float|int)\d+"
)
_FRAME = re.compile(r'^\s*File "(.*)", line (\d+)', re.MULTILINE)


def explain(
    failure: Failure, model_is_valid: bool, recurs: bool = True, graph: tuple[Operator, ...] | Failure | None = None
) -> Finding:
    """`model_is_valid`: some other way of running the model got past this point. `recurs`: a replay failed too.

    `graph` is what came of running the traced graph one operator at a time: the operators that had to broadcast, or
    its failure.
    """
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
    if failure.signal in SENT_FROM_OUTSIDE and not recurs:
        return finding.adding("That signal is usually sent from outside.")
    if isinstance(graph, tuple) and graph:
        return interfaces.does_not_broadcast(finding, graph)
    if _MIXED_TYPES.search(failure.message) and "only supports" not in failure.message:
        named = wording.operator(failure.operator, Site(failure.layer)) if failure.operator else "An operator"
        message = f"{named} was given mixed types {where}: {what}"
        return finding.but(cause="dtype_mismatch", message=message, suggestion="give its operands one dtype")
    if failure.origin == "tracing" and model_is_valid:
        return interfaces.fails_when_traced(finding, failure, what)
    if isinstance(graph, Failure) and graph.origin == "mxnet":
        return interfaces.graph_is_invalid(finding.but(operator=None), what)
    if model_is_valid and recurs and (_crashed_in_mxnet(failure) or failure.origin == "mxnet"):
        message = f"MXNet failed{f' {where}' if where else ''} on a model that runs another way: {what}"
        return finding.but(cause="engine_failure", message=message, suggestion="use a variant that runs it")
    if failure.status == "timeout":
        return finding.but(suggestion="if it was only slow, raise that limit; if not, the stack shows where it waits")
    return finding


def _during(phase: str | None) -> str:
    names = {"build": "while it was built", "input": "while reading a batch", "loss": "in the loss"}
    names |= {"update": "in the update", "metric": "in a metric", "predict": "in prediction"}
    return names.get(phase, f"in the {phase} pass") if phase else ""


def _crashed_in_mxnet(failure: Failure) -> bool:
    if failure.signal in (None, *SENT_FROM_OUTSIDE):
        return False
    # With no Python frame of its own, the thread that crashed is one of MXNet's workers.
    frame = _FRAME.search(failure.detail.partition("Current thread")[2])
    return not frame or frames.is_in_mxnet(frame[1])


def _source(stack: str) -> str | None:
    return frames.source_line(_FRAME.findall(stack)) if "most recent call first" in stack else None
