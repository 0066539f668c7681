"""`tune`: searches for the settings with which a workload trains fastest, and still trains the same.

A candidate is the workload's first variant with some changes. Candidates are timed in waves: a few fresh runs that take
turns, since the machine's speed wanders. The first waves try one change at a time. Each later wave has the candidate
that seems best, and some that may yet be better, until little is left to gain. The best must then pass the audit, or
the search goes on without it.
"""

import itertools
import math
import os
import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bench.match.alone.speed_model import SpeedModel, Timing
from bench.match.alone.stopwatch import Stopwatch
from bench.match.conduct import conduct
from bench.match.experiments.isolation import NO_TIME_TO_BLAME
from bench.match.processes.channel import Host
from bench.match.run import Run
from bench.protocol.arrays import Array
from bench.protocol.spec import RunSpec
from bench.store.records import Candidate, Search
from bench.suite.variant import AS_WRITTEN, MODES, Variant

_THREADS = "OMP_NUM_THREADS"
# The runs of a wave are all in memory together.
_WAVE = 6
_AUDITED_STEPS = 4
# An audit starts its code about this many times.
_STARTS_IN_AN_AUDIT = 4
_MOST_PARTS = 4
_MODES_WITH_PARTS = ("hybridized", "static")
# A change must gain this share to be worth making.
_WORTHWHILE = 0.01
# The search ends once it expects the true best to be no further ahead of its choice than this.
_LEFT_TO_GAIN = 0.025


class _Change(NamedTuple):
    key: str
    """A key of a variant."""
    name: str
    """A name within that key, if it is a table."""
    value: Any


_Changes = frozenset[_Change]
_NO_CHANGES: _Changes = frozenset()


