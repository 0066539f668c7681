"""Which variant to use for a workload, and why. One that is wrong or unstable is never recommended."""

import math
from collections import defaultdict
from dataclasses import dataclass

from bench.analysis import ties
from bench.analysis.intervals import Estimate
from bench.analysis.speed import FEWEST_TURNS
from bench.analysis.workload import VariantResult, WorkloadResult
from bench.text import count, listing

_FEWEST_STEPS = FEWEST_TURNS + 2  # With the warm-up.
_FAULTS = {
    "wrong_gradient": "wrong gradients",
    "wrong_output": "wrong outputs",
    "tracing": "tracing changes the model",
    "half_precision": "wrong in float16",
}


@dataclass(frozen=True)
class Verdict:
    workload: str
    recommended: str | None
    sentence: str
    tied: tuple[str, ...] = ()
    troubled: bool = False


def times(ratio: Estimate) -> str:
    interval = f" ({ratio.low:.2f} to {ratio.high:.2f})" if ratio.low is not None else ""
    return f"{ratio.value:.2f}x{interval}"


def decide(workload: WorkloadResult) -> Verdict:
    sound = [variant for variant in workload.variants if variant.sound]
    ranked = sorted((v for v in sound if v.speedup), key=lambda v: -(v.speedup.value if v.speedup else 0))
    troubled = any(variant.findings for variant in workload.variants)
    objections = _objections(workload)
    if not sound:
        return Verdict(workload.name, None, f"Use none of these as they stand: {objections}.", troubled=True)
    if ranked:
        best = ranked[0]
        tied = [v for v in ranked[1:] if not ((found := best.against(v)) and found.estimate.excludes(1))]
        clauses = [f"Use {best.name}: {_speed(best, ranked, tied)}", *_caveats(best)]
    else:
        best, tied = sound[0], []
        why = "it is emulated here" if best.emulated else "it took no turns beside the baseline"
        clauses = [
            f"Use {best.name}: it trained soundly, though its speed is not ranked because {why}",
            *_caveats(best),
        ]
    if objections:
        clauses.append(f"avoid {objections}")
    if workload.baseline and workload.baseline is not workload.variants[0]:
        clauses.append(f"{workload.baseline.name} stands in as the baseline")
    return Verdict(workload.name, best.name, "; ".join(clauses) + ".", tuple(v.name for v in tied), troubled)


def _speed(best: VariantResult, ranked: list[VariantResult], tied: list[VariantResult]) -> str:
    reference = best.workload.pace_setter
    assert best.speedup is not None
    assert reference is not None
    if len(ranked) == 1:
        return (
            "it is the only one that is both timed and sound"
            if len(best.workload.variants) > 1
            else "it trained soundly"
        )
    runner_up = ranked[1]
    lead = best.against(runner_up)
    gain = "" if best is reference else f"{times(best.speedup)} the speed of {reference.name}"
    if not lead or lead.estimate.low is None:
        doubt = f"there are too few seeds or steps to be sure (it takes 2 seeds of {_FEWEST_STEPS} steps; 5 are better)"
        return f"it looks fastest{f', at {gain}' if gain else ''}, but {doubt}"
    if tied:
        names = listing(variant.name for variant in tied)
        return f"{gain + ', and ' if gain else 'it is '}tied with {names}{_settling(best, tied)}"
    over = "" if runner_up is reference else f"{times(lead.estimate)} the speed of {runner_up.name}, the runner-up"
    return ", and ".join(filter(None, [gain, over.replace("the speed", "that") if gain else over]))


def _settling(best: VariantResult, rivals: list[VariantResult]) -> str:
    """What the hardest of the ties would take."""
    found = [tie for rival in rivals if (tie := best.against(rival)) and tie.estimate.low is not None]
    steps = max(len(run.losses) for run in best.runs)
    efforts = [effort for tie in found if (effort := ties.to_settle(tie, steps))]
    if not efforts:
        return f" (to within {ties.NEGLIGIBLE:.0%})" * (len(found) == len(rivals))
    effort = max(efforts, key=lambda effort: effort.seeds or math.inf)
    ways = [count(number, noun) for number, noun in ((effort.seeds, "seed"), (effort.steps, "step")) if number]
    return f" (about {' or '.join(ways)} would settle it)" if ways else " (only a quieter machine would settle it)"


def _caveats(best: VariantResult) -> list[str]:
    caveats = []
    if best.agreement == "unchecked":
        caveats.append("it was not audited")
    if (delta := best.loss_delta) and delta.excludes(0) and delta.value > 0:
        caveats.append(f"its final loss is higher by {delta.value:.2g}")
    if any(
        loss is not None and loss > 2 * run.losses[0] > 0
        for run, loss in zip(best.runs, best.final_losses, strict=True)
    ):
        caveats.append("but its loss ended far above where it began, so check the learning rate")
    if causes := dict.fromkeys(finding.cause for finding in best.findings):
        caveats.append(f"but see its {listing(causes)} finding first")
    return caveats


def _objections(workload: WorkloadResult) -> str:
    names = defaultdict(list)
    for variant in workload.variants:
        if not variant.sound and (variant.completed or variant.failed_runs or not workload.baseline):
            names[_objection(variant)].append(variant.name)
    return ", and ".join(f"{listing(group)} ({reason})" for reason, group in names.items())


def _objection(variant: VariantResult) -> str:
    if variant.wrong:
        cause = next(finding.cause for finding in variant.findings if finding.wrong)
        return _FAULTS.get(cause, "does not agree with the baseline")
    if variant.nan_runs:
        return f"non-finite in {variant.nan_runs} of {variant.judged_runs}"
    return f"failed in {variant.failed_runs} of {len(variant.runs)}" if variant.failed_runs else "unsupported"
