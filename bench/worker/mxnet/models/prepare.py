"""Prepares a match: learns the model's shapes and operators, and draws the weights that every run starts from."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import mxnet as mx
from mxnet import autograd, gluon
from mxnet.gluon.parameter import DeferredInitializationError

from bench.errors import UserError
from bench.protocol.arrays import told_apart
from bench.protocol.model_info import ModelInfo, ModelTrait, VariantInfo, model_traits
from bench.protocol.node import NodePaths
from bench.protocol.requests import FirstCall, Prepare
from bench.protocol.spec import Device
from bench.protocol.workload import VariantSpec, WorkloadSpec
from bench.text import listing
from bench.worker.batches import shapes, summary
from bench.worker.batches.order import Batches
from bench.worker.core.variants import first_that_applies, graphs_in_words
from bench.worker.mxnet import devices, error_texts
from bench.worker.mxnet.devices import flatten
from bench.worker.mxnet.graphs import operators, rules
from bench.worker.mxnet.graphs.operators import Call, Proceed
from bench.worker.mxnet.graphs.tracing import TracedGraph, TracingFailed, in_place_of_graphs, is_one_graph
from bench.worker.mxnet.models import fitting, model, model_file, saved_weights, sources, sparse, starting_weights
from bench.worker.mxnet.models.parts import Parts, required_arguments
from bench.worker.mxnet.models.symbols import block
from bench.worker.mxnet.models.symbols.heads import HeadsLoss
from bench.worker.mxnet.modes.base import why_each_step_is_checked
from bench.worker.mxnet.seeding import seed_everything
from bench.worker.mxnet.training import optimizers, precision

_NO_HYBRID_BLOCK = "the model is a plain Block and calls no HybridBlock, so no part of it becomes a graph"
_NOT_ONE_GRAPH = "{} needs the whole model as one graph, and a plain Block or a forward() of its own has none"
_CONTROL_FLOW = "the Symbol has control flow, which only a graph can run"
_NO_AMP_IN_NUMPY_MODE = "AMP changes no operator in NumPy mode, and its loss scaler refuses mx.np arrays"
_RESHAPES = {"Reshape", "Cast", "Flatten", "squeeze", "expand_dims", "reshape"}


@dataclass
class _FirstBatch:
    """A model that has just been built, and the first batch for it."""

    parts: Parts
    batches: Batches
    inputs: list[Any]
    labels: list[Any]
    notes: list[str]


@dataclass
class _FirstPass:
    """What a forward pass showed."""

    calls: list[Call]
    """Their inputs are the names of parameters, or None."""
    outputs: int
    """How many things the network returned."""
    first_output: Sequence[int]
    """The shape of the first of those."""
    graphs: list[str]
    """The blocks of the network that become graphs when it is hybridized."""


def prepare(request: Prepare, paths: NodePaths) -> ModelInfo:
    workload, context = request.workload, devices.context(request.device)
    first = _build(request, paths)
    parts, batches, notes, data = first.parts, first.batches, first.notes, summary.describe(first.batches)
    if not workload.predict and (reason := why_each_step_is_checked(parts, workload)):
        notes.append(f"Because of {reason}, every variant waits for the engine twice a step, which lowers throughput.")
    block.refuse_unfed_inputs(parts.net, first.inputs, Path(workload.model.name).name)
    start = starting_weights.StartingWeights(parts, workload, context)
    deferred = any(parameter._deferred_init for parameter in parts.parameters().values())
    if isinstance(parts.net, block.GraphBlock):
        _refuse_data_that_does_not_fit(workload, first, data, paths)
    with context:
        layout = parts.task.layout(first.inputs[0]) if parts.task else {}
        inputs, labels = parts.encode(first.inputs, first.labels, layout)
    with context, autograd.predict_mode() if workload.predict else autograd.record():
        seen = (_from_graph if request.second_try else _from_forward_pass)(parts, inputs, labels)
    weights, loading = start.draw(_seed_of_the_weights(request), paths)
    if not workload.predict and not any(parameter.grad_req != "null" for parameter in parts.parameters().values()):
        raise UserError(workload.name, "the model has no parameter to train")
    axis, output, calls = _class_axis(parts, len(labels)), seen.first_output, seen.calls
    classes = output[axis] if axis is not None and len(output) > 1 else None
    notes += [*loading, *_notes_on_what_is_left_out(first, seen, classes)]
    is_symbol, names = isinstance(parts.net, block.GraphBlock), {call.op for call in calls}
    sparse_gradients = sparse.inferred_sparse_gradients(parts.net, inputs) if is_symbol else []
    normalized = isinstance(parts.loss, HeadsLoss) and any(head.normalization != "null" for head in parts.loss.heads)
    looks_up = bool(names & rules.LOOKUPS)
    has_quantities = isinstance(parts.loss, (gluon.loss.L1Loss, gluon.loss.L2Loss, gluon.loss.HuberLoss))
    data_info = summary.data_info(batches, classes, -1 if axis is None else axis, looks_up, has_quantities)
    traits: dict[ModelTrait, object] = {
        "draws": any(map(rules.is_random, calls)),
        "deferred": deferred and not is_symbol,
        "edits_weights": parts.after_step,
        "gamma_per_group": "GroupNorm" in names and mx.__version__.startswith("1."),
        "loss_depends_on_split": normalized or workload.model.task in ("ssd", "segmentation"),
        "may_warm_up": parts.after_step or workload.warms_up,
        "returns_a_variable": workload.model.is_python and not workload.predict and _returns_a_variable(parts, inputs),
        "traceable": workload.model.is_python and seen.graphs,
        "untrained": workload.predict and start.drawn,
    }
    statistics = (name for call in calls if rules.moves_statistics(call) for name in call.inputs[3:5])
    one_worker = _why_one_worker(parts, sparse_gradients, data_info.shapes_vary)
    no_export = _why_no_export(first, request.device)
    if traits["untrained"]:
        # A bias of 0 or a scale of 1 would hide an export that drops it.
        weights.update(told_apart({name: weights[name] for name in start.drawn}))
    return ModelInfo(
        weights,
        batches.planned_steps(),
        batches.size,
        {
            name: _variant_info(variant, parts, seen, one_worker, no_export)
            for name, variant in request.variants.items()
        },
        data_info,
        model_traits(traits),
        learning_rate=optimizers.learning_rate(workload.optimizer),
        statistics=tuple(name for name in dict.fromkeys(statistics) if name in weights),
        not_loaded=tuple(start.not_loaded),
        notes=tuple(notes),
        details={"layout": layout, "looks_up": looks_up, "sparse_gradients": sparse_gradients},
    )


def _seed_of_the_weights(request: Prepare | FirstCall) -> int:
    """Every seed predicts with the same model, so that one export serves them all."""
    return 0 if request.workload.predict else request.seed


def _why_no_export(first: _FirstBatch, device: Device) -> str | None:
    limits = [
        (device.kind == "gpu", 'int8 and ONNX Runtime run on a CPU here; set device = "cpu" for them'),
        (not is_one_graph(first.parts.net), _NOT_ONE_GRAPH.format("an export")),
        (any(array.stype != "default" for array in first.inputs), "an export cannot take sparse rows"),
    ]
    return first_that_applies(limits)


def _variant_info(
    variant: VariantSpec, parts: Parts, seen: _FirstPass, why_one_worker: str | None, why_no_export: str | None
) -> VariantInfo:
    one_graph, names = is_one_graph(parts.net), {call.op for call in seen.calls}
    has_control_flow = isinstance(parts.net, block.GraphBlock) and parts.net.graph.has_control_flow
    limits = [
        (variant.is_exported, why_no_export),
        (variant.traced and not seen.graphs, _NO_HYBRID_BLOCK),
        (variant.mode == "symbolic" and not one_graph, _NOT_ONE_GRAPH.format("Module")),
        (not variant.traced and has_control_flow, _CONTROL_FLOW),
        (variant.amp and mx.is_np_array(), _NO_AMP_IN_NUMPY_MODE),
        (variant.dtype == "float16" and not variant.amp, _why_no_float16(seen.calls)),
        (variant.workers > 1, why_one_worker),
    ]
    remarks = []
    if variant.traced and not (one_graph or variant.code or variant.is_exported):
        remarks.append(f"the model is hybridized part by part, into {graphs_in_words(seen.graphs)}")
    if variant.amp and not precision.changes_any(names, variant.amp_dtype or "float16"):
        remarks.append("AMP changes no operator of this model, so all of it is computed as without AMP.")
    return VariantInfo(variant.mode, first_that_applies(limits), remarks=tuple(remarks))


def first_call(request: FirstCall, paths: NodePaths) -> None:
    """The runs are given every shape, so they never show that MXNet cannot infer one through the graph."""
    first, context = _build(request, paths), devices.context(request.device)
    parts = first.parts
    starting_weights.StartingWeights(parts, request.workload, context)
    for hybridized in (False, True) if request.called_before else (True,):
        for root in parts.blocks:
            root.hybridize(hybridized)
        with context, autograd.record():
            parts.loss(*parts.loss_arguments(parts.net(*parts.net_arguments(first.inputs)), first.labels))
    mx.nd.waitall()


def _build(request: Prepare | FirstCall, paths: NodePaths) -> _FirstBatch:
    workload, context = request.workload, devices.context(request.device)
    # The model's code has the default context that it has in its runs. Data is loaded on the CPU, as in any script.
    with context:
        module = model_file.load(workload, paths)
    dataset = sources.obtain(workload, module, request.seed, paths)
    seed_everything(_seed_of_the_weights(request))
    with context:
        parts = model.build(workload, module, dataset, paths)
    batch_size, image_size = shapes.batch_size(workload, dataset), shapes.image_size(workload, dataset)
    notes = [*dataset.facts.notes, *parts.notes]
    if workload.model.in_zoo and workload.model.task == "classification" and not image_size:
        shape = Batches(dataset, workload, request.seed, batch_size)[0].inputs[0].shape
        if image_size := fitting.image_size(parts.net, workload.model.name, shape):
            size = f"{image_size[0]}x{image_size[1]}"
            notes.append(f"Images were resized to {size}, as the model cannot take their size.")
    if request.device.kind == "cpu":
        operators.install(rules.half_kernels)
    batches = Batches(dataset, workload, request.seed, batch_size, image_size)
    return _FirstBatch(parts, batches, *parts.on_device(batches[0], context), notes)


def _refuse_data_that_does_not_fit(workload: WorkloadSpec, first: _FirstBatch, data: str, paths: NodePaths) -> None:
    try:
        first.parts.net.infer_shape(*first.inputs)
    except (mx.MXNetError, ValueError) as error:
        cause = f"it cannot take the data ({data}): {error_texts.without_native_stack(str(error)).rstrip('.')}"
        raise UserError(Path(workload.model.name).name, cause, saved_weights.GIVE_THE_DATA) from None
    if workload.model.kind == "exported":
        inferred = {name: parameter.shape for name, parameter in first.parts.parameters().items()}
        saved_weights.refuse_data_of_another_shape(workload, inferred, data, paths)


def _notes_on_what_is_left_out(first: _FirstBatch, seen: _FirstPass, classes: int | None) -> Iterator[str]:
    parts, batches, outputs = first.parts, first.batches, seen.outputs
    labels, outputs = len(first.labels), 1 if parts.loss is None else outputs
    if outputs > 1 and parts.loss_takes_first_output(labels) and required_arguments(parts.loss) != outputs + labels:
        yield f"The loss takes one output, so it is given the first of the network's {outputs}."
    yield from summary.notes(batches, classes)


def _why_one_worker(parts: Parts, sparse_gradients: list[str], shapes_vary: bool) -> str | None:
    if sparse_gradients or any(parameter._grad_stype != "default" for parameter in parts.parameters().values()):
        return "Horovod cannot sum sparse gradients"
    return "the loader's batches differ in shape, so they cannot be shared among workers" if shapes_vary else None


def _why_no_float16(calls: Sequence[Call]) -> str | None:
    if names := sorted({call.op for call in calls} & rules.NO_HALF_KERNEL_ON_A_GPU):
        return f"MXNet has no float16 kernel for {listing(names)}, even on a GPU; AMP gets round that"
    return None


def _returns_a_variable(parts: Parts, inputs: list[Any]) -> bool:
    try:
        with autograd.record():
            hybrid = is_one_graph(parts.net)
            return hybrid and TracedGraph.of(parts.net, parts.net_arguments(inputs)).graph.returns_a_variable
    except TracingFailed:
        return False


def _from_forward_pass(parts: Parts, inputs: list[Any], labels: list[Any]) -> _FirstPass:
    seen: list[Call] = []
    graphs: dict[Any, None] = {}

    def note_graph(block: Any, arguments: Sequence[Any], run_its_python: Callable[[], Any]) -> Any:
        graphs[block] = None
        return run_its_python()

    def collect(call: Call, proceed: Proceed) -> list[Any]:
        seen.append(call.but(inputs=[id(x) for x in call.inputs]))
        return proceed(call)

    def forward() -> tuple[Any, Any]:
        outputs = parts.net(*parts.net_arguments(inputs))
        return outputs, None if parts.loss is None else parts.loss(*parts.loss_arguments(outputs, labels))

    parts.net.hybridize(False)
    if any(parameter._deferred_init for parameter in parts.parameters().values()):
        forward()  # The first pass initializes them, and those draws are not the model's.
    with operators.applying(collect), in_place_of_graphs([parts.net], note_graph):
        outputs, loss = forward()
    mx.nd.waitall()
    if parts.loss is not None:
        _check_loss(loss, inputs[0].shape[0])
    names = {id(p._data[0]): name for name, p in parts.parameters().items() if p._data is not None}
    calls = [call.but(inputs=[names.get(x) for x in call.inputs]) for call in seen]
    return _FirstPass(
        calls, len(operators.as_list(outputs)), flatten(outputs)[0].shape, [graph.name for graph in graphs]
    )


def _from_graph(parts: Parts, inputs: list[Any], labels: list[Any]) -> _FirstPass:
    arguments = parts.net_arguments(inputs)
    try:
        for parameter in parts.net.collect_params().values():
            parameter.data()
    except DeferredInitializationError:
        parts.net.infer_shape(*arguments)
    trace = TracedGraph.of(parts.net, arguments)
    known = {name: x.shape for name, x in trace.feed(arguments).items() if name in trace.symbol.list_arguments()}
    output_shapes = trace.symbol.infer_shape_partial(**known)[1]
    return _FirstPass(list(trace.graph.calls()), len(output_shapes), output_shapes[0], [parts.net.name])


def _check_loss(loss: Any, rows: int) -> None:
    if not isinstance(loss, mx.nd.NDArray):
        raise UserError("loss()", f"the loss gave {type(loss).__name__}", "Return one array, with a value per sample.")
    if loss.shape[:1] != (rows,):
        fix = "Return one value per sample; matchbench takes the mean."
        raise UserError("loss()", f"the loss has shape {loss.shape} for a batch of {rows}", fix)


def _class_axis(parts: Parts, labels: int) -> int | None:
    """The axis of the output that the label picks from, if that is all the loss does with it."""
    if isinstance(parts.loss, HeadsLoss):
        return parts.loss.class_axis
    if not is_one_graph(parts.loss) or labels != 1 or not parts.has_labels:
        return None
    try:
        calls = list(TracedGraph.of(parts.loss, [mx.sym.var("output"), mx.sym.var("label")]).graph.calls())
    except TracingFailed:
        return None
    label = "data1"
    while len(users := [call for call in calls if label in call.inputs]) == 1:
        if users[0].op == "pick" and users[0].inputs[1] == label:
            axis = users[0].attrs.get("axis", "-1")
            return int(axis) if axis != "None" else None
        if users[0].plain_op not in _RESHAPES:
            break
        label = users[0].node or ""
    return None
