"""Turns an ONNX model into one that computes in int8, with ONNX Runtime's own static quantization."""

from __future__ import annotations

import logging
import tempfile
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from types import SimpleNamespace

from bench.protocol.arrays import Arrays
from bench.worker.onnx.runtime import package, session

_PRODUCTS = ("Gemm", "MatMul")
_LAYERS = ("Conv", *_PRODUCTS)
# These gain nothing from int8 by themselves. They stay in it between layers that are, which saves converting twice.
_BETWEEN_LAYERS = ("Relu", "Clip", "Add", "Concat", "MaxPool", "AveragePool", "GlobalAveragePool")


def quantize(
    model: bytes, target: Path, feeds: Sequence[Arrays], in_float32: Collection[str], layer_of: Callable[[str], str]
) -> list[str]:
    """Returns the layers that were quantized. If there are none, nothing is written.

    `feeds` are for calibration, and `layer_of` gives the user's name for the layer that made a tensor.
    """
    import onnx

    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        session(model, optimized_copy=(file := str(Path(folder, "folded.onnx"))))
        folded = onnx.load(file)
    # The copy lists every operator set that ONNX Runtime knows, and the quantizer takes only one.
    del folded.opset_import[:]
    folded.opset_import.extend(onnx.load_from_string(model).opset_import)
    weights, nodes = {each.name for each in folded.graph.initializer}, []
    in_int8: set[str] = set()
    layers: dict[str, None] = {}
    for number, node in enumerate(folded.graph.node):
        layer, node.name = layer_of(node.name or node.output[0]), f"{node.op_type}_{number}"
        is_a_layer = node.op_type in _LAYERS and node.input[1] in weights and layer not in in_float32
        given = [name for name in node.input if name and name not in weights]
        if is_a_layer or (node.op_type in _BETWEEN_LAYERS and given and in_int8.issuperset(given)):
            nodes.append(node.name)
            in_int8.update(() if node.op_type in _PRODUCTS else node.output)
            layers.update({layer: None} if is_a_layer else {})
    if layers:
        tools, remaining = package("quantization"), iter(feeds)
        logging.disable(logging.WARNING)  # It advises folding, which has been done.
        tools.quantize_static(
            folded,
            target,
            SimpleNamespace(get_next=lambda: next(remaining, None)),
            op_types_to_quantize=[*_LAYERS, *_BETWEEN_LAYERS],
            nodes_to_quantize=nodes,
            per_channel=True,
            activation_type=tools.QuantType.QUInt8,
            # With only 256 values, the scores of two classes would often tie.
            extra_options={"OpTypesToExcludeOutputQuantization": list(_PRODUCTS)},
        )
    return list(layers)
