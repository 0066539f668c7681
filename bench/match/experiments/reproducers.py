"""Gives each finding that can have one a small script that shows its fault."""

import re
from collections.abc import Callable, Mapping, Sequence

from bench.causes import Cause
from bench.diagnosis.shrinking import Shrinker
from bench.match.experiments.budget import Budget, OutOfTime
from bench.match.processes.launcher import Launcher
from bench.match.processes.ranks import Failed, RunProcesses
from bench.match.run import Run
from bench.protocol.arrays import Arrays
from bench.protocol.program import Program, Symptom
from bench.protocol.recorded_step import RecordedCall, RecordedStep
from bench.protocol.requests import Record, Route, TryProgram
from bench.protocol.spec import RunSpec
from bench.store.records import Finding

_LONGEST_SCRIPT = 200_000
_NON_FINITE = (Cause.INVALID_OPERATION, Cause.SINGULAR_GRADIENT, Cause.HALF_PRECISION)


class Reproducers:
    def __init__(self, launcher: Launcher, runs: Sequence[Run], states: Mapping[int, Arrays], budget: Budget) -> None:
        """`states` are the weights that were kept for the audit, by step."""
        self._launcher, self._states, self._budget = launcher, states, budget
        self._runs = {run.name: run for run in runs}
        self._smallest: dict[tuple[object, ...], Program] = {}

    def attached(self, finding: Finding) -> Finding:
        run = self._runs[finding.variant]
        symptom = _symptom(finding, run)
        if not symptom:
            return finding
        if run.spec.back_end.lacks("reproduce") or run.spec.variant.bfloat16:
            return finding.but(why_no_reproducer="not_supported")
        try:
            with self._budget.spending():
                script = self._script(finding, run, symptom)
        except (Failed, OutOfTime) as error:
            return finding.but(why_no_reproducer="step_failed" if isinstance(error, Failed) else "out_of_time")
        if script and len(script) <= _LONGEST_SCRIPT:
            return finding.but(reproducer=script)
        return finding.but(why_no_reproducer="too_long" if script else "not_alone")

    def _script(self, finding: Finding, run: Run, symptom: Symptom) -> str | None:
        spec = run.spec
        variant = spec.variant.in_float32().but(workers=1, as_written=False)
        if symptom == "non_finite":
            variant = variant.but(mode="imperative")
        empty = Program(symptom, variant, spec.device, training=finding.phase != "predict")
        trials = _Trials(self._launcher, spec, self._budget, finding.error or "")
        key = symptom, finding.operator, finding.source, symptom == "non_finite" and spec.half
        # A wrong kernel is wrong in imperative mode too, so only float64 shows that fault.
        references = ["float32"] if variant.traced else []
        references += ["float64"] if not references or symptom in ("wrong_gradient", "wrong_output") else []
        try:
            # The variants of a match often have the same fault.
            if earlier := self._smallest.get(key):
                reference = earlier.reference_dtype if variant.traced else "float64"
                if script := trials.confirmed(earlier.but(variant=variant, reference_dtype=reference)):
                    return script
            step = self._capture(finding, run, symptom)
            for reference in references:
                shrinker = Shrinker(step, empty.but(reference_dtype=reference), _culprit(finding, symptom))
                try:
                    shrinker.shrink(trials.shows)
                except OutOfTime:
                    if not shrinker.best:
                        raise
                if shrinker.best:
                    self._smallest[key] = shrinker.best
                    return trials.confirmed(shrinker.best)
            return None
        finally:
            trials.close()

    def _capture(self, finding: Finding, run: Run, symptom: Symptom) -> RecordedStep:
        if run.weights_before_incident and run.incident and run.incident.step == finding.step:
            step, weights = run.incident.step, run.weights_before_incident
        else:
            step = max((each for each in self._states if each <= (finding.step or 0)), default=0)
            weights = self._states.get(step) or run.spec.model_info.weights
        # A non-finite value may need the variant's own precision. For any other fault, its mode may not even run.
        spec = run.spec.but(variant=run.spec.variant.but(workers=1)) if symptom == "non_finite" else run.spec.plain()
        route: Route = "fresh_graph" if run.spec.variant.traced else "python"
        request = Record(step, weights, "predict" if finding.phase == "predict" else "loss", route, "arrays")
        if symptom in ("error", "crash") and not run.spec.variant.traced:
            spec = spec.with_every_switch()  # Otherwise the step would fail here too.
        with self._launcher.start("capture", spec)[0] as processes:
            return processes.ask(request)


def _symptom(finding: Finding, run: Run) -> Symptom | None:
    if finding.cause is Cause.ENGINE_FAILURE:
        return "crash" if run.status == "crashed" else "error"
    if finding.cause in _NON_FINITE:
        return "non_finite" if finding.operator and run.weights_before_incident else None
    wrong: dict[Cause, Symptom] = {Cause.WRONG_GRADIENT: "wrong_gradient", Cause.WRONG_OUTPUT: "wrong_output"}
    return wrong.get(finding.cause)


def _culprit(finding: Finding, symptom: Symptom) -> Callable[[RecordedCall], bool] | None:
    """An error may name an operator of the backward pass, or one that only met the fault."""
    if not finding.operator or symptom in ("error", "crash"):
        return None
    return lambda call: (call.operator.name, call.operator.site.source) == (finding.operator, finding.source)


def _gist(error: str) -> list[str]:
    """What stays the same in an error when the names and sizes in it change."""
    return re.findall(r"\b[A-Za-z]+\b", error)[-6:]


class _Trials:
    """Runs programs in a process that has loaded nothing, for as long as that lives."""

    def __init__(self, launcher: Launcher, spec: RunSpec, budget: Budget, error: str) -> None:
        self._launcher, self._spec, self._budget, self._error = launcher, spec, budget, error
        self._processes: RunProcesses | None = None

    def _ask(self, request: TryProgram) -> str | None:
        if not (self._processes and self._processes.alive):
            self._processes = self._launcher.spawn(None, request.program.variant, self._spec.back_end)
        return self._processes.ask(request)

    def shows(self, program: Program) -> bool:
        self._budget.check()
        return self._shows(program)

    def _shows(self, program: Program) -> bool:
        try:
            return bool(self._ask(TryProgram(program)))
        except Failed as failed:
            failure = failed.failure
        if program.symptom == "error" and (failure.status, failure.phase) == ("error", "forward"):
            return _gist(failure.message) == _gist(self._error)
        return program.symptom == "crash" and failure.killed_itself

    def confirmed(self, program: Program) -> str | None:
        """Its script, if that shows the fault in a fresh process too."""
        self.close()
        return self._ask(TryProgram(program, run=False)) if self._shows(program) else None

    def close(self) -> None:
        if self._processes:
            self._processes.close()
