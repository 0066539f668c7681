"""Trains a group of runs side by side: warm-up, then turns in random order, then whatever is left.

A run is stopped with SIGSTOP between its turns. Batches are staged, hashed and checked outside the timed region. If the
runs do not fit on the device together, each takes turns with the baseline alone.
"""

import os
import random
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bench.match.processes.launcher import Launcher
from bench.match.processes.renaming import renamed
from bench.match.run import Run
from bench.protocol.arrays import Arrays

WANTED_TURNS = 24
# How long the fastest run's turn should last. A processor's speed wanders within tens of milliseconds, so shorter turns
# share more of that noise. But starting a turn and draining the engine cost about 0.3 ms, which limits how short a turn
# can be. A GPU needs longer turns, since Python runs ahead of it and each turn must drain the queue.
TURN_SECONDS = {"cpu": 0.018, "gpu": 0.1}
_LONGEST_TURN_SECONDS = 0.1
# Steps shorter than this get a lead-in. The other runs have emptied the processor's caches, which costs a turn's first
# step about half a millisecond.
LEAD_IN_BELOW_SECONDS = 0.1
# The sizes to draw from when a turn is one step. An occasional turn of two steps moves the lead-ins to another point in
# any periodic cost. More such turns would only leave fewer turns to compare.
_MOSTLY_SINGLE_STEPS = (1, 1, 1, 1, 1, 1, 1, 2)
FIRST_AUDITED_STEPS = 2


