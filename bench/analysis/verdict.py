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
_UNLEARNT = 0.95
_STEPS_TO_LEARN = 50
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
    ranked = _fastest_first(sound)
    troubled = any(variant.findings for variant in workload.variants)
    objections = _objections(workload)
    if not sound:
        return Verdict(workload.name, None, f"Use none of these as they stand: {objections}.", troubled=True)
    if ranked:
        best = ranked[0]
        tied = [v for v in ranked[1:] if not ((found := best.against(v)) and (found.estimate.low or 0) > 1)]
        apart = [variant.name for variant in sound if variant.timed and variant not in ranked]
        speed = "it stayed finite" if apart and len(ranked) == 1 else _speed(best, ranked, tied)
        speed += f", but is not ranked against {listing(apart)}, which took no turns beside it" * bool(apart)
        clauses = [f"Use {best.name}: {speed}", *_caveats(best)]
    else:
        best, tied = sound[0], []
        why = "it is emulated here" if best.emulated else "it took no turns"
        clauses = [
            f"Use {best.name}: it stayed finite, though its speed is not ranked because {why}",
            *_caveats(best),
        ]
    if objections:
        clauses.append(f"avoid {objections}")
    if workload.baseline and workload.baseline is not workload.variants[0]:
        clauses.append(f"{workload.baseline.name} stands in as the baseline")
    return Verdict(workload.name, best.name, "; ".join(clauses) + ".", tuple(v.name for v in tied), troubled)


def _fastest_first(sound: list[VariantResult]) -> list[VariantResult]:
    """Against one of themselves, since a reference that went non-finite may have taken only a turn or two."""
    timed = [variant for variant in sound if variant.timed]
    speeds = dict.fromkeys(timed[:1], 1.0)
    speeds |= {variant: found.estimate.value for variant in timed[1:] if (found := variant.against(timed[0]))}
    return sorted(speeds, key=lambda variant: -speeds[variant])


def _speed(best: VariantResult, ranked: list[VariantResult], tied: list[VariantResult]) -> str:
    reference = best.workload.reference
    assert reference is not None
    if len(ranked) == 1:
        return (
            "it is the only one that is both timed and sound" if len(best.workload.variants) > 1 else "it stayed finite"
        )
    runner_up = ranked[1]
    lead = best.against(runner_up)
    gain = "" if best is reference or not best.speedup else f"{times(best.speedup)} the speed of {reference.name}"
    if not lead or lead.estimate.low is None:
        doubt = f"there are too few seeds or steps to be sure (the least is 2 seeds and {_FEWEST_STEPS} steps)"
        return f"it looks fastest{f', at {gain}' if gain else ''}, but {doubt}"
    if tied:
        names = listing(variant.name for variant in tied)
        gain = "" if reference in tied else gain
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
    if (audited := best.audited_runs) < len(best.runs):
        caveats.append(
            f"it was audited in only {audited} of {len(best.runs)} seeds" if audited else "it was not audited"
        )
    if (delta := best.loss_delta) and delta.excludes(0) and delta.value > 0:
        caveats.append(f"its final loss is higher by {delta.value:.2g}")
    ends = zip(best.runs, best.final_losses, strict=True)
    left = [loss / run.losses[0] for run, loss in ends if loss is not None and run.losses[0] > 0]
    if max(left, default=0) > 2:
        caveats.append("but its loss ended far above where it began, so check the learning rate")
    elif min(left, default=0) > _UNLEARNT and len(best.completed[0].losses) >= _STEPS_TO_LEARN:
        caveats.append("but its loss hardly fell")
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
        undecided = "disagrees with the baseline, though nothing says which is right"
        return _FAULTS.get(
            cause, undecided if variant.agreement == "differs" else "fails in the audit or in prediction"
        )
    if variant.nan_runs:
        return f"non-finite in {variant.nan_runs} of {variant.judged_runs}"
    return f"failed in {variant.failed_runs} of {len(variant.runs)}" if variant.failed_runs else "unsupported"
