"""Tries remedies. One counts as tested only if the fault recurs without it and goes with it."""

from collections.abc import Callable, Sequence

from bench.diagnosis.remedies import Remedy
from bench.match.budget import Budget, OutOfTime
from bench.match.team import Failed
from bench.protocol.spec import RunSpec
from bench.store.records import Finding


def try_remedies(
    finding: Finding,
    spec: RunSpec,
    remedies: Sequence[Remedy],
    is_clean: Callable[[RunSpec], bool],
    budget: Budget,
    rounds: int = 1,
) -> Finding:
    """`spec` is the run as it went wrong. A fault that may come and go needs more `rounds` of without and with."""

    def trial(spec: RunSpec) -> bool:
        try:
            with budget.spending():
                return is_clean(spec)
        except Failed:
            return False

    tested: list[str] = []
    failed: list[str] = []
    untried = []
    cured: set[str | None] = set()
    for remedy in remedies:
        if remedy.ladder and remedy.ladder in cured:
            continue
        try:
            for _ in range(rounds):
                if not (clean := trial(remedy.spec)):
                    break
                if (rounds > 1 or not tested) and trial(spec):
                    return finding.adding("No remedy could be tested, since the fault does not recur every time.")
        except OutOfTime:
            untried.append(remedy.text)
            continue
        (tested if clean else failed).append(remedy.text)
        if clean:
            cured.add(remedy.ladder)
    suggestion = "; or ".join(dict.fromkeys(filter(None, [*untried[:1], finding.suggestion]))) or None
    return finding.but(tested=tested, failed=failed, suggestion=suggestion)
