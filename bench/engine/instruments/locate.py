"""Finds the first operator at which two executions of one step part."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

import mxnet as mx
import numpy as np

from bench.engine import operators, rules
from bench.engine.instruments.probe import forward_and_backward
from bench.engine.instruments.recorder import Entry, Recorder
from bench.engine.instruments.referee import in_float64
from bench.engine.instruments.unrolled import Unrolled
from bench.engine.run import Run
from bench.protocol.evidence import Deviation
from bench.protocol.requests import Locate
from bench.protocol.spec import Array

_TOLERANCE = 2e-3


def locate(run: Run, request: Locate) -> Deviation | None:
    truth = _record(run, request, through_graph=True, exact=True)
    if request.tracing:
        return _leaves_python(truth, _record(run, request, through_graph=False, exact=True), request.phase)
    seen = _monitored(run, request) if run.spec.variant.traced else _own_values(run, request, truth)
    if request.phase != "backward":
        return next((_at(e) for e in truth.entries if _deviates(seen.get((_key(e), False)), _outputs(truth, e))), None)

    # A graph may add a gradient into a buffer that holds others, so only edges that are alone can be judged.
    uses = Counter(n for e in truth.entries for n, probe in zip(e.inputs, e.probes, strict=True) if probe is not None)
    for entry in reversed(truth.entries):
        gradients = zip(entry.inputs, entry.gradients(), strict=True)
        expected = [gradient for number, gradient in gradients if gradient is not None and uses[number] == 1]
        if _deviates(seen.get((_key(entry), True)), expected):
            return Deviation(entry.call.op, entry.site, summed=uses[entry.outputs[0]])
    for entry in reversed(truth.entries):
        if any(truth.parameters.get(number) in request.parameters for number in entry.inputs):
            return Deviation(entry.call.op, entry.site, observed=False)
    return None


def _record(run: Run, request: Locate, through_graph: bool, exact: bool) -> Recorder:
    batch = run.stage(run.batches[request.step])
    step = Unrolled(run, in_float64(batch) if exact else batch, through_graph)
    precision = operators.applying(rules.float64) if exact else nullcontext()
    with step.holding(request.weights, "float64" if exact else None) as arrays, precision:
        recorder = Recorder(arrays)
        with recorder.recording():
            result = step.predict() if request.phase == "predict" else step.loss(step.forward())
        if request.phase == "backward":
            result.backward()
    return recorder


def _at(entry: Entry) -> Deviation:
    return Deviation(entry.call.op, entry.site)


def _key(entry: Entry) -> Any:
    return entry.call.node or id(entry)


def _outputs(recorder: Recorder, entry: Entry) -> list[Array]:
    return [recorder.values[number] for number in entry.outputs]


def _close(a: Array, b: Array) -> bool:
    if a.size != b.size:
        return False
    a, b = a.ravel(), b.ravel()
    with np.errstate(invalid="ignore", over="ignore"):
        gap = np.linalg.norm(np.where(a == b, 0, a - b))
        return bool(gap <= _TOLERANCE * np.linalg.norm(b[np.isfinite(b)]) + 1e-6 * np.sqrt(b.size))


def _deviates(seen: Iterable[Array] | None, expected: Iterable[Array]) -> bool:
    """Whether some expected array has counterparts of its size among those seen, and matches none."""
    for array in expected:
        candidates = [candidate for candidate in seen or () if candidate.size == array.size]
        if candidates and not any(_close(candidate, array) for candidate in candidates):
            return True
    return False


def _monitored(run: Run, request: Locate) -> dict[tuple[Any, bool], list[Array]]:
    """What the real graph computes, by node name and direction. A monitor leaves its memory plan as it is."""
    names = {call.node or "" for trace in run.mode.traces.values() for call in trace.graph.calls()}
    seen: dict[tuple[Any, bool], list[Array]] = defaultdict(list)

    def note(name: str, array: Any) -> None:
        node, backward, _ = name.partition("_backward")
        while node and node not in names:
            node = node.rpartition("_")[0]
        if watching:
            seen[node, bool(backward)].append(array.asnumpy())

    watching = True
    batch = run.stage(run.batches[request.step])
    run.mode.monitor(note)
    if request.phase == "predict":
        run.mode.load(request.weights)
        run.mode.predictor(batch)(batch)
    else:
        forward_and_backward(run, request.step, request.weights, batch)
    mx.nd.waitall()
    watching = False
    return seen


def _own_values(run: Run, request: Locate, truth: Recorder) -> dict[tuple[Any, bool], list[Array]]:
    own = _record(run, request, through_graph=True, exact=False)
    seen = {}
    for theirs, entry in zip(truth.entries, own.entries, strict=False):
        seen[_key(theirs), False] = _outputs(own, entry)
        seen[_key(theirs), True] = [gradient for gradient in entry.gradients() if gradient is not None]
    return seen


def _leaves_python(graph: Recorder, python: Recorder, phase: str) -> Deviation | None:
    """The first operator of the graph to make a value, or pass back a gradient, that the Python never does."""
    backward = phase == "backward"

    def arrays(recorder: Recorder, entry: Entry) -> list[Array]:
        return [g for g in entry.gradients() if g is not None and g.any()] if backward else _outputs(recorder, entry)

    made = defaultdict(list)
    for entry in python.entries:
        for array in arrays(python, entry):
            made[array.size].append(array)
    for entry in reversed(graph.entries) if backward else graph.entries:
        if any(not any(_close(other, array) for other in made[array.size]) for array in arrays(graph, entry)):
            return _at(entry)
    return None
