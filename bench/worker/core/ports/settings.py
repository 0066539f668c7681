"""Compares what the values of one step do not show: a small epsilon, a momentum, dropout, and limits never reached."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from bench.protocol.ports import LayerDifference
from bench.protocol.recorded_step import RecordedCall, RecordedStep
from bench.worker.core.ports import likeness
from bench.worker.core.ports.partners import Partners

# A stride or a padding can be written in several ways, so only the values can say that it is wrong. These cannot.
_ALWAYS_COUNT = ("eps", "momentum")
_COMPARED_APART = ("dropout", "draws")
_START = frozenset({-1})


def differing(own: RecordedCall, theirs: RecordedCall) -> dict[str, tuple[Any, Any]]:
    if not (own.kind and theirs.kind):
        return {}
    pairs = {key: (value, theirs.setting(key)) for key, value in own.kind.settings.items()}
    return {
        key: (a, b) for key, (a, b) in pairs.items() if key not in _COMPARED_APART and b is not None and _differ(a, b)
    }


def _differ(a: Any, b: Any) -> bool:
    """MXNet keeps some settings in float32."""
    if isinstance(a, tuple) and isinstance(b, tuple):
        return len(a) != len(b) or any(map(_differ, a, b))
    return not math.isclose(a, b, rel_tol=1e-5) if isinstance(a, float) and isinstance(b, float) else bool(a != b)


@dataclass(frozen=True, eq=False)
class _Placed:
    call: RecordedCall
    after: frozenset[int]
    """The original's calls that have the weights of the last layer on the way to it."""
    moments: tuple[float, ...]
    """Those of its result."""
    dropouts: int
    """How many dropouts there are on the way from that layer, with the call itself."""


class Settings:
    def __init__(self, partners: Partners, moments: Mapping[int, tuple[float, ...]], phase: str) -> None:
        """`moments` are those of the port's values."""
        self._partners, self._phase = partners, phase
        places = partners.their_places
        own = {partners.plan.calls[at]: frozenset(places[c] for c in each.calls) for at, each in partners.of.items()}
        theirs = {partners.original.calls[at]: frozenset({at}) for after in own.values() for at in after}
        self._own = _placed(partners.plan, own, moments)
        self._theirs = _placed(
            partners.original, theirs, {n: v.moments for n, v in enumerate(partners.original.values)}
        )

    def differences(self, values_agree: bool) -> Iterator[LayerDifference]:
        yield from self._of_layers()
        yield from self._of_dropouts(values_agree)
        yield from self._of_activations()

    def _of_layers(self) -> Iterator[LayerDifference]:
        for place, partner in self._partners.of.items():
            call, twin = self._partners.plan.calls[place], partner.twin or partner.calls[-1]
            if found := {key: pair for key, pair in differing(call, twin).items() if key in _ALWAYS_COUNT}:
                yield LayerDifference("state" if [*found] == ["momentum"] else self._phase, call, twin, settings=found)

    def _of_dropouts(self, values_agree: bool) -> Iterator[LayerDifference]:
        own, theirs = (self._dropouts(side) for side in (self._own, self._theirs))

        def unlikeness(pair: tuple[_Placed, _Placed]) -> tuple[bool, bool]:
            found = _between_dropouts(*pair, values_agree)
            return bool(found), "place" in found

        # Those that are alike are paired first, then those in one place, and then any.
        for mine, other in sorted(product(own, theirs), key=unlikeness):
            if mine in own and other in theirs:
                own.remove(mine)
                theirs.remove(other)
                if found := _between_dropouts(mine, other, values_agree):
                    yield LayerDifference(self._phase, mine.call, other.call, settings=found)
        for each in own:
            yield LayerDifference(self._phase, each.call, None, settings={"dropout": (each.call.setting("dropout"), 0)})
        for each in theirs:
            yield LayerDifference(self._phase, None, each.call, settings={"dropout": (0, each.call.setting("dropout"))})

    def _dropouts(self, side: list[_Placed]) -> list[_Placed]:
        """One that a loop calls at each step counts once, since the other side may apply it to all steps together."""
        original = self._partners.original
        found: dict[object, _Placed] = {}
        for each in (each for each in side if each.call.setting("dropout")):
            weights = frozenset(name for at in each.after - _START for name in original.weights_of(original.calls[at]))
            first = found.setdefault(key := (each.call.operator, weights, each.dropouts), each)
            if first is not each:
                found[key] = replace(first, after=first.after | each.after, moments=())
        return list(found.values())

    def _of_activations(self) -> Iterator[LayerDifference]:
        """Between two layers, activations that gave the same values must have the same limits and settings."""
        stages: dict[int, tuple[list[_Placed], list[_Placed]]] = defaultdict(lambda: ([], []))
        for side, calls in enumerate((self._own, self._theirs)):
            for each in calls:
                stages[max(each.after)][side].append(each)
        for stage in stages.values():
            own, theirs = ([each for each in side if each.call.is_a("activation")] for side in stage)
            # Results that the other side never computes belong to a formula that it writes in another way.
            if not (_all_among(own, stage[1]) and _all_among(theirs, stage[0])):
                continue
            mine, other = (side[-1].call if side else None for side in (own, theirs))
            found = differing(mine, other) if mine and other and len(own) == len(theirs) == 1 else {}
            if all(each.call.setting("limits") is not None for each in (*own, *theirs)):
                a, b = (
                    tuple(sorted({x for each in side for x in each.call.setting("limits")})) for side in (own, theirs)
                )
                found = {"limits": (a, b)} if _differ(a, b) else {}
            if found:
                yield LayerDifference(self._phase, mine, other, settings=found)


