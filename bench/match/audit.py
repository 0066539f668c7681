"""Holds every variant against the baseline from identical state.

The first steps are taken in fresh processes, as training took them. The later ones are taken in the processes that
trained, whose Python has lived through the whole run. A step that gives cause for doubt is taken in fresh processes
that have trained up to it.
"""

from collections.abc import Sequence

from bench.diagnosis import disagreements, failures, parting
from bench.match.budget import Budget, OutOfTime
from bench.match.comparer import Comparer, Side, Steps, switches
from bench.match.launcher import Launcher
from bench.match.rulings import Rulings
from bench.match.run import Run
from bench.match.series import Comparison, Party, Series
from bench.match.tracing import TracingChecks
from bench.match.turns import FIRST_AUDITED_STEPS
from bench.protocol.evidence import Failure
from bench.protocol.spec import Arrays
from bench.store.records import Finding


class Audit:
    def __init__(
        self, launcher: Launcher, baseline: Run, states: dict[int, Arrays], budget: Budget, tracing: TracingChecks
    ) -> None:
        self.baseline, self.states, self.budget, self.tracing = baseline, states, budget, tracing
        self._comparer = Comparer(launcher, states, tracing)
        self._rulings = Rulings(self._comparer, budget, tracing)
        self._first = Steps(tuple(step for step in sorted(states) if step < FIRST_AUDITED_STEPS))
        self._all = Steps(tuple(sorted(states)), predict=True)
        self._telling_steps: list[int] = []
        """The doubtful steps at which some variant did disagree."""

    def judge(self, runs: Sequence[Run]) -> list[Finding]:
        task = self.baseline.spec.workload.model.task
        others = [run for run in runs if run is not self.baseline and not run.failure]
        for run in others:
            if run.spec.batch_size != self.baseline.spec.batch_size:
                run.note = "Weak scaling trains on larger batches, so its losses are not comparable."
            elif run.spec.variant.workers != self.baseline.spec.variant.workers and task in ("ssd", "segmentation"):
                run.note = (
                    "Each rank normalizes this loss over its own rows, so it legitimately differs from one worker's."
                )
        others = [run for run in others if not run.note]
        later = self._later_steps(others)
        findings: dict[str, Finding] = {}
        for run in sorted(others, key=lambda run: run.spec.variant.half):
            findings = self._judge(run, later.get(run.name)) | findings
        if all(run.spec.variant.traced for run in (self.baseline, *others)):
            findings = self._against_its_python() | findings
        if (wrong := findings.get(self.baseline.name)) and wrong.wrong:
            # What agrees with a wrong baseline is as wrong.
            findings = {run.name: wrong for run in others if run.agreement in ("identical", "close")} | findings
        return [findings[run.name].but(variant=run.name) for run in runs if run.name in findings]

    def _later_steps(self, others: Sequence[Run]) -> dict[str, Comparison]:
        baseline, found = self.baseline, {}
        states = {step: weights for step, weights in self.states.items() if step >= FIRST_AUDITED_STEPS}
        series = None
        for run in others:
            as_trained = not switches(baseline.spec, run.spec)
            if as_trained and states and run.team and run.team.alive and baseline.team and baseline.team.alive:
                series = series or Series(
                    Party(baseline.spec, baseline.team),
                    states,
                    Side.of(baseline).loss_scale,
                    update=False,
                    predict=True,
                    steady=baseline.spec.variant.traced or self.tracing.changed_call(baseline.spec) is None,
                )
                side = Side.of(run)
                found[run.name] = series.compare(Party(run.spec, run.team), side.loss_scale, side.before_step)
                if found[run.name].disagreement and run.spec.survey.draws:
                    del found[run.name]  # That may only mean other draws. Fresh processes can switch them off.
            if run.name not in found or not found[run.name].disagreement:
                run.close()
        if not any(comparison.disagreement for comparison in found.values()):
            baseline.close()
        return found

    def _judge(self, run: Run, later: Comparison | None) -> dict[str, Finding]:
        sides = Side.of(self.baseline), Side.of(run)
        steps, comparison = self._all, self._comparer.compare(*sides, self._first if later else self._all)
        comparison = comparison.then(later) if later else comparison
        if run.spec.variant.workers != self.baseline.spec.variant.workers:
            run.note = disagreements.per_rank_note(run.spec.survey)
        for step in self._doubtful_steps(run, comparison):
            try:
                with self.budget.spending():
                    found = self._comparer.compare(*sides, Steps.around(step))
            except OutOfTime:
                run.note = f"It may differ from the baseline at step {step}, but `replay_seconds` left no time to look."
                break
            if found.disagreement:
                comparison.close()
                steps, comparison = Steps.around(step), found
                self._telling_steps.append(step)
                break
        run.agreement = comparison.agreement
        if comparison.failure and (finding := self._failure(run, comparison.failure, sides)):
            return {run.name: finding}
        if not comparison.disagreement:
            return {}
        if not (ruling := self._rulings.rule(sides, comparison.disagreement, steps)):
            run.agreement = "unchecked"
            run.note = "The model's Python changes from call to call, so no step could be compared with the baseline's."
        return {(self.baseline.name, run.name)[side]: finding for side, finding in ruling.items()}

    def _doubtful_steps(self, run: Run, so_far: Comparison) -> list[int]:
        """A later step shows that the two differ by then. One of these may show where that began."""
        from_the_start = so_far.disagreement and so_far.disagreement.step < FIRST_AUDITED_STEPS
        if from_the_start or so_far.failure or so_far.agreement == "unchecked":
            return []
        baseline, steps = self.baseline, list(self._telling_steps)
        if not (switches(baseline.spec, run.spec) or baseline.spec.half or run.spec.half):
            steps.append(parting.parting_step(baseline.losses, run.losses) or 0)
        if baseline.spec.variant.traced != run.spec.variant.traced:
            steps.append(self.tracing.changed_call(run.spec) or 0)
        end = min(each.incident.step if each.incident else each.step for each in (baseline, run))
        return sorted({step for step in steps if FIRST_AUDITED_STEPS <= step < end})

    def _failure(self, run: Run, failure: Failure, sides: tuple[Side, Side]) -> Finding | None:
        """It counts against the variant only if it is the variant's own, and recurs."""
        if failure.status in ("out_of_memory", "timeout") or failure.signal in failures.SENT_FROM_OUTSIDE:
            run.note = f"Its audit was cut short: {failure.message}."
            return None
        if run.prediction_failure:
            return None
        again = self._comparer.compare(*sides, self._all)
        again.close()
        if not again.failure:
            run.note = f"Its audit failed once, and not when it was repeated: {failure.message}."
            return None
        finding = failures.explain(failure, model_is_valid=True)
        return finding.but(message=f"In the audit: {finding.message}", wrong=True)

    def _against_its_python(self) -> dict[str, Finding]:
        """Graphs that froze the same Python agree with each other, so an imperative run is brought in."""
        step = self.tracing.changed_call(self.baseline.spec)
        if step is None or step >= self.baseline.step or self.baseline.spec.variant.workers > 1:
            return {}
        graph = Side.of(self.baseline)
        sides, steps = (Side(graph.spec.but(variant=graph.spec.variant.plain())), graph), Steps.around(step)
        disagreement = self._comparer.compare(*sides, steps).disagreement
        ruling = self._rulings.rule(sides, disagreement, steps) if disagreement else {}
        return {self.baseline.name: ruling[1]} if 1 in ruling else {}
