"""Puts the differences between a port and its original into findings."""

import math
from collections import defaultdict
from collections.abc import Hashable, Sequence
from typing import Any

from bench.causes import Cause
from bench.diagnosis import disagreements, wording
from bench.diagnosis.pairing import Parameters
from bench.diagnosis.tolerance import Gap
from bench.protocol.ports import LayerDifference
from bench.protocol.recorded_step import RecordedCall, RecordedStep
from bench.protocol.weight_map import WeightMap, shown
from bench.store.records import Finding
from bench.text import count, listing

_BY_SETTING = {
    "momentum": "PyTorch's momentum is 1 minus MXNet's, so Gluon's 0.9 is `momentum=0.1`",
    "dropout": "give the port the original's dropout, at the same rate and in the same place",
    "place": "move the dropout to where the original has it",
    "values dropped together": "Dropout2d drops whole channels, as Gluon's Dropout does only with `axes=(2, 3)`",
    "limits": "cut the values off where the original does. ReLU does so at 0, and ReLU6 at 0 and 6",
}
_LEFT_ON = "use nn.Dropout, or give `F.dropout` the argument `training=self.training`"


class Sides:
    """What a finding needs to know of the two models, beside the difference itself."""

    def __init__(self, own: Parameters, original: Parameters, weight_map: WeightMap) -> None:
        self.own, self.original, self.weight_map = own, original, weight_map
        taken = {name for each in weight_map.expressions for name in weight_map.mentioned(each)}
        self.own_left = _trained_and_left(own, set(weight_map.expressions))
        self.their_left = _trained_and_left(original, taken)
        """The trained weights that have no partner, by the call that uses them."""

    def unpaired_layers(self) -> tuple[dict[str, RecordedCall], dict[str, RecordedCall]]:
        """The weights of the calls that have no partner for any of theirs."""
        own, theirs = (
            {name: call for call, names in left.items() for name in names if _trained(side.step, call) == names}
            for side, left in ((self.own, self.own_left), (self.original, self.their_left))
        )
        return own, theirs

    def what_is_left(self) -> str:
        sides = zip(("the port's", "the original's"), (self.own, self.original), self.unpaired_layers(), strict=True)
        clauses = [
            f"{whose} {listing([f'{side.paths[name]} ({shown(side.shapes[name])})' for name in left], 4)}"
            for whose, side, left in sides
            if left
        ]
        return f"there is no partner for {', nor for '.join(clauses)}" if clauses else ""


def _trained(step: RecordedStep, call: RecordedCall) -> list[str]:
    return [name for name in step.weights_of(call) if step.values[step.parameters[name]].is_trained]


def _trained_and_left(side: Parameters, paired: set[str]) -> dict[RecordedCall, list[str]]:
    left = {call: [name for name in _trained(side.step, call) if name not in paired] for call in side.step.layers}
    return {call: names for call, names in left.items() if names}


def of_unpaired_layers(sides: Sides) -> list[Finding]:
    """As many values on both sides may be the same weights, in a layout that was not found. That is no finding."""
    left = sides.unpaired_layers()
    sizes = [
        sum(math.prod(s.shapes[name]) for name in names)
        for s, names in zip((sides.own, sides.original), left, strict=True)
    ]
    if sizes[0] == sizes[1]:
        return []
    own, theirs = (next(iter(names.values()), None) for names in left)
    message = f"Its layers are not the original's: {sides.what_is_left()}. {_both(own, theirs)}"
    advice = "if those are the same weights in another layout, say how in `pairs`"
    return [_finding(message, own or theirs, "forward").but(suggestion=advice)]


def of_differences(differences: Sequence[LayerDifference], sides: Sides, step: int) -> list[Finding]:
    """The same lines give the same fault in every block that is built from them, and that is one finding."""
    alike: dict[Hashable, list[LayerDifference]] = defaultdict(list)
    for each in differences:
        call = each.own or each.theirs
        line = call and (_line(call) or call.operator.site.layer)
        operators = [call and call.named.name for call in (each.own, each.theirs)]
        alike[each.phase, line, str(operators), str(each.settings)].append(each)
    return [_of_one(first, others, sides).but(step=step) for first, *others in alike.values()]


