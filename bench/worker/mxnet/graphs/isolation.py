"""Takes chosen operators out of MXNet's hands, to see whether a fault goes with them.

An isolated operator computes the same function, but alone and in float64, on arrays of its own. So it shares no
buffer, fusion or float32 kernel with the rest of the graph. A shielded one is left as it is, with a copy made of all
that goes in and comes out.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import mxnet as mx
import numpy as np
from mxnet import autograd

from bench.protocol.operators import Operator
from bench.worker.mxnet.graphs import operators, sites
from bench.worker.mxnet.graphs.operators import Call, Proceed, Rule, cast

_ISOLATED = "matchbench_isolated"


def can_isolate(call: Call) -> bool:
    """Constants pass no gradient on, and the rest hold a graph or Python of their own."""
    return bool(call.inputs) and not call.run and call.out is None and call.op != "Custom"


def isolating(chosen: frozenset[Operator]) -> Rule:
    def rule(call: Call, proceed: Proceed) -> list[Any]:
        if not can_isolate(call) or sites.operator_of(call) not in chosen:
            return proceed(call)
        if not isinstance(call.inputs[0], mx.sym.Symbol):
            return [_like(output, call.inputs[0], proceed) for output in operators.in_float64(call, proceed)]
        # MXNet drops some quotes from a custom operator's arguments, so the description goes as hexadecimal.
        described = json.dumps([call.op, call.attrs, len(call.inputs), len(operators.compose(call))]).encode().hex()
        inputs = [_in_plain_layout(x, proceed) for x in call.inputs]
        outputs = proceed(Call("Custom", inputs, {"op_type": _ISOLATED, "described": described}, node=call.node))
        return [_in_plain_layout(output, proceed) for output in outputs]

    return rule


def _in_plain_layout(value: Any, proceed: Proceed) -> Any:
    """A copy that is not in one of MKL-DNN's layouts, and nor is its gradient.

    A custom operator reads garbage, now and then, from an input or a gradient in such a layout. The sound operator that
    made it would get the blame. `tile` copies any type, and is never run in place, which would keep the layout.
    """
    return proceed(Call("tile", [value], {"reps": "(1,)"}))[0]


def shielding(chosen: frozenset[Operator]) -> Rule:
    def rule(call: Call, proceed: Proceed) -> list[Any]:
        if not can_isolate(call) or sites.operator_of(call) not in chosen:
            return proceed(call)

        def copy(value: Any) -> Any:
            # MXNet would run a plain copy in place.
            return cast(cast(value, "float64", proceed), "float32", proceed)

        return [copy(output) for output in proceed(call.but(inputs=[copy(x) for x in call.inputs]))]

    return rule


def _like(output: Any, first_input: Any, proceed: Proceed) -> Any:
    narrowed = output.dtype == np.float64 and first_input.dtype != np.float64
    return cast(output, "float32", proceed) if narrowed else output


class _Isolated(mx.operator.CustomOp):  # type: ignore[misc]
    def __init__(self, call: Call, with_gradient: list[int]) -> None:
        super().__init__()
        self._call, self._with_gradient = call, with_gradient

    def _compute(self, inputs: Sequence[Any]) -> list[Any]:
        return operators.in_float64(self._call.but(inputs=inputs), operators.invoke)

    def forward(self, is_train: bool, req: Any, in_data: Any, out_data: Any, aux: Any) -> None:
        with autograd.pause(train_mode=is_train):
            for target, request, output in zip(out_data, req, self._compute(in_data)):
                self.assign(target, request, output.astype(target.dtype))

    def backward(self, req: Any, out_grad: Any, in_data: Any, out_data: Any, in_grad: Any, aux: Any) -> None:
        inputs = [x.copy() for x in in_data]
        # An operator that has no gradient is still handed zeros, from whatever stops the gradient after it.
        if any(gradient.asnumpy().any() for gradient in out_grad):
            for position in self._with_gradient:
                inputs[position].attach_grad()
            with autograd.record():
                outputs = self._compute(inputs)
            autograd.backward(outputs, [g.astype(output.dtype) for g, output in zip(out_grad, outputs)])
        for target, request, x in zip(in_grad, req, inputs):
            self.assign(target, request, 0 if x.grad is None else x.grad)


class _IsolatedProperties(mx.operator.CustomOpProp):  # type: ignore[misc]
    def __init__(self, described: str) -> None:
        super().__init__(need_top_grad=True)
        operator, attrs, self._inputs, self._outputs = json.loads(bytes.fromhex(described))
        self._call = Call(operator, [], attrs)

    def list_arguments(self) -> list[str]:
        return [f"input{number}" for number in range(self._inputs)]

    def list_outputs(self) -> list[str]:
        return [f"output{number}" for number in range(self._outputs)]

    def _symbol(self, key: str, values: Sequence[Any]) -> Any:
        variables = [mx.sym.var(name, **{key: value}) for name, value in zip(self.list_arguments(), values)]
        return mx.sym.Group(operators.compose(self._call.but(inputs=variables, node="isolated")))

    def infer_shape(self, shapes: Any) -> Any:
        return shapes, self._symbol("shape", [tuple(shape) for shape in shapes]).infer_shape_partial()[1], []

    def infer_type(self, dtypes: Any) -> Any:
        dtypes = [dtype or np.float32 for dtype in dtypes]
        return dtypes, self._symbol("dtype", dtypes).infer_type()[1], []

    def create_operator(self, context: Any, shapes: Any, dtypes: Any) -> Any:
        statistics = self._symbol("shape", [tuple(shape) for shape in shapes]).list_auxiliary_states()
        return _Isolated(self._call, [i for i, name in enumerate(self.list_arguments()) if name not in statistics])


mx.operator.register(_ISOLATED)(_IsolatedProperties)
