"""One run of a script, which goes on a step at a time."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from typing import Any

import mxnet as mx
from mxnet import autograd

from bench.protocol.node import Breadcrumb, NodePaths
from bench.protocol.spec import RunSpec
from bench.worker.core.runner import Waiting
from bench.worker.core.scripts.program import ScriptProgram
from bench.worker.core.scripts.steps import Step, StepCutter
from bench.worker.mxnet import devices
from bench.worker.mxnet.graphs import operators, sites
from bench.worker.mxnet.graphs.operators import Call, Proceed
from bench.worker.mxnet.instruments.recorder import as_operators
from bench.worker.mxnet.same_draws import MXNetSameDraws
from bench.worker.mxnet.scripts import source
from bench.worker.mxnet.scripts.arrays import arrays_in
from bench.worker.mxnet.scripts.endings import NeverTrained, NoStepSeen, ScriptFailed
from bench.worker.mxnet.scripts.hooks.blocks import Blocks
from bench.worker.mxnet.scripts.hooks.gradients import Gradients
from bench.worker.mxnet.scripts.hooks.loaders import Loaders
from bench.worker.mxnet.scripts.hooks.metrics import Metrics
from bench.worker.mxnet.scripts.hooks.modules import Modules
from bench.worker.mxnet.scripts.hooks.saving import Saving
from bench.worker.mxnet.scripts.hooks.stand_ins import StandIns
from bench.worker.mxnet.scripts.hooks.watch import Watch, replace
from bench.worker.mxnet.scripts.observers.inspector import Inspector
from bench.worker.mxnet.scripts.reading import NamedLoss
from bench.worker.mxnet.scripts.seeds import Seeds
from bench.worker.mxnet.scripts.tape import Tape
from bench.worker.mxnet.training import precision


class Script:
    def __init__(self, spec: RunSpec, paths: NodePaths, breadcrumb: Breadcrumb, initialize_first: bool = True) -> None:
        self.spec, self.breadcrumb, self.program = spec, breadcrumb, ScriptProgram(spec, paths)
        if spec.device.kind == "gpu":
            mx.nd.zeros(1, devices.context(spec.device)).wait_to_read()  # Too late now for it to choose another card.
        if spec.variant.amp:
            precision.start_amp(spec)
            logging.getLogger().handlers.clear()  # AMP has logged, which would keep the script from setting up its log.
        self.seeds = Seeds(spec.seed, spec.model_info.own.seeds)
        self.steps = StepCutter(breadcrumb, mx.nd.waitall, self._between_steps)
        self.watch = Watch(spec, self.steps)
        if spec.patch:  # A network that is hybridized before its first call draws its weights in another order.
            self.watch.weights.in_place_of_initial = spec.model_info.weights
        self.blocks, self.modules = Blocks(self.watch, initialize_first), Modules(self.watch)
        self.same_draws = MXNetSameDraws(spec.seed, lambda: not self.watch.on, spec.skipped_draws)
        self.gradients = Gradients(self.watch, self.blocks)
        self.loaders = Loaders(self.watch, self.seeds, self.same_draws)
        self.stand_ins = StandIns(self.watch)
        own_name = spec.workload.script.loss_name if spec.workload.script else None
        self.loss_name: str | None = own_name or spec.model_info.details.get("loss_metric")
        self.metrics = Metrics(self.watch, self.loss_name)
        self.inspector = Inspector(self) if spec.is_observed else None
        if own_name:
            self.watch.observers.append(NamedLoss(own_name))
        self.upcoming: Step | None = None
        """The step at whose start the script is waiting. None once it has ended."""
        self.tapes: dict[int, Tape] = {}
        self._finished: Step | None = None
        self._failure: ScriptFailed | None = None
        self._for_this_step, self._for_good = ExitStack(), ExitStack()

    def begin(self) -> Waiting[None]:
        """Run the script as far as its first step."""
        yield self._run
        self.raise_any_failure()

    def take_step(self, keep: bool = False) -> Waiting[Step | None]:
        """None if the script ended without finishing it. With `keep`, the step is recorded in `tapes`."""
        assert self.upcoming is not None
        if keep:
            self.upcoming.tape = self.tapes[self.upcoming.number] = Tape(self.watch.weights)
        yield self._run
        step, self._finished = self._finished, None
        return step

    @property
    def ended_well(self) -> bool:
        return not (self.upcoming or self._failure)

    @property
    def error(self) -> ScriptFailed | None:
        return self._failure

    def raise_any_failure(self) -> None:
        if self._failure:
            raise self._failure

    def _run(self, conversation: Iterator[Any]) -> None:
        self._conversation = conversation
        sites.remember_symbols()
        for rule in reversed(self.watch.graphs.rules):
            operators.install(rule)
        for hooks in (self.blocks, self.gradients, self.modules, self.loaders, self.metrics, self.stand_ins):
            hooks.install()
        for more in (self.seeds, Saving(self.watch)):
            more.install()
        for observer in self.watch.observers:
            observer.install()
        self._scale_learning_rate()
        if self.spec.same_draws:
            self._for_good.enter_context(self.same_draws.applying())
        self._end(self.program.run(source.may_train))

    def _scale_learning_rate(self) -> None:
        """For a remedy. Every optimizer's rate, and any schedule, is scaled alike."""
        rate = self.spec.workload.optimizer.options.get("learning_rate")
        # Until the script has been surveyed, the workload holds a model's default optimizer, which means nothing here.
        if rate is not None and (own_rate := self.spec.model_info.learning_rate):
            factor = rate / own_rate
            for kind in {mx.optimizer.Optimizer, *mx.optimizer.Optimizer.opt_registry.values()}:
                if "_get_lrs" in vars(kind):
                    replace(kind, "_get_lrs", lambda usual, *args: [lr * factor for lr in usual(*args)])

    def _end(self, error: BaseException | None) -> None:
        place, step = self.breadcrumb.read(), self.steps.current
        self._for_this_step.close()
        autograd.set_recording(False)
        try:
            self.modules.read_losses()
            self._finished = self.steps.finish()
            self._tell_observers(self._finished)
        except mx.MXNetError as late:
            error = error or late
        if not error and not self._finished and not (step and step.number):
            unused = "It went backward, but never updated the weights with its optimizer"
            error = NeverTrained(unused) if step and step.heads else NoStepSeen()
        self.upcoming, self._failure = None, ScriptFailed(error, place) if error else None
        self._flush()
        self._for_this_step.enter_context(self.watch.hooks_suspended())

    def _between_steps(self, finished: Step | None, upcoming: Step) -> None:
        self._for_this_step.close()
        self._finished, self.upcoming = finished, upcoming
        with self.watch.hooks_suspended():
            if finished and finished.tape:
                finished.tape.close()
            self._tell_observers(finished)
            self.watch.epochs.step_begins(upcoming)
            if not upcoming.number:
                self._name_attached_arrays(upcoming)
            self._flush()
            if next(self._conversation, None) is None:
                os._exit(0)  # The match has hung up.
        self.same_draws.step_begins()
        if upcoming.tape:
            self._for_this_step.enter_context(operators.applying(upcoming.tape))
            self._for_this_step.enter_context(as_operators())
        if self.gradients.attached and not any(map(self.blocks.has_weights, self.blocks.called)):
            self._note_first_operand(upcoming)

    def _tell_observers(self, finished: Step | None) -> None:
        if finished:
            with self.watch.hooks_suspended():
                self.blocks.predictions.step_ends(finished)
                for observer in self.watch.observers:
                    observer.step_ends(finished)

    def _name_attached_arrays(self, first: Step) -> None:
        """They are taken for weights, unless they are the batch."""
        batch = set(map(id, arrays_in(first.batches, depth=5)))
        scopes = source.scopes() if self.gradients.attached else []
        for number, array in enumerate(array for array in self.gradients.attached if id(array) not in batch):
            names = (scope.name_of(array) for scope in reversed(scopes))
            self.watch.weights.add_array(next(filter(None, names), f"array{number}"), array)

    def _note_first_operand(self, step: Step) -> None:
        """For a network that is written with bare operators. The rule takes itself off again, to cost nothing more."""
        once = self._for_this_step.enter_context(ExitStack())

        def rule(call: Call, proceed: Proceed) -> list[Any]:
            if step.first_input is None and autograd.is_recording():
                step.first_input = next((x for x in call.inputs if not self.watch.weights.name_of(x)), None)
            outputs = proceed(call)
            if step.first_input is not None:
                once.close()
            return outputs

        once.enter_context(operators.applying(rule))

    @staticmethod
    def _flush() -> None:
        for stream in (sys.stdout, sys.stderr):
            with suppress(Exception):  # The script may have closed or replaced it.
                stream.flush()
