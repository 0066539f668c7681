"""Compares what a script does between its steps, such as its validation, in two modes that train alike.

That code cannot be replayed, as a step can. So a difference there is not blamed on either side, and makes the
agreement unknown.
"""

from collections.abc import Sequence

from bench.diagnosis import tolerance
from bench.diagnosis.parting import parting_step
from bench.match.auditing.comparer import incomparable
from bench.match.run import Run
from bench.match.turns import FIRST_AUDITED_STEPS
from bench.protocol.arrays import Arrays
from bench.protocol.evidence import Tensors
from bench.store.reasons import Reason, Why
from bench.store.records import AGREED


def judge(baseline: Run, runs: Sequence[Run]) -> None:
    for run in runs:
        specs = baseline.spec, run.spec
        is_alike = specs[0].code == specs[1].code and not (incomparable(*specs) or any(each.half for each in specs))
        has_agreed = run.agreement in AGREED and not run.not_audited
        if is_alike and has_agreed and (reason := _other_predictions(baseline, run) or _other_losses(baseline, run)):
            run.agreement, run.not_audited = "unchecked", reason


def _other_predictions(baseline: Run, run: Run) -> Reason | None:
    """Only from the very same weights. Training can make much of a rounding error, and still be sound."""
    theirs, own = (each.finished.own_validation for each in (baseline, run))
    if not (theirs and own):
        return None
    expected = {(each.step, each.source, each.inputs_hash): each.outputs for each in theirs.predictions}
    precision = tolerance.coarsest([baseline.spec, run.spec], as_trained=True)
    for each in own.predictions:
        usual = expected.get((each.step, each.source, each.inputs_hash))
        if usual is not None and _differ(usual, each.outputs, precision):
            return Reason(why=Why.OTHER_PREDICTIONS, detail=each.source, step=each.step)
    return None


def _differ(usual: Arrays, own: Arrays, precision: tolerance.Precision) -> bool:
    return bool(tolerance.gaps(Tensors(outputs=usual), Tensors(outputs=own), {}, precision))


def _other_losses(baseline: Run, run: Run) -> Reason | None:
    """If a break changes the weights or the draws, the next loss shows it. A new learning rate shows a step later."""
    step = parting_step(baseline.losses, run.losses)
    if step and step > FIRST_AUDITED_STEPS and {step - 1, step - 2}.intersection(baseline.rare_breaks):
        return Reason(why=Why.LOSSES_PART_AFTER_A_BREAK, step=step)
    return None
