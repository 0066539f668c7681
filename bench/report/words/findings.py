"""Findings as people read them: grouped across seeds and variants, each with a remedy and a way to see it again."""

import hashlib
import shlex
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from bench.store.folder import REPRODUCERS, SUITE, Stored
from bench.store.records import Finding, MatchRecord, NoReproducer
from bench.text import listing, plural

_NO_REPRODUCER: dict[NoReproducer, str] = {
    "not_supported": "none is written for PyTorch or for bfloat16",
    "out_of_time": "the time for replays ran out. Raise `replay_seconds` to get one",
    "step_failed": "the step failed when it was recorded one operator at a time",
    "not_alone": "the fault did not show when the step's operators were called outside the model",
    "too_long": "the smallest script that shows the fault is too long to read",
}


def remedy(finding: Finding) -> str | None:
    """Only what a replay confirmed is called tested."""
    if finding.tested:
        return f"Tested: {'; or '.join(finding.tested)}."
    if finding.partly_tested:
        return f"Partly tested: {finding.suggestion}. The fault went away, but the model did not learn."
    return f"Suggestion, not tested: {finding.suggestion}." if finding.suggestion else None


def reproducer_path(finding: Finding) -> str | None:
    """Within the result. Findings with the same script share a file."""
    if not finding.reproducer:
        return None
    return f"{REPRODUCERS}/{finding.cause}-{hashlib.sha256(finding.reproducer.encode()).hexdigest()[:8]}.py"


def command(result: Path, match: MatchRecord, finding: Finding) -> str:
    """A command that runs only this finding's variant and seed.

    If the variant is wrong, the command also runs an audited variant that is not, for comparison.
    """
    wanted = {finding.variant}
    if finding.wrong:
        blamed = {other.variant for other in match.findings if other.wrong}
        witnesses = [run.variant for run in match.runs if run.agreement != "unchecked" and run.variant not in blamed]
        wanted.update(witnesses[:1])
    variants = ",".join(run.variant for run in match.runs if run.variant in wanted)
    options = {"workload": match.workload, "variants": variants, "seed": str(match.seed)}
    flags = [f"--{name}{'=' if value.startswith('-') else ' '}{shlex.quote(value)}" for name, value in options.items()]
    return " ".join(["matchbench run", shlex.quote(str(result.absolute() / SUITE)), *flags, "--temporary"])


@dataclass(frozen=True)
class FindingGroup:
    workload: str
    example: Finding
    example_seed: int
    variants: list[str]
    seeds: list[int]
    steps: list[int]
    command: str
    cured: int
    uncured: int
    """The number of runs in which the example's remedy was tried and did not help."""
    reproducer: Finding | None = None
    """A finding of the group that has a reproducer."""

    @property
    def reproducer_path(self) -> str | None:
        return reproducer_path(self.reproducer) if self.reproducer else None

    @property
    def why_no_reproducer(self) -> str | None:
        why = None if self.reproducer else self.example.why_no_reproducer
        return why and f"There is no reproducer: {_NO_REPRODUCER[why]}."

    @property
    def scope(self) -> str:
        """'hybridized and static; seeds 0, 1 and 2; steps 4 to 9'."""
        number = len(self.seeds)
        seeds = f"{plural('seed', number)} {listing(self.seeds)}" if number <= 8 else f"{number} seeds"
        steps = f"; steps {self.steps[0]} to {self.steps[-1]}" if len(self.steps) > 1 else ""
        variants = "every variant" if self.example.is_health else listing(self.variants)
        return f"{variants}; {seeds}{steps}"

    @property
    def message(self) -> str:
        several = len(self.seeds) > 1 or len(self.variants) > 1
        whose = f" ({self.example.variant}, seed {self.example_seed})" if several else ""
        return self.example.message + whose

    @property
    def remedy(self) -> str | None:
        tried = f" That cured only {self.cured} of the {self.cured + self.uncured} runs in which it was tried."
        text = remedy(self.example)
        return text + tried if text and self.uncured else text


def _kind(match: MatchRecord, finding: Finding) -> tuple[object, ...]:
    """A key for grouping. Findings with the same workload, cause and key are shown as one."""
    if finding.onset_step is not None:
        return ()  # Which operator finally overflows in a diverging run is chance.
    if finding.is_health:
        return finding.phase, finding.operator, finding.source, finding.operator or finding.suggestion
    if finding.cause.about.is_a_change:  # One run may have several, at the same kind of operator.
        return finding.phase, finding.operator, finding.layer, finding.source
    if finding.operator or not finding.cause.about.grouped_by_error:
        return finding.phase, finding.operator, finding.rank
    if finding.error or not finding.detail:
        return (finding.error, finding.source) if finding.error else ()
    # The first release stored the error only with the run.
    return next(run.error for run in match.runs if run.variant == finding.variant), finding.source


def grouped(stored: Stored) -> list[FindingGroup]:
    members: dict[tuple[object, ...], list[tuple[MatchRecord, Finding]]] = defaultdict(list)
    for match in stored.all_matches:
        for finding in match.findings:
            members[match.workload, finding.cause, *_kind(match, finding)].append((match, finding))
    groups = []
    for found in members.values():
        cures = Counter(cure for _, finding in found for cure in finding.tested)
        match, example = max(found, key=lambda item: max((cures[cure] for cure in item[1].tested), default=0))
        shown = set(example.tested)
        tried = [finding for _, finding in found if not shown.isdisjoint([*finding.tested, *finding.failed])]
        cured = sum(not shown.isdisjoint(finding.tested) for finding in tried)
        names = {finding.variant for _, finding in found}
        groups.append(
            FindingGroup(
                workload=match.workload,
                example=example,
                example_seed=match.seed,
                variants=[run.variant for run in match.runs if run.variant in names],
                seeds=sorted({each.seed for each, _ in found}),
                steps=sorted({finding.step for _, finding in found if finding.step is not None}),
                command=command(stored.path, match, example),
                cured=cured,
                uncured=len(tried) - cured,
                reproducer=next((each for each in (example, *(each for _, each in found)) if each.reproducer), None),
            )
        )
    return groups


def reproducer_command(result: Path, group: FindingGroup) -> str | None:
    """A command that runs the group's reproducer, from any folder."""
    file = group.reproducer_path
    return f"python {shlex.quote(str(result.absolute() / file))}" if file else None
