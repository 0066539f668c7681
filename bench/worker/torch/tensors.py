"""Finds and reads PyTorch's tensors."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import torch

from bench.protocol.arrays import Array
from bench.worker.core.seeding import seed_python
from bench.worker.core.unrolled import TensorTools

HALF = (torch.float16, torch.bfloat16)


def tensors_in(nested: Any) -> list[Any]:
    if isinstance(nested, torch.Tensor):
        return [nested]
    if isinstance(nested, Mapping):
        nested = list(nested.values())
    elif dataclasses.is_dataclass(nested):
        nested = [getattr(nested, field.name) for field in dataclasses.fields(nested)]
    return [tensor for item in nested for tensor in tensors_in(item)] if isinstance(nested, (list, tuple)) else []


def map_tensors(change: Callable[[Any], Any], nested: Any) -> Any:
    """An operator's arguments or results, with each tensor passed through `change`, in the order of `tensors_in`."""
    if isinstance(nested, torch.Tensor):
        return change(nested)
    if type(nested) is dict:
        return {key: map_tensors(change, item) for key, item in nested.items()}
    return type(nested)(map_tensors(change, item) for item in nested) if type(nested) in (list, tuple) else nested


def seed_everything(seed: int) -> None:
    seed_python(seed)
    torch.manual_seed(seed)


class _TorchTensors(TensorTools):
    def to_numpy(self, tensor: Any) -> Array:
        return self._on_host(tensor, copy=True)

    def peek(self, tensor: Any) -> Array:
        return self._on_host(tensor, copy=False)

    def _on_host(self, tensor: Any, copy: bool) -> Array:
        tensor = tensor.detach().to_dense()
        tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
        dtype = torch.float32 if tensor.dtype == torch.bfloat16 else tensor.dtype
        found: Array = tensor.to("cpu", dtype, copy=copy, memory_format=torch.contiguous_format).numpy()
        return found

    def flatten(self, nested: Any) -> list[Any]:
        return tensors_in(nested)

    def non_finite(self, tensors: Mapping[str, Any]) -> tuple[str, ...]:
        """The flags are read back together, since each reading waits for a GPU."""
        flags = [tensor.detach().to_dense().isfinite().all() for tensor in tensors.values()]
        return tuple(name for name, finite in zip(tensors, torch.stack(flags).tolist() if flags else ()) if not finite)


TENSORS: TensorTools = _TorchTensors()
