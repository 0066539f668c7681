"""Checks one run of a match for the faults that every variant shares, and tries remedies for those that it finds."""

import math
import random
import statistics
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from bench.causes import Cause
from bench.diagnosis import health
from bench.match.experiments import loop
from bench.match.experiments.budget import Budget
from bench.match.experiments.observed_run import steps_to_measure
from bench.match.experiments.remedy import RemedyResult, candidates, try_remedies
from bench.match.experiments.tracing import TracingChecks
from bench.match.processes.launcher import Launcher
from bench.match.processes.ranks import Failed
from bench.match.run import Run
from bench.protocol.arrays import Arrays
from bench.protocol.health import FEWEST_ROWS, Health
from bench.protocol.learning import LEARNT, Learning, is_lower
from bench.protocol.requests import CheckHealth, GetWeights, Train
from bench.protocol.spec import RunSpec
from bench.store.reasons import Reason, Why
from bench.store.records import Finding

_LEAST_SECONDS, _SHARE_OF_TRAINING = 1.5, 0.05
_LEAST_TIME_LIMIT = 120.0
_STEPS_AT_ONCE = 10


def _fell(losses: Sequence[float]) -> bool:
    return Learning(losses[0], statistics.fmean(losses[-math.ceil(len(losses) / 10) :])).has_learnt


def _is_wrong(run: Run, audited: Sequence[Finding]) -> bool:
    return any(each.variant == run.name and each.wrong and not each.cause.about.is_a_change for each in audited)


