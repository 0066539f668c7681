"""`tune`: searches for the settings with which a workload trains fastest, and still trains the same.

Candidates are timed in waves: a few fresh runs that take turns, since the machine's speed wanders. Each wave has the
candidate that seems best so far. The first waves add one change at a time to it, and the later ones have those that may
yet be better, until none is worth a run. The best must then pass the audit, or the search goes on without it.
"""

import math
import statistics
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bench.diagnosis import wording
from bench.match.alone import speed_model
from bench.match.alone.candidates import THREADS, Candidates, Change, Changes, modes_in, possible_changes
from bench.match.alone.speed_model import Trait
from bench.match.alone.stopwatch import Stopwatch
from bench.match.conduct import conduct
from bench.match.experiments.isolation import NO_TIME_TO_BLAME
from bench.match.processes.channel import Host
from bench.match.run import Run
from bench.protocol.arrays import Array
from bench.protocol.spec import RunSpec
from bench.store.records import AGREED, Candidate, Search
from bench.suite.variant import AS_WRITTEN, Variant

# The runs of a wave are all in memory together.
_WAVE = 6
_AUDITED_STEPS = 4
# An audit starts its code about this many times.
_STARTS_IN_AN_AUDIT = 4
# A change must gain this share to be worth making.
_WORTH_A_CHANGE = 0.01
# A candidate is timed if that is expected to raise the winner's speed by this share.
_WORTH_A_RUN = 0.002
# The threads decide what limits a step, and so what all else gains. NaiveEngine may cost a quarter with one thread,
# and gain with two.
_SWAY_OF_THREADS = 2


class _Fault(NamedTuple):
    message: str
    parameter: str | None = None
    """The one that is furthest off."""


