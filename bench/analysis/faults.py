"""Changes in what the assessment found: failures, wrong results, non-finite seeds, and checks that were lost."""

import math

from bench.analysis.changes import Blame, Caveat, Change, LostChecks, Measure, Outcome, SeedChanges
from bench.analysis.checks import ON_REQUEST, Check, CheckResult
from bench.analysis.summaries import Count, VariantSummary
from bench.store.reasons import Reason, Why

_CLEAR_RISE = 0.025
_WRONG_ANSWERS = ("wrong", "degraded")


def changes(workload: str, old: VariantSummary | None, new: VariantSummary | None) -> list[Change]:
    """`old` is None for a variant that was added, and `new` for one whose matches are all missing."""
    found = [rule(workload, old, new) for rule in (_failures, _agreement, _non_finite)] if new else []
    # A new fault explains why the variant's other checks could not be made.
    if old and all(change.outcome != "regression" for change in found) and (lost := _lost_checks(old, new)):
        found.append(Change(workload, old.name, Measure.CHECKS, "passed", "unknown", "unknown", LostChecks(lost)))
    return found


def _lost_checks(old: VariantSummary, new: VariantSummary | None) -> list[CheckResult]:
    optional = (Check.SPEED,) if old.is_judged_by_quality else ON_REQUEST
    passed = [check for check in old.checks if old.has(check, "passed") and check not in optional]
    if not new:
        return [CheckResult(check, "unknown", Reason(why=Why.SEEDS_MISSING)) for check in passed]
    return [
        new.checks[check] for check in passed if new.has(check, "unknown") and not new.checks[check].is_switched_off
    ]


def _rose_clearly(before: Count, after: Count) -> bool:
    """Whether a rate clearly rose, by Fisher's one-sided exact test."""
    hits = before.runs + after.runs
    ways = (math.comb(after.out_of, n) * math.comb(before.out_of, hits - n) for n in range(after.runs, hits + 1))
    return sum(ways) / math.comb(before.out_of + after.out_of, hits) <= _CLEAR_RISE


def _failures(workload: str, old: VariantSummary | None, new: VariantSummary) -> Change:
    def shown(variant: VariantSummary) -> Count | str:
        return "unsupported" if variant.state == "unsupported" else variant.failures

    change = Change(workload, new.name, Measure.FAILURES, shown(old) if old else None, shown(new))
    before = old.failures if old else Count(0, 0)
    was_failing, is_failing = bool(old and "failing" in old.faults), "failing" in new.faults
    stopped = old and old.completed and not new.completed
    if (is_failing and not was_failing) or stopped or _rose_clearly(before, new.failures):
        change.outcome, change.detail = "regression", new.stop
    elif new.failures.share > before.share:
        change.outcome, change.detail = "changed", Caveat.NOT_CLEARLY_MORE
    elif was_failing and not is_failing:
        change.outcome = "improvement" if new.has(Check.COMPLETION, "passed") else "changed"
    elif old and new.completed and not old.completed:
        change.outcome = "improvement"
    return change


def _agreement(workload: str, old: VariantSummary | None, new: VariantSummary) -> Change:
    def shown(variant: VariantSummary) -> str:
        return next((fault for fault in _WRONG_ANSWERS if fault in variant.faults), variant.agreement)

    change = Change(workload, new.name, Measure.AGREEMENT, shown(old) if old else None, shown(new))
    was_wrong = change.old in _WRONG_ANSWERS
    if change.new in _WRONG_ANSWERS and not was_wrong:
        change.outcome, change.detail = "regression", Blame(new.wrong_finding) if new.wrong_finding else None
    elif old and change.old != change.new:
        is_right = new.has(Check.QUALITY if new.is_judged_by_quality else Check.AGREEMENT, "passed")
        change.outcome = "improvement" if was_wrong and is_right else "changed"
    return change


def _non_finite(workload: str, old: VariantSummary | None, new: VariantSummary) -> Change:
    before, after = old.went_non_finite if old else {}, new.went_non_finite
    was, now = old.non_finite if old else Count(0, 0), new.non_finite
    turned = [seed for seed in after if after[seed] and before.get(seed) is False]
    mended = [seed for seed in before if before[seed] and after.get(seed) is False]
    unpaired = [seed for seed in after if after[seed] and seed not in before]
    outcome: Outcome = "unchanged"
    if (turned and not mended) or _rose_clearly(was, now):
        outcome = "regression"
    elif turned or (unpaired and now.share > was.share):
        outcome = "changed"
    elif mended:
        outcome = "changed" if new.has(Check.FINITE, "unknown") else "improvement"
    detail = SeedChanges(turned, mended, unpaired) if turned or mended or unpaired else None
    return Change(workload, new.name, Measure.NON_FINITE, was if old else None, now, outcome, detail)
