"""Records the functions that a step calls, their values, and the gradient that each passes back.

PyTorch reports a gradient for a tensor, and not for each use of it. So a function is given an alias of each operand,
and a hook on the alias sees what that one call passed back.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import nn
from torch.autograd.function import _SingleLevelFunction
from torch.overrides import TorchFunctionMode

from bench.protocol.arrays import Array
from bench.protocol.operators import Operator, Site, Trait, traits_that_hold
from bench.protocol.recorded_step import RecordedCall, RecordedStep, Value
from bench.worker.core.unrolled import CallAlone, Recorder, TensorTools
from bench.worker.torch import layer_kinds, traits, traps
from bench.worker.torch.model import Model
from bench.worker.torch.sites import Sites, made_at
from bench.worker.torch.tensors import HALF, TENSORS, map_tensors, tensors_in

# These compute nothing, or must be given the very tensor and no alias of it.
_NOT_OPERATORS = {
    *("__set__", "__len__", "__bool__", "size", "shape", "dim", "ndim", "numel", "dtype", "device", "is_leaf"),
    *("requires_grad", "requires_grad_", "grad", "grad_fn", "backward", "register_hook", "retain_grad", "_base"),
}


class TorchRecorder(Recorder):
    def __init__(self, model: Model, each_calls_gradients: bool, tensors: TensorTools = TENSORS) -> None:
        super().__init__(tensors)
        self._sites, self._wants_gradients, device = Sites(model.modules), each_calls_gradients, model.device
        self._registered = set(model.parameters().values())
        self._random_state = partial(torch.cuda.get_rng_state, device) if device.type == "cuda" else torch.get_rng_state
        self._is_busy = False
        self._last_writes: dict[int, int] = {}
        """For each storage that a call has overwritten: the value that it left there."""
        self._parameters_used: dict[Any, Site] = {}
        self._order: dict[RecordedCall, list[int]] = {}
        """For each call whose operands are to be listed in another order than it takes them: that order."""
        self.port_advice: dict[str, str] = {}
        self.further_roots: list[Any] = []
        """The backward pass must start from these too, with a gradient of 0."""

    @contextmanager
    def listening(self) -> Iterator[None]:
        recorder = self

        class Listener(TorchFunctionMode):  # type: ignore[misc]
            def __torch_function__(self, function: Any, types: Any, args: Any = (), options: Any = None) -> Any:
                return recorder._hear(function, traits.spelling(function), args, options or {})

        def apply(kind: Any, *args: Any, **options: Any) -> Any:
            """A custom function is no operator to PyTorch, but its backward pass makes it one here."""
            usual = super(_SingleLevelFunction, kind).apply  # type: ignore[misc]
            is_the_users = not kind.__module__.startswith("torch.")
            return self._hear(usual, kind.__name__, args, options, is_the_users)

        with Listener(), patch.object(_SingleLevelFunction, "apply", classmethod(apply), create=True):
            yield

    def _hear(self, function: Any, spelt: str, args: Any, options: Any, is_the_users: bool = False) -> Any:
        if self._is_busy or spelt in _NOT_OPERATORS:
            return function(*args, **options)
        self._is_busy = True
        try:
            return self._record(function, spelt, args, options, is_the_users)
        finally:
            self._is_busy = False

    def _record(self, function: Any, spelt: str, args: Any, options: Any, is_the_users: bool) -> Any:
        operands: list[Any] = []
        map_tensors(operands.append, (args, options))
        numbers = [each for each in (*args, *options.values()) if type(each) in (int, float)]
        site, layer = self._sites.here()
        operator = Operator(spelt, site) if is_the_users else traits.described(spelt, site, len(operands), numbers)
        call = RecordedCall(operator, tuple(map(self._present_value, operands)), phase=self.phase)
        call.gradients = [None] * len(operands)
        in_place = bool(operands) and (traits.writes_in_place(spelt) or options.get("inplace") is True)
        random_state = self._random_state()
        result = self._call(function, args, options, call, in_place)
        if not (outputs := operands[:1] if in_place else tensors_in(result)):
            return result

        call.outputs = tuple(self.number(output, is_result=True) for output in outputs)
        if self._wants_gradients and any(output.requires_grad for output in outputs):
            # A backward pass that is cut further on never gets here. None is kept for the call that cuts it.
            call.gradients = [_no_gradient(each) if each.requires_grad else None for each in operands]
        if in_place and (storage := _storage_of(operands[0])):
            self._last_writes[storage] = call.outputs[0]
        of_this_call: dict[Trait, object] = {
            "draws": not torch.equal(random_state, self._random_state()),
            "in_16_bits": any(output.dtype in HALF for output in outputs),
            "paused": not torch.is_grad_enabled(),
            "users_own": is_the_users,
            "may_ignore_gradient": is_the_users,
        }
        call.operator = operator.but(traits=operator.traits | traits_that_hold(of_this_call))
        call.shown_settings = layer.extra_repr() if layer is not None else ""
        call.scalar = str(numbers[0]) if numbers and call.has("broadcasts") else None
        call.port_advice = traps.at_operator(operator.name) if self.port_advice else None
        # PyTorch's own backward passes are tested by its makers, and some are meant not to be the true slope.
        call.alone = _FunctionAlone(function, args, options, operands[0].device) if is_the_users and operands else None
        if operator.name in ("cross_entropy", "nll_loss"):
            call.settings = {"ignore_index": str(options.get("ignore_index", -100))}
        if operator.name == "batch_norm":
            self._describe_batch_norm(call, args, options)
        if self.phase == "forward":
            self._parameters_used.update({each: site for each in operands if isinstance(each, nn.Parameter)})
        call.kind = layer_kinds.of(operator.name, args, options)
        call.made_at = made_at(layer)
        self.calls.append(call)
        if self.listener:
            self.listener.heard(call, partial(self._again, function, args, options))
        return result

    def _again(self, function: Any, args: Any, options: Any) -> list[Array]:
        with torch.no_grad():
            return [*map(self._tensors.to_numpy, tensors_in(function(*args, **options)))]

    @contextmanager
    def _not_listening(self) -> Iterator[None]:
        with patch.object(self, "_is_busy", True), torch._C.DisableTorchFunction():
            yield

    def overwrite(self, number: int, values: Array) -> None:
        with self._not_listening():
            target, given = self._kept[number].data, torch.tensor(values)
            # An expanded tensor holds each value only once.
            once = tuple(slice(None if stride else 1) for stride in target.stride())
            target[once].copy_(given.reshape(target.shape)[once])
            self.values[number].array = self._tensors.peek(target)

    def replace_gradient(self, number: int, change: Callable[[Array], Array | None]) -> None:
        def hook(gradient: Any) -> Any:
            given = change(self._tensors.peek(gradient))
            return None if given is None else gradient.new_tensor(given).reshape(gradient.shape)

        with self._not_listening():
            if (tensor := self._kept[number]).requires_grad and torch.is_grad_enabled():
                tensor.register_hook(hook)
                self.further_roots.append(tensor.sum())

    def _call(self, function: Any, args: Any, options: Any, call: RecordedCall, in_place: bool) -> Any:
        if not (self._wants_gradients and torch.is_grad_enabled()) or call.has("stops_gradient") or "out" in options:
            return function(*args, **options)
        positions = iter(range(len(call.inputs)))

        def watched(tensor: Any) -> Any:
            position = next(positions)
            if not tensor.requires_grad or tensor.layout != torch.strided or options.get("sparse"):
                return tensor
            alias = tensor.view_as(tensor)
            alias.register_hook(partial(self._note_gradient, call, position))
            return alias

        (first, *rest), aliased_options = map_tensors(watched, (args or [None], options))
        if not (in_place and isinstance(first, torch.Tensor)):
            return function(*[first, *rest][: len(args)], **aliased_options)
        # Overwriting an alias would drop its hook. So a copy is overwritten, and then copied back.
        function(copy := first.clone(), *rest, **aliased_options)
        return args[0].copy_(copy)

    def _note_gradient(self, call: RecordedCall, position: int, gradient: Any) -> None:
        if gradient is not None:
            call.gradients[position] = Value(self._tensors.to_numpy(gradient))

    def _present_value(self, tensor: Any) -> int:
        """If it has been overwritten through another view since it got its number, it is a new value now."""
        number = self.number(tensor)
        if (written := self._last_writes.get(_storage_of(tensor), -1)) <= number:
            return number
        alias = Operator("alias", Site(), frozenset({"rearranges", "view"}))
        self.calls.append(RecordedCall(alias, (written, number), (self.number(tensor, is_result=True),), self.phase))
        return self.calls[-1].outputs[0]

    def _describe_batch_norm(self, call: RecordedCall, args: Any, options: Any) -> None:
        """It is called with its statistics before its weights. A layer's first weight must be one that is trained."""
        if len(args) == 3 and args[1] is not None and args[2] is not None:
            if options.get("training") and options.get("momentum"):
                call.statistics = call.inputs[1], call.inputs[2]
            self._order[call] = [0, *range(3, len(call.inputs)), 1, 2]

    def complete(self, step: RecordedStep, went_backward: bool) -> None:
        for call, order in self._order.items():
            call.inputs, call.gradients = tuple(call.inputs[n] for n in order), [call.gradients[n] for n in order]
        step.port_advice = self.port_advice
        names = {
            p: f"{path}.{name}" for each, path in self._sites.paths.items() for name, p in each._parameters.items()
        }
        step.unregistered = tuple(
            names.get(parameter) or f"a parameter that is used at {site.source}"
            for parameter, site in self._parameters_used.items()
            if went_backward and parameter not in self._registered
            if parameter.grad is not None and parameter.grad.to_dense().any()
        )


