"""Channel pruning, as reported against PocketFlow: the loss grows by orders of magnitude, reaches Inf, then NaN.

After some ordinary training, the decoder's convolution is pruned by proximal gradient steps on its own regression
problem: keep its output, with fewer input channels. It is fed by two concatenated branches of very different sizes, so
a step size that suits other layers is far too long for it, and each step overshoots further.
"""

from collections.abc import Callable
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.gluon import nn
from shapes import Arrays, digits

PRUNE_FROM = 10
SHRINK = 1e-3


class EncoderDecoder(mx.gluon.HybridBlock):
    def __init__(self) -> None:
        super().__init__(prefix="")
        self.skip = nn.Conv2D(8, 3, padding=1, activation="relu", prefix="skip_")
        self.encode = nn.Conv2D(8, 3, strides=2, padding=1, activation="tanh", prefix="encode_")
        self.merge = nn.Conv2D(8, 1, prefix="merge_")
        self.output = nn.Conv2D(1, 3, padding=1, prefix="output_")

    def hybrid_forward(self, F: Any, x: Any) -> Any:
        near = self.skip(x)
        far = F.UpSampling(self.encode(near), scale=2, sample_type="nearest")
        return self.output(self.merge(F.concat(near, far, dim=1)))


def model() -> mx.gluon.HybridBlock:
    return EncoderDecoder()


def loss() -> mx.gluon.HybridBlock:
    return mx.gluon.loss.L2Loss()


def data() -> Arrays:
    """Restore each digit from a noisy copy."""
    clean = digits()[0].reshape(-1, 1, 8, 8) / 16
    return (clean + 0.2 * np.random.default_rng(0).standard_normal(clean.shape)).astype("float32"), clean


def pruner(step_size: Callable[[Any], float]) -> Callable[[int, dict[str, Any]], None]:
    """`step_size` is given the second moments of the layer's inputs."""
    sample = mx.nd.array(data()[0][:64])
    fixed: dict[str, Any] = {}

    def prune(step: int, params: dict[str, Any]) -> None:
        if step < PRUNE_FROM:
            return
        weight = params["merge_weight"].asnumpy()[:, :, 0, 0]
        if not fixed:
            fixed.update(target=weight, moments=_input_moments(sample, params))
        with np.errstate(all="ignore"):
            weight = weight - step_size(fixed["moments"]) * (weight - fixed["target"]) @ fixed["moments"]
            weight *= np.maximum(0, 1 - SHRINK / np.maximum(np.linalg.norm(weight, axis=0), 1e-12))
        params["merge_weight"][:] = weight[:, :, None, None]

    return prune


def _input_moments(images: Any, params: dict[str, Any]) -> Any:
    def convolve(x: Any, layer: str, stride: int) -> Any:
        weight, bias = (params[f"{layer}_{part}"].as_in_context(x.context) for part in ("weight", "bias"))
        return mx.nd.Convolution(x, weight, bias, kernel=(3, 3), stride=(stride, stride), pad=(1, 1), num_filter=8)

    near = convolve(images, "skip", 1).relu()
    far = mx.nd.UpSampling(convolve(near, "encode", 2).tanh(), scale=2, sample_type="nearest")
    pixels = mx.nd.concat(near, far, dim=1).asnumpy().transpose(0, 2, 3, 1).reshape(-1, 16)
    return pixels.T @ pixels / len(images)


after_step = pruner(lambda moments: 10.0)
