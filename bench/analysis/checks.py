"""The checks of one variant. Each passes, fails or is unknown, and a pass needs evidence.

A check that does not apply, such as agreement for the only variant, has no result at all.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from enum import StrEnum
from typing import Literal

from bench.analysis import worsening
from bench.analysis.workload import VariantResult
from bench.analysis.worsening import Worsening
from bench.store.reasons import NOT_THE_OLD_CODE, Reason, Why
from bench.store.records import COMPARED, FAILED, MatchRecord, RunRecord

Outcome = Literal["passed", "failed", "unknown"]


class Check(StrEnum):
    """The values are written in checks.csv, so they never change."""

    COMPLETION = "completion"
    FINITE = "finite"
    AGREEMENT = "agreement"
    HEALTH = "health"
    OTHER_FINDINGS = "other_findings"
    SPEED = "speed"
    QUALITY = "quality"


ON_REQUEST = (Check.SPEED, Check.QUALITY)
"""A variant may be slower than the first, or learn less, and have no fault. So these are made only for a gate.

In prediction, quality takes the place of agreement for int8 and half precision, and so is always checked for those.
"""


@dataclass(frozen=True)
class CheckResult:
    check: Check
    outcome: Outcome
    reason: Reason | None = None
    """Why it is unknown."""
    change: Worsening | None = None
    """For speed and quality: the figure that decided."""

    @property
    def is_switched_off(self) -> bool:
        return bool(self.reason and self.reason.why is Why.SWITCHED_OFF)


def of(variant: VariantResult, requested: Collection[str], threshold: float) -> dict[Check, CheckResult]:
    if not variant.applies:
        return {}
    found = [_completion(variant), _finite(variant), _agreement(variant), _health(variant)]
    if variant.findings and not any(each and each.outcome == "failed" and each.check != Check.HEALTH for each in found):
        found.append(CheckResult(Check.OTHER_FINDINGS, "failed"))
    found += [speed(variant, threshold)] if Check.SPEED in requested else []
    found += [quality(variant, threshold)] if Check.QUALITY in requested or variant.is_judged_by_quality else []
    return {each.check: _allowing_for_missing_seeds(each, variant) for each in found if each}


def _unknown(check: Check, why: Why) -> CheckResult:
    return CheckResult(check, "unknown", Reason(why=why))


def _passed_unless(check: Check, reasons: Iterable[Reason | None]) -> CheckResult:
    reason = next(filter(None, reasons), None)
    return CheckResult(check, "unknown" if reason else "passed", reason)


def _allowing_for_missing_seeds(result: CheckResult, variant: VariantResult) -> CheckResult:
    lacks_seeds = result.outcome == "passed" and not variant.workload.is_complete
    return _unknown(result.check, Why.SEEDS_MISSING) if lacks_seeds else result


def _why_it_did_not_finish(run: RunRecord) -> Reason | None:
    if run.status == "unsupported":
        return Reason(why=Why.UNSUPPORTED, detail=run.error or "")
    return Reason(why=Why.RUN_FAILED) if run.status in FAILED else None


def _completion(variant: VariantResult) -> CheckResult:
    if variant.failed_runs:
        return CheckResult(Check.COMPLETION, "failed")
    return _passed_unless(Check.COMPLETION, map(_why_it_did_not_finish, variant.runs))


def _why_no_loss(run: RunRecord) -> Reason | None:
    return _why_it_did_not_finish(run) or (None if run.loss_is_known else Reason(why=Why.LOSS_NOT_SEEN))


def _finite(variant: VariantResult) -> CheckResult:
    if variant.nan_runs:
        return CheckResult(Check.FINITE, "failed")
    return _passed_unless(Check.FINITE, map(_why_no_loss, variant.runs))


def _agreement(variant: VariantResult) -> CheckResult | None:
    """A baseline passes once another run has been held against it. The first variant is what the user already has."""
    workload = variant.workload
    runs = list(zip(workload.matches, variant.runs, strict=True))
    if variant.wrong or any(run.agreement == "differs" and not _blames_a_variant(match) for match, run in runs):
        return CheckResult(Check.AGREEMENT, "failed")
    if variant.is_judged_by_quality:
        return None
    is_held_against_the_model = workload.entry.predicts and variant is not workload.baseline
    if not (is_held_against_the_model or any(other.applies for other in workload.variants if other is not variant)):
        return None
    if variant.is_weakly_scaled:
        return None  # It trains on larger batches by design.
    if all(run.agreement == "baseline" for run in variant.runs):
        if any(run.agreement in COMPARED for match in workload.matches for run in match.runs):
            return CheckResult(Check.AGREEMENT, "passed")
        stands_in = variant.position and not workload.entry.predicts
        return _unknown(Check.AGREEMENT, Why.NOTHING_TO_COMPARE) if stands_in else None
    return _passed_unless(Check.AGREEMENT, (_why_not_audited(run) for run in variant.runs))


def _blames_a_variant(match: MatchRecord) -> bool:
    return any(finding.wrong for finding in match.findings)


def _why_not_audited(run: RunRecord) -> Reason | None:
    if run.agreement == "baseline":
        return None
    if run.not_audited or run.agreement in COMPARED:
        return run.not_audited
    if run.status == "nonfinite":
        return Reason(why=Why.NO_FINITE_STEP)
    return _why_it_did_not_finish(run) or Reason(why=Why.NOT_RECORDED)


def _health(variant: VariantResult) -> CheckResult | None:
    """The workload's own code is checked, and that counts for any other code that agrees with it."""
    workload = variant.workload
    if workload.entry.predicts:
        return None
    if variant.has_own_code and variant.position == 0 and len(workload.variants) > 1:
        return None  # It is the code that is being left behind.
    if not (variant.completed or workload.health_findings):
        return _passed_unless(Check.HEALTH, map(_why_it_did_not_finish, variant.runs))
    if variant.has_own_code:
        agreement = _agreement(variant)
        if not agreement or agreement.outcome != "passed":
            return _unknown(Check.HEALTH, Why.NOT_THE_WORKLOADS_CODE)
    if workload.health_findings:
        return CheckResult(Check.HEALTH, "failed")
    reasons = [match.health_not_checked for match in workload.matches]
    if any(match.health_checked for match in workload.matches) or any(reasons):
        return _passed_unless(Check.HEALTH, reasons)
    return _unknown(Check.HEALTH, Why.NOT_RECORDED)


