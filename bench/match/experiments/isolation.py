"""Runs the trials by which an operator is blamed, within the match's time for replays."""

from collections.abc import Callable, Sequence

from bench.diagnosis import culprits
from bench.match.experiments.budget import Budget, OutOfTime
from bench.match.processes.ranks import RunProcesses
from bench.protocol.arrays import Arrays
from bench.protocol.operators import Operator
from bench.protocol.requests import Record
from bench.protocol.spec import RunSpec
from bench.store.records import Finding

NO_TIME_TO_BLAME = "The time for replays (`replay_seconds`) ran out before an operator was found."


class _Inconclusive(Exception):
    pass


def isolable_operators(
    processes: RunProcesses, spec: RunSpec, step: int, weights: Arrays, phase: str
) -> tuple[Operator, ...]:
    """The operators of a step that the back end can compute alone, in the order of their first calls."""
    if not spec.back_end.can("isolate"):
        return ()
    recorded = processes.ask(Record(step, weights, "predict" if phase == "predict" else "loss", "graph"))
    return tuple({call.operator: None for call in recorded.calls if call.has("isolable")})


class OperatorSearch:
    def __init__(self, budget: Budget) -> None:
        self._budget = budget
        self._last: culprits.Culprits | None = None

    def blame(
        self, finding: Finding, spec: RunSpec, operators: Sequence[Operator], shows: Callable[[RunSpec], bool | None]
    ) -> Finding:
        """Add the operator to blame to the finding.

        `shows` says whether a run has the fault. It returns None if that run could not be made.
        """

        def trial(isolated: frozenset[Operator], shielded: frozenset[Operator]) -> bool:
            with self._budget.spending():
                if (shown := shows(spec.but(isolated=isolated, shielded=shielded))) is None:
                    raise _Inconclusive
            return shown

        try:
            self._last = culprits.find(operators, trial, self._last)
        except OutOfTime:
            return finding.adding(NO_TIME_TO_BLAME)
        except _Inconclusive:
            self._last = None
        return culprits.named(finding, self._last)
