"""The one judgement of a workload. The verdict, the tables, the gates, `compare` and `history` all read it."""

import statistics
from collections.abc import Collection
from functools import cached_property
from typing import Literal

from bench.analysis import checks, intervals, ties
from bench.analysis.checks import Check, CheckResult, Outcome
from bench.analysis.speed import Speedup
from bench.analysis.workload import VariantResult, WorkloadResult
from bench.protocol.learning import Learning
from bench.store.folder import Stored
from bench.store.reasons import Why
from bench.store.records import USUAL_THRESHOLD

Fault = Literal["wrong", "failing", "non-finite", "degraded"]
State = Literal["different", "faulty", "unsupported", "unhealthy", "caution", "unchecked", "sound"]
"""Of a variant. The worst is first."""
Standing = Literal["unusable", "unhealthy", "caution", "unchecked", "not run", "sound"]
"""Of a workload. The worst is first."""

_FAULTS: dict[Check, Fault] = {Check.AGREEMENT: "wrong", Check.COMPLETION: "failing", Check.FINITE: "non-finite"}
_FOLLOWS_FROM_A_FAULT = (
    Why.RUN_FAILED,
    Why.NO_FINITE_STEP,
    Why.NO_FINITE_RUN,
    Why.WRONG_RUN,
    Why.NOT_THE_WORKLOADS_CODE,
)
# With fewer steps, even a good model's loss may not have moved.
_STEPS_TO_LEARN = 50
# With a larger share of its time spent waiting for data, a step is limited by the loader.
_LOADER_LIMITS = 0.5
_MOST_INTERFERENCE = 0.15
_MOST_DEVIATION = 0.05
# A smaller lead is lost in the noise of a single seed.
_FAR_AHEAD = 1.1


