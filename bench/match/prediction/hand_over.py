"""The last check of an export: its own loader, in a process without matchbench, at a second batch size."""

import math

from bench.diagnosis import predictions, tolerance
from bench.match.prediction.reference import Reference, RunOnDemand
from bench.match.processes.ranks import Failed
from bench.protocol.evidence import Tensors
from bench.protocol.requests import FindFaultyOperator
from bench.store.records import Finding


def second_size(reference: Reference) -> int | None:
    """None if the model itself takes only the workload's batch size."""
    usual = reference.model.spec.batch_size
    try:
        reference.outputs(0, rows := 3 if usual < 3 else usual - 1)
    except Failed:
        return None
    return rows


def fault(reference: Reference, export: RunOnDemand, rows: int | None) -> Finding | None:
    spec, size = export.spec, rows or export.spec.batch_size
    rounding = None
    if spec.is_lossy:
        # Its first batches hold the same rows, and show how far its own rounding moves their outputs.
        steps = range(math.ceil(size / spec.batch_size))
        pairs = ([Tensors(prediction=side.outputs(step)) for side in (reference, export)] for step in steps)
        distances = [tolerance.yardstick(expected, [given]) for expected, given in pairs]
        rounding = {key: math.hypot(*(each[key] for each in distances)) / 2 for key in distances[0]}
    try:
        judged = reference.judge_one(0, export.outputs(0, rows, "fresh_process"), rows, rounding)
    except Failed as failed:
        finding = predictions.not_handed_over(size, failed.failure.message)
    else:
        if not judged.gap:
            return None
        finding = predictions.not_handed_over(size, judged.gap)
    if spec.variant.runtime:
        return predictions.in_onnx(finding, reference.model.ask(FindFaultyOperator("onnx", 0, rows)))
    return finding