def speed(variant: VariantResult, threshold: float) -> CheckResult | None:
    """Whether the user waits longer than for the first variant. If some have other code, only those count."""
    others = variant.workload.variants[1:]
    if variant not in ([each for each in others if each.is_other_code] or others):
        return None
    if variant.emulated or variant.workload.variants[0].emulated:
        return _unknown(Check.SPEED, Why.EMULATED)
    changes = worsening.of_time(variant, variant.workload.variants[0])
    return _held_against_the_first(Check.SPEED, variant, changes, threshold, if_none=Why.NOT_TIMED)


def quality(variant: VariantResult, threshold: float) -> CheckResult | None:
    """Whether its final loss or its validation score is worse than the first variant's."""
    if variant.workload.entry.predicts:
        return _quality_of_predictions(variant) if variant.is_judged_by_quality else None
    if not variant.position:
        return None
    first = variant.workload.variants[0]
    if variant.nan_runs > first.nan_runs:
        return CheckResult(Check.QUALITY, "failed")
    why = Why.OTHER_LOSS if worsening.has_final_losses(variant, first) else Why.NO_FINITE_RUN
    return _held_against_the_first(Check.QUALITY, variant, worsening.of_quality(variant, first), threshold, if_none=why)


def _quality_of_predictions(variant: VariantResult) -> CheckResult:
    """It passes only if the whole interval lies above the share that it must keep."""
    if variant.is_degraded:
        return CheckResult(Check.QUALITY, "failed")
    reasons = [run.not_audited or _why_it_did_not_finish(run) for run in variant.runs]
    if not variant.quality:
        why = Why.WRONG_RUN if variant.wrong else Why.NO_FINITE_STEP if variant.nan_runs else Why.NOT_RECORDED
        reasons.append(Reason(why=why))
    elif variant.quality.low < (variant.workload.entry.min_quality or 0):
        reasons.append(Reason(why=Why.FEW_HELD_OUT))
    return _passed_unless(Check.QUALITY, reasons)


def _held_against_the_first(
    check: Check, variant: VariantResult, changes: list[Worsening], threshold: float, if_none: Why
) -> CheckResult:
    """The worst outcome of the changes. The seeds that finished cannot vouch for one that did not."""
    runs = [*variant.runs, *variant.workload.variants[0].runs]
    reasons = [*map(_why_it_did_not_finish if check is Check.SPEED else _why_no_loss, runs)]
    reasons += [run.not_audited for run in runs if run.not_audited and run.not_audited.why in NOT_THE_OLD_CODE]
    reasons += [] if changes else [Reason(why=if_none)]
    results = [CheckResult(check, "unknown", reason) for reason in reasons if reason]
    results += [_judged(check, change, threshold) for change in changes]
    return min(results, key=lambda result: ("failed", "unknown", "passed").index(result.outcome))


def _judged(check: Check, change: Worsening, threshold: float) -> CheckResult:
    if change.is_clearly_over(threshold):
        return CheckResult(check, "failed", change=change)
    if change.is_within(threshold):
        return CheckResult(check, "passed", change=change)
    return CheckResult(check, "unknown", Reason(why=Why.TOO_NOISY if change.has_interval else Why.TOO_FEW), change)
