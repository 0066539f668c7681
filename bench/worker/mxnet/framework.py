"""How MXNet prepares and starts a model, and the requests that only MXNet answers."""

from __future__ import annotations

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bench.protocol import requests
from bench.protocol.arrays import hash_weights
from bench.protocol.dataset import Dataset
from bench.protocol.evidence import Started
from bench.protocol.hello import Ability, BackEndInfo
from bench.protocol.model_info import ModelInfo
from bench.protocol.node import Breadcrumb, NodePaths
from bench.protocol.spec import Device, RunSpec
from bench.protocol.workload import WorkloadSpec
from bench.worker.core.framework import Framework
from bench.worker.core.prediction import exported
from bench.worker.core.runner import MayWait, Runner, Waiting, waited
from bench.worker.mxnet import devices, failures, hello, reproducer
from bench.worker.mxnet.graphs import operators
from bench.worker.mxnet.instruments import retrace
from bench.worker.mxnet.models import model_file, prepare, sources
from bench.worker.mxnet.models.loaded import LoadedModel
from bench.worker.mxnet.modes.gluon import Hybridized, Imperative
from bench.worker.mxnet.modes.symbolic import Symbolic
from bench.worker.mxnet.prediction import exporting
from bench.worker.mxnet.prediction.modes import GluonPredictor, ModulePredictor
from bench.worker.mxnet.same_draws import MXNetSameDraws
from bench.worker.mxnet.seeding import seed_everything
from bench.worker.mxnet.training import distributed, saved_states

_RUNNERS: dict[str, Any] = {
    "imperative": Imperative,
    "hybridized": Hybridized,
    "static": Hybridized,
    "symbolic": Symbolic,
}


class MXNet(Framework):
    more_abilities: tuple[Ability, ...] = ("set_up", "any_step", "origins")
    """These are the abilities that it has for a model, and not for a script."""

    def __init__(self, paths: NodePaths, breadcrumb: Breadcrumb) -> None:
        super().__init__(paths, breadcrumb)
        failures.keep_callback_errors()

    def hello(self, device: Device) -> BackEndInfo:
        return hello.hello(device, self.more_abilities)

    def versions(self) -> dict[str, str]:
        return hello.versions()

    def device_memory_mb(self, device: Device) -> float | None:
        return devices.used_mb(devices.context(device))

    def prepare(self, request: requests.Prepare) -> MayWait[ModelInfo]:
        return prepare.prepare(request, self.paths)

    def first_call(self, request: requests.FirstCall) -> MayWait[None]:
        prepare.first_call(request, self.paths)
        return None

    def start(self, spec: RunSpec) -> MayWait[tuple[Runner, Started]]:
        if spec.export:
            return exported.start(spec, self.paths, self.breadcrumb)
        started = time.perf_counter()
        model = LoadedModel(spec, self.paths)
        if spec.workload.predict:
            predictor = (ModulePredictor if spec.variant.mode == "symbolic" else GluonPredictor)(model, self.breadcrumb)
            seconds = time.perf_counter() - started
            seed_everything(spec.seed)
            return predictor, Started(hash_weights(spec.model_info.weights), seconds)
        runner = _RUNNERS[spec.variant.mode](model, self.breadcrumb)
        first = runner.stage(runner.batches[0])
        for rule in reversed(runner.graphs.rules):
            operators.install(rule)
        started = time.perf_counter()
        runner.set_up(first)
        runner.wait()
        seconds = time.perf_counter() - started
        weights_hash = hash_weights(model.before_cast or devices.to_host(runner.weights()))
        # Each rank draws its own dropout masks, as it would in any Horovod job.
        seed_everything((spec.seed + 1_000_003 * spec.rank.index) % 2**31)
        return runner, Started(weights_hash, seconds)

    def own_handlers(self, runner: Callable[[], Any]) -> dict[type, Callable[[Any], Any]]:
        def with_forward_pass(experiment: Callable[..., Any], *arguments: Any) -> Waiting[Any]:
            yield from waited(runner().reach(0))
            return experiment(runner().forward_pass(), *arguments)

        return {
            requests.FirstCall: self.first_call,
            requests.LoadOptimizerState: lambda request: saved_states.load(runner(), request.file, self.paths),
            requests.OpenRendezvous: lambda request: distributed.open_rendezvous(request.address),
            requests.ReadStep: lambda _: runner().read_step(),
            requests.RunAhead: lambda request: runner().run_ahead(request),
            requests.TryProgram: lambda request: reproducer.try_program(request, self.breadcrumb),
            requests.Retrace: lambda request: with_forward_pass(retrace.first_changed_call, request),
            requests.RunGraph: lambda _: with_forward_pass(retrace.operators_that_must_broadcast),
            **exporting.handlers(runner, self.paths),
        }

    def same_draws(self, seed: int) -> MXNetSameDraws:
        return MXNetSameDraws(seed)

    def open_data(self, workload: WorkloadSpec, seed: int, apart: Path | None = None) -> Dataset:
        return sources.obtain(
            workload, model_file.load(workload, self.paths) if apart else None, seed, self.paths, apart
        )
