"""The one table of requests. It holds the run that this process trains, once that has been started."""

from __future__ import annotations

from collections.abc import Callable
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from bench.protocol import requests
from bench.protocol.evidence import Progress, Started
from bench.protocol.health import Health
from bench.protocol.learning import Learning
from bench.protocol.recorded_step import RecordedStep
from bench.worker.core import origins, recording
from bench.worker.core.health import learning
from bench.worker.core.health.check import check_health
from bench.worker.core.locating import locate
from bench.worker.core.loop import Loop
from bench.worker.core.memory import OwnMemory
from bench.worker.core.ports import requests as ports
from bench.worker.core.prediction import requests as prediction
from bench.worker.core.profiler import Profiler
from bench.worker.core.runner import Runner, Waiting, waited

if TYPE_CHECKING:
    from bench.worker.core.framework import Framework


class Handlers:
    _runner: Runner
    _loop: Loop
    _memory: OwnMemory

    def __init__(self, framework: Framework, explain: Callable[[BaseException], Any]) -> None:
        self._framework, self._explain = framework, explain

    def by_request(self) -> dict[type, Callable[[Any], Any]]:
        framework = self._framework
        return {
            requests.Hello: lambda request: framework.hello(request.device),
            requests.Prepare: framework.prepare,
            requests.DrawWeights: partial(origins.draw_weights, framework),
            requests.ReadData: partial(origins.read_data, framework),
            requests.Start: self._start,
            requests.Train: self._train,
            requests.GetWeights: lambda _: self._runner.get_weights(),
            requests.Finish: lambda _: self._runner.finish().but(peak_device_mb=self._memory.peak_mb),
            requests.Validate: lambda request: self._runner.validate(request),
            requests.Probe: lambda request: self._runner.probe(request),
            requests.Follow: lambda request: self._runner.follow(request),
            requests.ReadUpdates: lambda _: self._runner.read_updates(),
            requests.Evaluate: self._evaluate,
            requests.Record: self._record,
            requests.Locate: self._locate,
            requests.CheckHealth: self._check_health,
            requests.MeasureLearning: self._measure_learning,
            requests.ProfileStep: lambda _: self._profile_step(),
            requests.ReadProfile: lambda _: self._profiler.read(),
            **ports.handlers(lambda: self._runner),
            **prediction.handlers(lambda: self._runner),
            **framework.own_handlers(lambda: self._runner),
        }

    def _start(self, request: requests.Start) -> Waiting[Started]:
        framework = self._framework
        self._memory = OwnMemory(partial(framework.device_memory_mb, request.spec.device))
        with self._memory.working():
            self._runner, started = yield from waited(framework.start(request.spec))
        self._loop = Loop(self._runner, self._explain)
        return started.but(versions=framework.versions() if request.with_versions else {})

    def _train(self, request: requests.Train) -> Waiting[Progress]:
        with self._memory.working():
            return (yield from self._loop.train(request))

    def _evaluate(self, request: requests.Evaluate) -> Waiting[Any]:
        yield from waited(self._runner.reach(request.step))
        return recording.evaluate(self._runner.unroll(request.step, request.route, exact=True), request)

    def _record(self, request: requests.Record) -> Waiting[RecordedStep]:
        runner, weights = self._runner, request.weights
        if weights is None and not runner.spec.back_end.can("any_step"):
            weights = (yield from self._loop.train(requests.Train(1, watch=True))).weights_before
        yield from waited(runner.reach(request.step))
        step, scale = runner.unroll(request.step, request.route), min(runner.loss_scale or 1, 1)
        recorded = recording.record(step, weights or runner.get_weights(), request.until, scale=scale)
        return recording.to_send(recorded, request.detail)

    def _locate(self, request: requests.Locate) -> Waiting[Any]:
        yield from waited(self._runner.reach(request.step))
        return locate(self._runner, request)

    def _check_health(self, request: requests.CheckHealth) -> Waiting[Health]:
        for step in sorted(request.steps):
            yield from waited(self._runner.reach(step))
        return check_health(self._runner, request)

    def _measure_learning(self, request: requests.MeasureLearning) -> Waiting[Learning]:
        last = request.last or self._runner.get_weights()
        for step in sorted(request.steps):
            yield from waited(self._runner.reach(step))
        return learning.measure(self._runner, request.steps, request.first, last)

    @cached_property
    def _profiler(self) -> Profiler:
        paths = self._framework.paths
        return self._runner.profiler(paths.private or paths.scratch)

    def _profile_step(self) -> Waiting[bool]:
        with self._profiler.step():
            progress = yield from self._loop.train(requests.Train(1, stepwise=True))
        return not (progress.failure or progress.ended)
