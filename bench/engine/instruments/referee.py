"""A step in float64, which says who is right when variants disagree."""

import numpy as np

from bench.engine import devices, operators, rules
from bench.engine.instruments.probe import numbered
from bench.engine.instruments.recorder import as_operators
from bench.engine.instruments.unrolled import Unrolled
from bench.engine.modes.base import Staged
from bench.engine.run import Run
from bench.engine.tracing import flatten
from bench.protocol.evidence import Tensors
from bench.protocol.requests import Evaluate


def in_float64(batch: Staged) -> Staged:
    inputs, labels = (
        [x.astype("float64") if np.dtype(x.dtype).kind == "f" else x for x in side]
        for side in (batch.inputs, batch.labels)
    )
    return Staged(inputs, labels, batch.rows)


def evaluate(run: Run, request: Evaluate) -> Tensors:
    step = Unrolled(run, in_float64(run.stage(run.batches[request.step], shard=False)), request.route == "graph")
    with step.holding(request.weights, "float64") as arrays, operators.applying(rules.float64), as_operators():
        if request.predict:
            return Tensors(prediction=numbered("prediction", flatten(step.predict())))
        outputs = step.forward()
        loss = step.loss(outputs)
        tensors = Tensors(numbered("output", flatten(outputs)), numbered("loss", [loss]))
        if request.backward:
            loss.backward()
            tensors.gradients = devices.to_host({n: a.grad for n, a in arrays.items() if a.grad is not None})
            tensors.statistics = devices.to_host({n: a for n, a in arrays.items() if a.grad is None})
        return tensors
