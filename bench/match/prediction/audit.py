"""All that follows the timed calls of a match: faults, agreement, quality, and the exports that are handed over."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bench.diagnosis import failures, predictions
from bench.match.experiments.budget import Budget
from bench.match.prediction import exports, hand_over
from bench.match.prediction.agreement import Agreement
from bench.match.prediction.float32_layers import LayerSearch
from bench.match.prediction.quality import NotScored, Scorer
from bench.match.prediction.reference import Reference, RunOnDemand
from bench.match.preparing import Preparation
from bench.match.processes.launcher import Launcher
from bench.match.processes.ranks import Failed
from bench.match.run import Run
from bench.protocol.requests import FindFaultyOperator
from bench.store.reasons import Reason, Why
from bench.store.records import Finding
from bench.text import count

_DRAWS = "the model draws at random when it predicts, so no two predictions are alike"


class PredictionAudit:
    """Every seed has the same model, so quality is measured, and exports are handed over, only in the first."""

    def __init__(self, launcher: Launcher, prepared: Preparation, budget: Budget) -> None:
        self._launcher, self._workload, self._budget = launcher, launcher.plan.workload, budget
        self._reference = Reference(launcher, prepared.workloads)
        self._agreement = Agreement(launcher, prepared, self._reference, budget)
        self._is_first_seed = launcher.plan.seed == self._workload.seeds[0]
        self.exports: dict[str, dict[str, bytes]] = {}
        """By variant and name: the files that passed."""
        self.notes: list[str] = []

    def judge(self, runs: Sequence[Run]) -> list[Finding]:
        ran = [run for run in runs if not run.failure]
        findings = [
            failures.explain(run.failure, run.spec.back_end, model_is_valid=bool(ran)).but(variant=run.name)
            for run in runs
            if run.failure and run.status != "unsupported"
        ]
        if self._workload.audit:
            self._agreement.settle_the_reference(ran)
        for run in ran:
            try:
                findings += [each.but(variant=run.name) for each in self._judge(run)]
            except Failed as failed:
                run.not_audited = Reason(why=Why.CUT_SHORT, detail=failed.failure.message)
            run.close()
        accuracies = [run.quality for run in ran if run.quality and run.quality.measure == "accuracy"]
        for run in (run for run in ran if accuracies and run.agreement == "baseline"):
            run.finished = run.finished.but(val_accuracy=max(accuracies, key=lambda each: each.rows).of_float32)
        return findings

    def _judge(self, run: Run) -> list[Finding]:
        findings = self._of_nan(run, run.incident.step) if run.incident else []
        if not self._workload.audit:
            run.not_audited = Reason(why=Why.SWITCHED_OFF)
        elif self._draws:
            run.not_audited = Reason(why=Why.LIMIT, detail=_DRAWS)
        else:
            findings += self._agreement.judge(run)
        if not findings and not run.not_audited and self._is_first_seed:
            variant = RunOnDemand(self._launcher, run.spec, run.processes)
            findings += self._of_quality(run, variant) if run.spec.is_lossy else []
            has_passed = not run.spec.is_lossy or (run.quality and run.quality.low >= self._workload.min_quality)
            findings += (
                self._handed_over(run, variant) if run.spec.export and has_passed and not run.not_audited else []
            )
            variant.close()
        return findings

    @cached_property
    def _draws(self) -> bool:
        return self._reference.draws_at_random()

    def _of_nan(self, run: Run, step: int) -> list[Finding]:
        """A float32 variant whose NaN is its own gets a finding for disagreeing."""
        if bad := next((each for each in run.bad_inputs if each.step == step and not each.is_class), None):
            return [predictions.nan_from_the_data(bad)]
        if any(np.isnan(output).any() for output in self._reference.outputs(step).values()):
            try:
                found = self._reference.model.ask(FindFaultyOperator("nan", step))
            except Failed:
                found = None
            return [predictions.nan_from_the_model(step, found)]
        message = f"It predicts NaN at step {step}, and float32 does not."
        return [predictions.of_rounding(bool(run.spec.variant.int8), message, step)] if run.spec.is_lossy else []

    @cached_property
    def _scorer(self) -> Scorer | Reason:
        try:
            return Scorer(self._reference)
        except NotScored as not_scored:
            return not_scored.reason

    def _of_quality(self, run: Run, variant: RunOnDemand) -> list[Finding]:
        if isinstance(scorer := self._scorer, Reason):
            run.not_audited = scorer
            return []
        run.quality = quality = scorer.on_held_out_rows(variant)
        run.finished = run.finished.but(val_accuracy=quality.score if quality.measure == "accuracy" else None)
        if quality.high >= self._workload.min_quality:
            if (outputs := len(self._reference.outputs(0))) > 1:
                run.not_audited = Reason(
                    why=Why.LIMIT, detail=f"only the first of the model's {outputs} outputs is scored"
                )
            return []
        message = f"It keeps only {predictions.kept(quality)}: {predictions.scores(quality)}."
        finding = predictions.of_rounding(bool(run.spec.variant.int8), message)
        if not run.spec.export:
            return [finding]
        try:
            return [LayerSearch(self._launcher, self._reference, scorer, run.spec, self._budget).remedied(finding)]
        except Failed as failed:
            return [finding.adding(f"The search for layers to keep in float32 failed: {failed.failure.message}.")]

    @cached_property
    def _second_size(self) -> int | None:
        if not (rows := hand_over.second_size(self._reference)):
            size = count(self._reference.model.spec.batch_size, "row")
            self.notes.append(
                f"The model failed on a batch of another size, so its exports are checked only on {size}."
            )
        return rows

    def _handed_over(self, run: Run, variant: RunOnDemand) -> list[Finding]:
        assert run.spec.export
        if finding := hand_over.fault(self._reference, variant, self._second_size):
            run.agreement = "differs"
            return [finding]
        self.exports[run.name] = exports.files_of(run.spec.export)
        return []
