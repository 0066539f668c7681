"""The settings that `tune` may try. A candidate is a set of changes to the workload's first variant."""

import functools
import itertools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from bench.match.alone.stopwatch import Stopwatch
from bench.suite.variant import MODES, MODES_WITH_PARTS, Variant

THREADS = "OMP_NUM_THREADS"
# Each part doubles the number of candidates.
_MOST_PARTS = 4


class Change(NamedTuple):
    key: str
    """A key of a variant."""
    name: str
    """A name within that key, if it is a table."""
    value: Any
    """For `parts`, it is the names of the blocks to leave imperative."""


Changes = frozenset[Change]


def possible_changes(stopwatch: Stopwatch, start: Variant) -> Iterator[Change]:
    """Those that usually gain most come first."""
    prepared, back_end = stopwatch.prepared, stopwatch.launcher.back_end
    info, cores = prepared.workloads.model_info, len(os.sched_getaffinity(0))
    modes = [mode for mode in reversed(MODES) if mode in prepared.specs and mode not in prepared.failures]
    yield from (Change("mode", "", mode) for mode in modes if mode != start.mode)
    present = {THREADS: info.own.threads or str(back_end.threads)} | info.own.env | start.env
    threads = {1, cores, cores // 2, cores // 4} - {0} if stopwatch.launcher.device.kind == "cpu" else set()
    numbers = [str(number) for number in sorted(threads, reverse=True)]
    yield from (Change("env", THREADS, number) for number in numbers if number != present[THREADS])
    if info.loader_workers is not None:
        workers = {0, max(1, cores // 2), min(cores, 8)} - {info.loader_workers}
        yield from (Change("loader_workers", "", number) for number in sorted(workers))
    switches = back_end.speed_switches.items()
    yield from (Change("env", name, value) for name, value in switches if value != present.get(name))
    # One part may be slow or wrong as a graph, while the others gain.
    yield from (Change("parts", part, (part,)) for part in info.parts if 1 < len(info.parts) <= _MOST_PARTS)


def modes_in(changes: Changes) -> Changes:
    return frozenset(each for each in changes if each.key in ("mode", "parts"))


class Candidates:
    """A candidate is known by its number in `changes`. Candidate 0 has no changes, and is never ruled out."""

    def __init__(self, start: Variant, possible: Iterable[Change]) -> None:
        self._start = start
        by_setting: dict[tuple[str, str], list[Change | None]] = defaultdict(lambda: [None])
        for change in possible:
            by_setting[change.key, change.name].append(change)
        parts = sum(key == "parts" for key, _ in by_setting)
        every = (frozenset(filter(None, chosen)) for chosen in itertools.product(*reversed(by_setting.values())))
        self.changes: list[Changes] = [
            each for each in every if not _parts(each) or (self._can_have_parts(each) and len(_parts(each)) < parts)
        ]
        self.ruled_out: set[int] = set()

    def _can_have_parts(self, changes: Changes) -> bool:
        return next((each.value for each in changes if each.key == "mode"), self._start.mode) in MODES_WITH_PARTS

    def variant(self, changes: Changes) -> Variant:
        keys = self._start.definition()
        for key, name, value in sorted(changes):
            if key == "parts":
                keys[key] = keys.get(key, {}) | dict.fromkeys(value, "imperative")
            else:
                keys[key] = keys.get(key, {}) | {name: value} if name else value
        return Variant.model_validate(keys if self._can_have_parts(changes) else keys | {"parts": None})

    def joined(self, candidate: int, other: int) -> int:
        """The candidate with the changes of both. If they clash, as two numbers of threads do, it is `other`."""
        joined = self.changes[candidate] | self.changes[other]
        return self.changes.index(joined) if joined in self.changes else other

    def with_one_change_fewer(self, candidate: int) -> list[int]:
        own = self.changes[candidate]
        return [n for n, each in enumerate(self.changes) if len(each) == len(own) - 1 and each < own]

    def with_other_threads(self, candidate: int) -> list[int]:
        own = self.changes[candidate]
        return [n for n, each in enumerate(self.changes) if {change.name for change in each ^ own} == {THREADS}]

    def rule_out(self, applies: Callable[[Changes], bool]) -> None:
        self.ruled_out |= {number for number, each in enumerate(self.changes) if each and applies(each)}

    def rule_out_all_with(self, changes: Changes) -> None:
        self.rule_out(lambda other: changes <= other and not _may_cure(other, changes))

    def doomed(self, failed: Iterable[Changes], sound: Iterable[Changes]) -> set[int]:
        """The candidates that are not worth trying, since they are too like one that failed to run.

        Say that static mode with one loader worker failed, though each ran without the other. The suspect is then that
        pair of settings, and any mode with any number of workers is doomed. In general, the suspects are the settings
        and pairs of settings that no sound run has changed, and a candidate is doomed if it changes all of them.
        """
        cleared = set().union(*map(_settings_and_pairs, sound))
        suspects = [(each, found) for each in failed if (found := _settings_and_pairs(each) - cleared)]
        return {
            number
            for number, own in enumerate(self.changes)
            if any(found <= _settings_and_pairs(own) and not _may_cure(own, each) for each, found in suspects)
        }

    def is_open_to(self, cure: Change, changes: Changes) -> bool:
        return self._can_have_parts(changes) and cure not in changes

    def require(self, cure: Change) -> None:
        """Put a candidate with the cure in the place of each graph without it."""
        usable = [each for number, each in enumerate(self.changes) if number not in self.ruled_out]
        self.rule_out(lambda each: self.is_open_to(cure, each))
        self.changes += [each | {cure} for each in usable if self.is_open_to(cure, each)]


def _parts(changes: Changes) -> list[Change]:
    return [each for each in changes if each.key == "parts"]


def _may_cure(other: Changes, faulty: Changes) -> bool:
    """A faulty mode may be cured by leaving a further part imperative."""
    return any(each.key == "mode" for each in faulty) and bool(_parts(other - faulty))


@functools.cache
def _settings_and_pairs(changes: Changes) -> frozenset[tuple[tuple[str, str], ...]]:
    """The settings that are changed, singly and in pairs. Parts are left out, since they only ever cure a failure."""
    settings = sorted((each.key, each.name) for each in changes if each.key != "parts")
    return frozenset(itertools.combinations_with_replacement(settings, 2))
