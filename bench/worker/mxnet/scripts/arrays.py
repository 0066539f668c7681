"""Finds the arrays in what a script passes around."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any

import mxnet as mx
import numpy as np

from bench.protocol.arrays import Array

# A prime, so that the sums do not line up with a weight's rows or columns, along which a gradient may cancel.
_FOLDED_LENGTH = 4093
_ROWS_AT_ONCE = 64


def arrays_in(value: Any, depth: int = 3) -> list[Any]:
    """MXNet's and NumPy's arrays in a batch, however it is packed."""
    if isinstance(value, mx.nd.NDArray) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf"):
        return [value]
    if isinstance(value, mx.io.DataBatch):
        value = [value.data, value.label]
    elif isinstance(value, Mapping):
        value = list(value.values())
    elif depth and _is_a_plain_object(value):
        value, depth = [getattr(value, name, None) for name in (*getattr(value, "__dict__", ()), *_slots(value))], 2
        value = [item for item in value if not _is_a_plain_object(item)]
    if depth and isinstance(value, (list, tuple)):
        return [array for item in value for array in arrays_in(item, depth - 1)]
    return []


def _slots(value: Any) -> Any:
    return getattr(type(value), "__slots__", ())


def _is_a_plain_object(value: Any) -> bool:
    """Whether it could be a batch of the script's own class."""
    has_fields = hasattr(value, "__dict__") or _slots(value)
    is_mxnets = type(value).__module__.startswith("mxnet.") or isinstance(value, (mx.nd.NDArray, mx.gluon.Block))
    return bool(has_fields) and not (is_mxnets or callable(value) or isinstance(value, (ModuleType, list, tuple)))


def has_history(array: Any) -> bool:
    """Whether it was computed under a recording."""
    return graph_size(array) > 1


def graph_size(array: Any) -> int:
    """How many nodes of recorded history it keeps alive."""
    with suppress(mx.MXNetError, ValueError):
        return len(mx.autograd.get_symbol(array).get_internals())
    return 0


def on_host(array: Any) -> list[Array]:
    """A sparse array comes as its parts, since it may be far too large to be made dense."""
    if isinstance(array, np.ndarray):
        return [array]
    return [array.asnumpy()] if array.stype == "default" else [array.data.asnumpy(), array.indices.asnumpy()]


def rows_of(batch: Any) -> int | None:
    if isinstance(batch, mx.io.DataBatch) and batch.data and batch.provide_data:
        axis = mx.io.DataDesc.get_batch_axis(getattr(batch.provide_data[0], "layout", None))
        return int(batch.data[0].shape[max(axis, 0)])
    lengths = [int(array.shape[0]) if array.ndim else 1 for array in arrays_in(batch)]
    # The first field of an object need not be its rows, as the first item of a tuple is.
    return (max(lengths, key=lengths.count) if _is_a_plain_object(batch) else lengths[0]) if lengths else None


def folded(array: Any) -> Array:
    """A short array of sums that every value goes into. Whole copies would add to the run's peak memory."""
    flat = (array if array.stype == "default" else array.tostype("default")).reshape(-1)
    total = np.zeros(min(flat.size, _FOLDED_LENGTH))
    for start in range(0, flat.size, _FOLDED_LENGTH * _ROWS_AT_ONCE):
        part = flat[start : start + _FOLDED_LENGTH * _ROWS_AT_ONCE].asnumpy()
        with np.errstate(invalid="ignore"):
            total += np.pad(part, (0, -part.size % total.size)).reshape(-1, total.size).sum(axis=0, dtype=np.float64)
    return total
