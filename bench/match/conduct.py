"""One match, from its plan to its record."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict

from bench.causes import Cause
from bench.diagnosis import failures
from bench.errors import Unfinished
from bench.match import matching, old_code
from bench.match.auditing import between_steps
from bench.match.auditing.audit import Audit
from bench.match.auditing.training import TrainingAudit
from bench.match.experiments import patches
from bench.match.experiments.budget import Budget
from bench.match.experiments.health import HealthCheck
from bench.match.experiments.profile import profile
from bench.match.experiments.replay import Replays
from bench.match.experiments.reproducers import Reproducers
from bench.match.experiments.tracing import TracingChecks
from bench.match.outcome import Outcome
from bench.match.ports.audit import PortAudit
from bench.match.prediction.audit import PredictionAudit
from bench.match.preparing import Preparation
from bench.match.processes import guarding
from bench.match.processes.channel import Host, SlotLost
from bench.match.processes.launcher import Launcher
from bench.match.processes.ranks import Failed
from bench.match.run import Run
from bench.match.turns import Group
from bench.protocol.arrays import Arrays
from bench.protocol.evidence import Failure, Finished
from bench.store.reasons import Reason, Why
from bench.store.records import Finding, MatchRecord, RunRecord
from bench.suite.plan import MatchPlan
from bench.text import count, listing

TRAINING_SHARE = 0.9


def conduct(plan: MatchPlan, hosts: Sequence[Host], report: Callable[[float], None] = lambda share: None) -> Outcome:
    match = Match(plan, hosts, report)
    match.train()
    return match.explain()


class Match:
    """`train` and then `explain`. The first gives the timings, which are worth saving before the second is risked."""

    def __init__(self, plan: MatchPlan, hosts: Sequence[Host], report: Callable[[float], None]) -> None:
        """`report` is told what share of the match is done."""
        self.plan, self.launcher = plan, Launcher(plan, hosts)
        self._report = lambda share: report(share * TRAINING_SHARE)
        settings = {"gpu_settings": self.launcher.back_end.gpu_settings}
        self.record = MatchRecord(
            workload=plan.workload.name,
            seed=plan.seed,
            runs=[],
            slots=[host.facts.slot.model_copy(update=settings) for host in hosts],
            versions=self.launcher.back_end.versions,
            started=time.time(),
        )
        self.groups: list[Group] = []
        self._to_explain: list[Run] = []
        self._exports: dict[str, dict[str, bytes]] = {}

    def train(self) -> Outcome:
        try:
            guarding.require_guard(self.plan, self.launcher.hosts[0].facts)
            self._prepared = Preparation(self.launcher)
            self.model_info = self._prepared.workloads.model_info
            self.record.data = self.model_info.data.description or None
            self.record.notes += self._prepared.notes
            runs = self._train_in_groups()
            self.record.notes += _remarks(runs)
            for run in runs if self.plan.seed == self.plan.workload.seeds[0] else ():
                run.pairs = self._prepared.pairs(run.spec) or None
        except Failed as failed:
            self._fail_all(failed.failure)
        except BaseException:
            self.launcher.close()
            raise
        else:
            self._take_up(runs)
        return self._outcome()

    def explain(self) -> Outcome:
        runs, record = self._to_explain, self.record
        training_seconds = time.time() - record.started
        allowed = self.plan.workload.replay_seconds
        budget = Budget(max(120, 3 * training_seconds) if allowed is None else allowed)
        try:
            if not self.plan.workload.predict:
                self._explain_training(runs, budget, training_seconds)
            elif runs:
                self._explain_predictions(runs, budget)
        finally:
            self.launcher.close()
        record.findings = failures.with_warnings(record.findings, self.launcher.logs, self.launcher.back_end)
        record.notes += [f"Some experiments were not made, because {reason}." for reason in self.launcher.not_checked]
        record.notes += old_code.check(self.launcher, runs)
        record.notes += guarding.notes(self.plan, self.launcher.hosts[0].facts, self.launcher.reports)
        return self._outcome()

    def _explain_predictions(self, runs: list[Run], budget: Budget) -> None:
        audit = PredictionAudit(self.launcher, self._prepared, budget)
        with self._noting_errors("audit") as errors:
            self.record.findings += audit.judge(runs)
            self._exports = audit.exports
            self.record.notes += audit.notes
        for run in runs if errors else ():
            run.not_audited = Reason(why=Why.OWN_ERROR, detail=errors[0])

    def _explain_training(self, runs: list[Run], budget: Budget, training_seconds: float) -> None:
        record, tracing = self.record, TracingChecks(self.launcher, runs, training_seconds)
        health = HealthCheck(self.launcher, runs, tracing, training_seconds)
        audited = self._audit(runs, budget, tracing)
        self.launcher.close(but_the_spare=True)
        if not audited and all(run.sound or run.status == "unsupported" for run in runs):
            self.groups.clear()  # Their weights are kept only for the audit, and for reproducing a fault.
        shared: list[Finding] = []
        with self._noting_errors("health check") as errors:
            shared = health.findings(audited, budget)
        record.health_not_checked = Reason(why=Why.OWN_ERROR, detail=errors[0]) if errors else health.not_checked
        record.health_checked = health.was_made or (False if record.health_not_checked else None)
        record.notes += health.notes
        if health.learning:
            record.learning = {key: loss for key, loss in asdict(health.learning).items() if loss is not None}
        with self._noting_errors("profile"):
            record.notes += profile(self.launcher, runs)
        self.launcher.close()
        with self._noting_errors("trial of the patches"):
            record.notes += patches.try_on(self.launcher, runs)
        record.findings += self._diagnose(runs, budget, audited, tracing, shared) + shared
        with self._noting_errors("search for reproducers"):
            reproducers = Reproducers(self.launcher, runs, self._states(runs), budget)
            record.findings = [reproducers.attached(each) for each in record.findings] if runs else record.findings

    @contextmanager
    def _noting_errors(self, stage: str) -> Iterator[list[str]]:
        """A fault in one stage must not cost the match its other results. Afterwards, the list has any error."""
        errors: list[str] = []
        try:
            yield errors
        except (SlotLost, Unfinished):
            raise
        except Exception as error:
            errors.append(self.launcher.log_exception(stage, error))
            self.record.notes.append(f"The {stage} failed, through an error in matchbench itself: {errors[0]}.")

    def _outcome(self) -> Outcome:
        self.record.runs = [run.record() for run in self._to_explain] or self.record.runs
        self.record.seconds = time.time() - self.record.started
        inputs = frozenset(each for report in self.launcher.reports for each in report.inputs)
        return Outcome(self.record, "\n".join(self.launcher.logs), inputs, exports=self._exports)

    def _fail_all(self, failure: Failure) -> None:
        if failure.origin == "machine":
            raise Unfinished(failure.message)
        finding = failures.explain(failure, self.launcher.back_end, model_is_valid=False)
        for name in self.plan.variants:
            details = {"error": failure.message, "signal": failure.signal, "traceback": failure.detail or None}
            self.record.runs.append(RunRecord(variant=name, status=failure.status, **details))  # type: ignore[arg-type]
            self.record.findings += [] if failure.status == "unsupported" else [finding.but(variant=name)]

    def _take_up(self, runs: list[Run]) -> None:
        """Runs that were not given the same weights and batches void the match.

        Code that chooses those for itself cannot be held to that, so there the runs stand,
        and the record says what differed.
        """
        problem = matching.mismatch(runs)
        if not (problem and self.launcher.back_end.can("set_up")):
            self._to_explain, self.record.unmatched = runs, problem
            # Predictions are held against the model's Python, so only a run of that can be their baseline.
            plain = [run for run in runs if run.spec.variant == self._prepared.workloads.variant]
            if baseline := _baseline(plain[:1] if self.plan.workload.predict else runs):
                baseline.agreement = "baseline"
            return
        failure = Failure("unsupported", f"matchbench could not match the runs: {problem}")
        for run in (each for each in runs if each.status != "unsupported"):
            run.failure, run.turns, run.lead_ins, run.finished = failure, [], [], Finished()
        self.record.runs = [run.record() for run in runs]

    def _audit(self, runs: list[Run], budget: Budget, tracing: TracingChecks) -> list[Finding]:
        baseline = next((run for run in runs if run.agreement == "baseline"), None)
        if not baseline:
            return []
        limit, wanted = self.launcher.back_end.lacks("probe") or self.model_info.audit_limit, self.plan.workload.audit
        others = [run for run in runs if not run.spec.pairs.is_port]
        training = TrainingAudit(self.launcher, self._prepared, baseline, others if wanted else [])
        # The audit overwrites the weights, so this is the last chance.
        for run in runs if self.plan.may_go_beyond_its_steps else ():
            run.validate()
        if limit or not wanted:
            for run in runs:
                run.not_audited = Reason(why=Why.LIMIT, detail=limit or "") if wanted else Reason(why=Why.SWITCHED_OFF)
            findings = training.judge([])
        else:

            def audit(first: Run, among: Sequence[Run]) -> list[Finding]:
                return Audit(self.launcher, first, self._states_of(first.spec.weights_key), budget, tracing).judge(
                    among
                )

            findings = training.judge(audit(baseline, others)) if others else []
            findings += PortAudit(self.launcher, self._prepared, self._states_of(""), audit).judge(runs)
            between_steps.judge(baseline, others)
        # A run that was found to differ did not merely fail to be matched.
        self.record.unmatched = matching.mismatch([run for run in runs if run.agreement != "differs"])
        return findings

    def _states(self, runs: list[Run]) -> dict[int, Arrays]:
        """By step: the weights that were kept, of the runs that can be given the baseline's."""
        return self._states_of(next((run.spec.weights_key for run in runs if run.agreement == "baseline"), ""))

    def _states_of(self, key: str) -> dict[int, Arrays]:
        return {step: weights for group in self.groups for step, weights in group.states.get(key, {}).items()}

    def _diagnose(
        self, runs: list[Run], budget: Budget, audited: list[Finding], tracing: TracingChecks, shared: list[Finding]
    ) -> list[Finding]:
        findings = None
        with self._noting_errors("diagnosis") as errors:
            findings = Replays(self.launcher, runs, budget, audited, tracing, shared).explain()
            return findings + (tracing.first_calls() if self.plan.workload.audit else [])
        message = f"The run went wrong. Its cause is not known, because matchbench's diagnosis failed: {errors[0]}."
        troubled = [run for run in runs if run.status not in ("ok", "unsupported") or run.prediction_failure]
        return findings or audited + [
            Finding(cause=Cause.UNKNOWN, variant=run.name, message=message) for run in troubled
        ]

    def _group(self, names: Sequence[str]) -> dict[str, Run]:
        self.launcher.close()
        specs, failed = self._prepared.specs, self._prepared.failures
        runs = [Run(name, specs[name], failure=failed.get(name), is_prepared=name not in failed) for name in names]
        self.groups.append(Group(len(self.groups), runs, self.launcher, self._report))
        self.groups[-1].play()
        return {run.name: run for run in runs}

    def _train_in_groups(self) -> list[Run]:
        """All together; or, where they do not fit on the device together, each with the baseline, or else alone."""
        names = list(self.plan.variants)
        runs = self._group(names)
        crowded = [name for name in names if _crowded_out(runs[name])] if len(names) > 1 else []
        alone = {name: run for name in crowded if not _crowded_out(run := self._group([name])[name])}
        if not alone:
            return list(runs.values())
        self.record.notes.append("The runs did not fit on the device together, so they went in smaller groups.")
        first = names[0]
        runs |= alone
        for name in names[1:] if first in alone else alone:
            if not runs[name].failure and not runs[first].failure:
                pair = self._group([first, name])
                if not any(run.failure for run in pair.values()):
                    runs[name] = pair[name]
                    runs[first].turns += pair[first].turns
                    runs[first].lead_ins += pair[first].lead_ins
        self.launcher.close()
        return list(runs.values())


def _remarks(runs: list[Run]) -> Iterator[str]:
    """Notes on the variants that changed less of the code, or trained for less long, than their names suggest."""
    names = defaultdict(list)
    for run in (run for run in runs if run.status != "unsupported"):
        is_short = run.ended and not run.failure and run.step < run.spec.model_info.steps
        for remark in (*run.variant_info.remarks, *[f"the script ended after {count(run.step, 'step')}."] * is_short):
            names[remark].append(run.name)
    return (f"{listing(names[remark])}: {remark}" for remark in names)


def _baseline(runs: list[Run]) -> Run | None:
    """The first that ran, with ports last. If that has no finite step, the first in float32 that has."""
    ran = sorted((run for run in runs if not run.failure), key=lambda run: run.spec.pairs.is_port)
    finite = [run for run in ran if not run.incident or run.incident.step > 0]
    return next((run for run in finite if run is ran[0] or not run.spec.variant.half), ran[0] if ran else None)


def _crowded_out(run: Run) -> bool:
    """`memory_limit_mb` is for each run by itself, so fewer neighbours would not help one that passed it."""
    return bool(run.failure and run.failure.status == "out_of_memory" and run.failure.origin != "limit")
