"""The back end that plays a reference back. It stands in for the MXNet model, and needs nothing but NumPy."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

from bench.protocol import reference, requests
from bench.protocol.arrays import Arrays, hash_weights
from bench.protocol.dataset import Writer, stored
from bench.protocol.evidence import Conditions, Started
from bench.protocol.hello import BackEndInfo
from bench.protocol.model_info import DataInfo, ModelInfo
from bench.protocol.node import Breadcrumb
from bench.protocol.reference import Reference
from bench.protocol.spec import Device, RunSpec
from bench.protocol.workload import WorkloadSpec
from bench.worker.back_end import BackEnd
from bench.worker.batches import folders, shapes, summary
from bench.worker.batches.order import Batches
from bench.worker.core.framework import Framework
from bench.worker.core.runner import Runner, SeeBatch, TakenStep
from bench.worker.frames import Frames


class _Playback(Runner):
    def __init__(self, spec: RunSpec, breadcrumb: Breadcrumb, batches: Batches) -> None:
        super().__init__(spec, breadcrumb)
        self._batches, self._step = batches, 0

    def take_steps(self, request: requests.Train, see_batch: SeeBatch, one_by_one: bool) -> list[TakenStep]:
        steps = range(self._step, self._step + request.steps)
        self._step = steps.stop
        for step in steps:
            see_batch(step, self._batches[step], ())
        # Nothing is timed, but a match paces its requests by the time of a step.
        return [TakenStep(step, self.spec.model_info.details["losses"][step], seconds=1e-3) for step in steps]

    def get_weights(self) -> Arrays:
        return self.spec.model_info.weights

    def non_finite_weights(self) -> tuple[str, ...]:
        return ()

    def trained_names(self) -> Sequence[str]:
        return ()

    def conditions(self) -> Conditions:
        return Conditions("cpu")


class _Recorded(Framework):
    _workload: WorkloadSpec

    def hello(self, device: Device) -> BackEndInfo:
        """It leaves a GPU to the port."""
        return BackEndInfo(
            "MXNet", self.versions(), frozenset({"set_up", "any_step", "probe", "gpu"}), built_for_gpu=True
        )

    @cached_property
    def _reference(self) -> Reference:
        return reference.read(self.paths.local(self._workload.model.name))

    def _batches(self, workload: WorkloadSpec) -> Batches:
        def fill(writer: Writer) -> None:
            writer.facts.epoch_starts, writer.shapes_may_vary = [0], True
            writer.facts.batch_size = len(self._reference.batches[0][0][0])
            for inputs, labels in self._reference.batches:
                writer.append(inputs, labels)

        self._workload = workload
        dataset = stored(folders.for_every_seed(workload, self.paths), workload.model.name, fill)
        return Batches(dataset, workload, 0, shapes.batch_size(workload, dataset))

    def prepare(self, request: requests.Prepare) -> ModelInfo:
        batches, found = self._batches(request.workload), self._reference
        data = DataInfo(
            summary.describe(batches),
            None,
            found.classes,
            found.class_axis,
            batches.dataset.train.batch_starts is not None,
        )
        about = reference.about(self.paths.local(request.workload.model.name))
        source = f"{about['model']}, with MXNet {about['versions'].get('mxnet')}"
        note = f"The reference was recorded from {source}. Its losses are played back."
        details = {"losses": found.losses}
        return ModelInfo(
            found.weights, len(found.losses), batches.size, {}, data, found.traits, notes=(note,), details=details
        )

    def start(self, spec: RunSpec) -> tuple[Runner, Started]:
        runner = _Playback(spec, self.breadcrumb, self._batches(spec.workload))
        return runner, Started(hash_weights(spec.model_info.weights), 0.0)

    def own_handlers(self, runner: Callable[[], Any]) -> dict[type, Callable[[Any], Any]]:
        return {
            requests.Demonstrate: lambda request: self._reference.demonstrations[-1 if request.step else 0],
            requests.ShowUpdates: lambda _: self._reference.updates,
        }


class _ReferenceBackEnd(BackEnd):
    framework = "NumPy"
    frames = Frames("numpy")

    def import_framework(self, zoo: bool) -> type[Framework]:
        return _Recorded


BACK_END = _ReferenceBackEnd()
