"""Writes the file that loads an export. That file needs nothing of matchbench."""

from __future__ import annotations

from collections.abc import Sequence

from bench.protocol.arrays import Array
from bench.protocol.prediction import LOADER_BEGINNING


def text(imports: str, loading: str, predicting: str, inputs: Sequence[Array], remarks: Sequence[str]) -> str:
    """`loading` may use FOLDER. `predicting` is the body of `predict`, which has its arrays in `inputs`."""
    shapes = (", ".join(["rows", *map(str, array.shape[1:])]) for array in inputs)
    taken = "; ".join(f"({shape}) of {array.dtype}" for shape, array in zip(shapes, inputs))
    lines = [
        f"{LOADER_BEGINNING} Import `predict` from this file, or copy these lines.",
        *(f"# {remark}" for remark in remarks),
        imports.strip(),
        "",
        "FOLDER = os.path.dirname(os.path.abspath(__file__))",
        loading.strip(),
        "\n",
        "def predict(*inputs):",
        f'    """Takes NumPy arrays: {taken}. Returns a list of arrays."""',
        f"    {predicting}",
    ]
    return "\n".join(lines) + "\n"
