"""kernel_norm.py, with kernels as wide as the data, and a norm that has a gradient at 0."""

import mxnet as mx
from kernel_norm import data, squared_distances

__all__ = ["data", "model"]


def model() -> mx.sym.Symbol:
    kernels = mx.sym.exp(-squared_distances() / 1000, name="kernels")
    return 10 * mx.sym.sqrt(mx.sym.sum(kernels * kernels, axis=2) + 1e-12, name="score")
