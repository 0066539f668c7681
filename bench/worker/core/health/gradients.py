"""The weights that get no gradient, and the place at which it is lost."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from bench.protocol.health import WeightWithoutGradient
from bench.protocol.recorded_step import RecordedCall, RecordedStep


def missing(recorded: RecordedStep, names: Iterable[str]) -> Iterator[WeightWithoutGradient]:
    """`names` are the weights whose gradient was 0 in every step."""
    yield from (WeightWithoutGradient(name, "unregistered") for name in recorded.unregistered)
    for name in names:
        number = recorded.parameters[name]
        later, layers = (
            recorded.after([number]),
            [call for call in recorded.layers if name in recorded.weights_of(call)],
        )
        if not later:
            yield WeightWithoutGradient(name, "unused")
        elif layers and all(call.has("paused") for call in layers):
            continue  # To call a layer with gradients switched off is to freeze it.
        elif not any(map(recorded.is_handed_a_gradient, layers)):
            cut_at = _cut_at(recorded, later)
            if cut_at and cut_at.has("stops_gradient") and any(each.any() for each in recorded.gradients.values()):
                if not recorded.follows_every_layer(cut_at):  # That would be a target for the loss, as a teacher's is.
                    yield WeightWithoutGradient(name, "detached", cut_at.named)
            elif not (cut_at and cut_at.has("times_zero")):  # A plain 0 switches a term off on purpose.
                yield WeightWithoutGradient(name, "cut", cut_at.named if cut_at else None)
        elif (
            recorded.values[number].array.ndim > 1
        ):  # A bias that a normalization cancels, or a fixed gamma, does no harm.
            yield WeightWithoutGradient(name, "zero_input")


def _cut_at(recorded: RecordedStep, later: list[RecordedCall]) -> RecordedCall | None:
    """`later` are the calls that a weight reaches. One of them may have no gradient by its nature."""
    handed = next(filter(recorded.is_handed_a_gradient, later), None)
    without = (call for call in later if not any(call.gradients))
    return next(
        (each for each in without if each is handed or any(x is handed for x in recorded.after(each.outputs))), handed
    )
