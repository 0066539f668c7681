"""The usual ways in which a port from Gluon goes wrong, each with its cure."""

from __future__ import annotations

_EPSILON = "give the layer the epsilon that Gluon's has, as `eps`"
_PADDING = "check the kernel, stride, padding, dilation and groups; Gluon always pads with zeros"
_POOLING = (
    "check the stride, padding and `ceil_mode`. MXNet's raw Pooling operator strides by 1 unless it is told otherwise, "
    "and the two frameworks place the last window differently when `ceil_mode` comes with padding"
)
_RECURRENT = (
    "check the dropout and the layout. "
    "Gluon's recurrent layers take time first, unless their layout is NTC, which is `batch_first=True`"
)
_BY_OPERATOR = {
    "batch_norm": f"{_EPSILON}. MXNet's raw BatchNorm operator has 0.001, and holds gamma at 1 unless fix_gamma is off",
    "layer_norm": _EPSILON,
    "group_norm": _EPSILON,
    "instance_norm": _EPSILON,
    "conv": _PADDING,
    "pad": _PADDING,
    "max_pool": _POOLING,
    "avg_pool": f"{_POOLING}. Check `count_include_pad` too",
    "linear": "if its input holds the right values, check their order: Gluon's Dense flattens all axes but the first",
    "embedding": "leave `padding_idx` out, since Gluon trains that row too; or look for a detach() that one side lacks",
    "lstm": _RECURRENT,
    "gru": _RECURRENT,
    "rnn": _RECURRENT,
    "leaky_relu": "give it Gluon's slope, as `negative_slope`; or use ReLU, if the original does",
    "gelu": "Gluon's GELU is the exact one, so leave `approximate` as it is",
    "mse_loss": "Gluon's L2Loss is half of the squared error, so halve it. Give the label the output's shape, too",
    "cross_entropy": "give it raw scores, and take the mean over the rows, with no smoothing that Gluon's lacks",
}
_DECAY = "Gluon decays biases and gammas too"
_BY_OPTIMIZER = {
    "SGD": f"check the rate, momentum and decay. {_DECAY}. MXNet's momentum holds past rates, and PyTorch's does not",
    "Adam": f"MXNet's epsilon acts as `eps / sqrt(1 - beta2 ** step)` does here, so set that at each step. {_DECAY}",
    "AdamW": "MXNet's `wd` is added to the gradient, so use Adam with `weight_decay`",
    "RMSprop": "MXNet's defaults are `alpha=0.9` and a rate of 0.001, and it adds epsilon inside the root",
}


def at_operator(name: str) -> str | None:
    return next((advice for start, advice in _BY_OPERATOR.items() if name.startswith(start)), None)


def by_tensor(optimizer: str, has_own_loss: bool) -> dict[str, str]:
    own_loss = "return a value for each row, or their mean: a sum makes every gradient larger by the batch size"
    return {
        "loss": own_loss if has_own_loss else "define loss() in the port, to compute what the Gluon model's does",
        "gradients": "look for a detach() or no_grad() that one side lacks, and for a weight that only one side trains",
        "updated": _BY_OPTIMIZER.get(optimizer, f"compare the two optimizers' formulas and defaults. {_DECAY}"),
    }
