"""Takes the steps of a model, whose batches, weights and optimizer matchbench sets up.

A framework supplies the phases of a step. Staging, checking and reading back all happen off the clock.
"""

from __future__ import annotations

import math
import time
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ContextManager

import numpy as np

from bench.protocol.arrays import Array, Arrays
from bench.protocol.evidence import Failure, Finished, Tensors
from bench.protocol.loop import LoopRecord, add_labels
from bench.protocol.node import Breadcrumb
from bench.protocol.requests import Follow, Probe, Train
from bench.protocol.spec import RunSpec
from bench.protocol.training import Followed, Update
from bench.worker.batches.order import Batch, Batches
from bench.worker.batches.scale import Standardizer
from bench.worker.core import held_out
from bench.worker.core.runner import Runner, SeeBatch, TakenStep
from bench.worker.core.seeding import seed_python
from bench.worker.core.unrolled import TensorTools

LEAST_LOSS_SCALE = 2.0**-10


@dataclass(frozen=True)
class Staged:
    """A batch, or one rank's share of it, on the device."""

    inputs: list[Any]
    labels: list[Any]
    rows: Array


class ModelRunner(Runner):
    """A step is `forward`, `compute_loss`, `backward` and `update`, in that order. None of them waits."""

    tensors: TensorTools = TensorTools()
    outputs: Any
    loss: Any
    """It holds a value for each row, or is a single number that is their mean."""
    skipped: Any = False
    """Whether the latest update was left out. It may be a tensor, which is read only once the clock has stopped."""
    after_step: Callable[[int], None] | None = None
    """Calls the model file's hook of that name, if it has one."""
    most_rows: int | None = None
    """If it is set, only the first rows of each batch are used."""

    def __init__(self, spec: RunSpec, breadcrumb: Breadcrumb, batches: Batches) -> None:
        super().__init__(spec, breadcrumb)
        self.batches, self.step = batches, 0
        self.metrics: dict[str, float] = {}
        self._seen = LoopRecord(can_shuffle=not spec.workload.shuffle and batches.dataset.facts.epoch_starts is None)
        self._standardized = Standardizer(batches, spec.standardized, spec.model_info.steps)
        self._interruption: tuple[Exception, tuple[int | None, str | None]] | None = None

    # What a framework must supply.

    @abstractmethod
    def to_device(self, batch: Batch) -> Staged: ...

    @abstractmethod
    def forward(self, batch: Staged) -> None:
        """Set `outputs`."""

    @abstractmethod
    def compute_loss(self, batch: Staged) -> None:
        """Set `loss`."""

    @abstractmethod
    def backward(self) -> None: ...

    @abstractmethod
    def update(self) -> None: ...

    @abstractmethod
    def weights(self) -> Mapping[str, Any]:
        """The live tensors of all parameters, running statistics included."""

    @abstractmethod
    def gradients(self) -> Mapping[str, Any]:
        """The live gradients. Each is `gradient_scale` times that of the loss's sum over the rows."""

    @abstractmethod
    def write(self, tensor: Any, values: Array) -> None:
        """Overwrite a live weight or gradient."""

    @abstractmethod
    def predictor(self, batch: Staged) -> Callable[[Staged], Any]:
        """Prediction with the present weights, for batches like this one. It gives what the network returns."""

    @abstractmethod
    def loss_of(self, outputs: Any, batch: Staged) -> Any:
        """The loss of a prediction."""

    # What a framework may change.

    def wait(self) -> None:
        """Return when the device has done all that it was given."""

    def wait_for_every_rank(self) -> None:
        self.wait()

    def seed(self, seed: int) -> None:
        """Seed the framework's own random generator."""

    def load(self, weights: Arrays) -> None:
        for name, tensor in self.weights().items():
            self.write(tensor, weights[name])

    def write_gradient(self, gradient: Any, values: Array) -> None:
        self.write(gradient, values)

    @property
    def gradient_scale(self) -> float:
        return self.loss_scale or 1.0

    def set_loss_scale(self, scale: float) -> None:
        """It is called only if the loss is scaled."""
        raise NotImplementedError

    def latest_rate(self) -> float | None:
        """The learning rate that the latest update used."""
        return None

    def loss_keeper(self) -> Callable[[], Any]:
        """It is made before the clock starts, and gives one step's loss in a tensor that later steps leave alone."""
        return lambda: self.loss

    def update_metrics(self, batch: Staged) -> None:
        """Bring `metrics` up to date after a step that is checked by itself."""

    def prepare_probe(self, request: Probe, batch: Staged) -> None:
        """Put everything as it is to be before a probed step."""
        self.load(request.weights)
        if self.spec.model_info.has("draws"):
            self.seed(request.step)  # Python's own draws are left as they come, since tracing may have frozen them.

    def statistics(self) -> Arrays:
        """The weights that are not trained, after a probed step."""
        return self.tensors.to_host({name: w for name, w in self.weights().items() if self.is_statistic(name)})

    def explain_error(self, error: Exception) -> Failure:
        raise error

    def noting_updates(self) -> ContextManager[dict[str, Update]]:
        """For `follow`: collects the updates that are made meanwhile, with the settings that held for them."""
        raise NotImplementedError

    # What is the same for all.

    def stage(self, batch: Batch, shard: bool = True) -> Staged:
        batch, workers = self._standardized(batch), self.spec.variant.workers
        batch = batch.part(slice(self.most_rows)) if self.most_rows else batch
        return self.to_device(batch.shard(self.spec.rank.index, workers) if shard and workers > 1 else batch)

    def get_weights(self) -> Arrays:
        initial = self.spec.model_info.weights
        return {name: self.tensors.to_numpy(w).astype(initial[name].dtype) for name, w in self.weights().items()}

    def non_finite_weights(self) -> tuple[str, ...]:
        return self.tensors.non_finite(self.weights())

    def trained_names(self) -> Sequence[str]:
        return list(self.gradients())

    def take_steps(self, request: Train, see_batch: SeeBatch, one_by_one: bool) -> list[TakenStep]:
        batches = []
        try:
            for step in range(self.step, self.step + request.steps):
                self.breadcrumb.leave(step, "input")
                see_batch(step, batch := self.batches[step], ())
                batches.append(self.stage(batch))
                if self.spec.is_observed and self.spec.model_info.data.classes:
                    add_labels(self._seen.labels, np.asarray(batch.labels[0]))
        except Exception as error:
            if not batches:
                raise
            self._interruption = error, self.breadcrumb.read()
        steps = [self._checked_step(batches[0], request)] if one_by_one else self._turn(batches, request.lead_in)
        self.step += len(steps)
        if self.spec.is_observed and (rate := self.latest_rate()) is not None:
            self._seen.rates.extend([rate] * len(steps))
        return steps

    def loop_record(self) -> LoopRecord:
        return self._seen

    def raise_any_failure(self) -> None:
        if self._interruption:
            self.breadcrumb.leave(*self._interruption[1])
            raise self._interruption[0]

    def _turn(self, batches: Sequence[Staged], lead_in: int) -> list[TakenStep]:
        keepers, results = [self.loss_keeper() for _ in batches], []
        seconds = [0.0] * len(batches)
        self.breadcrumb.leave(None, None)
        self.wait_for_every_rank()

        started = time.perf_counter()
        for offset, batch in enumerate(batches):
            if lead_in and offset == lead_in:
                self.wait()
                seconds[offset - 1] = time.perf_counter() - started
                started += seconds[offset - 1]
            self.forward(batch)
            self.compute_loss(batch)
            self.backward()
            loss = keepers[offset]()
            self.update()
            results.append((loss, self.skipped))
        self.wait()
        seconds[-1] = time.perf_counter() - started

        return [
            TakenStep(self.step + offset, self._mean(loss, batches[offset]), seconds[offset], skipped=bool(skipped))
            for offset, (loss, skipped) in enumerate(results)
        ]

    def _checked_step(self, batch: Staged, request: Train) -> TakenStep:
        step, tensors, exact = TakenStep(self.step, math.nan), self.tensors, request.stepwise or request.watch
        step.weights_before = tensors.to_host(self.weights()) if request.watch else None

        def timed(phase: str, action: Callable[..., Any], *arguments: Any, wait: bool = True) -> None:
            self.breadcrumb.leave(step.number, phase if exact else None)
            started = time.perf_counter()
            action(*arguments)
            if wait:
                self.wait()
            step.seconds += time.perf_counter() - started
            self.breadcrumb.end_phase()

        self.wait_for_every_rank()
        timed("forward", self.forward, batch, wait=exact)
        timed("loss", self.compute_loss, batch, wait=exact)
        timed("backward", self.backward)
        # Some optimizers rescale or clip the gradients in place, so they are read before the update.
        step.bad_gradients = () if self.spec.variant.scales_loss else tensors.non_finite(self.gradients())
        step.gradients = tensors.to_host(self.gradients()) if request.watch else {}
        timed("update", self.update)
        if self.after_step:
            step.bad_before_hook = self.non_finite_weights()
            timed("update", self.after_step, step.number)
        step.loss, step.skipped = self._mean(self.loss, batch), bool(self.skipped)
        self.breadcrumb.leave(step.number, "metric")
        self.update_metrics(batch)
        step.bad_metrics = [name for name, value in self.metrics.items() if not math.isfinite(value)]
        return step

    def _mean(self, loss: Any, batch: Staged) -> float:
        values = self.tensors.to_numpy(loss)
        with np.errstate(invalid="ignore"):
            return float(values.sum(dtype=np.float64) / (len(batch.rows) if values.ndim else 1))

    def finish(self) -> Finished:
        weights, info = self.weights(), self.spec.model_info
        unmoved = (
            name for name in info.statistics if (self.tensors.to_numpy(weights[name]) == info.weights[name]).all()
        )
        self.breadcrumb.leave(None, "predict")
        return self.on_held_out_rows().but(metrics=self.metrics, unmoved=tuple(unmoved))

    def on_held_out_rows(self) -> Finished:
        return held_out.measure(self)

    def probe(self, request: Probe) -> Tensors:
        batch = self.stage(self.batches[request.step])
        if self.loss_scale and request.loss_scale:
            self.set_loss_scale(request.loss_scale)
        found = self._forward_and_backward(request, batch)
        while (scale := self.loss_scale) and scale > LEAST_LOSS_SCALE and self.tensors.non_finite(self.gradients()):
            self.set_loss_scale(scale / 8)
            found = self._forward_and_backward(request, batch)
        found.statistics = self.statistics()
        if request.update:
            self.breadcrumb.leave(request.step, "update")
            gradients = self.gradients()
            for name in gradients.keys() & (given := request.gradients or {}).keys():
                self.write_gradient(gradients[name], given[name] * self.gradient_scale)
            self.seed(request.step)  # Some optimizers draw noise.
            self.update()
            found.updated = self.tensors.to_host({name: w for name, w in self.weights().items() if name in gradients})
        if request.predict:
            self.breadcrumb.leave(request.step, "predict")
            self.load(request.weights)
            try:
                found.prediction = self.tensors.numbered("prediction", self.predictor(batch)(batch))
            except Exception as error:
                found.prediction_failure = self.explain_error(error)
        return found

    def _forward_and_backward(self, request: Probe, batch: Staged) -> Tensors:
        self.prepare_probe(request, batch)
        self.breadcrumb.leave(request.step, "forward")
        self.forward(batch)
        self.compute_loss(batch)
        found = Tensors(self.tensors.numbered("output", self.outputs), self.tensors.numbered("loss", self.loss))
        self.breadcrumb.leave(request.step, "backward")
        self.backward()
        self.wait()
        scale = np.float32(self.gradient_scale)
        found.gradients = {name: array / scale for name, array in self.tensors.to_host(self.gradients()).items()}
        return found

    def follow(self, request: Follow) -> Followed:
        given = {name: passes[0] for name, passes in (request.gradients or {}).items()}
        probe = Probe(request.step, request.weights or self.get_weights(), update=True, gradients=given)
        with self.noting_updates() as made:
            gradients = self.probe(probe).gradients
        if self.after_step:
            seed_python(request.step)
            self.seed(request.step)
            self.after_step(request.step)
        return Followed(self.get_weights(), {name: each[None] for name, each in gradients.items()}, made)
