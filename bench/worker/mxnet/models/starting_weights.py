"""The weights that a match starts from: the model's own, a .params file's, or drawn from the seed."""

from __future__ import annotations

import re
from typing import Any

import mxnet as mx
from mxnet.gluon.utils import shape_is_known

from bench.protocol.arrays import Arrays
from bench.protocol.node import NodePaths
from bench.protocol.workload import WorkloadSpec
from bench.worker.mxnet import devices
from bench.worker.mxnet.models import saved_weights
from bench.worker.mxnet.models.parts import Parts
from bench.worker.mxnet.seeding import seed_everything


class _Default(mx.init.Initializer):  # type: ignore[misc]
    """The workload's initializer, wherever it makes sense."""

    def __init__(self, initializer: Any) -> None:
        super().__init__()
        self._initializer = initializer

    def _init_weight(self, name: str, array: Any) -> None:
        # A SymbolBlock forgets how its statistics start. A drawn variance can be negative, and then predicts NaN.
        if statistic := re.search(r"(?:moving|running)_(mean|var)$", name):
            array[:] = float(statistic[1] == "var")
            return
        # Xavier and its kin refuse vectors. Those get what `initialize()` gives by default.
        refuses = array.ndim < 2 and isinstance(self._initializer, mx.init.Xavier)
        (mx.init.Uniform() if refuses else self._initializer)._init_weight(name, array)


class StartingWeights:
    """Made before the shapes are known, to let a forward pass run; `draw` is called once they are."""

    def __init__(self, parts: Parts, workload: WorkloadSpec, context: Any) -> None:
        self._parts, self._workload = parts, workload
        self._given: Arrays = {}
        self._initializers = {}
        self.not_loaded: list[str] = []
        self.drawn: list[str] = []
        """The weights that came neither from the model's code nor from a file."""
        default = _Default(mx.init.create(workload.initializer.name, **workload.initializer.options))
        for name, parameter in parts.parameters().items():
            if parameter._data is not None:
                self._given[name] = parameter._data[0].asnumpy()
                parameter.reset_ctx(context)
                continue
            # If model() called initialize() itself, its choice is waiting for the shape.
            own = parameter._deferred_init[0] if parameter._deferred_init else parameter.init
            self._initializers[name] = default if own is None else mx.init.create(own)
            parameter.initialize(self._initializers[name], context, force_reinit=True)

    def draw(self, seed: int, paths: NodePaths) -> tuple[Arrays, list[str]]:
        """In name order, so that the draws do not depend on how the shapes were learnt."""
        seed_everything(seed)
        weights = {}
        for name, parameter in self._parts.parameters().items():
            if name in self._given:
                weights[name] = self._given[name]
            elif shape_is_known(parameter.shape):
                array = devices.for_model(mx.nd.zeros(parameter.shape))
                initializer = self._initializers[name]
                initializer(mx.init.InitDesc(name, {"__init__": initializer}), array)  # As Gluon calls it.
                weights[name] = array.asnumpy().astype(parameter.dtype)
        self.drawn = [name for name in weights if name not in self._given]
        if not (file := self._workload.params):
            return weights, []
        note, self.not_loaded = saved_weights.load_into(weights, self._parts.net, file, paths)
        self.drawn = [name for name in self.drawn if name in self.not_loaded]
        return weights, [note]
