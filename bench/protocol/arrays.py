"""NumPy's arrays, alone and by name."""

import hashlib
from typing import TYPE_CHECKING, Any, Dict, Iterable, Sequence

import numpy as np

if TYPE_CHECKING:
    Array = np.ndarray[Any, np.dtype[Any]]
else:
    Array = np.ndarray  # An older NumPy cannot subscript it.
Arrays = Dict[str, Array]


def hash_weights(weights: Arrays) -> str:
    digest = hashlib.sha256()
    for name, array in sorted(weights.items()):
        digest.update(name.encode())
        digest.update(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
    return digest.hexdigest()[:16]


def hash_values(arrays: Iterable[Array]) -> str:
    """Without their names or their order, which another version of the code may have changed."""
    return hash_weights({hash_weights({"": array}): array for array in arrays})


def by_number(name: str, arrays: Sequence[Array]) -> Arrays:
    """One array under the name itself, or several as `name 0`, `name 1` and so on."""
    return {name: arrays[0]} if len(arrays) == 1 else {f"{name} {i}": array for i, array in enumerate(arrays)}


def norm(array: Array) -> float:
    """The Euclidean norm, in float64, where the squares of large float32 values do not overflow."""
    values = array.reshape(-1)
    # Unlike `astype`, this converts a few values at a time.
    return float(np.sqrt(np.einsum("i,i", values, values, dtype=np.float64)))


def rows_vary(rows: Array) -> bool:
    """A single row is given the benefit of the doubt."""
    return bool(rows.ndim) and (len(rows) == 1 or bool((rows != rows[0]).any()))


def told_apart(weights: Arrays) -> Arrays:
    """The weights, with a small positive value of its own added to each element of every vector."""
    rng = np.random.default_rng(0)
    return {
        name: (array + 0.1 * rng.random(array.shape)).astype(array.dtype) if array.ndim == 1 else array
        for name, array in weights.items()
    }