class Assessment:
    def __init__(
        self, workload: WorkloadResult, requested: Collection[str] = (), threshold: float = USUAL_THRESHOLD
    ) -> None:
        """`requested` are those of the checks `ON_REQUEST` to make, and `threshold` is theirs."""
        self.workload, self.threshold = workload, threshold
        self.checks = {variant.name: checks.of(variant, requested, threshold) for variant in workload.variants}
        """By variant and check. A variant that does not apply has none."""

    @classmethod
    def all_of(cls, stored: Stored) -> list["Assessment"]:
        manifest = stored.manifest
        return [cls(each, manifest.requested_checks, manifest.threshold) for each in WorkloadResult.all_of(stored)]

    def having(self, variant: VariantResult, outcome: Outcome) -> list[CheckResult]:
        return [each for each in self.checks[variant.name].values() if each.outcome == outcome]

    def faults(self, variant: VariantResult) -> list[Fault]:
        failed = {each.check for each in self.having(variant, "failed")}
        faults = [fault for check, fault in _FAULTS.items() if check in failed]
        return [*faults, "degraded"] if variant.is_degraded else faults

    def is_only_different(self, variant: VariantResult) -> bool:
        """Whether it is other code, whose one fault is that it does not do what the first variant does."""
        are_changes = variant.findings and all(finding.cause.about.is_a_change for finding in variant.findings)
        return bool(variant.is_other_code and self.faults(variant) == ["wrong"] and are_changes)

    def is_a_harmless_change(self, variant: VariantResult) -> bool:
        """Whether it is different, but a gate asked if it learns less, and it does not."""
        quality = self.checks[variant.name].get(Check.QUALITY)
        return bool(self.is_only_different(variant) and quality and quality.outcome == "passed")

    def state(self, variant: VariantResult) -> State:
        """It is `sound` only if every check that applies has passed."""
        failed = {each.check for each in self.having(variant, "failed")}
        states: dict[State, object] = {
            "different": self.is_only_different(variant),
            "faulty": self.faults(variant),
            "unsupported": not variant.completed,
            "unhealthy": Check.HEALTH in failed,
            "caution": failed,
            "unchecked": self.having(variant, "unknown"),
        }
        return next((state for state, holds in states.items() if holds), "sound")

    @cached_property
    def unknown(self) -> list[tuple[VariantResult, CheckResult]]:
        """The unknown checks, without those that a variant's own fault prevented, as a crash prevents the audit."""
        return [
            (variant, result)
            for variant in self.workload.variants
            for result in self.having(variant, "unknown")
            if not (self.faults(variant) and result.reason and result.reason.why in _FOLLOWS_FROM_A_FAULT)
        ]

    @cached_property
    def usable(self) -> list[VariantResult]:
        """The variants that ran and have no fault. Some of their checks may be unknown."""
        return [variant for variant in self.workload.variants if variant.completed and not self.faults(variant)]

    @cached_property
    def standing(self) -> Standing:
        variants = self.workload.variants
        standings: dict[Standing, object] = {
            "unusable": not self.usable and any(map(self.faults, variants)),
            "unhealthy": self.workload.health_findings,
            "caution": any(self.having(variant, "failed") for variant in variants),
            "unchecked": self.unknown or not self.usable,
        }
        doubts = self.worsenings or self.loss_course or self.is_limited_by_the_loader or self.unmatched
        return next((word for word, holds in standings.items() if holds), "caution" if doubts else "sound")

    @cached_property
    def worsenings(self) -> list[tuple[VariantResult, CheckResult]]:
        """Where a variant is clearly slower than the first, or learns less.

        Other code and half precision are looked at with or without a gate. A mode that agrees cannot learn less.
        """
        found = []
        for variant in self.workload.variants:
            asked = self.checks[variant.name]
            speed = checks.speed(variant, self.threshold) if variant.is_other_code else asked.get(Check.SPEED)
            may_differ = variant.is_other_code or variant.is_half_precision
            quality = checks.quality(variant, self.threshold) if may_differ else asked.get(Check.QUALITY)
            found += [(variant, each) for each in (speed, quality) if each and each.outcome == "failed" and each.change]
        return found

    def _may_be_recommended(self, variant: VariantResult) -> bool:
        """An unknown check that was switched off, or that leaves no better choice, only qualifies the advice."""
        if variant.is_judged_by_quality:
            quality = self.checks[variant.name][Check.QUALITY]
            return not quality.reason or quality.reason.why is Why.SEEDS_MISSING
        agreement = self.checks[variant.name].get(Check.AGREEMENT)
        excused = (Why.SWITCHED_OFF, Why.SEEDS_MISSING, Why.NOTHING_TO_COMPARE)
        if agreement and agreement.reason and agreement.reason.why not in excused:
            return False
        return not any(each is variant and result.check is Check.QUALITY for each, result in self.worsenings)

    @cached_property
    def passed(self) -> list[VariantResult]:
        """The timed variants that their checks allow to be recommended, in the suite's order."""
        return [variant for variant in self.usable if variant.timed and self._may_be_recommended(variant)]

    @cached_property
    def candidates(self) -> list[VariantResult]:
        """Those that could be recommended. Once some have been run alone, only they are known to gain."""
        return [variant for variant in self.passed if variant.alone] or self.passed

    @cached_property
    def counts_the_loader(self) -> bool:
        """Whether speeds are ranked with the wait for data, because the variants may load it differently."""
        variants = self.workload.variants
        return any(each.is_other_code for each in variants) and any(each.data_wait for each in variants)

    def lead(self, variant: VariantResult, other: VariantResult) -> Speedup | None:
        return variant.against_with_the_loader(other) if self.counts_the_loader else variant.against(other)

    def is_measurably_faster(self, variant: VariantResult, other: VariantResult) -> bool:
        found = self.lead(variant, other)
        least = max(ties.NEGLIGIBLE, self.noise or 0)
        return bool(found and found.estimate.value > 1 + least and found.estimate.excludes(1))

    def looks_faster(self, variant: VariantResult, other: VariantResult) -> bool:
        """Whether it is measurably faster or, where too little was run for an interval, far ahead."""
        found = self.lead(variant, other)
        is_far_ahead = found and found.estimate.low is None and found.estimate.value > _FAR_AHEAD
        return bool(is_far_ahead or self.is_measurably_faster(variant, other))

    @cached_property
    def out_of_reach(self) -> list[VariantResult]:
        """The variants that beat the recommended one in a slot, and could not be run alone."""
        others = (each for each in self.passed if each not in self.candidates)
        return [each for each in others if self.recommended and self.looks_faster(each, self.recommended)]

    @cached_property
    def ranked(self) -> list[VariantResult]:
        """The candidates whose speeds can be compared with the first one's, the fastest first."""
        speeds = dict.fromkeys(self.candidates[:1], 1.0)
        for variant in self.candidates[1:]:
            if found := self.lead(variant, self.candidates[0]):
                speeds[variant] = found.estimate.value
        return sorted(speeds, key=lambda variant: -speeds[variant])

    @cached_property
    def recommended(self) -> VariantResult | None:
        """The first candidate, unless another is measurably faster. An untimed result recommends nothing."""
        if not self.candidates:
            return None
        first = self.candidates[0]
        return next(
            (each for each in self.ranked if each is not first and self.is_measurably_faster(each, first)), first
        )

    @cached_property
    def _close_rivals(self) -> dict[VariantResult, bool]:
        """For each ranked variant that the recommended one is not shown to beat, whether the two are tied."""
        best = self.recommended
        rivals = [
            each for each in self.ranked if best and each is not best and not self.is_measurably_faster(best, each)
        ]
        return {each: bool(best and (found := self.lead(best, each)) and ties.is_tie(found)) for each in rivals}

    @property
    def tied(self) -> list[VariantResult]:
        return [variant for variant, is_tie in self._close_rivals.items() if is_tie]

    @property
    def unresolved(self) -> list[VariantResult]:
        """The variants that are shown neither to be slower than the recommended one, nor to be tied with it."""
        return [variant for variant, is_tie in self._close_rivals.items() if not is_tie]

    @cached_property
    def loss_course(self) -> Learning | None:
        """The mean over the seeds, if the model learnt in none.

        It is what the health check measured. Without that, it is read from the losses of the recommended variant, or
        else of the first that is usable.
        """
        variant = self.recommended or next(iter(self.usable), None)
        if not variant:
            return None
        ends = [(run, last) for run, last in zip(variant.runs, variant.final_losses, strict=True) if last is not None]
        measured = [Learning(**match.learning) for match in self.workload.matches if match.learning]
        courses = measured or [Learning(run.losses[0], last) for run, last in ends]
        if not ends or any(course.has_learnt for course in courses):
            return None
        course = Learning(*(statistics.fmean(getattr(each, end) for each in courses) for end in ("first", "last")))
        is_long = statistics.fmean(len(run.losses) for run, _ in ends) >= _STEPS_TO_LEARN
        return course if course.has_grown or is_long else None

    @property
    def is_limited_by_the_loader(self) -> bool:
        return bool(self.recommended and (self.recommended.data_wait or 0) >= _LOADER_LIMITS)

    @cached_property
    def unmatched(self) -> list[str]:
        """For each seed in which a script's runs could not be matched, what differed."""
        return [match.unmatched for match in self.workload.matches if match.unmatched]

    @cached_property
    def busy(self) -> float | None:
        """The share of the cores that other work took, if that is too much to trust the throughputs."""
        matches = [*self.workload.matches, *self.workload.rounds] if self.workload.reference else []
        known = [(match.interference, match.seconds) for match in matches if match.interference is not None]
        share = sum(share * seconds for share, seconds in known) / (sum(seconds for _, seconds in known) or 1)
        return share if share > _MOST_INTERFERENCE else None

    @cached_property
    def noise(self) -> float | None:
        """How much a speed-up varies from seed to seed, if that is a lot. No smaller lead is then believed."""
        speedups = [found for each in self.workload.variants if (found := each.in_slot.paired) and found.enough_turns]
        deviation = max((intervals.deviation(found.logs) or 0 for found in speedups if len(found.logs) > 2), default=0)
        return deviation if deviation > _MOST_DEVIATION else None
