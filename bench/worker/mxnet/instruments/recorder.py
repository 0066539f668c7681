"""Records a step's operators, their values, and the gradient that each passes back.

MXNet keeps gradients only for leaves. So a zero leaf is added to every input that needs a gradient: it changes no
value, and ends up holding exactly what that one operator passed back along that one edge.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon

from bench.protocol.arrays import Array
from bench.protocol.operators import Trait, traits_that_hold
from bench.protocol.recorded_step import RecordedCall, RecordedStep, Value
from bench.worker.core.memory import LARGE_WEIGHT
from bench.worker.core.unrolled import CallAlone, Recorder
from bench.worker.mxnet import devices, reproducer
from bench.worker.mxnet.graphs import isolation, layer_kinds, operators, rules, sites, traits
from bench.worker.mxnet.graphs.operators import Call, Proceed
from bench.worker.mxnet.models.symbols.heads import TOTAL_LOSSES

_NO_GRADIENT = re.compile("BlockGrad|equal|greater|less|logical|^arg|^(zeros|ones)_like|one_hot|_array$|box_iou")
_SAYS_NOTHING = ("None", "False", "NCHW", "NCW")
_VIEWS = [
    *((mx.nd.NDArray, method, "slice") for method in ("_at", "_slice", "_get_nd_basic_indexing")),
    (mx.nd.NDArray, "reshape", "Reshape"),
    (mx.nd.NDArray, "detach", "BlockGrad"),
    (mx.np.ndarray, "detach", "BlockGrad"),
    (mx.nd.NDArray, "as_np_ndarray", "_copy"),
    (mx.np.ndarray, "_get_np_basic_indexing", "slice"),
    (mx.np.ndarray, "as_nd_ndarray", "_copy"),
]


@contextmanager
def as_operators() -> Iterator[None]:
    """Send what bypasses the operator interface (views, casts, custom functions) through it too."""

    def view(name: str, method: Callable[..., Any]) -> Callable[..., Any]:
        def call(array: Any, *args: Any, **kwargs: Any) -> Any:
            if not autograd.is_recording():
                return method(array, *args, **kwargs)
            return operators.execute(Call(name, [array], run=lambda x: [method(x[0], *args, **kwargs)]))[0]

        return call

    def astype(array: Any, dtype: Any, copy: bool = True) -> Any:
        if not copy and np.dtype(dtype) == array.dtype:
            return array
        return operators.execute(Call("Cast", [array], {"dtype": np.dtype(dtype).name}))[0]

    def function(self: Any, *inputs: Any) -> Any:
        def run(arrays: Any) -> list[Any]:
            self._used = False  # MXNet allows an instance one call, but a script's step may be taken again.
            return operators.as_list(apply_function(self, *arrays))

        outputs = operators.execute(Call(type(self).__name__, inputs, run=run))
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    array, apply_function = mx.nd.NDArray, autograd.Function.__call__
    with ExitStack() as stack:
        for kind, method, name in _VIEWS:
            stack.enter_context(patch.object(kind, method, view(name, getattr(kind, method))))
        stack.enter_context(patch.object(array, "astype", astype))
        stack.enter_context(patch.object(autograd.Function, "__call__", function))
        yield


class MXNetRecorder(Recorder):
    """It is a rule: see `operators`."""

    def __init__(self, weights: Mapping[str, Any], each_calls_gradients: bool) -> None:
        super().__init__(devices.TENSORS)
        numbers = {name: self.number(array) for name, array in weights.items()}
        self._differentiable = {numbers[n] for n in weights if each_calls_gradients and weights[n].grad is not None}
        self._large = {numbers[name]: name for name in weights if weights[name].size > LARGE_WEIGHT}
        """A probe costs five copies of its operand, so each use of these is given the weight's whole gradient."""
        self._probes: dict[RecordedCall, list[Any]] = {}
        self._parameters_used: dict[str, Any] = {}

    @contextmanager
    def listening(self) -> Iterator[None]:
        usual = gluon.Parameter.data

        def data(parameter: Any, *args: Any, **options: Any) -> Any:
            self._parameters_used[parameter.name] = parameter
            return usual(parameter, *args, **options)

        with operators.applying(self), as_operators(), patch.object(gluon.Parameter, "data", data):
            yield

    def __call__(self, call: Call, proceed: Proceed) -> list[Any]:
        recorded = _described(call, tuple(map(self.number, call.inputs)), self.phase)
        if _NO_GRADIENT.search(call.plain_op):
            # MXNet can crash on a backward pass that reaches the probes with nothing but zeros, so that path is cut.
            with autograd.pause(autograd.is_training()):
                outputs = proceed(call)
            recorded.outputs = tuple(self.number(output, is_result=True) for output in outputs)
        else:
            outputs = self._with_probes(call, proceed, recorded)
            recorded.outputs = tuple(self.number(output, is_result=True) for output in outputs)
            if autograd.is_recording() and self._differentiable.intersection(recorded.inputs):
                self._differentiable.update(recorded.outputs)
        if call.op == "Reshape" and call.run:
            recorded.settings = {"shape": str(outputs[0].shape)}
        self.calls.append(recorded)
        return outputs

    def _with_probes(self, call: Call, proceed: Proceed, recorded: RecordedCall) -> list[Any]:
        if self.phase not in self.gradients_in:
            return proceed(call)
        if call.flag("sparse_grad") and self._differentiable:
            call = call.setting(sparse_grad=False)  # A probe's gradient is dense.
        inputs, probes = list(call.inputs), self._probes.setdefault(recorded, [None] * len(call.inputs))
        for position, (x, number) in enumerate(zip(call.inputs, recorded.inputs)):
            wanted = autograd.is_recording() and number in self._differentiable and call.out is None
            if wanted and number not in self._large and x.stype == "default" and np.dtype(x.dtype).kind == "f":
                with autograd.pause():
                    probes[position] = mx.nd.zeros(x.shape, x.context, x.dtype)
                    probes[position].attach_grad()
                # The backward pass of broadcast_add crashes where no gradient arrives, as behind BlockGrad. That of
                # elemwise_add cannot be built where eight gradients or more meet.
                inputs[position] = proceed(Call("elemwise_sub", [x, probes[position]]))[0]
        return proceed(call.but(inputs=inputs))

    def complete(self, step: RecordedStep, went_backward: bool) -> None:
        if not went_backward:
            return
        while self._probes:
            call, probes = self._probes.popitem()
            call.gradients = [None if probe is None else Value(-probe.grad.asnumpy()) for probe in probes]
            for position, number in enumerate(call.inputs):
                if number in self._differentiable and self._large.get(number) in step.gradients:
                    call.gradients[position] = Value(step.gradients[self._large[number]])
        # A network that only the loss calls is left out. It is a fixed judge, as in a perceptual loss.
        layers = tuple({call.operator.site.layer or "\0" for call in step.calls if call.phase == "forward"})
        step.unregistered = tuple(
            name
            for name, parameter in self._parameters_used.items()
            if name not in step.parameters and parameter.grad_req != "null" and name.startswith(layers)
            if parameter.list_grad()[0].asnumpy().any()
        )


