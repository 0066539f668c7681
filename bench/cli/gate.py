"""`--fail-on`: turns the checks of a result into an exit status."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from bench.cli.status import Status
from bench.errors import Invalid, UserError, choose
from bench.text import say

if TYPE_CHECKING:
    from bench.report.columns import CheckRow
    from bench.report.result import Result

# The checks that each condition asks about. Their names are spelt out, so that `--help` need not import the analysis.
CONDITIONS = {
    "nonfinite": ("finite",),
    "differs": ("agreement",),
    "failed": ("completion",),
    "findings": ("completion", "finite", "agreement", "other_findings"),
    "unhealthy": ("health",),
    "slower": ("speed",),
    "worse": ("quality",),
}
_ANY_FINDING = ("findings", "unhealthy", "worse")
"""Unless a gate asks for it, quality is checked only in prediction."""
FailOn = Annotated[
    str,
    typer.Option(metavar="LIST", help=f"Exit 1 on any of these, and 3 if one is not known: {', '.join(CONDITIONS)}."),
]


@dataclass(frozen=True)
class Gate:
    conditions: tuple[str, ...] = ()
    threshold: float | None = None
    """For `slower` and `worse`. None stands for the usual one."""
    is_check: bool = False
    """`check` also asks about every finding, except in what was switched off."""

    @classmethod
    def parse(cls, fail_on: str, threshold: float | None = None, is_check: bool = False) -> "Gate":
        try:
            words = [choose(word, CONDITIONS, "condition") for word in fail_on.split(",") if word.strip()]
        except Invalid as error:
            raise UserError("--fail-on", error.cause, error.fix) from None
        return cls(tuple(dict.fromkeys(words)), threshold, is_check)

    @property
    def checks(self) -> list[str]:
        return [check for condition in self.conditions for check in CONDITIONS[condition]]

    def failures(self, result: "Result") -> list[str]:
        from bench.report.words import gates

        return gates.failed(self._rows(result, "failed"))

    def unknowns(self, result: "Result") -> list[str]:
        from bench.report.words import gates

        if (self.conditions or self.is_check) and not result.complete:
            return [gates.incomplete(result.path)]
        return gates.unknown(self._rows(result, "unknown"))

    def _rows(self, result: "Result", outcome: str) -> list[tuple[str, "CheckRow"]]:
        """The checks with this outcome that are asked about, each with the condition that asks."""
        rows = [row for row in result.check_rows if row.result.outcome == outcome]
        named = [(each, row) for each in self.conditions for row in rows if row.result.check in CONDITIONS[each]]
        others = [row for row in rows if row.result.check not in self.checks and not row.result.is_switched_off]
        implied = _ANY_FINDING if self.is_check else ()
        return named + [(each, row) for each in implied for row in others if row.result.check in CONDITIONS[each]]

    def enforce(self, result: "Result") -> None:
        for status, said in ((Status.GATE_FAILED, self.failures), (Status.UNFINISHED, self.unknowns)):
            if lines := said(result):
                say("\n".join(lines))
                raise typer.Exit(status)
        if self.conditions:
            from bench.report.words import gates

            made = {row.result.check for row in result.check_rows}
            say(gates.passed({each: not made.isdisjoint(CONDITIONS[each]) for each in self.conditions}))
