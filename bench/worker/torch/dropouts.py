"""Finds the rate among the arguments of a dropout, or of a function that has one within it."""

from __future__ import annotations

from typing import Any

PLAIN = (
    *("dropout", "dropout1d", "dropout2d", "dropout3d"),
    *("alpha_dropout", "feature_dropout", "feature_alpha_dropout"),
)
RECURRENT = ("lstm", "gru", "rnn_tanh", "rnn_relu")
_IN_ATTENTION = {"multi_head_attention_forward": 10, "scaled_dot_product_attention": 4}
WITHIN = (*_IN_ATTENTION, *RECURRENT)


def position_of_rate(name: str, args: Any) -> int:
    if name in RECURRENT:
        return 5 if isinstance(args[3], bool) else 6  # Packed sequences come with one more argument.
    return _IN_ATTENTION.get(name, 1)


def rate(name: str, args: Any, options: Any) -> float:
    """It is 0 if the dropout is switched off."""
    position = position_of_rate(name, args)
    given = (
        args[position] if len(args) > position else options.get("p", options.get("dropout_p", 0.5 * (name in PLAIN)))
    )
    flag_follows = name not in _IN_ATTENTION and len(args) > position + 1
    is_on = args[position + 1] if flag_follows else options.get("training", options.get("train", True))
    return float(given) if is_on else 0.0
