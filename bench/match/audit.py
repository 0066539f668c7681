"""Holds every variant against the baseline from identical state.

The first steps are taken in fresh processes, as training took them. The later ones are taken in the processes that
trained, whose Python has lived through the whole run.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from bench.diagnosis import disagreements, failures, remedies
from bench.match import referee
from bench.match.budget import Budget
from bench.match.launcher import Launcher
from bench.match.remedy import try_remedies
from bench.match.run import Run
from bench.match.series import Comparison, Party, Series
from bench.match.team import Failed
from bench.match.turns import FIRST_AUDITED_STEPS
from bench.protocol.spec import Arrays, RunSpec
from bench.store.records import Finding

_FIRST_LOSS_SCALE = 2.0**16


@dataclass(frozen=True)
class _Side:
    spec: RunSpec
    loss_scale: float | None = None
    before_step: int | None = None
    """Where its own run went non-finite. That step and the later ones are the diagnosis's."""

    @classmethod
    def of(cls, run: Run) -> "_Side":
        # Its scaler halved at each of the first skips. Starting there saves the audit from repeating them.
        halvings = sum(index == step for index, step in enumerate(run.skipped))
        scale = max(1.0, _FIRST_LOSS_SCALE / 2 ** min(halvings, 16)) if run.spec.variant.amp else None
        return cls(run.spec, scale, run.incident.step if run.incident else None)

    def in_float32(self) -> "_Side":
        return _Side(self.spec.but(variant=self.spec.variant.in_float32()), None, self.before_step)

    @property
    def key(self) -> str:
        spec = self.spec
        return f"{spec.variant.model_dump_json()} {spec.no_draws} {spec.no_batch_statistics}"


