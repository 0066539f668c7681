"""A hand-written Symbol scores each class by the norm of its Gaussian kernels. Outputs are finite and gradients NaN.

Raw pixel counts lie so far from every centre that each kernel underflows to 0, and the gradient of a norm at 0 is 0/0.
"""

import mxnet as mx
from shapes import digits as data

__all__ = ["data", "model"]
CLASSES, PER_CLASS, WIDTH = 10, 3, 12


def squared_distances() -> mx.sym.Symbol:
    """From each sample to each centre: batch x classes x centres."""
    position = mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=WIDTH, name="project")
    centres = mx.sym.var("centres_weight", shape=(CLASSES * PER_CLASS, WIDTH))
    offsets = mx.sym.broadcast_sub(position.reshape((0, 1, WIDTH)), centres.reshape((1, -1, WIDTH)))
    return mx.sym.sum(offsets * offsets, axis=2).reshape((0, CLASSES, PER_CLASS))


def model() -> mx.sym.Symbol:
    kernels = mx.sym.exp(-squared_distances(), name="kernels")
    return mx.sym.norm(kernels, axis=2, name="score")
