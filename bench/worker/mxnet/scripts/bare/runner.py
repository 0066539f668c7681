"""Lets a script run freely for a number of steps at a time. This module must not import MXNet."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter
from types import ModuleType
from typing import Any

from bench.protocol.evidence import Started
from bench.protocol.hello import BackEndInfo
from bench.protocol.model_info import ModelInfo
from bench.protocol.node import Breadcrumb, NodePaths
from bench.protocol.requests import Prepare, Train
from bench.protocol.spec import Device, RunSpec
from bench.worker.core.framework import Framework
from bench.worker.core.runner import Runner, RunnerWithoutWeights, SeeBatch, TakenStep, Unsupported, Waiting
from bench.worker.core.scripts.free_turn import FreeTurn
from bench.worker.core.scripts.program import ScriptProgram
from bench.worker.core.scripts.steps import Step, StepCutter
from bench.worker.core.seeding import seed_python
from bench.worker.mxnet import importing


class BareScripts(Framework):
    """It is only ever started, with what the back end for scripts has found out."""

    def hello(self, device: Device) -> BackEndInfo:
        raise NotImplementedError

    def prepare(self, request: Prepare) -> ModelInfo:
        raise NotImplementedError

    def start(self, spec: RunSpec) -> Waiting[tuple[Runner, Started]]:
        runner = BareRunner(spec, self.paths, self.breadcrumb)
        yield runner.run
        runner.raise_any_failure()
        return runner, Started("", 0.0)


class BareRunner(RunnerWithoutWeights):
    def __init__(self, spec: RunSpec, paths: NodePaths, breadcrumb: Breadcrumb) -> None:
        super().__init__(spec, breadcrumb)
        self._program = ScriptProgram(spec, paths)
        self._steps = StepCutter(breadcrumb, lambda: None, self._between_steps)
        self._step = self._timed_from = self._pause_at = 0
        self._resumed = self._lead_in_ended = self._paused = self._drained = 0.0
        self._error: BaseException | None = None

    def take_steps(self, request: Train, see_batch: SeeBatch, one_by_one: bool) -> Waiting[list[TakenStep]]:
        first, lead_in = self._step, request.lead_in
        self._timed_from, self._pause_at = first + lead_in, first + request.steps
        yield self.run
        if self.has_ended:
            return []
        turn = FreeTurn(self._resumed, self._lead_in_ended, self._paused, self._drained)
        return [
            TakenStep(first + offset, 0.0, each) for offset, each in enumerate(turn.seconds(lead_in, request.steps))
        ]

    def raise_any_failure(self) -> None:
        if self._error:
            from bench.worker.mxnet.scripts.endings import ScriptFailed

            raise ScriptFailed(self._error, (self._step, None))

    def run(self, conversation: Iterator[Any]) -> None:
        self._conversation = conversation
        seed_python(self.spec.seed)
        sys.meta_path.insert(0, importing.AroundImport("mxnet", self._importing_mxnet))
        self._error = self._program.run()
        self.has_ended = True

    @contextmanager
    def _importing_mxnet(self, _: ModuleType) -> Iterator[None]:
        with importing.quickly():
            yield
        from bench.worker.mxnet.scripts.bare import hooks

        self._check_variables("MXNet is imported before the patch sets it, or the script sets it back")
        self._wait = hooks.install(self._steps, self.spec)

    def _check_variables(self, otherwise: str) -> None:
        for name, value in self.spec.patch.env.items() if self.spec.patch else ():
            if os.environ.get(name) != value:
                raise Unsupported(f"{name} does not take effect, since {otherwise}")

    def _between_steps(self, finished: Step | None, upcoming: Step) -> None:
        if upcoming.number == self._timed_from:
            self._lead_in_ended = perf_counter()
        if upcoming.number < self._pause_at:
            return
        self._paused = perf_counter()
        self._wait()
        self._drained, self._step = perf_counter(), upcoming.number
        self._check_variables("the script sets it too")
        if next(self._conversation, None) is None:
            os._exit(0)  # The match has hung up.
        self._resumed = perf_counter()
