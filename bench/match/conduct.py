"""One match, from its plan to its record."""

import time
from collections.abc import Callable, Sequence

from bench.diagnosis import failures
from bench.match import matching
from bench.match.audit import Audit
from bench.match.budget import Budget
from bench.match.channel import Host
from bench.match.launcher import Launcher
from bench.match.outcome import Outcome
from bench.match.replay import Replays
from bench.match.run import Run
from bench.match.team import Failed
from bench.match.turns import Group
from bench.protocol.evidence import Failure, Finished
from bench.protocol.spec import Arrays, Survey
from bench.store.records import Finding, MatchRecord, RunRecord
from bench.suite.plan import MatchPlan

TRAINING_SHARE = 0.9


def conduct(plan: MatchPlan, hosts: Sequence[Host], report: Callable[[float], None] = lambda share: None) -> Outcome:
    """`report` is told what share of the match is done."""
    launcher = Launcher(plan, hosts)
    facts = [host.facts for host in hosts]
    record = MatchRecord(
        workload=plan.workload.name,
        seed=plan.seed,
        runs=[],
        slots=[each.slot for each in facts],
        versions={key: value for key, value in facts[0].versions.items() if not key.endswith("_problem")},
        started=time.time(),
    )
    try:
        try:
            survey = launcher.prepare()
        except Failed as failed:
            _fail_all(record, plan, failed.failure)
        else:
            _Match(launcher, survey, lambda share: report(share * TRAINING_SHARE)).play(record)
    finally:
        launcher.close()
    record.seconds = time.time() - record.started
    return Outcome(record, "\n".join(launcher.logs))


def _fail_all(record: MatchRecord, plan: MatchPlan, failure: Failure) -> None:
    finding = failures.explain(failure, model_is_valid=False)
    for name in plan.variants:
        details = {"error": failure.message, "signal": failure.signal, "traceback": failure.detail or None}
        record.runs.append(RunRecord(variant=name, status=failure.status, **details))  # type: ignore[arg-type]
        record.findings.append(finding.but(variant=name))


class _Match:
    def __init__(self, launcher: Launcher, survey: Survey, report: Callable[[float], None]) -> None:
        self.launcher, self.survey, self.report = launcher, survey, report
        self.plan = launcher.plan
        self.groups: list[Group] = []
        self.notes = list(survey.notes)

    def play(self, record: MatchRecord) -> None:
        started = time.monotonic()
        runs = self._train()
        allowed = self.plan.workload.replay_seconds
        budget = Budget(max(120, 3 * (time.monotonic() - started)) if allowed is None else allowed)
        if problem := matching.mismatch(runs):
            failure = Failure("error", f"the match is void: {problem}")
            void = [run for run in runs if run.status != "unsupported"]
            for run in void:
                run.failure, run.turns, run.lead_ins, run.finished = failure, [], [], Finished()
            finding = Finding(cause="unknown", phase="input", message=f"The match is void: {problem}.")
            record.findings = [finding.but(variant=run.name) for run in void]
        else:
            record.findings = self._explain(runs, budget)
        record.runs = [run.record() for run in runs]
        record.notes = self.notes

    def _explain(self, runs: list[Run], budget: Budget) -> list[Finding]:
        baseline = _baseline(runs)
        findings = []
        if baseline:
            baseline.agreement = "baseline"
            if self.plan.workload.audit:
                states: dict[int, Arrays] = {step: w for group in self.groups for step, w in group.states.items()}
                findings = Audit(self.launcher, baseline, states, budget).judge(runs)
        self.launcher.close()
        return findings + Replays(self.launcher, runs, budget, findings).explain()

    def _group(self, names: Sequence[str]) -> dict[str, Run]:
        self.launcher.close()
        runs = [Run(name, self.launcher.spec(self.plan.variants[name], self.survey)) for name in names]
        self.groups.append(Group(len(self.groups), runs, self.launcher, self.report))
        self.groups[-1].play()
        return {run.name: run for run in runs}

    def _train(self) -> list[Run]:
        """All together; or, where they do not fit on the device together, each with the baseline, or else alone."""
        names = list(self.plan.variants)
        runs = self._group(names)
        crowded = [name for name in names if _crowded_out(runs[name])] if len(names) > 1 else []
        alone = {name: run for name in crowded if not _crowded_out(run := self._group([name])[name])}
        if not alone:
            return list(runs.values())
        self.notes.append("The runs did not fit on the device together, so they went in smaller groups.")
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


def _baseline(runs: list[Run]) -> Run | None:
    """The first that ran. If that has no finite step to hold the others to, the first in float32 that has."""
    ran = [run for run in runs if not run.failure]
    finite = [run for run in ran if not run.incident or run.incident.step > 0]
    return next((run for run in finite if run is ran[0] or not run.spec.variant.half), ran[0] if ran else None)


def _crowded_out(run: Run) -> bool:
    return run.status == "out_of_memory" and not run.spec.workload.memory_limit_mb