class Tuning:
    def __init__(self, stopwatch: Stopwatch, host: Host, started: float) -> None:
        self._stopwatch, self._host, self._started = stopwatch, host, started
        self._start_name, self._start = next(iter(stopwatch.plan.variants.items()))
        self._candidates = Candidates(self._start, possible_changes(stopwatch, self._start))
        self._timings: list[speed_model.Timing] = []
        self._faults: dict[Changes, _Fault] = {}
        self._failed_to_run: list[Changes] = []
        self._passed: set[Changes] = {frozenset()}
        self._waves = 0
        # Until a wave and an audit have been timed, their times are guessed from the one start of the preparation.
        self._seconds_a_run, self._longest_audit = stopwatch.seconds_to_prepare, 0.0
        self._ran_out_of_time = False

    def search(self) -> Search:
        changes = self._candidates.changes
        singles = [number for number, each in enumerate(changes) if len(each) == 1]
        for first in range(0, len(singles), _WAVE - 1):
            best, group = self._best_of(self._timed) if self._timings else 0, singles[first : first + _WAVE - 1]
            self._time([best, *(self._candidates.joined(best, each) for each in group)])
            if fault := self._faults.get(changes[0]):
                failed = Candidate(variant=self._start.definition(), why_rejected=fault.message)
                return Search(candidates=[failed], seconds=time.time() - self._started)
        winner = 0
        while self._timings:
            while (wave := self._next_wave()) and self._time(wave):
                pass
            passed = [number for number, each in enumerate(changes) if each in self._passed]
            if self._passes(changes[winner := self._best_of([*self._timed, *passed])]):
                break
            if changes[winner] not in self._faults:  # There was no time for its audit.
                winner = self._best_of(passed)
                break
            self._rule_out_what_shares_its_fault(changes[winner])
        return self._record(winner)

    def _record(self, winner: int) -> Search:
        changes, speeds = self._candidates.changes, self._fit().likeliest if self._timings else [0.0]
        speedups = {changes[number]: math.exp(speeds[number]) for number in self._timed}
        tried = list(dict.fromkeys([*speedups, *self._faults, changes[winner]]))
        listed = [
            Candidate(
                variant=self._candidates.variant(each).definition(),
                speedup=speedups.get(each),
                why_rejected=self._faults[each].message if each in self._faults else None,
            )
            for each in tried
        ]
        seconds, late = time.time() - self._started, self._ran_out_of_time
        return Search(candidates=listed, winner=tried.index(changes[winner]), seconds=seconds, ran_out_of_time=late)

    @property
    def _timed(self) -> list[int]:
        return list(dict.fromkeys([0, *(each.candidate for each in self._timings)]))

    def _fit(self) -> speed_model.Speeds:
        return speed_model.fit([_traits(each) for each in self._candidates.changes], self._timings)

    def _charges(self) -> Array:
        """What each candidate must gain to be worth its changes. It is infinite for one that has been ruled out."""
        changes = self._candidates.changes
        charges: Array = _WORTH_A_CHANGE * np.array([len(each) for each in changes], float)
        doomed = self._candidates.doomed(self._failed_to_run, (changes[number] for number in self._timed))
        charges[sorted(self._candidates.ruled_out | doomed)] = math.inf
        return charges

    def _best_of(self, candidates: Iterable[int]) -> int:
        return max(candidates, key=(self._fit().likeliest - self._charges()).__getitem__)

    def _next_wave(self) -> list[int]:
        """The candidate that seems best, and those that are likeliest to beat it. It is empty at the end."""
        speeds, charges, timed = self._fit(), self._charges(), self._timed
        best, plausible = int((speeds.likeliest - charges).argmax()), speeds.plausible - charges
        # What is handed over must have been tried without each of its changes, and with more or fewer threads.
        rivals = [*self._candidates.with_other_threads(best), *self._candidates.with_one_change_fewer(best)]
        wave = [best, *(each for each in dict.fromkeys(rivals) if each not in timed and charges[each] < math.inf)]
        del wave[_WAVE:]
        doubt_removed = speeds.doubt_removed_by_a_run(best)
        while len(wave) < _WAVE:
            # Add the candidate that is expected to beat the whole wave by most. That keeps the wave varied.
            gains = (plausible - plausible[:, wave].max(axis=1, keepdims=True)).clip(0).mean(axis=0)
            gains *= doubt_removed
            if gains.max() < _WORTH_A_RUN:
                break
            wave.append(int(gains.argmax()))
        if wave == [best]:
            return [] if best in timed else [best, self._best_of(timed)]
        return wave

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
        began, known, changes = time.time(), len(self._timings) + len(self._faults), self._candidates.changes
        runs = self._stopwatch.time({f"candidate {n}": self._spec(changes[n]) for n in wave}, brief=True)
        self._seconds_a_run, self._waves = (time.time() - began) / len(wave), self._waves + 1
        longest = max(runs, key=lambda run: run.sound and len(run.turns))
        for number, run in zip(wave, runs, strict=True):
            if run.sound and run.turns:
                self._timings.append(speed_model.Timing(self._waves, number, _log_lead(run, longest)))
            elif number or self._waves == 1:  # Once the first variant has run, a later failure is the machine's.
                self._faults[changes[number]] = _Fault(run.failure.message if run.failure else "it took no timed turn")
                self._failed_to_run.append(changes[number])
                self._candidates.rule_out_all_with(changes[number])
        return len(self._timings) + len(self._faults) > known

    def _spec(self, changes: Changes) -> RunSpec:
        variant, usual = self._candidates.variant(changes), self._stopwatch.prepared.specs[self._start_name]
        mode = usual.variant.mode if variant.mode == AS_WRITTEN else variant.mode
        return usual.but(variant=variant.spec().but(mode=mode, back_end=usual.variant.back_end))

    def _rule_out_what_shares_its_fault(self, changes: Changes) -> None:
        """Further audits show whether the fault lies in one kind of layer, in the modes, or in the other changes."""
        modes, cure = modes_in(changes), self._cure_for(self._faults[changes])
        if cure and self._candidates.is_open_to(cure, changes) and self._passes(changes | {cure}):
            self._candidates.require(cure)
        elif not self._passes(modes) and modes in self._faults:
            self._candidates.rule_out(lambda other: modes_in(other) == modes)
        else:
            self._candidates.rule_out_all_with(changes)

    def _cure_for(self, fault: _Fault) -> Change | None:
        """A guess: to leave imperative every layer of the same class as the one that is furthest off."""
        kinds = self._stopwatch.prepared.workloads.model_info.kinds
        if not (kind := fault.parameter and kinds.get(wording.layer_of(fault.parameter))):
            return None
        return Change("parts", kind, tuple(name for name in kinds if kinds[name] == kind))

    def _passes(self, changes: Changes) -> bool:
        if changes in self._passed or changes in self._faults:
            return changes in self._passed
        # The first audit is always made. Without one, all the time spent so far would be lost.
        if self._longest_audit and self._longest_audit > self._seconds_left:
            self._ran_out_of_time = True
            return False
        began = time.time()
        if fault := self._fault_in_an_audit(self._candidates.variant(changes)):
            self._faults[changes] = fault
        else:
            self._passed.add(changes)
        self._longest_audit = max(self._longest_audit, time.time() - began)
        return not fault

    def _fault_in_an_audit(self, variant: Variant) -> _Fault | None:
        """It is the audit of a short match against the start, with the threads that the candidate asks for."""
        plan = self._stopwatch.plan
        off = {"timing": False, "health": False, "profile": False, "confirm": False, "replay_seconds": 0}
        workload = plan.workload.but(audit=True, steps=_AUDITED_STEPS, epochs=None, **off)
        variants = {self._start_name: self._start, "the candidate": variant}
        short = replace(plan, workload=workload, variants=variants, alone=None, imports_afresh=THREADS in variant.env)
        record = conduct(short, [self._host]).record
        if finding := next((each for each in record.findings if each.variant == "the candidate"), None):
            return _Fault(finding.message.removesuffix(f" {NO_TIME_TO_BLAME}"), finding.parameter)
        if record.unmatched or record.runs[1].agreement not in AGREED:
            return _Fault(record.unmatched or record.runs[1].error or "it could not be audited")
        return None


def _traits(changes: Changes) -> set[Trait]:
    """Graph modes gain or lose alike, so all changes of mode also share one trait."""
    shared = {Trait("mode") for each in changes if each.key == "mode"}
    return shared | {Trait(repr(each), _sway(each)) for each in changes}


def _sway(change: Change) -> float:
    if change.key == "parts":  # Trying each part beside every other change would use up half the runs.
        return 0
    return _SWAY_OF_THREADS if change.name == THREADS else 1


def _log_lead(run: Run, other: Run) -> float:
    pairs = zip(run.turns, other.turns, strict=False)
    return statistics.median(math.log(theirs.seconds / own.seconds) for own, theirs in pairs)
