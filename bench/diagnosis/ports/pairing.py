"""One way to pair a port with its original, and the expressions that follow from it."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import accumulate

from bench.diagnosis.pairing import Parameters
from bench.diagnosis.ports.units import Group, Unit
from bench.protocol.weight_map import WeightMap, squeezed


@dataclass(frozen=True)
class PortPairing:
    own: Parameters
    original: Parameters
    own_units: list[Unit]
    their_units: list[Unit]
    by_hand: dict[str, str]
    groups: tuple[Group, ...] = ()

    def weight_map(self) -> WeightMap:
        found = {name: text for group in self.groups for name, text in self._expressions(group)}
        shown = WeightMap(found | self.by_hand, self.own.shapes, spellings(self.original))
        taken = {source for name in shown.expressions for source in shown.mentioned(name)}
        for group in self.groups:
            found |= self._for_a_normalization(group, found, taken)
        # A vector that is a unit by itself, as in a layer written out by hand, goes with any of its size that is left.
        left = [name for name in self.original.in_call_order() if name not in taken and self._is_used(name)]
        for name in (name for name in self.own.in_call_order() if name not in found | self.by_hand):
            shape = squeezed(self.own.shapes[name])
            if len(shape) < 2 and (partner := next((n for n in left if self._may_be_a_lone_pair(name, n)), None)):
                found[name] = self._spelt(partner)
                left.remove(partner)
        for unit in (unit for group in self.groups for unit in group.own):
            found |= {name: "0" for part, name in unit.parts.items() if part == "bias" and name not in found}
        found |= self.by_hand
        return shown.but(expressions={name: found[name] for name in self.own.in_call_order() if name in found})

    def _is_used(self, name: str) -> bool:
        return bool(self.original.step.users[self.original.step.parameters[name]])

    def _may_be_a_lone_pair(self, own: str, theirs: str) -> bool:
        units = [unit for unit in (*self.own_units, *self.their_units) if {own, theirs} & {*unit.parts.values()}]
        is_lone = any(len(unit.parts) == 1 for unit in units)
        return is_lone and squeezed(self.own.shapes[own]) == squeezed(self.original.shapes[theirs])

    def _spelt(self, name: str) -> str:
        path = self.original.paths[name]
        return path if spellings(self.original).get(path) == name else name

    def _expressions(self, group: Group) -> Iterator[tuple[str, str]]:
        ends = list(accumulate(unit.shape[group.axis] for unit in group.own)) if len(group.own) > 1 else []
        for part in {part for unit in group.own for part in unit.parts}:
            # One part of a layer that is written out by hand may be paired with another part of a standard one.
            names = [unit.parts.get(part) for unit in group.theirs]
            if len(group.own[0].parts) == len(group.theirs[0].parts) == 1:
                names = [unit.name for unit in group.theirs]
            if part != "weight" and group.axis:
                whole = " + ".join(self._spelt(name) for name in names if name)
                yield from [(group.own[0].parts[part], whole)] if whole and part in group.own[0].parts else []
                continue
            if None in names:
                continue
            turned = [".T" * (unit.is_transposed and part == "weight") for unit in group.theirs]
            pieces = [self._spelt(name or "") + turn for name, turn in zip(names, turned, strict=True)]
            whole = pieces[0] if len(pieces) == 1 else f"concat({', '.join(pieces)}{', axis=1' * group.axis})"
            whole = group.rows.format(whole)
            for number, unit in ((number, unit) for number, unit in enumerate(group.own) if part in unit.parts):
                text = f"{whole}[{':, ' * group.axis}{[0, *ends][number]}:{ends[number]}]" if ends else whole
                yield unit.parts[part], (text + ".T" * (unit.is_transposed and part == "weight")).replace(".T.T", "")

    def _for_a_normalization(self, group: Group, found: dict[str, str], taken: set[str]) -> dict[str, str]:
        """A gamma that MXNet holds at 1 is 1, whatever is stored. A bias that the port lacks moves the mean instead."""
        step, own, call = self.original.step, group.own[0].parts, group.theirs[0].call
        if not (call and call.is_a("normalization")):
            return {}
        changes = {own["weight"]: "1"} if call.setting("fix_gamma") and "weight" in own else {}
        for before in step.sources(call) if own.get("running_mean") in found else ():
            bias = next((name for name in step.weights_of(before) if self.original.roles[name] == "bias"), None)
            if bias and bias not in taken and before.is_a("linear") and step.users[before.outputs[0]] == [call]:
                changes[own["running_mean"]] = f"{found[own['running_mean']]} - {self._spelt(bias)}"
                taken.add(bias)
        return changes

    def left(self) -> tuple[list[Unit], list[Unit]]:
        """The units of each side that are in no group, and that were not paired by hand."""
        given = WeightMap(self.by_hand, self.own.shapes, spellings(self.original))
        theirs = {name for own in self.by_hand for name in given.mentioned(own)}
        taken = {unit for group in self.groups for unit in (*group.own, *group.theirs)}
        return (
            [unit for unit in self.own_units if unit not in taken and unit.name not in self.by_hand],
            [unit for unit in self.their_units if unit not in taken and unit.name not in theirs],
        )

    def plus(self, groups: Sequence[Group]) -> "PortPairing":
        return replace(self, groups=(*self.groups, *groups))

    def changed(self, changes: dict[Group, Group]) -> "PortPairing":
        return replace(self, groups=tuple(changes.get(group, group) for group in self.groups))

    def by_key(self, key: Callable[[Unit], Hashable], is_by_name: bool = False) -> "PortPairing":
        """Pair, in order, the units that have the same shape and key, wherever both sides have equally many."""
        found: dict[Hashable, tuple[list[Unit], list[Unit]]] = defaultdict(lambda: ([], []))
        for number, units in enumerate(self.left()):
            for unit in units:
                found[squeezed(unit.shape), key(unit)][number].append(unit)
        pairs = [
            pair for own, theirs in found.values() if len(own) == len(theirs) for pair in zip(own, theirs, strict=True)
        ]
        return self.plus([Group((own,), (theirs,), is_by_name=is_by_name) for own, theirs in pairs])


@lru_cache(maxsize=1)
def spellings(original: Parameters) -> dict[str, str]:
    return {path: name for name, path in reversed(original.paths.items())} | {name: name for name in original.shapes}
