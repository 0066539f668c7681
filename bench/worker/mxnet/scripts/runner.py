"""The runner of a script. What it reads of each step, it reads between steps, off the clock."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from mxnet import autograd, nd

from bench.protocol.arrays import Array, Arrays, hash_values
from bench.protocol.evidence import Conditions, Finished, Tensors
from bench.protocol.loop import LoopRecord, OwnValidation
from bench.protocol.requests import Follow, Probe, Route, RunAhead, Train, Validate
from bench.protocol.training import Followed, Updates
from bench.worker.batches.order import Batch
from bench.worker.core.memory import held_megabytes
from bench.worker.core.runner import Runner, SeeBatch, TakenStep, Unsupported, Waiting
from bench.worker.core.scripts import last_lines
from bench.worker.core.scripts.epochs import TimeIsUp
from bench.worker.mxnet import devices, switches
from bench.worker.mxnet.devices import flatten
from bench.worker.mxnet.instruments.profiler import MXNetProfiler
from bench.worker.mxnet.instruments.retrace import ForwardPass
from bench.worker.mxnet.scripts import following, playback, reading, source
from bench.worker.mxnet.scripts.arrays import arrays_in, folded, on_host
from bench.worker.mxnet.scripts.script import Script

_BYTES_READ = 100_000
_STEPS_TO_ALLOCATE = 3


class ScriptRunner(Runner):
    def __init__(self, script: Script) -> None:
        super().__init__(script.spec, script.breadcrumb)
        self._script, self._info, self._weights = script, script.spec.model_info, script.watch.weights
        self._bad_gradients: tuple[str, ...] = ()
        self._weights_before: Arrays | None = None
        self._observed = Tensors()
        self._unread_outputs: list[Any] = []

    def take_steps(self, request: Train, see_batch: SeeBatch, one_by_one: bool) -> Waiting[list[TakenStep]]:
        script = self._script
        taken: list[TakenStep] = []
        script.steps.stepwise = one_by_one
        if request.cut_epochs:
            script.watch.epochs.cuts_training = script.watch.epochs.cuts_validation = True
        script.watch.after_backward = partial(self._after_pass, request) if one_by_one else None
        while script.upcoming and len(taken) < request.steps:
            if step := (yield from self._step(request, see_batch)):
                taken.append(step)
        script.watch.after_backward = None
        return taken

    @property
    def has_ended(self) -> bool:  # type: ignore[override]
        return not self._script.upcoming

    def raise_any_failure(self) -> None:
        self._script.raise_any_failure()

    def get_weights(self) -> Arrays:
        return self._weights.on_host()

    def non_finite_weights(self) -> tuple[str, ...]:
        return devices.non_finite(self._weights.arrays())

    def trained_names(self) -> Sequence[str]:
        return list(self._weights.gradients())

    def is_statistic(self, name: str) -> bool:
        return self._weights.ready()[name].is_statistic

    @property
    def loss_scale(self) -> float | None:
        scaler = self._script.gradients.scaler
        return float(scaler.loss_scale) if scaler else None

    def conditions(self) -> Conditions:
        return switches.conditions(self.spec.device, self._weights.device_kind())

    def finish(self) -> Finished:
        blocks = self._script.blocks
        modes = {part: sorted(seen) for part, seen in blocks.modes_seen.items()}
        set_at = {block.name: source.shown(*place) for place, reached in blocks.own_calls.items() for block in reached}
        return Finished(own_validation=self._own_validation(), modes=modes, mode_set_at=set_at)

    def _own_validation(self) -> OwnValidation:
        script = self._script
        is_within_reach = script.upcoming and self._info.details["has_loader"] and not script.watch.validated_after
        printed, epochs = last_lines.own_log(_BYTES_READ), script.watch.epochs.count
        scores, predictions = dict(script.metrics.scores), tuple(script.blocks.predictions.kept)
        return OwnValidation(scores, printed, bool(is_within_reach), epochs_ended=epochs, predictions=predictions)

    def validate(self, request: Validate) -> Waiting[OwnValidation]:
        script, epochs, weights = self._script, self._script.watch.epochs, self.get_weights()
        epochs.cuts_training, epochs.deadline = True, time.perf_counter() + request.seconds
        ended = epochs.count
        while script.upcoming and epochs.count == ended and time.perf_counter() < epochs.deadline:
            yield from script.take_step()
        self._weights.load(weights)
        if not script.error:
            return self._own_validation()
        return OwnValidation(
            error=None if isinstance(error := script.error.error, TimeIsUp) else source.in_a_line(error)
        )

    def run_ahead(self, request: RunAhead) -> Waiting[tuple[int, float]]:
        """Memory is taken only as the engine catches up, so the script runs ahead in stretches that double."""
        script, stretch, added = self._script, _STEPS_TO_ALLOCATE, 0.0
        yield from self._steps_before(stretch)
        script.steps.clock.waits, before = False, held_megabytes()
        while script.upcoming and script.upcoming.number + stretch < request.steps and added <= request.megabytes:
            stretch = min(2 * stretch, request.steps - script.upcoming.number)
            yield from self._steps_before(script.upcoming.number + stretch)
            nd.waitall()
            added = held_megabytes() - before  # The allocator keeps what is freed, so this is the peak.
        return stretch, added

    def _steps_before(self, end: int) -> Waiting[None]:
        while self._script.upcoming and self._script.upcoming.number < end:
            yield from self._script.take_step()

    def loop_record(self) -> LoopRecord:
        assert self._script.inspector is not None
        with autograd.pause():
            return self._script.inspector.record().but(validation=self._own_validation())

    def reach(self, step: int) -> Waiting[None]:
        """A script can take a step again only from a tape of it. If it has not come that far, it trains up to it."""
        script = self._script
        while step not in script.tapes and script.upcoming and script.upcoming.number <= step:
            if not (yield from script.take_step(keep=script.upcoming.number == step)):
                script.raise_any_failure()
        if not (step in script.tapes and script.tapes[step].passes):
            raise Unsupported(f"step {step} of the script could not be taken again")

    def probe(self, request: Probe) -> Waiting[Tensors]:
        yield from self.reach(request.step)
        return playback.probe(self._script, self._script.tapes[request.step], request)

    def unroll(self, step: int, route: Route = "python", exact: bool = False) -> playback.UnrolledScript:
        return playback.UnrolledScript(self._script, step, route, exact)

    def forward_pass(self) -> ForwardPass:
        return ForwardPass(self._script.blocks.traceable, playback.forward_pass(self._script, self._script.tapes[0]))

    def left_alone(self) -> set[str]:
        optimized = {id(parameter) for trainer in self._script.gradients.trainers for parameter in trainer._params}
        weights = self._weights.ready()
        return {name for name, each in weights.items() if each.parameter and id(each.parameter) not in optimized}

    def profiler(self, folder: Path) -> MXNetProfiler:
        return MXNetProfiler(self, folder)

    def follow(self, request: Follow) -> Waiting[Followed | None]:
        return following.follow(self._script, request)

    def read_updates(self) -> Updates:
        return following.read_updates(self._script)

    def read_step(self) -> Tensors:
        observed, self._observed = self._observed, Tensors()
        observed.statistics = {name: w.array.asnumpy() for name, w in self._weights.ready().items() if w.is_statistic}
        return observed

    def _step(self, request: Train, see_batch: SeeBatch) -> Waiting[TakenStep | None]:
        script, upcoming = self._script, self._script.upcoming
        assert upcoming is not None
        # A loader may write its next batch over this one, so this one is read now.
        arrays = self._on_host(upcoming.batches)
        fetched = len(upcoming.batches)
        self._bad_gradients, self._weights_before = (), None
        if request.watch:
            script.tapes.clear()
            self._weights_before = self._weights.on_host()
        with self._noting_outputs() if request.observe else nullcontext():
            step = yield from script.take_step(keep=request.keep or request.watch)
        if not step:
            return None
        if not step.number:
            initial, ready = self._weights.initial, self._weights.ready()
            self.drawn_weights_hash = hash_values(initial[name] for name in initial if not ready[name].is_statistic)
            if self._weights_before is not None:
                self._weights_before = {**initial, **self._weights_before}
            if not self.spec.is_observed:
                initial.clear()
        arrays += self._on_host(step.batches[fetched:])
        first_input = self._on_host(step.first_input)
        # With no loader to look at, what went into the network stands for the batch.
        see_batch(step.number, Batch(tuple(arrays or first_input), (), np.zeros(0)), first_input)
        taken = TakenStep(
            step.number, reading.loss(step, self._info), step.seconds, None, step.skipped, step.was_dropped
        )
        taken.bad_gradients, taken.weights_before = self._bad_gradients, self._weights_before
        taken.ends_in_a_break = step.ends_in_a_break
        if self._info.details["has_loader"]:
            taken.data_seconds = step.data_seconds
        else:
            taken.seconds += step.data_seconds
        if request.observe:
            self._observed.loss = {"loss": np.array([taken.loss])}
        return taken

    @contextmanager
    def _noting_outputs(self) -> Iterator[None]:
        """The outputs are only held here. They are read after the backward pass, off the clock."""
        blocks, usual = self._script.blocks, self._script.blocks.run

        def run(block: Any, args: Sequence[Any]) -> Any:
            outputs = usual(block, args)
            self._unread_outputs += flatten(outputs) if blocks.has_weights(block) else []
            return outputs

        with patch.object(blocks, "run", run):
            yield
        self._unread_outputs.clear()

    @staticmethod
    def _on_host(value: Any) -> list[Array]:
        return [part for array in arrays_in(value, depth=5) for part in on_host(array)]

    def _after_pass(self, request: Train) -> None:
        if request.observe:
            with autograd.pause():  # A script may go backward while it still records.
                self._observe_pass()
        self._check_pass(request.watch)

    def _observe_pass(self) -> None:
        """The gradients are read now, since the script may clip, zero or overwrite them before the step ends."""
        outputs, totals = self._observed.outputs, self._observed.gradients
        while self._unread_outputs:
            outputs[f"output {len(outputs)}"] = folded(self._unread_outputs.pop().as_nd_ndarray())
        for name, gradient in self._weights.gradients().items():
            totals[name] = totals.get(name, 0) + folded(gradient)

    def _check_pass(self, watching: bool) -> None:
        script, step = self._script, self._script.steps.current
        assert step is not None
        if self._bad_gradients or self._info.has("scales_loss"):
            return
        self._bad_gradients = devices.non_finite(self._weights.gradients())
        self.checks_every_step |= bool(self._bad_gradients)  # Only that can show whether the run recovers.
        is_bad = self._bad_gradients or not all(
            math.isfinite(reading.mean(x)) for _, heads in step.heads[-1:] for x in heads
        )
        if watching and is_bad and step.tape and step.tape.first_bad_pass is None:
            step.tape.first_bad_pass = len(step.tape.passes) - 1
            if step.updates:  # As in a GAN, the weights have changed since the step began.
                now, weights = self._weights.on_host(), script.watch.weights.ready()
                moved = {name: array for name, array in now.items() if not weights[name].is_statistic}
                self._weights_before = {**(self._weights_before or {}), **moved}