class Audit:
    def __init__(self, launcher: Launcher, baseline: Run, states: dict[int, Arrays], budget: Budget) -> None:
        self.launcher, self.baseline, self.states, self.budget = launcher, baseline, states, budget
        self._series: dict[tuple[str, bool], Series] = {}
        self._rulings: dict[tuple[str, str], dict[int, Finding]] = {}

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
        if (wrong := findings.get(self.baseline.name)) and wrong.wrong:
            # What agrees with a wrong baseline is as wrong.
            findings = {run.name: wrong for run in others if run.agreement in ("identical", "close")} | findings
        return [findings[run.name].but(variant=run.name) for run in runs if run.name in findings]

    def _later_steps(self, others: Sequence[Run]) -> dict[str, Comparison]:
        baseline, found = self.baseline, {}
        states = {step: weights for step, weights in self.states.items() if step >= FIRST_AUDITED_STEPS}
        series = None
        for run in others:
            as_trained = not _switches(baseline.spec, run.spec)
            if as_trained and states and run.team and run.team.alive and baseline.team and baseline.team.alive:
                series = series or Series(
                    Party(baseline.spec, baseline.team),
                    states,
                    _Side.of(baseline).loss_scale,
                    update=False,
                    predict=True,
                )
                side = _Side.of(run)
                found[run.name] = series.compare(Party(run.spec, run.team), side.loss_scale, side.before_step)
            if run.name not in found or not found[run.name].disagreement:
                run.close()
        if not any(comparison.disagreement for comparison in found.values()):
            baseline.close()
        return found

    def _judge(self, run: Run, later: Comparison | None) -> dict[str, Finding]:
        sides = _Side.of(self.baseline), _Side.of(run)
        comparison = self._compare(*sides, later)
        run.agreement = comparison.agreement
        if run.spec.variant.workers != self.baseline.spec.variant.workers:
            run.note = disagreements.per_rank_note(run.spec.survey)
        if failure := comparison.failure:
            if failure.status in ("out_of_memory", "timeout") or failure.signal in failures.SENT_FROM_OUTSIDE:
                run.note = f"Its audit was cut short: {failure.message}."
            elif not run.prediction_failure:
                finding = failures.explain(failure, model_is_valid=True)
                return {run.name: finding.but(message=f"In the audit: {finding.message}", wrong=True)}
        if not comparison.disagreement:
            return {}
        names = self.baseline.name, run.name
        return {names[side]: finding for side, finding in self._rule(sides, comparison).items()}

    def _compare(self, reference: _Side, other: _Side, later: Comparison | None = None) -> Comparison:
        switches = _switches(reference.spec, other.spec)
        comparison = self._fresh(reference, other, switches, later)
        if comparison.disagreement and other.spec.survey.draws and "no_draws" not in switches:
            # A graph may run two random operators in the other order, and so swap their draws.
            comparison.disagreement.parties[1].team.close()
            comparison = self._fresh(reference, other, switches | {"no_draws": True}, None)
            return Comparison("close") if comparison.agreement == "identical" else comparison
        return comparison

    def _fresh(self, reference: _Side, other: _Side, switches: dict[str, bool], later: Comparison | None) -> Comparison:
        """In fresh processes: the first steps, or all if the later ones have not been taken."""
        states = {step: w for step, w in self.states.items() if later is None or step < FIRST_AUDITED_STEPS}
        reference, other = (replace(side, spec=side.spec.but(**switches)) for side in (reference, other))
        key = reference.key, later is None
        try:
            if key not in self._series or not self._series[key].reference.team.alive:
                self._series[key] = Series(
                    self._party(reference), states, reference.loss_scale, update=True, predict=later is None
                )
        except Failed:
            return later or Comparison("unchecked")
        try:
            party = self._party(other)
        except Failed as failed:
            return Comparison("unchecked", failure=failed.failure)
        comparison = self._series[key].compare(party, other.loss_scale, other.before_step)
        if not comparison.disagreement:
            party.team.close()
        if switches and comparison.agreement == "identical":
            comparison = Comparison("close")
        return comparison.then(later) if later else comparison

    def _party(self, side: _Side) -> Party:
        return Party(side.spec, self.launcher.start("audit", side.spec)[0])

    def _rule(self, sides: tuple[_Side, _Side], comparison: Comparison) -> dict[int, Finding]:
        """The finding against each side that is at fault."""
        key = sides[0].key, sides[1].key
        disagreement = comparison.disagreement
        assert disagreement is not None
        if key in self._rulings:
            return self._rulings[key]
        if any(side.spec.variant.half for side in sides):
            twins = sides[0].in_float32(), sides[1].in_float32()
            known = self._rulings.get((twins[0].key, twins[1].key))
            if known is None and (again := self._compare(*twins)).disagreement:
                known = self._rule(twins, again)
            half = 1 if sides[1].spec.variant.half else 0
            ruling = known or {half: disagreements.half_precision(disagreement.step, disagreement.gaps)}
        else:
            ruling = referee.rule(disagreement)
        disagreement.parties[1].team.close()
        self._rulings[key] = {
            index: self._remedied(found, sides[1 - index], sides[index]) for index, found in ruling.items()
        }
        return self._rulings[key]

    def _remedied(self, finding: Finding, right: _Side, wrong: _Side) -> Finding:
        def agrees(spec: RunSpec) -> bool:
            comparison = self._compare(right, replace(wrong, spec=spec))
            if comparison.disagreement:
                comparison.disagreement.parties[1].team.close()
            return comparison.agreement in ("identical", "close") and not comparison.failure

        return try_remedies(
            finding.but(tested=[], failed=[]), remedies.candidates(finding, wrong.spec), agrees, self.budget
        )


def _switches(a: RunSpec, b: RunSpec) -> dict[str, bool]:
    """What must be off for the two to be comparable at all."""
    split = a.variant.workers != b.variant.workers
    wanted = {
        "no_draws": a.survey.draws and (split or a.variant.half or b.variant.half),
        "no_batch_statistics": split and bool(a.survey.statistics),
    }
    return {name: True for name, on in wanted.items() if on}
