"""The one training loop. It hashes and checks each batch, adds up the time, and notes the first non-finite value."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from bench.protocol.arrays import Array, norm
from bench.protocol.evidence import Failure, Incident, Progress
from bench.protocol.requests import Train
from bench.worker.batches import checks
from bench.worker.batches.order import Batch
from bench.worker.core.runner import Runner, TakenStep, Waiting, waited


class Loop:
    def __init__(self, runner: Runner, explain: Callable[[BaseException], Failure]) -> None:
        self._runner, self._explain = runner, explain
        self._hash = ""
        self._labels_are_sound = True

    def train(self, request: Train) -> Waiting[Progress]:
        runner, progress = self._runner, Progress()
        one_by_one = request.stepwise or request.watch or runner.checks_every_step
        see_batch = partial(self._see_batch, progress, request.watch)
        try:
            for part in [request.but(steps=1, lead_in=0)] * request.steps if one_by_one else [request]:
                if runner.has_ended or (request.watch and progress.incident):
                    break
                if steps := (yield from waited(runner.take_steps(part, see_batch, one_by_one))):
                    for step in steps:
                        self._add(step, progress, request.lead_in)
                    self._look_for_an_incident(steps, progress)
            runner.raise_any_failure()
        except Exception as error:
            progress.failure = self._explain(error)
        progress.ended, progress.loss_scale = runner.has_ended, runner.loss_scale
        progress.loop = runner.loop_record() if runner.spec.is_observed else None
        return progress

    def _see_batch(self, progress: Progress, watch: bool, step: int, batch: Batch, derived: Sequence[Array]) -> None:
        self._hash = batch.digest(self._hash, derived)
        progress.hashes.append(self._hash)
        if bad := checks.non_finite(batch, step):
            progress.bad_inputs.append(bad)
        if watch and (bad := checks.outlier(batch, step)):
            progress.outliers.append(bad)
        classes = self._runner.spec.model_info.data.classes
        if classes and self._labels_are_sound and (bad := checks.outside_classes(batch, step, classes)):
            progress.bad_inputs.append(bad)
            self._labels_are_sound = False

    def _add(self, step: TakenStep, progress: Progress, lead_in: int) -> None:
        runner = self._runner
        if len(progress.losses) < lead_in:
            progress.lead_in_seconds += step.seconds
        else:
            progress.seconds += step.seconds
            progress.latencies += [step.seconds] if runner.spec.workload.predict else []
        if step.data_seconds is not None:
            progress.data_seconds = (progress.data_seconds or 0) + step.data_seconds
        progress.losses.append(step.loss)
        progress.skipped += [step.number] if step.skipped else []
        progress.breaks += [step.number] if step.ends_in_a_break else []
        for name in step.bad_metrics:
            progress.bad_metrics.setdefault(name, step.number)
        if (before := step.weights_before) is not None:
            progress.norms.append({name: norm(before[name]) for name in runner.trained_names() if name in before})
        if not step.number:
            progress.weights_hash, progress.conditions = runner.drawn_weights_hash, runner.conditions()

    def _look_for_an_incident(self, steps: Sequence[TakenStep], progress: Progress) -> None:
        runner, last = self._runner, steps[-1]
        remaining = runner.non_finite_weights()
        progress.finite = math.isfinite(last.loss) and not (remaining or last.bad_gradients)
        bad_loss = next((step for step in steps if not math.isfinite(step.loss)), None)
        bad = last.bad_before_hook or remaining
        if progress.incident or not (bad_loss or bad or last.bad_gradients):
            return
        first, now = bad_loss or last, runner.get_weights() if last.gradients else {}
        weights = tuple(name for name in bad if not runner.is_statistic(name))
        at_zero = ((last.gradients[name][~np.isfinite(now[name])] == 0).all() for name in weights)
        progress.weights_before = last.weights_before
        progress.incident = Incident(
            first.number,
            exact=first is steps[0],
            loss=bool(bad_loss),
            gradients=last.bad_gradients,
            weights=weights,
            statistics=tuple(name for name in bad if name not in weights),
            was_dropped=first.was_dropped,
            in_hook=bool(remaining) and last.bad_before_hook == (),
            zero_gradient=bool(last.gradients) and all(at_zero),
        )
