"""Holds the predictions of the float32 variants against the reference's, and explains those that differ."""

from collections.abc import Sequence
from contextlib import closing, suppress

from bench.diagnosis import predictions
from bench.diagnosis.tolerance import Gap
from bench.match.experiments.budget import Budget
from bench.match.experiments.remedy import RemedyResult, candidates, try_remedies
from bench.match.prediction import exports
from bench.match.prediction.reference import Compared, Reference, RunOnDemand
from bench.match.preparing import Preparation
from bench.match.processes.launcher import Launcher
from bench.match.processes.ranks import Failed
from bench.match.run import Run
from bench.protocol.requests import FindFaultyOperator
from bench.protocol.spec import RunSpec
from bench.store.reasons import Reason, Why
from bench.store.records import Finding


class Agreement:
    def __init__(self, launcher: Launcher, prepared: Preparation, reference: Reference, budget: Budget) -> None:
        self._launcher, self._prepared, self._reference, self._budget = launcher, prepared, reference, budget

    def settle_the_reference(self, runs: Sequence[Run]) -> None:
        """The model's Python can be the wrong one. Float64 is slow, so it is asked only if some variant differs."""
        for run in (run for run in runs if not (run.spec.is_lossy or run.spec.variant.code)):
            with suppress(Failed):  # The run's own audit will meet that failure again.
                if (judged := self._judged(run)).gap:
                    self._reference.defer_to_float64(judged.step)
                    return

    def _judged(self, run: Run) -> Compared:
        asked = RunOnDemand(self._launcher, run.spec, run.processes)
        return self._reference.judge(asked.outputs, (run.incident.step,) if run.incident else ())

    def judge(self, run: Run) -> list[Finding]:
        """It sets the run's agreement. A variant in int8 or half precision has none, since it is judged by quality."""
        if run.spec.is_lossy:
            return self._of_the_export_before_quantizing(run.spec) if run.spec.variant.runtime else []
        if run.spec.pairs.why_unpaired:
            run.not_audited = Reason(why=Why.UNPAIRED, detail=run.spec.pairs.why_unpaired)
            return []
        judged = self._judged(run)
        if judged.gap:
            run.agreement = "differs"
            return self._explained(run, judged.step, judged.gap)
        if judged.is_inconclusive:
            run.not_audited = Reason(why=Why.ROUNDING_MOVES_IT)
        elif run.agreement != "baseline":
            run.agreement = "identical" if judged.is_identical else "close"
        return []

    def _of_the_export_before_quantizing(self, spec: RunSpec) -> list[Finding]:
        unquantized = spec.but(variant=spec.variant.but(int8=None, fp32_layers=None))
        with closing(
            RunOnDemand(self._launcher, exports.exported(self._launcher, self._prepared.workloads, unquantized))
        ) as twin:
            judged = self._reference.judge(twin.outputs)
        return [self._wrong_export(judged.step, judged.gap)] if judged.gap else []

    def _wrong_export(self, step: int, gap: Gap) -> Finding:
        found = self._reference.model.ask(FindFaultyOperator("onnx", step))
        return predictions.in_onnx(predictions.wrong_export(step, gap), found)

    def _explained(self, run: Run, step: int, gap: Gap) -> list[Finding]:
        spec, reference = run.spec, self._reference
        if spec.variant.code:
            port = self._prepared.port(spec)
            in_layers = [each for each in port.findings if each.phase in ("forward", "predict")] if port else []
            return in_layers or [predictions.other_code(step, gap)]
        from_its_graph = reference.model.outputs(step, route="graph") if spec.variant.traced else {}
        if from_its_graph and (tracing := reference.judge_one(step, from_its_graph).gap):
            return [predictions.traced(step, tracing, reference.model.spec.back_end)]
        if spec.variant.runtime:
            return [self._wrong_export(step, gap)]

        def agrees(changed: RunSpec) -> RemedyResult:
            with closing(RunOnDemand(self._launcher, changed)) as asked:
                return RemedyResult.FAULTY if reference.judge(asked.outputs, (step,)).gap else RemedyResult.CURED

        finding = predictions.wrong_mode(step, gap)
        return [try_remedies(finding, spec, candidates(finding, spec), agrees, self._budget)]