def _described(call: Call, inputs: tuple[int, ...], phase: str) -> RecordedCall:
    operator = traits.described(call.op, call.attrs, sites.operator_of(call).site)
    of_this_call: dict[Trait, object] = {
        "draws": rules.is_random(call),
        "ignores_gradient": call.op in TOTAL_LOSSES,
        "users_own": call.op == "Custom" or (call.run and not operator.has("rearranges")),
        "in_graph": call.node,
        "isolable": isolation.can_isolate(call),
        "paused": not autograd.is_recording(),
    }
    recorded = RecordedCall(
        operator.but(traits=operator.traits | traits_that_hold(of_this_call)),
        inputs,
        phase=phase,
        settings={key: value for key, value in call.attrs.items() if key != "ctx" and value != "None"},
        shown_settings=", ".join(f"{key}={value}" for key, value in call.attrs.items() if value not in _SAYS_NOTHING),
        scalar=call.attrs.get("scalar"),
        function=call.attrs.get("op_type") or traits.function_of(call.op, call.attrs),
        kind=layer_kinds.of(call),
        made_at=sites.made_at.get(operator.site.layer),
        is_reproducible=reproducer.can_write(call),
        template=reproducer.template_for(call),
        alone=_MXNetCallAlone(call) if call.inputs and all(x.stype == "default" for x in call.inputs) else None,
    )
    if rules.moves_statistics(call):
        recorded.statistics, recorded.channel_axis = (inputs[3], inputs[4]), int(call.attrs.get("axis", 1))
    return recorded


class _MXNetCallAlone(CallAlone):
    errors = (mx.MXNetError,)

    def __init__(self, call: Call) -> None:
        self._call, self._context = call.but(inputs=[], out=None), call.inputs[0].context
        self.kind = call.op, call.attrs.get("act_type")

    def _on_device(self, arrays: Sequence[Array]) -> list[Any]:
        return list(devices.for_model([devices.to_device(array, self._context) for array in arrays]))

    def results(self, operands: Sequence[Array]) -> list[Array]:
        call = self._call.but(inputs=self._on_device(operands))
        with autograd.pause(train_mode=True):
            return [output.asnumpy() for output in operators.in_float64(call, operators.invoke)]

    def gradients(self, operands: Sequence[Array], wanted: Sequence[int], handed: Sequence[Array]) -> list[Array]:
        inputs = self._on_device(operands)
        for place in wanted:
            inputs[place].attach_grad()
        with autograd.record():
            outputs = operators.invoke(self._call.but(inputs=inputs))
        autograd.backward(outputs, self._on_device([g.astype(y.dtype) for g, y in zip(handed, outputs)]))
        return [inputs[place].grad.asnumpy() for place in wanted]
