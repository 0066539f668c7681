"""Loads a run's model, data and weights, ready for any of the modes."""

from __future__ import annotations

from typing import Any

import mxnet as mx

from bench.protocol.arrays import Arrays
from bench.protocol.node import NodePaths
from bench.protocol.spec import RunSpec
from bench.worker.batches.order import Batches
from bench.worker.mxnet import devices
from bench.worker.mxnet.graphs import sites
from bench.worker.mxnet.models import model, model_file, sources, sparse
from bench.worker.mxnet.seeding import seed_everything
from bench.worker.mxnet.training import distributed, precision


class LoadedModel:
    def __init__(self, spec: RunSpec, paths: NodePaths) -> None:
        self.spec = spec
        mx.Context._default_ctx.value = context = devices.context(spec.device)
        if spec.variant.workers > 1:
            distributed.join(spec)
        sites.remember_symbols()
        module = model_file.load(spec.workload, paths)
        dataset = sources.obtain(spec.workload, module, spec.seed, paths)
        self.batches = Batches(dataset, spec.workload, spec.seed, spec.batch_size, spec.model_info.data.image_size)
        seed_everything(spec.seed)
        with sites.noting_where_layers_are_made():
            self.parts = model.build(spec.workload, module, dataset, paths)
        if spec.variant.amp:
            precision.convert_built_graphs(spec, self.parts.net)
            precision.start_amp(spec)
        self.parameters = {name: p for name, p in self.parts.parameters().items() if name in spec.model_info.weights}
        self.before_cast: Arrays | None = None
        """If the weights were cast after they had been loaded: the values that were read back before that."""
        self._load(context)

    def _load(self, context: Any) -> None:
        info = self.spec.model_info
        for name, parameter in self.parameters.items():
            parameter._data, parameter._grad, parameter._var, parameter._deferred_init = None, None, None, ()
            parameter.shape = info.weights[name].shape
            if name in info.details["sparse_gradients"]:
                parameter._grad_stype = "row_sparse"
            parameter._load_init(devices.for_model(devices.to_device(info.weights[name], context)), context)
        if self.spec.variant.dtype != "float32" or self.spec.no_casts:
            self.before_cast = devices.to_host({name: parameter.data() for name, parameter in self.parameters.items()})
            self.parts.net.cast(self.spec.variant.dtype)
        for parameter in self.parameters.values():
            sparse.restore(parameter)
