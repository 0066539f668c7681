"""Follows a bad value back from where it did harm to where it was made. One that harms nothing is no fault."""

from collections import defaultdict
from dataclasses import dataclass

from bench.protocol.evidence import Incident, Node, Summary, Tape, Value

_UNDERFLOWS = {"exp", "softmax", "sigmoid", "softmin", "SoftmaxActivation", "prod", "_power_scalar", "_rpower_scalar"}
_CONSTANTS = {"_full", "_ones", "_zeros", "ones_like", "zeros_like"}


@dataclass(frozen=True)
class Blame:
    phase: str
    node: Node | None = None
    value: Value | None = None
    """Where no operator made it: the input, label or parameter that was bad to begin with."""
    position: int | None = None
    """In the batch, where a few rows are to blame and not most."""
    masked: bool = False
    """The node's own output was bad, the loss hid that, and the gradient did not."""
    vanished_at: Node | None = None
    """What made the zeros on which a gradient is singular."""


def find(tape: Tape, incident: Incident) -> Blame | None:
    """None if the tape itself is clean."""
    if tape.values[tape.loss].summary.bad:
        return _forward(tape, tape.loss)
    if not incident.loss and (blame := _backward(tape)):
        return blame
    for node in tape.nodes:
        if any(tape.values[number].name in incident.statistics for number in node.inputs if tape.values[number].name):
            data = tape.values[node.inputs[0]].summary
            return _forward(tape, node.inputs[0]) if data.bad else Blame("state", node, position=data.outlier_row)
    return None


def _few(tape: Tape, summary: Summary | None) -> int | None:
    rows = summary.bad_rows if summary else ()
    return rows[0] if 0 < len(rows) <= max(1, len(tape.rows) // 4) else None


def _forward(tape: Tape, number: int) -> Blame:
    position = _few(tape, tape.values[number].summary)
    while True:
        value = tape.values[number]
        if position is None or position not in value.summary.bad_rows:
            position = next((row for row in (_few(tape, value.summary), position) if row is not None), None)
        if value.producer is None:
            return Blame("input", value=value, position=position)
        node = tape.nodes[value.producer]
        suspects = [n for n in node.inputs if tape.values[n].summary.bad and not _is_mask(tape, n)]
        if not suspects:
            return Blame(node.phase, node, position=position)
        # A NaN outranks an Inf, and the operand that is bad in the harmed row outranks one that is bad elsewhere.
        summaries = {n: tape.values[n].summary for n in suspects}
        number = max(suspects, key=lambda n: (position in summaries[n].bad_rows, bool(summaries[n].nans)))


def _is_mask(tape: Tape, number: int) -> bool:
    """Whether every infinity in the value was put there on purpose, as a constant."""
    pending, seen = [number], set()
    while pending:
        if (number := pending.pop()) in seen:
            continue
        seen.add(number)
        value = tape.values[number]
        if value.summary.nans or value.kind in ("input", "label"):
            return False
        if value.producer is None:
            continue
        node = tape.nodes[value.producer]
        carriers = [n for n in node.inputs if tape.values[n].summary.bad]
        if not carriers and not (_writes_infinity(node) or _is_constant(tape, number) or _is_log_of_mask(tape, node)):
            return False
        pending += carriers
    return True


def _writes_infinity(node: Node) -> bool:
    return any(text.lstrip("+-").lower() in ("inf", "infinity") for text in node.attributes.values())


def _is_constant(tape: Tape, number: int) -> bool:
    """As `-1 / zeros_like(x)` is. In float16, a large constant overflows by accident."""
    value = tape.values[number]
    while value.producer is not None and value.summary.dtype != "float16":
        node = tape.nodes[value.producer]
        if node.operator in _CONSTANTS or len(node.inputs) != 1:
            return node.operator in _CONSTANTS
        value = tape.values[node.inputs[0]]
    return value.kind == "constant"


def _is_log_of_mask(tape: Tape, node: Node) -> bool:
    source = tape.values[node.inputs[0]].producer if node.operator == "log" else None
    return source is not None and any(word in tape.nodes[source].operator for word in ("greater", "lesser", "equal"))


def _backward(tape: Tape) -> Blame | None:
    spoiled: dict[int, list[tuple[Node, Summary]]] = defaultdict(list)
    for node in tape.nodes:
        for number, gradient in zip(node.inputs, node.gradients, strict=True):
            if gradient and gradient.bad:
                spoiled[number].append((node, gradient))
    harmed = [number for number in spoiled if tape.values[number].kind == "parameter"]
    if not harmed:
        return None
    node, gradient = spoiled[harmed[0]][-1]
    position = _few(tape, gradient)
    while later := [edge for number in node.outputs for edge in spoiled.get(number, ())]:
        node, gradient = later[-1]
        position = next((row for row in (_few(tape, gradient), position) if row is not None), None)

    # This node was handed a finite gradient and passed on a bad one. If it also saw a bad value, that is the root.
    for number in (*node.inputs, *node.outputs):
        if tape.values[number].summary.bad and not _is_mask(tape, number):
            origin = _forward(tape, number)
            return Blame("backward", origin.node, position=origin.position, masked=True) if origin.node else origin
    return Blame("backward", node, position=position, vanished_at=_vanished_at(tape, node))


def _vanished_at(tape: Tape, node: Node) -> Node | None:
    found = None
    while True:
        sources = [
            value for n in node.inputs if (value := tape.values[n]).summary.vanished and value.producer is not None
        ]
        if not sources or (found and underflows(found)):
            return found
        node = found = tape.nodes[sources[0].producer or 0]


def underflows(node: Node) -> bool:
    return node.operator in _UNDERFLOWS or node.attributes.get("act_type") == "sigmoid"
