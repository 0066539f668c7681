"""Replays the runs that went wrong, from their seed and with instruments, to gather what the diagnosis needs."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from bench.diagnosis import blame, failures, incidents, remedies, symptoms, tolerance
from bench.diagnosis.incidents import Case
from bench.match.budget import Budget, OutOfTime
from bench.match.launcher import Launcher
from bench.match.remedy import try_remedies
from bench.match.run import Run
from bench.match.team import Failed, Team
from bench.protocol.evidence import Progress
from bench.protocol.requests import Finish, Inspect, Locate, Probe, Train
from bench.protocol.spec import Arrays, RunSpec
from bench.store.records import Finding

_CHUNK_SECONDS = 0.5


class Replays:
    def __init__(self, launcher: Launcher, runs: Sequence[Run], budget: Budget, audited: Sequence[Finding]) -> None:
        self.launcher, self.runs, self.budget = launcher, runs, budget
        self.audited = {finding.variant: finding for finding in audited}

    def explain(self) -> list[Finding]:
        """Every fault is explained before any remedy is tried, in case the time runs out."""
        found = [(run, finding) for run in self.runs for finding in self._findings(run)]
        return [self._remedied(run, finding).but(variant=run.name) for run, finding in found]

    def _findings(self, run: Run) -> Iterator[Finding]:
        if run.incident:
            yield self._incident(run)
        if run.failure and run.status != "unsupported":
            yield self._failure(run)
        if run.prediction_failure:
            others_predict = any(other.sound and not other.prediction_failure for other in self.runs)
            yield failures.explain(run.prediction_failure, others_predict).but(wrong=others_predict)
        observed = symptoms.Observed(
            run.step, run.incident, run.bad_inputs, run.bad_metrics, run.skipped, run.loss_scale, run.finished
        )
        yield from symptoms.findings(observed)

    def _steps(
        self, team: Team, run: Run, until: int, stepwise: bool = False, watch: bool = False
    ) -> Iterator[Progress]:
        # Ranks must stop together, so they are watched one step at a time.
        single = watch and run.spec.variant.workers > 1
        chunk = 1 if single else max(1, min(50, int(_CHUNK_SECONDS / run.step_seconds)))
        for step in range(0, until, chunk):
            self.budget.check()
            progress = team.ask(Train(min(chunk, until - step), stepwise, watch))
            if progress.failure:
                raise Failed(progress.failure)
            yield progress

    def _incident(self, run: Run) -> Finding:
        assert run.incident is not None
        case = Case(run.spec, run.incident, run.losses, run.bad_inputs, None if run.failure else run.finite)
        case.float32_fails_too = any(other.incident and not other.spec.half for other in self.runs)
        try:
            with self.budget.spending():
                self._gather(run, case)
        except OutOfTime:
            case.limit = f"The replay's time ({self.budget.seconds:g} s, `replay_seconds`) ran out."
        except Failed as failed:
            case.limit = f"The replay stopped short: {failed.failure.message}."
        run.incident = case.incident
        return incidents.explain(case, self.audited.get(run.name))

    def _gather(self, run: Run, case: Case) -> None:
        weights = None
        with self.launcher.start(f"replay of {run.name}", run.spec)[0] as team:
            for progress in self._steps(team, run, case.incident.step + 1, watch=True):
                case.norms += progress.norms
                case.outliers += progress.outliers
                if progress.incident:
                    case.incident, case.reproduced, weights = progress.incident, True, progress.weights_before
                    break
            if not weights:
                case.limit = "A replay from the same seed came out clean, so the fault is not deterministic."
                return
            step = case.incident.step
            if run.spec.survey.draws:
                # The step's draws are spent. Only a run brought to just before it will make them again.
                with self.launcher.start(f"replay of {run.name}", run.spec)[0] as again:
                    list(self._steps(again, run, step, stepwise=True))
                    tapes = again.ask_each(Inspect(step, None))
            else:
                tapes = team.ask_each(Inspect(step, weights))
            rank = next((rank for rank, tape in enumerate(tapes) if blame.find(tape, case.incident)), None)
            case.tape = tapes[rank or 0]
            if len(tapes) > 1 and rank is not None:
                case.incident = replace(case.incident, rank=rank)
            if case.engine_at_fault and len(tapes) == 1 and not run.spec.survey.draws:
                with suppress(Failed):
                    phase = "forward" if case.incident.loss else "backward"
                    case.deviation = team.ask(Locate(step, weights, phase, parameters=case.incident.gradients))
        if run.spec.half:
            case.sound_in_float32 = self._sound_in_float32(run.spec, step, weights)

    def _sound_in_float32(self, spec: RunSpec, step: int, weights: Arrays) -> bool:
        twin = spec.but(variant=spec.variant.in_float32(), no_casts=spec.survey.half)
        with self.launcher.start("replay in float32", twin)[0] as team:
            return tolerance.is_finite(team.ask(Probe(step, weights, update=True)))

    def _failure(self, run: Run) -> Finding:
        failure = run.failure
        assert failure is not None
        remark = ""
        if failure.phase is None and failure.status in ("error", "crashed"):
            # It failed somewhere within a turn. One phase at a time shows where.
            try:
                with self.budget.spending(), self.launcher.start(f"replay of {run.name}", run.spec)[0] as team:
                    list(self._steps(team, run, run.spec.survey.steps, stepwise=True))
                remark = " A replay from the same seed came out clean, so the fault is not deterministic."
            except Failed as failed:
                failure = failed.failure if failed.failure.status == failure.status else failure
            except OutOfTime:
                remark = " The replay's time ran out before the step was found."
        finding = failures.explain(failure, self._model_is_valid(run, failure.step))
        return finding.but(message=finding.message + remark)

    def _model_is_valid(self, run: Run, step: int | None) -> bool:
        """Whether some other way of running the model gets past the place where this one failed."""
        step = run.step if step is None else step
        if any(other.step > step and other is not run for other in self.runs):
            return True
        plain = run.spec.variant.in_float32().but(mode="imperative", workers=1, env={})
        if run.status == "timeout" or any(other.spec.variant == plain for other in self.runs):
            return False
        spec = run.spec.but(variant=plain)
        with suppress(Failed, OutOfTime), self.budget.spending(), self.launcher.start("replay", spec)[0] as team:
            return bool(list(self._steps(team, run, min(step + 1, run.spec.survey.steps))))
        return False

    def _remedied(self, run: Run, finding: Finding) -> Finding:
        def is_clean(spec: RunSpec) -> bool:
            with self.launcher.start(f"remedy for {run.name}", spec)[0] as team:
                skipped: list[int] = []
                for progress in self._steps(team, run, spec.survey.steps):
                    skipped += progress.skipped
                    if progress.incident or symptoms.scaler_stalled(progress.loss_scale):
                        return False
                team.ask(Finish())
                return len(skipped) < spec.survey.steps

        if run.status in ("timeout", "out_of_memory"):
            return finding
        if finding.wrong and (audited := self.audited.get(run.name)):
            # Wrong numbers can be finite, so only the audit's replays can vouch for a remedy.
            return finding.but(tested=audited.tested, failed=audited.failed, suggestion=audited.suggestion)
        finding = try_remedies(finding, remedies.candidates(finding, run.spec), is_clean, self.budget)
        return remedies.in_light_of_trials(finding)
