"""Finds the pairing with which a port agrees best with its original, and says what differs even then."""

from collections.abc import Hashable
from dataclasses import dataclass

from bench.diagnosis.pairing import Parameters
from bench.diagnosis.ports import findings as port_findings
from bench.diagnosis.ports.alternatives import alternatives, suspects
from bench.diagnosis.ports.candidates import candidates_for
from bench.diagnosis.ports.findings import Sides
from bench.diagnosis.ports.pairing import PortPairing
from bench.match.ports.side_by_side import SideBySide
from bench.protocol.arrays import Arrays
from bench.protocol.ports import LayerComparison
from bench.protocol.weight_map import WeightMap
from bench.store.reasons import Reason, Why
from bench.store.records import Finding, Pair
from bench.text import count

_MOST_TRIALS = 500
"""Each costs a forward pass, as far as the layer that is in doubt."""


@dataclass(frozen=True)
class PairedPort:
    sides: Sides
    findings: list[Finding]
    largest_gap: float

    @property
    def weight_map(self) -> WeightMap:
        return self.sides.weight_map

    @property
    def why_partial(self) -> Reason | None:
        return Reason(why=Why.UNPAIRED, detail=left) if (left := self.sides.what_is_left()) else None

    def summary(self) -> str:
        rows = [row for row in self.rows() if row.parameter]
        paired, changed = sum(bool(row.source or row.transform) for row in rows), sum(bool(r.transform) for r in rows)
        number = count(len(rows), "parameter")
        how = f", {changed} of them in another layout" if changed else ""
        return f"{'' if paired == len(rows) else f'{paired} of '}its {number} got the original's weights{how}."

    def rows(self) -> list[Pair]:
        """Every parameter of the port, and then those of the original's that none is made from."""
        weight_map, paths = self.weight_map, self.sides.original.paths
        rows, taken = [], set[str]()
        for name in self.sides.own.in_call_order():
            text = weight_map.expressions.get(name, "")
            sources = weight_map.mentioned(name) if text else []
            is_as_it_stands = bool(sources) and weight_map.names.get(text) == sources[0]
            rows.append(Pair(name, " ".join(paths[each] for each in sources), "" if is_as_it_stands else text))
            taken.update(sources)
        return rows + [Pair("", paths[name], "") for name in self.sides.original.in_call_order() if name not in taken]


def judged(found: LayerComparison, sides: Sides, step: int) -> list[Finding]:
    findings = port_findings.of_differences(found.differences, sides, step)
    return findings or ([] if found.agrees or sides.what_is_left() else [port_findings.unplaced(step)])


def pair(both: SideBySide, own_weights: Arrays, by_hand: dict[str, str]) -> PairedPort:
    """The port must have studied a step. Raises UserError for a mistake in `by_hand`."""
    own, original = Parameters(both.plan, own_weights), Parameters(both.original, both.weights)
    candidates = candidates_for(own, original, by_hand, both.weights)
    weight_map = candidates[0].weight_map()
    if not (found := both.compare(weight_map)).agrees:
        both.study_in_full()
        weight_map = _Search(both).best(candidates).weight_map()
        found = both.compare(weight_map)
    sides = Sides(own, original, weight_map)
    findings = port_findings.of_unpaired_layers(sides) + judged(found, sides, both.step)
    return PairedPort(sides, findings, found.largest_gap)


class _Search:
    def __init__(self, both: SideBySide) -> None:
        self._both, self._trials = both, 0
        self._cures: list[Hashable] = []
        self._hopeless: set[Hashable] = set()
        """The blocks of a model are alike, so what worked in one is tried first, and what failed is not tried again."""

    def _places(self, pairing: PortPairing, until_call: int | None = None) -> list[int]:
        """The port's calls at which values are seen to differ, with no setting to explain it."""
        self._trials += 1
        found = self._both.compare(
            pairing.weight_map(), len(self._both.plan.calls) if until_call is None else until_call
        )
        return sorted(each.seen_at for each in found.differences if each.seen_at is not None and not each.settings)

    def best(self, candidates: list[PortPairing]) -> PortPairing:
        places, pairing = self._places(candidates[0]), candidates[0]
        for other in candidates[1:]:
            if places and len(theirs := self._places(other)) < len(places):
                places, pairing = theirs, other
        done = -1
        while (place := next((each for each in places if each > done), None)) is not None:
            done = place
            if better := self._cured(pairing, place, sum(each <= place for each in places)):
                pairing, places = better, self._places(better)
        return pairing

    def _cured(self, pairing: PortPairing, place: int, so_far: int) -> PortPairing | None:
        groups = suspects(pairing, place)
        shapes = tuple(unit.shape for group in groups for unit in group.own)
        others = sorted(alternatives(pairing, groups), key=lambda each: each[0] not in self._cures)
        for key, changes in others:
            if self._trials > _MOST_TRIALS or (shapes in self._hopeless and key not in self._cures):
                break
            changed = pairing.changed(changes)
            if sum(each <= place for each in self._places(changed, place)) < so_far:
                self._cures.append(key)
                return changed
        self._hopeless.add(shapes)
        return None