def _placed(
    step: RecordedStep, layers: Mapping[RecordedCall, frozenset[int]], moments: Mapping[int, tuple[float, ...]]
) -> list[_Placed]:
    found: dict[RecordedCall, _Placed] = {}
    for call in (call for call in step.calls_on_batch if call.phase == "forward"):
        sources = [found[source] for source in step.sources(call)]
        last = max(sources, key=lambda each: (max(each.after), each.dropouts), default=None)
        after, before = (last.after, last.dropouts) if last and call not in layers else (layers.get(call, _START), 0)
        if call.is_a("attention") and call not in layers:
            after = after.union(*(each.after for each in sources))  # Its dropout comes before it takes the values.
        found[call] = _Placed(call, after, moments.get(call.outputs[0], ()), before + bool(call.setting("dropout")))
    return list(found.values())


def _all_among(calls: list[_Placed], others: list[_Placed]) -> bool:
    return all(any(likeness.same_moments(each.moments, other.moments) for other in others) for each in calls)


def _between_dropouts(own: _Placed, theirs: _Placed, values_agree: bool) -> dict[str, tuple[Any, Any]]:
    found: dict[str, tuple[Any, Any]] = {}
    if _differ(*(rates := (own.call.setting("dropout"), theirs.call.setting("dropout")))):
        found["dropout"] = rates
    is_elsewhere = own.after.isdisjoint(theirs.after)
    if all(each.call.is_a("dropout") and each.moments for each in (own, theirs)):
        # A dropout before a ReLU is the same as one after it, so only the sum of the positive values is compared.
        positive = [likeness.sum_of_positives(each.moments) for each in (own, theirs)]
        has_other_values = values_agree and not math.isclose(*positive, rel_tol=1e-3)
        is_elsewhere = is_elsewhere or own.moments[0] != theirs.moments[0] or has_other_values
        together = tuple(round(each.moments[0] / each.call.setting("draws")) for each in (own, theirs))
        if together[0] != together[1]:
            found["values dropped together"] = together[0], together[1]
    return {**found, "place": (None, None)} if is_elsewhere else found