def _no_gradient(tensor: Any) -> Value:
    return Value(np.broadcast_to(np.float32(0), tuple(tensor.shape)))


def _storage_of(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr()) if tensor.layout == torch.strided else 0


class _FunctionAlone(CallAlone):
    def __init__(self, function: Callable[..., Any], args: Any, options: Any, device: Any) -> None:
        self._function, self._arguments, self._device = function, (args, options), device
        self.kind = function

    def _call(self, operands: Sequence[Any]) -> list[Any]:
        remaining = iter(operands)
        args, options = map_tensors(lambda _: next(remaining).clone(), self._arguments)
        return tensors_in(self._function(*args, **options))

    def results(self, operands: Sequence[Array]) -> list[Array]:
        tensors = [torch.tensor(array, device=self._device) for array in operands]
        with torch.no_grad():
            return [*map(TENSORS.to_numpy, self._call([x.double() if x.is_floating_point() else x for x in tensors]))]

    def gradients(self, operands: Sequence[Array], wanted: Sequence[int], handed: Sequence[Array]) -> list[Array]:
        tensors = [torch.tensor(x, device=self._device, requires_grad=n in wanted) for n, x in enumerate(operands)]
        pairs = [(y, y.new_tensor(given)) for y, given in zip(self._call(tensors), handed) if y.requires_grad]
        torch.autograd.backward(*zip(*pairs))
        return [TENSORS.to_numpy(x.grad if x.grad is not None else 0 * x) for x in (tensors[n] for n in wanted)]
