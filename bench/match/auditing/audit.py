"""Compares every variant with the baseline, from identical weights.

The first steps are taken in fresh processes, as they were in training. The later steps are taken in the processes that
trained, where the model's Python has the state of a whole run. But those processes keep training's rounding and random
draws, so a disagreement there only makes the step doubtful. A doubtful step is taken again in fresh processes that have
trained up to it.

Starting a script has effects of its own, so its first steps are observed in training. Fresh processes take them only if
something is in doubt.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from bench.causes import Cause
from bench.diagnosis import disagreements, failures, parting, tolerance
from bench.errors import Unfinished
from bench.match.auditing.comparer import AuditedSteps, Comparer, Side, incomparable
from bench.match.auditing.explainer import DisagreementExplainer
from bench.match.auditing.reference_steps import ReferenceSteps, StartedRun, StepComparison
from bench.match.experiments.budget import Budget
from bench.match.experiments.tracing import TracingChecks
from bench.match.processes.channel import SlotLost
from bench.match.processes.launcher import Launcher
from bench.match.run import Run
from bench.match.turns import FIRST_AUDITED_STEPS
from bench.protocol.arrays import Arrays
from bench.protocol.evidence import Failure
from bench.protocol.spec import RunSpec
from bench.store.reasons import Reason, Why
from bench.store.records import AGREED, Finding


class Audit:
    def __init__(
        self, launcher: Launcher, baseline: Run, states: dict[int, Arrays], budget: Budget, tracing: TracingChecks
    ) -> None:
        self.launcher, self.baseline, self.states, self.tracing = launcher, baseline, states, tracing
        self._comparer = Comparer(launcher, states, tracing)
        self._explainer = DisagreementExplainer(self._comparer, budget, tracing)
        self._first = AuditedSteps(tuple(step for step in sorted(states) if step < FIRST_AUDITED_STEPS))
        # A fresh process that takes its steps only in order would have to train all the way to a later step.
        self._all = (
            AuditedSteps(tuple(sorted(states)), predict=True) if baseline.spec.back_end.can("any_step") else self._first
        )
        self._confirmed_steps: list[int] = []
        """The doubtful steps at which fresh processes confirmed that some variant disagrees."""
        self._later_doubts: dict[str, int] = {}
        """For each run that disagreed in the process that trained, the step at which it did."""

    def judge(self, runs: Sequence[Run]) -> list[Finding]:
        others = [run for run in runs if run is not self.baseline and not run.failure]
        for run in others:
            run.not_audited = self._why_not_comparable(run.spec)
        others = [run for run in others if not run.not_audited]
        later: dict[str, StepComparison] = {}
        findings: dict[str, Finding] = {}
        with self._noting_errors([]):
            later = self._later_steps(others)
        for run in sorted(others, key=lambda run: run.spec.variant.half):
            with self._noting_errors([run]):
                findings = self._judge(run, later.get(run.name)) | findings
            if run.agreement == "differs" and not findings.keys() & {run.name, self.baseline.name}:
                findings[run.name] = Finding(cause=Cause.UNKNOWN, message="It disagrees with the baseline.", wrong=True)
        for run in (self.baseline, *others):
            # Only an imperative float32 run shows that tracing froze the model's Python. Two graphs that froze the same
            # Python agree with each other, and the tolerance for half precision can hide the difference.
            unproven = run.spec.variant.half or self.baseline.spec.variant.traced or self.baseline.spec.variant.half
            if run.spec.variant.traced and unproven and run.name not in findings:
                with self._noting_errors([run]):
                    findings |= self._compare_with_python(run)
        if (wrong := findings.get(self.baseline.name)) and wrong.wrong:
            # A variant that agrees with a wrong baseline is wrong too.
            findings = {run.name: wrong for run in others if run.agreement in AGREED} | findings
        return [findings[run.name].but(variant=run.name) for run in runs if run.name in findings]

    def _why_not_comparable(self, spec: RunSpec) -> Reason | None:
        baseline = self.baseline.spec
        if spec.weights_key != baseline.weights_key:
            unpaired = spec.pairs.why_unpaired or baseline.pairs.why_unpaired
            return Reason(why=Why.UNPAIRED, detail=unpaired or "")
        if spec.workload.data.key != baseline.workload.data.key:
            return Reason(why=Why.OTHER_DATA)
        if spec.batch_size != baseline.batch_size:
            return Reason(why=Why.OTHER_BATCH_SIZE)
        if limit := spec.model_info.audit_limit:
            return Reason(why=Why.LIMIT, detail=limit)
        if spec.variant.workers != baseline.variant.workers and baseline.model_info.has("loss_depends_on_split"):
            return Reason(why=Why.LOSS_PER_RANK)
        return None

    @contextmanager
    def _noting_errors(self, runs: Sequence[Run]) -> Iterator[None]:
        """If the block raises, note that on these runs and go on, so that the match keeps its other results."""
        try:
            yield
        except (SlotLost, Unfinished):
            raise
        except Exception as error:
            reason = self.launcher.log_exception("audit", error)
            for run in runs:
                run.not_audited = Reason(why=Why.OWN_ERROR, detail=reason)

    def _later_steps(self, others: Sequence[Run]) -> dict[str, StepComparison]:
        """Compare the later steps in the processes that trained, and then close those processes.

        Returns, by variant, the comparisons that fresh processes need not repeat.
        """
        baseline, found = self.baseline, {}
        states = {step: weights for step, weights in self.states.items() if step >= FIRST_AUDITED_STEPS}
        series = None
        for run in others:
            comparable = not incomparable(baseline.spec, run.spec)
            alive = all(each.processes and each.processes.alive for each in (run, baseline))
            if comparable and states and alive:
                assert run.processes and baseline.processes
                series = series or ReferenceSteps(
                    StartedRun(baseline.spec, baseline.processes),
                    states,
                    Side.of(baseline).loss_scale,
                    update=False,
                    predict=True,
                    steady=self.tracing.is_steady(baseline.spec),
                )
                side = Side.of(run)
                started = StartedRun(run.spec, run.processes)
                comparison = series.compare(started, side.loss_scale, side.before_step, as_trained=True)
                if comparison.disagreement:
                    self._later_doubts[run.name] = comparison.disagreement.step
                elif comparison.failure or not run.spec.may_use_tf32:
                    found[run.name] = comparison
            run.close()
        baseline.close()
        return found

    def _judge(self, run: Run, later: StepComparison | None) -> dict[str, Finding]:
        sides = Side.of(self.baseline), Side.of(run)
        observed = self._as_observed(run, later) if later else None
        steps, comparison = self._all, observed or self._comparer.compare(*sides, self._first if later else self._all)
        comparison = comparison.then(later) if later else comparison
        if run.spec.variant.workers != self.baseline.spec.variant.workers:
            run.note = disagreements.per_rank_note(run.spec.model_info, run.spec.back_end.phrases)
        if comparison.failure and self._counts_against(run, comparison.failure):
            again = self._comparer.compare(*sides, self._all)
            if again.failure:
                finding = failures.explain(comparison.failure, run.spec.back_end, model_is_valid=True)
                return {run.name: finding.but(message=f"In the audit: {finding.message}", wrong=True)}
            run.note = f"Its audit failed once, and not when it was repeated: {comparison.failure.message}."
            comparison = again
        for step in self._doubtful_steps(run, comparison):
            found = self._comparer.compare(*sides, AuditedSteps.around(step))
            if found.disagreement:
                comparison.close()
                steps, comparison = AuditedSteps.around(step), found
                self._confirmed_steps.append(step)
                break
            if not found.agrees and not comparison.disagreement:
                run.not_audited = Reason(why=Why.STEP_NOT_REPEATED, step=step)
                comparison = StepComparison("unchecked")
        run.agreement = comparison.agreement
        if comparison.limit:
            run.not_audited = Reason(why=Why.LIMIT, detail=comparison.limit)
        if not comparison.disagreement:
            may_differ = run.spec.may_use_tf32 or run.spec.model_info.has("draws")
            if run.name in self._later_doubts and not (run.not_audited or may_differ):
                # The process that trained may have seen what no fresh one does, such as a script's next epoch.
                run.agreement = "unchecked"
                run.not_audited = Reason(why=Why.STEP_NOT_REPEATED, step=self._later_doubts[run.name])
            return {}
        if not (ruling := self._explainer.rule(sides, comparison.disagreement, steps)):
            run.agreement, run.not_audited = "unchecked", Reason(why=Why.CHANGING_PYTHON)
        return {(self.baseline.name, run.name)[side]: finding for side, finding in ruling.items()}

    def _as_observed(self, run: Run, later: StepComparison) -> StepComparison | None:
        """How the first steps compared in training, if the runs agreed there and no other step is in doubt."""
        pairs = list(zip(self.baseline.observed, run.observed, strict=False))
        if len(pairs) < FIRST_AUDITED_STEPS or not later.agrees or self._doubtful_steps(run, later):
            return None
        if not all(tolerance.is_finite(a) and not tolerance.gaps(a, b, {}, tolerance.FLOAT32) for a, b in pairs):
            return None
        return StepComparison("identical" if all(tolerance.identical(*pair) for pair in pairs) else "close")

    def _doubtful_steps(self, run: Run, so_far: StepComparison) -> list[int]:
        """The steps to take again in fresh processes, earliest first. They may show where a difference began."""
        from_the_start = so_far.disagreement and so_far.disagreement.step < FIRST_AUDITED_STEPS
        if from_the_start or so_far.agreement == "unchecked":
            return []
        baseline, steps = self.baseline, [*self._confirmed_steps, self._later_doubts.get(run.name, 0)]
        if not (incomparable(baseline.spec, run.spec) or baseline.spec.half or run.spec.half):
            steps.append(parting.parting_step(baseline.losses, run.losses) or 0)
        if baseline.spec.variant.traced != run.spec.variant.traced:
            steps.append(self.tracing.changed_call(run.spec) or 0)
        end = min(each.incident.step if each.incident else each.step for each in (baseline, run))
        return sorted({step for step in steps if FIRST_AUDITED_STEPS <= step < end})

    def _counts_against(self, run: Run, failure: Failure) -> bool:
        """Whether a failure in the audit could count against the variant, and is not reported already."""
        if failure.status in ("out_of_memory", "timeout") or failure.killed_from_outside:
            run.not_audited = Reason(why=Why.CUT_SHORT, detail=failure.message)
            return False
        return not run.prediction_failure

    def _compare_with_python(self, run: Run) -> dict[str, Finding]:
        """If the model's Python changes between calls, compare the run's graph with an imperative run, in float32."""
        step = self.tracing.changed_call(run.spec)
        if step is None or step >= run.step or run.spec.variant.workers > 1:
            return {}
        sides = Side(run.spec.plain()), Side.of(run).in_float32()
        for steps in map(AuditedSteps.around, dict.fromkeys([step, *self._confirmed_steps])):
            if disagreement := self._comparer.compare(*sides, steps).disagreement:
                finding = self._explainer.rule(sides, disagreement, steps).get(1)
                return {run.name: finding} if finding and finding.cause is Cause.TRACING else {}
        return {}