class HealthCheck:
    """It is made before the audit, which overwrites the weights that the runs ended with."""

    def __init__(
        self, launcher: Launcher, runs: Sequence[Run], tracing: TracingChecks, training_seconds: float
    ) -> None:
        self._launcher, self._runs, self._tracing, self._training_seconds = launcher, runs, tracing, training_seconds
        self._seconds = max(_LEAST_SECONDS, _SHARE_OF_TRAINING * training_seconds)
        self._most_seconds = max(_LEAST_TIME_LIMIT, training_seconds)
        # The workload's own code, imperatively, in float32 and on one worker, as far as any variant is so.
        own = [run for run in runs if not run.spec.variant.code]
        run = min(
            (run for run in own if run.sound and run.losses),
            key=lambda run: (run.spec.half, run.spec.variant.workers, run.spec.variant.traced),
            default=None,
        )
        plan = launcher.plan
        self._is_first_seed = plan.seed == plan.workload.seeds[0]
        self._run = run if run and plan.workload.health and (self._is_first_seed or not _fell(run.losses)) else None
        self.was_made = False
        self.not_checked: Reason | None = None
        """Why it was not made, or not in full. The first seed is checked, and any other whose loss did not fall."""
        if self._is_first_seed and not self._run:
            why = Why.NOT_THE_WORKLOADS_CODE if runs and not own else Why.NO_FINITE_RUN
            self.not_checked = Reason(why=why if plan.workload.health else Why.SWITCHED_OFF)
        self.learning: Learning | None = None
        self.notes: list[str] = []
        self._last: Arrays = {}
        if self._run and self._run.processes:
            with suppress(Failed):
                self._last = self._run.processes.ask(GetWeights())

    def findings(self, others: Sequence[Finding], budget: Budget) -> list[Finding]:
        """`others` are the audit's findings."""
        found = self._within_a_step(others, budget)
        is_due = self._launcher.plan.workload.health and (self._is_first_seed or found)
        sound = [run for run in self._runs if not _is_wrong(run, others)]
        if not (run := loop.run_to_observe(sound, self.learning) if is_due else None):
            return found
        self._launcher.close(but_the_spare=True)
        outcome = loop.LoopCheck(self._launcher, run, budget, self._training_seconds).outcome(found)
        self.learning, self.notes = outcome.learning or self.learning, outcome.notes
        self.not_checked = self.not_checked or outcome.not_checked
        return outcome.findings

    def _within_a_step(self, others: Sequence[Finding], budget: Budget) -> list[Finding]:
        if not (run := self._run):
            return []
        self.not_checked = self._why_impossible(run, others)
        if self.not_checked:
            return []
        try:
            checkup = self._checkup(run.spec, self._last, run.step)
        except Failed as failed:
            detail = f"the step could not be taken one operator at a time ({failed.failure.message})"
            self.not_checked = Reason(why=Why.LIMIT, detail=detail)
            return []
        self.was_made, self.not_checked = True, self._why_partial(run, checkup)
        has_a_loss = checkup.health.has_one_loss and not run.spec.model_info.has("loss_outside_step")
        self.learning = checkup.health.learning if has_a_loss and not checkup.python_changes else None
        return [each.but(variant=run.name) for each in self._remedied(run, checkup, budget)]

    def _why_impossible(self, run: Run, others: Sequence[Finding]) -> Reason | None:
        if _is_wrong(run, others):
            return Reason(why=Why.WRONG_RUN)
        limit = run.spec.back_end.lacks("health") or run.spec.model_info.audit_limit
        if limit or not self._last:
            return Reason(why=Why.LIMIT, detail=limit or "the weights that the run ended with were not kept")
        return None

    def _why_partial(self, run: Run, checkup: health.Checkup) -> Reason | None:
        if checkup.health.ran_out_of_time:
            return Reason(why=Why.CUT_SHORT, detail=f"it took more than {self._most_seconds:.0f} s")
        if run.spec.model_info.has("loss_outside_step"):
            return Reason(why=Why.LOSS_NOT_SEEN)
        if checkup.python_changes:
            return Reason(why=Why.CHANGING_PYTHON)
        if frozen := checkup.perhaps_frozen:
            return Reason(why=Why.PERHAPS_FROZEN, detail=frozen)
        return Reason(why=Why.TOO_FEW_ROWS) if checkup.health.rows < FEWEST_ROWS else None

    def _checkup(self, spec: RunSpec, last: Arrays, steps: int) -> health.Checkup:
        info, plain = spec.model_info, spec.plain().but(no_casts=spec.model_info.half)
        number = steps_to_measure(info.batch_size, steps)
        # The rows may be sorted, so the steps come from all of the run, unless it would have to train up to them.
        chosen = random.Random(0).sample(range(steps), number) if spec.back_end.can("any_step") else range(number)
        request = CheckHealth(tuple(chosen), info.weights, last, self._seconds, self._most_seconds)
        python_changes = self._tracing.changed_call(spec) is not None
        judged = partial(self._judged, spec, last, steps, python_changes)
        # A process that has been used before can show that all is well, but a fault must show in a fresh one.
        if used := self._launcher.borrow(plain, most_steps=1):
            with suppress(Failed):
                if not (checkup := judged(used.ask(request))).findings():
                    self._launcher.keep_spare(plain, used, number)
                    return checkup
            used.close()
        try:
            return judged(self._look(plain, request))
        except Failed:  # Recording a step changes what the framework's kernels are handed, and some fail on that.
            return judged(self._look(plain.with_every_switch(), request))

    @staticmethod
    def _judged(spec: RunSpec, last: Arrays, steps: int, python_changes: bool, seen: Health) -> health.Checkup:
        if spec.workload.model.task != "classification":
            # A detector predicts boxes, which its loss cannot judge. Its heads get a gradient only from objects of
            # their own size, which the rows may lack.
            idle = [weight for weight in seen.without_gradient if weight.reason not in ("cut", "detached")]
            seen = seen.but(prediction=None, without_gradient=idle, learning=seen.learning.but(constant=None))
        info, phrases = spec.model_info, spec.back_end.phrases
        return health.Checkup(
            seen,
            info.weights,
            last,
            steps,
            phrases,
            python_changes,
            info.has("may_warm_up"),
            not spec.back_end.can("set_up"),
        )

    def _look(self, spec: RunSpec, request: CheckHealth) -> Health:
        with self._launcher.start("health check", spec)[0] as processes:
            return processes.ask(request)

    def _remedied(self, run: Run, checkup: health.Checkup, budget: Budget) -> list[Finding]:
        found = []
        for finding in checkup.findings():
            remedies = candidates(finding, run.spec, rate_factor=checkup.rate_factor, was_growing=checkup.blew_up)
            trial = partial(self._trial, run, checkup.health.learning.last, finding.cause, budget)
            finding = try_remedies(finding, run.spec, remedies, trial, budget)
            # Weights that hardly move may be where they should be. That is a fault only if a remedy does better.
            hardly_moved = (finding.cause, finding.phase) == (Cause.NOT_LEARNING, "update") and checkup.rate_factor
            if finding.tested or not hardly_moved:
                found.append(finding)
        return found

    def _trial(self, run: Run, old_loss: float, cause: Cause, budget: Budget, spec: RunSpec) -> RemedyResult:
        """`old_loss` is what the run ended with on the rows that are checked."""
        if spec is run.spec:
            return RemedyResult.FAULTY  # That run has just been checked.
        with self._launcher.start(f"remedy for {run.name}", spec)[0] as processes:
            for step in range(0, run.step, _STEPS_AT_ONCE):
                budget.check()
                progress = processes.ask(Train(min(_STEPS_AT_ONCE, run.step - step)))
                if progress.failure or progress.incident:
                    return RemedyResult.FAULTY
            last = processes.ask(GetWeights())
        checkup = self._checkup(spec, last, run.step)
        if any(finding.cause in (cause, Cause.DEAD_UNITS, Cause.SATURATED_UNITS) for finding in checkup.findings()):
            return RemedyResult.FAULTY
        learning = checkup.health.learning
        if cause is Cause.NOT_LEARNING:  # New first weights can learn much, and still end worse than the old ones.
            is_cured = learning.has_learnt and is_lower(learning.last, old_loss, LEARNT)
            return RemedyResult.CURED if is_cured else RemedyResult.FAULTY
        return RemedyResult.CURED if learning.has_learnt else RemedyResult.NOT_LEARNING