def _of_one(found: LayerDifference, others: Sequence[LayerDifference], sides: Sides) -> Finding:
    own, theirs = found.own, found.theirs
    places = dict.fromkeys(_layer(each.own or each.theirs) for each in others)
    places.pop(_layer(own or theirs), None)
    again = f" The same holds in {count(len(places), 'more layer')}: {listing(places, 4)}." if places else ""
    message = f"{_opening(found, sides)} {_both(own, theirs)}".strip() + again
    advice = [_BY_SETTING[key] for key in found.settings if key in _BY_SETTING][:1]
    general = sides.own.step.port_advice
    if found.phase == "predict" and "dropout" in found.settings:
        advice = [_LEFT_ON] if own and not theirs else advice
    elif found.parameter and not sides.weight_map.sources(found.parameter):
        advice = ["leave it out of the port, as with `bias=False`, or freeze it with `requires_grad_(False)`"]
    elif found.phase == "backward":
        advice = [own.port_advice if own and own.is_a("embedding") and own.port_advice else general["gradients"]]
    elif not advice or "eps" in found.settings:
        advice += filter(None, [own.port_advice if own else None, general["loss"] if found.phase == "loss" else None])
    finding = _finding(message, own or theirs, found.phase)
    return finding.but(parameter=found.parameter, suggestion="; also, ".join(advice) or None)


def _opening(found: LayerDifference, sides: Sides) -> str:
    when = "In prediction, " if found.phase == "predict" else ""
    clauses = [_setting(key, *values) for key, values in found.settings.items()]
    if found.parameter and not sides.weight_map.sources(found.parameter):
        clauses = [f"the port trains {found.parameter}, which the original lacks or holds fixed"]
    elif found.phase == "backward":
        what = f"the gradient of {found.parameter}" if found.parameter else "the gradient that is passed back"
        clauses = [f"the values agree, but {what} is {_off(found.gap)}"]
    elif found.gap is not None:
        what = "the loss" if found.phase == "loss" else "the result"
        clauses = [f"given the same input, {what} is {_off(found.gap)}", *clauses]
    # The two passes are recorded apart, so a call is known again by its operator.
    lacking = [
        names for call, names in sides.their_left.items() if found.theirs and call.operator == found.theirs.operator
    ]
    if lacking and found.gap is not None:
        clauses.append(f"the port has nothing for {listing(sides.original.paths[name] for name in lacking[0])}")
    sentence = when + "; ".join(clauses)
    return f"{sentence[0].upper()}{sentence[1:]}."


def _off(gap: float | None) -> str:
    if gap is None or math.isinf(gap):
        return "of another size, or altogether wrong"
    return f"off by {gap:.0%}" if 0.1 <= gap < 100 else f"off by {100 * gap:.2g}%"


def _setting(key: str, own: Any, theirs: Any) -> str:
    if key == "place":
        return "the dropout stands in another place"
    if key == "limits":
        own, theirs = (listing(f"{each:g}" for each in side) or "no limit" for side in (own, theirs))
        return f"the port cuts values off at {own}, and the original at {theirs}"
    name = {"dropout": "the rate of dropout", "momentum": "the momentum, as PyTorch counts it,"}.get(key)
    name = name or (f"the number of {key.removeprefix('number of ')}" if " " in key else f"`{key}`")
    own, theirs = (f"{each:g}" if isinstance(each, float) else each for each in (own, theirs))
    return f"{name} is {own} in the port, and {theirs} in the original"


def _line(call: RecordedCall) -> str | None:
    """A layer of the framework's own is named by the line that built it, since its settings are there."""
    return call.made_at or call.operator.site.source


def _layer(call: RecordedCall | None) -> str:
    return wording.place(call.operator.site.layer or "the network") if call else ""


def _both(own: RecordedCall | None, theirs: RecordedCall | None) -> str:
    def described(call: RecordedCall | None) -> str:
        if not call:
            return "nothing in its place"
        return wording.operator(call.named.but(site=call.operator.site.but(source=_line(call))))

    if own:
        return f"The port has {described(own)}, and the original {described(theirs)}."
    return f"The original has {described(theirs)}, and the port nothing in its place." if theirs else ""


def _finding(message: str, call: RecordedCall | None, phase: str) -> Finding:
    finding = Finding(cause=Cause.DIFFERENT_MODEL, message=message, step=0, phase=phase, wrong=True)
    return (
        finding.but(operator=call.named.name, layer=call.operator.site.layer, source=_line(call)) if call else finding
    )


def unplaced(step: int) -> Finding:
    message = "Its outputs or gradients are not the original's, though no single layer could be blamed."
    return _finding(message, None, "forward").but(step=step)


def of_update(step: int, gaps: Sequence[Gap], sides: Sides) -> Finding:
    names = {gap.name for gap in gaps}
    call = next((call for call in sides.own.calls if not names.isdisjoint(sides.own.step.weights_of(call))), None)
    seen = disagreements.what_was_seen(step, gaps)
    return seen.but(
        cause=Cause.DIFFERENT_TRAINING,
        message=f"{seen.message}, given the original's weights and gradients.",
        layer=call and call.operator.site.layer,
        suggestion=sides.own.step.port_advice["updated"],
    )