def warm_up_steps(steps: int) -> int:
    """The first step traces and allocates, and the next few settle the caches. One step is always left to time."""
    return min(max(2, min(steps // 10, 10)), max(steps - 1, 1))


def turn_steps(steps: int, step_seconds: float, turn_seconds: float) -> int:
    return max(1, min(steps // WANTED_TURNS, int(turn_seconds / max(step_seconds, 1e-9))))


def turn_lengths(steps: int, size: int, lead_in: int, rng: random.Random) -> Iterator[int]:
    """Cuts the steps into turns of about `size` steps. Each length includes the lead-in before the turn.

    With a lead-in the lengths are random. Otherwise a periodic cost could always fall on the lead-ins, or never.
    """
    sizes = [size] if not lead_in else range(2 * size // 3, size + 1) if size > 1 else _MOSTLY_SINGLE_STEPS
    length = lead_in + (rng.randint(1, max(sizes)) if lead_in else size)
    # A very short last turn would mostly measure the cost of starting a turn, so it joins the turn before.
    while steps - length >= lead_in + max(1, size / 2):
        yield length
        steps -= length
        length = lead_in + rng.choice(sizes)
    yield steps


class Group:
    def __init__(self, number: int, runs: Sequence[Run], launcher: Launcher, report: Callable[[float], None]) -> None:
        self.number, self.runs, self._launcher, self._report = number, list(runs), launcher, report
        self.steps = runs[0].spec.model_info.steps
        self._in_order = not launcher.back_end.can("any_step")
        # Code that takes its steps only in order can take one again only if it has recorded that step. So its last step
        # is recorded, and is not timed.
        self._timed_end = self.steps - 1 if self._in_order else self.steps
        self.states: dict[str, dict[int, Arrays]] = {
            run.spec.weights_key: {0: renamed(run.spec.model_info.weights, run.spec.pairs.names)} for run in runs
        }
        """For the audit: the weights before some steps, for each set of runs that can be given one another's."""
        self._random = random.Random()
        # One prediction leaves nothing to the next, so a run that is not being timed need not go on.
        self._predicts = launcher.plan.workload.predict

    def play(self) -> None:
        is_timed = self._launcher.plan.workload.timing
        # The process launched first tends to run a little slower, so the launch order is random too.
        for run in self._shuffled(self.runs):
            run.start(self._launcher)
            if is_timed:
                self._warm_up(run)
        if not is_timed:
            self._train_all_at_once()
            return
        warm_up = warm_up_steps(max(self._timed_end, 1))
        for step in range(1, warm_up):
            self._keep_state(step)
            for run in self._shuffled(self.runs):
                self._warm_up(run)
        self._take_turns(warm_up)
        if self._in_order:
            self._keep_state(self._timed_end, due=True)
        for run in self.runs if not self._predicts else ():
            self._train_alone(run)
            if run.training:
                run.train(1, keep=self._launcher.plan.workload.audit)
        for run in self.runs:
            run.finish()

    def _warm_up(self, run: Run) -> None:
        if run.training:
            run.train(1, stepwise=True, observe=self._is_observed(run))

    def _train_all_at_once(self) -> None:
        """With nothing to time, the runs need not take turns, and can use every core."""

        def train(run: Run, until: int) -> None:
            while run.training and run.step < until:
                steps = min(until - run.step, max(1, int(_LONGEST_TURN_SECONDS / run.step_seconds)))
                # The first steps, and a last one that is recorded, are as they would be in a timed match.
                stepwise, keep = run.step < FIRST_AUDITED_STEPS, run.step >= self._timed_end
                run.train(steps, stepwise, keep=keep, observe=self._is_observed(run))

        stops = {*range(1, FIRST_AUDITED_STEPS + 1), self._timed_end if self._in_order else self.steps - 1, self.steps}
        with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
            for stop in sorted(stop for stop in stops if 0 < stop <= self.steps):
                slowest_first = sorted(self.runs, key=lambda run: -run.step_seconds)
                list(pool.map(partial(train, until=stop), slowest_first))
                self._keep_state(stop, due=stop > FIRST_AUDITED_STEPS)
                self._progress()
            list(pool.map(Run.finish, self.runs))

    def _is_observed(self, run: Run) -> bool:
        """Whether the audit could take the run's next step from training, and so need not start the code again."""
        is_audited = self._launcher.plan.workload.audit and len(self.runs) > 1 and run.step < FIRST_AUDITED_STEPS
        return self._in_order and is_audited and not (run.spec.half or run.spec.may_use_tf32)

    def _shuffled(self, runs: Sequence[Run]) -> list[Run]:
        return self._random.sample(list(runs), len(runs))

    def _timed(self) -> list[Run]:
        return [run for run in self.runs if run.training and run.sound and not run.spec.emulated]

    def _take_turns(self, step: int) -> None:
        left, paces = self._timed_end - step, [run.step_seconds for run in self._timed()] or [1]
        lead_in = int(max(paces) < LEAD_IN_BELOW_SECONDS and left >= 2 * WANTED_TURNS)
        timed = left - lead_in * WANTED_TURNS
        size = min(
            turn_steps(timed, min(paces), TURN_SECONDS[self.runs[0].spec.device.kind]),
            turn_steps(timed, max(paces), _LONGEST_TURN_SECONDS),
        )
        if self._predicts:  # A percentile needs every call that it can get, and a lead-in's does not count.
            size = max(1, timed // WANTED_TURNS)
        later = [] if self._in_order else [self.steps // 2, self.steps - 2 * (size + lead_in + 1)]
        for steps in turn_lengths(left, size, lead_in, self._random):
            if left <= 0 or not (runs := self._timed()):
                break
            due = bool(later) and step >= later[0]
            later = [mark for mark in later if mark > step]
            self._keep_state(step, due)
            for run in self._shuffled(runs):
                run.train(steps, group=self.number, lead_in=lead_in)
            step += steps
            self._progress()

    def _train_alone(self, run: Run) -> None:
        """Train a run's remaining steps alone.

        An emulated run takes no turns, and neither does a run after an incident.
        """
        while run.training and (left := self._timed_end - run.step) > 0:
            steps = min(left, turn_steps(self.steps, run.step_seconds, _LONGEST_TURN_SECONDS))
            run.train(steps, stepwise=run.sound, group=-1)
            self._progress()

    def _keep_state(self, step: int, due: bool = False) -> None:
        if not self._launcher.plan.workload.audit or step >= self.steps or not (due or step < FIRST_AUDITED_STEPS):
            return
        sound = [run for run in self.runs if run.sound and run.step == step and not run.ended]
        for run in sorted(sound, key=lambda run: run.spec.variant.half):
            states = self.states[run.spec.weights_key]
            if step not in states and (weights := run.weights()):
                states[step] = weights

    def _progress(self) -> None:
        cost = {run.name: run.step_seconds for run in self.runs if not run.failure and run.losses}
        done = sum(cost.get(run.name, 0) * run.step for run in self.runs)
        self._report(done / (sum(cost.values()) * self.steps) if done else 0)