class Tuning:
    def __init__(self, stopwatch: Stopwatch, host: Host, started: float) -> None:
        self._stopwatch, self._host, self._started = stopwatch, host, started
        self._start_name, self._start = next(iter(stopwatch.plan.variants.items()))
        self._candidates = list(self._combinations())
        """The first has no changes. Elsewhere a candidate is its number in this list."""
        self._model = SpeedModel([_traits(each) for each in self._candidates], np.random.default_rng(0))
        self._cost = _WORTHWHILE * np.array([len(each) for each in self._candidates], float)
        """What is taken off each candidate's speed. It is infinite for one that has been ruled out."""
        self._timings: list[Timing] = []
        self._rejected: dict[int, str] = {}
        self._passed = {0}
        self._waves = 0
        # Until a wave and an audit have been timed, their times are guessed from the one start of the preparation.
        self._seconds_a_run, self._longest_audit = stopwatch.seconds_to_prepare, 0.0
        self._ran_out_of_time = False

    def search(self) -> Search:
        singles = [number for number, changes in enumerate(self._candidates) if len(changes) == 1]
        for first in range(0, len(singles), _WAVE - 1):
            self._time([0, *singles[first : first + _WAVE - 1]])
        winner = 0
        while self._timings:
            while (wave := self._next_wave()) and self._time(wave):
                pass
            if self._passes(winner := self._best_of(self._timed)):
                break
            if winner not in self._rejected:  # There was no time for its audit.
                winner = self._best_of(sorted(self._passed))
                break
            self._rule_out_what_shares_its_fault(winner)
        return self._record(winner)

    def _record(self, winner: int) -> Search:
        speeds = self._model.fit(self._timings)[0] if self._timings else [0.0]
        tried = list(dict.fromkeys([*self._timed, *self._rejected, winner]))
        candidates = [
            Candidate(
                variant=self._variant(number).definition(),
                speedup=math.exp(speeds[number]) if number in self._timed else None,
                why_rejected=self._rejected.get(number),
            )
            for number in tried
        ]
        seconds, late = time.time() - self._started, self._ran_out_of_time
        return Search(candidates=candidates, winner=tried.index(winner), seconds=seconds, ran_out_of_time=late)

    def _changes(self) -> Iterator[_Change]:
        """Those that usually gain most come first."""
        prepared, back_end = self._stopwatch.prepared, self._stopwatch.launcher.back_end
        info, cores = prepared.workloads.model_info, len(os.sched_getaffinity(0))
        modes = [mode for mode in reversed(MODES) if mode in prepared.specs and mode not in prepared.failures]
        yield from (_Change("mode", "", mode) for mode in modes if mode != self._start.mode)
        present = {_THREADS: info.own.threads or str(back_end.threads)} | info.own.env | self._start.env
        threads = {1, cores, cores // 2, cores // 4} - {0} if self._host.facts.device.kind == "cpu" else set()
        numbers = [str(number) for number in sorted(threads, reverse=True)]
        yield from (_Change("env", _THREADS, number) for number in numbers if number != present[_THREADS])
        if info.loader_workers is not None:
            workers = {0, max(1, cores // 2), min(cores, 8)} - {info.loader_workers}
            yield from (_Change("loader_workers", "", number) for number in sorted(workers))
        switches = back_end.speed_switches.items()
        yield from (_Change("env", name, value) for name, value in switches if value != present.get(name))
        # One part may be slow or wrong as a graph, while the others gain.
        yield from (_Change("parts", part, "imperative") for part in info.parts if 1 < len(info.parts) <= _MOST_PARTS)

    def _combinations(self) -> Iterator[_Changes]:
        by_setting: dict[tuple[str, str], list[_Change | None]] = defaultdict(lambda: [None])
        for change in self._changes():
            by_setting[change.key, change.name].append(change)
        parts = sum(key == "parts" for key, _ in by_setting)
        for chosen in itertools.product(*reversed(by_setting.values())):
            changes = frozenset(filter(None, chosen))
            mode = next((each.value for each in changes if each.key == "mode"), self._start.mode)
            left_imperative = sum(each.key == "parts" for each in changes)
            if not left_imperative or (mode in _MODES_WITH_PARTS and left_imperative < parts):
                yield changes

    def _variant(self, candidate: int) -> Variant:
        keys = self._start.definition()
        for key, name, value in sorted(self._candidates[candidate]):
            keys[key] = keys.get(key, {}) | {name: value} if name else value
        return Variant.model_validate(keys if keys["mode"] in _MODES_WITH_PARTS else keys | {"parts": None})

    @property
    def _timed(self) -> list[int]:
        return list(dict.fromkeys([0, *(each.candidate for each in self._timings)]))

    def _best_of(self, candidates: Sequence[int]) -> int:
        merits: Array = self._model.fit(self._timings)[0] - self._cost
        return max(candidates, key=merits.__getitem__)

    def _next_wave(self) -> list[int]:
        """The candidate that seems best, and those that are likeliest to beat it. It is empty at the end."""
        likeliest, plausible = (each - self._cost for each in self._model.fit(self._timings))
        best, timed = int(likeliest.argmax()), self._timed
        # Each change that is handed over must have been tried against doing without it.
        simpler = [n for n, each in enumerate(self._candidates) if _lacks_one(each, self._candidates[best])]
        wave = [best, *(n for n in simpler if n not in timed and np.isfinite(self._cost[n]))][:_WAVE]
        left_to_gain = (plausible.max(axis=1) - plausible[:, best]).mean()
        if wave == [best] and best in timed and left_to_gain < _LEFT_TO_GAIN:
            return []
        while len(wave) < _WAVE:
            # Add the candidate that is expected to beat the whole wave by most. That keeps the wave varied.
            gains = (plausible - plausible[:, wave].max(axis=1, keepdims=True)).clip(0).mean(axis=0)
            if not gains.any():
                break
            wave.append(int(gains.argmax()))
        return wave if len(wave) > 1 else list(dict.fromkeys([*wave, 0]))

    @property
    def _seconds_left(self) -> float:
        return self._started + self._stopwatch.plan.workload.tune_seconds - time.time()

    def _time(self, wave: Sequence[int]) -> bool:
        """Time as much of the wave as leaves time for an audit. Returns whether that taught the search anything."""
        for_an_audit = self._longest_audit or _STARTS_IN_AN_AUDIT * self._stopwatch.seconds_to_prepare
        if (room := int((self._seconds_left - for_an_audit) / self._seconds_a_run)) < len(wave):
            self._ran_out_of_time, wave = True, wave[: max(room, 0)]
        if len(wave) < 2:
            return False
        began, known = time.time(), len(self._timings) + len(self._rejected)
        runs = self._stopwatch.time({f"candidate {number}": self._spec(number) for number in wave}, brief=True)
        self._seconds_a_run, self._waves = (time.time() - began) / len(wave), self._waves + 1
        timed = [run for run in runs if run.sound and run.turns]
        for number, run in zip(wave, runs, strict=True):
            if run.sound and run.turns:
                self._timings.append(Timing(self._waves, number, _log_lead(run, timed[0])))
            elif number or self._waves == 1:  # Once the first variant has run, a later failure is the machine's.
                self._rejected[number] = run.failure.message if run.failure else "it took no timed turn"
                self._rule_out_all_with(self._candidates[number])
        return len(self._timings) + len(self._rejected) > known

    def _rule_out(self, applies: Callable[[_Changes], bool]) -> None:
        """The first variant always stays, as what is left if all else fails."""
        self._cost[[bool(changes) and applies(changes) for changes in self._candidates]] = math.inf

    def _rule_out_all_with(self, changes: _Changes) -> None:
        """Candidates that leave a further part imperative stay, since that may be the cure for a faulty mode."""
        may_be_cured = any(each.key == "mode" for each in changes)
        self._rule_out(
            lambda other: changes <= other and not (may_be_cured and any(c.key == "parts" for c in other - changes))
        )

    def _rule_out_what_shares_its_fault(self, candidate: int) -> None:
        """Audit the candidate's modes without its other changes, to learn whether the fault lies in those modes."""
        changes = self._candidates[candidate]
        modes = _modes(changes)
        if not self._passes(simpler := self._candidates.index(modes)) and simpler in self._rejected:
            self._rule_out(lambda other: _modes(other) == modes)
        else:
            self._rule_out_all_with(changes)

    def _spec(self, candidate: int) -> RunSpec:
        variant, usual = self._variant(candidate), self._stopwatch.prepared.specs[self._start_name]
        mode = usual.variant.mode if variant.mode == AS_WRITTEN else variant.mode
        return usual.but(variant=variant.spec().but(mode=mode, back_end=usual.variant.back_end))

    def _passes(self, candidate: int) -> bool:
        if candidate in (*self._passed, *self._rejected):
            return candidate in self._passed
        # The first audit is always made. Without one, all the time spent so far would be lost.
        if self._longest_audit and self._longest_audit > self._seconds_left:
            self._ran_out_of_time = True
            return False
        began = time.time()
        if fault := self._fault_in_an_audit(self._variant(candidate)):
            self._rejected[candidate] = fault.removesuffix(f" {NO_TIME_TO_BLAME}")  # It is given none here.
        else:
            self._passed.add(candidate)
        self._longest_audit = max(self._longest_audit, time.time() - began)
        return candidate in self._passed

    def _fault_in_an_audit(self, variant: Variant) -> str | None:
        """It is the audit of a short match against the start, with the threads that the candidate asks for."""
        plan = self._stopwatch.plan
        off = {"timing": False, "health": False, "profile": False, "confirm": False, "replay_seconds": 0}
        workload = plan.workload.but(audit=True, steps=_AUDITED_STEPS, epochs=None, **off)
        variants = {self._start_name: self._start, "the candidate": variant}
        short = replace(plan, workload=workload, variants=variants, alone=None, imports_afresh=_THREADS in variant.env)
        record = conduct(short, [self._host]).record
        run, findings = record.runs[1], [each.message for each in record.findings if each.variant == "the candidate"]
        if findings or record.unmatched or run.agreement not in ("identical", "close"):
            return next(filter(None, [*findings, record.unmatched, run.error, "it could not be audited"]))
        return None


def _lacks_one(changes: _Changes, of: _Changes) -> bool:
    return len(changes) == len(of) - 1 and changes < of


def _modes(changes: _Changes) -> _Changes:
    return frozenset(each for each in changes if each.key in ("mode", "parts"))


def _traits(changes: _Changes) -> set[Hashable]:
    """Graph modes gain or lose alike, so all changes of mode also share one trait."""
    return {*changes, *("mode" for each in changes if each.key == "mode")}


def _log_lead(run: Run, other: Run) -> float:
    pairs = zip(run.turns, other.turns, strict=False)
    return statistics.median(math.log(theirs.seconds / own.seconds) for own, theirs in pairs)
