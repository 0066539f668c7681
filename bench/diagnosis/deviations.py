"""Finds the first layer at which two pieces of code compute different things, and puts that into a finding."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from bench.causes import Cause
from bench.diagnosis import disagreements, wording
from bench.diagnosis.tolerance import Gap, distance, magnitude
from bench.protocol.arrays import Array
from bench.protocol.recorded_step import RecordedCall, RecordedStep
from bench.store.records import Finding

_ROUNDING = 2e-5


@dataclass(frozen=True)
class Deviation:
    """On each side, the first call whose result the other side never computes and never catches up with."""

    call: RecordedCall
    position: int
    reference_call: RecordedCall
    reference_position: int

    def reversed(self) -> "Deviation":
        return Deviation(self.reference_call, self.reference_position, self.call, self.position)


@dataclass(frozen=True)
class Unpaired:
    """Evidence that two pieces of code, whose parameters cannot all be paired, are different models."""

    own: list[str]
    theirs: list[str]
    """On each side, the parameters that have no partner, with their shapes."""
    deviation: Deviation | None
    """Where the two part, if that is before either has used such a parameter."""

    def reversed(self) -> "Unpaired":
        return Unpaired(self.theirs, self.own, self.deviation and self.deviation.reversed())


def first(reference: RecordedStep, other: RecordedStep) -> Deviation | None:
    own, theirs = _first_unmatched(other, reference), _first_unmatched(reference, other)
    if own is None and theirs is None:
        return None
    # If one side only lacks a last step of the other's, its own last call is the place.
    own, theirs = (
        len(side.calls_on_batch) - 1 if at is None else at for at, side in ((own, other), (theirs, reference))
    )
    return Deviation(other.calls_on_batch[own], own, reference.calls_on_batch[theirs], theirs)


def outputs_agree(reference: RecordedStep, other: RecordedStep) -> bool:
    """Unlike `first`, this sees which output is which, and the order of their values."""
    own, theirs = other.output_samples, reference.output_samples
    return 0 < len(own) == len(theirs) and all(map(_alike, own, theirs))


def _alike(sample: Array, reference: Array) -> bool:
    return distance(sample, reference) <= _ROUNDING * magnitude(reference)


def _first_unmatched(side: RecordedStep, other: RecordedStep) -> int | None:
    """Two ways to write one formula pass through different values, so a deviation counts only if it reaches a layer."""
    calls, quantiles = side.calls_on_batch, defaultdict(list)
    for result in (other.values[call.outputs[0]] for call in other.calls_on_batch):
        quantiles[result.summary.size].append(result.quantiles)
    results = {call: side.values[call.outputs[0]] for call in calls}
    matched = {
        call
        for call, result in results.items()
        if any(_alike(result.quantiles, theirs) for theirs in quantiles[result.summary.size])
    }
    # A layer that is written out by hand matches only once its bias has been added, by a call that takes its result.
    caught_up = {each for call in matched for each in (call, *side.sources(call))}
    ends = {*calls[-1:], *map(side.producer.get, side.outputs)}
    lasting = (call for call in calls if (side.weights_of(call) or call in ends) and call not in caught_up)
    if not (call := next(lasting, None)):
        return None
    while earlier := [each for each in side.sources(call) if each not in matched]:
        call = min(earlier, key=calls.index)
    return calls.index(call)


def _described(call: RecordedCall) -> str:
    return wording.operator(call.operator) + (f", with {call.shown_settings}" if call.shown_settings else "")


def at_a_layer(opening: str, deviation: Deviation, finding: Finding) -> Finding:
    call, reference = deviation.call, deviation.reference_call
    message = f"{opening} The first difference is at {_described(call)}. The baseline has {_described(reference)}."
    site = call.operator.site
    return finding.but(message=message, operator=call.operator.name, layer=site.layer, source=site.source)


def unpaired(found: Unpaired) -> Finding:
    sides = {"its": found.own, "the baseline's": found.theirs}
    left = ", nor for ".join(f"{whose} {wording.some(names)}" for whose, names in sides.items() if names)
    message = f"Its layers are not the baseline's: there is no partner for {left}."
    finding = Finding(cause=Cause.DIFFERENT_MODEL, message=message, step=0, phase="forward", wrong=True)
    return at_a_layer(message, found.deviation, finding) if found.deviation else finding


def different_model(
    step: int, gaps: Sequence[Gap], sides: tuple[RecordedStep, RecordedStep] | None, paired_with: Mapping[str, str]
) -> Finding:
    """`sides` are the baseline's pass and the other code's. `paired_with` has the match's names for its weights."""
    gap = gaps[0]
    cause = Cause.DIFFERENT_TRAINING if gap.field == "updated" else Cause.DIFFERENT_MODEL
    finding = disagreements.what_was_seen(step, gaps).but(cause=cause)
    opening = f"{finding.message}, with both run one operator at a time."
    if not sides:
        return finding.but(message=opening)
    if gap.field in ("outputs", "loss", "prediction"):
        if not (deviation := first(*sides)):
            return finding.but(
                message=f"{opening} Both compute the same values, so those may be in another order or shape."
            )
        return at_a_layer(opening, deviation, finding)
    differing = {each.name for each in gaps}
    calls = [
        call
        for call in sides[1].calls_on_batch
        if any(paired_with.get(name, name) in differing for name in sides[1].weights_of(call))
    ]
    if not calls:
        return finding.but(message=opening)
    # The backward pass meets the layers in the opposite order.
    call = calls[-1] if gap.field == "gradients" else calls[0]
    way = "going backward, the first layer" if gap.field == "gradients" else "the first layer"
    message = f"{opening} The forward passes agree, and {way} that differs is {_described(call)}."
    site = call.operator.site
    return finding.but(message=message, layer=site.layer, source=site.source)
