"""Tries remedies, and records which a replay confirmed."""

from collections.abc import Callable, Sequence

from bench.diagnosis.remedies import Remedy
from bench.match.budget import Budget, OutOfTime
from bench.match.team import Failed
from bench.protocol.spec import RunSpec
from bench.store.records import Finding


def try_remedies(
    finding: Finding, remedies: Sequence[Remedy], is_clean: Callable[[RunSpec], bool], budget: Budget
) -> Finding:
    tested: list[str] = []
    failed: list[str] = []
    untried = []
    cured: set[str | None] = set()
    for remedy in remedies:
        if remedy.ladder and remedy.ladder in cured:
            continue
        try:
            with budget.spending():
                clean = is_clean(remedy.spec)
        except Failed:
            clean = False
        except OutOfTime:
            untried.append(remedy.text)
            continue
        (tested if clean else failed).append(remedy.text)
        if clean:
            cured.add(remedy.ladder)
    suggestion = "; or ".join(filter(None, [*untried[:1], finding.suggestion])) or None
    return finding.but(tested=tested, failed=failed, suggestion=suggestion)
