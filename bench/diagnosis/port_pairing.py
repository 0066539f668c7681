"""Works out how a port's parameters are made from the original's, from their shapes and from the order of their use.

A *unit* is a weight with the vectors that go with it, such as its bias. Units are paired in *groups*: usually one with
one, but a packed projection stands for several. `alternatives` has what to try where the values then differ.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import accumulate, permutations

from bench.diagnosis.pairing import Parameters
from bench.errors import Invalid, UserError
from bench.protocol.arrays import Arrays
from bench.protocol.recorded_step import RecordedCall
from bench.protocol.weight_map import WeightMap, squeezed

_PARTS = re.compile(r"(weight|gamma|alpha|bias|beta|running_mean|running_var)$")
_SYNONYMS = {"gamma": "weight", "alpha": "weight", "beta": "bias"}
_MOST_PACKED = 4
_MOST_HEADS = 64


@dataclass(eq=False)
class Unit:
    path: str
    parts: dict[str, str] = field(default_factory=dict)
    """The name of each of its parameters, by `weight`, `bias`, `running_mean` or `running_var`."""
    shape: tuple[int, ...] = ()
    """That of its first part. For a matrix the outputs come first, and axes of length 1 are left out."""
    is_transposed: bool = False
    call: RecordedCall | None = None
    fed_by: object = None

    @property
    def name(self) -> str:
        return self.parts.get("weight") or next(iter(self.parts.values()))


@dataclass(frozen=True)
class Group:
    own: tuple[Unit, ...]
    theirs: tuple[Unit, ...]
    axis: int = 0
    """That along which several are joined."""
    rows: str = "{0}"
    """An expression that puts the rows in the port's order."""
    is_by_name: bool = False

    @property
    def row_count(self) -> int:
        return sum(unit.shape[0] for unit in self.own) if self.axis == 0 and self.own[0].shape else 0


def _units(side: Parameters, order: Sequence[str]) -> list[Unit]:
    step, found = side.step, dict[tuple[str, str], Unit]()
    first_use = {name: call for call in reversed(side.calls) for name in step.weights_of(call)}
    for name in order:
        path, role = side.paths[name], side.roles[name]
        part = _PARTS.search(role)
        # A Symbol's variables have no path but their names.
        layer = (
            path.rpartition(".")[0] if "." in path or path == role else re.sub(r"_(moving_|running_)?[^_]+$", "", path)
        )
        key = (layer, role[: part.start()]) if part else (path, "itself")
        unit = found.setdefault(key, Unit(".".join(filter(None, key))))
        unit.parts[_SYNONYMS.get(part[1], part[1]) if part else "weight" if len(side.shapes[name]) > 1 else "bias"] = (
            name
        )
    for unit in found.values():
        call, shape = first_use.get(unit.name), side.shapes[unit.name]
        unit.is_transposed = bool(call and call.is_a("matmul") and step.parameters[unit.name] == call.inputs[-1])
        shape = shape[::-1] if unit.is_transposed else shape
        unit.call, unit.shape = call, (*shape[:1], *squeezed(shape[1:])) if call and call.kind else squeezed(shape)
        before = side.fed_by.get(unit.name)
        unit.fed_by = squeezed(before) if isinstance(before, tuple) else None
    return list(found.values())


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
        shown = WeightMap(found | self.by_hand, self.own.shapes, _spellings(self.original))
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
        return path if _spellings(self.original).get(path) == name else name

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
        given = WeightMap(self.by_hand, self.own.shapes, _spellings(self.original))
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


@cache
def _spellings(original: Parameters) -> dict[str, str]:
    return {path: name for name, path in reversed(original.paths.items())} | {name: name for name in original.shapes}


def _sort(unit: Unit) -> Hashable:
    """Whether it is used at all, and whether it is a normalization or an embedding."""
    kind = unit.call.kind.name if unit.call and unit.call.kind else None
    return bool(unit.call), kind if kind in ("normalization", "embedding") else None, "running_var" in unit.parts


def candidates(own: Parameters, original: Parameters, by_hand: dict[str, str], weights: Arrays) -> list[PortPairing]:
    """The different pairings that are worth trying, the likeliest first."""
    orders = [(own.in_call_order(), original.in_call_order())]
    orders += [(own.in_flow_order(backwards), original.in_flow_order()) for backwards in (False, True)]
    given, found = _checked(own, original, by_hand, weights), dict[str, PortPairing]()
    for by_name, (mine, theirs) in ((by_name, order) for by_name in (True, False) for order in orders):
        pairing = PortPairing(own, original, _units(own, mine), _units(original, theirs), given)
        pairing = pairing.plus(_with_those_by_hand(pairing))
        # A number says only where a layer stands in a Sequential, and the two need not count alike.
        if by_name:
            pairing = pairing.by_key(lambda unit: unit.path if re.search(r"[a-z]\d*$", unit.path) else id(unit), True)
        pairing = pairing.by_key(partial(_with_what_feeds_it, pairing)).by_key(_sort)
        pairing = pairing.plus(_aligned(*([unit for unit in side if unit.call] for side in pairing.left())))
        pairing = pairing.by_key(lambda unit: None)
        found.setdefault(str(pairing.weight_map().expressions), pairing)
    return list(found.values())


def _with_what_feeds_it(pairing: PortPairing, unit: Unit) -> Hashable:
    """If one side has more matrices of this shape, some are packed or missing, and what feeds them may mislead."""
    own, theirs = (sum(u.shape == unit.shape for u in side) for side in (pairing.own_units, pairing.their_units))
    return (_sort(unit), unit.fed_by) if own == theirs or len(squeezed(unit.shape)) != 2 else id(unit)


def _checked(own: Parameters, original: Parameters, by_hand: dict[str, str], weights: Arrays) -> dict[str, str]:
    given = {own.named(mine): theirs for mine, theirs in by_hand.items()}
    try:
        WeightMap(given, own.shapes, _spellings(original)).weights(weights)
    except Invalid as error:
        raise UserError("pairs", error.cause, error.fix) from None
    return given


def _with_those_by_hand(pairing: PortPairing) -> list[Group]:
    """A weight that is paired by hand takes its bias and its statistics with it."""
    given = WeightMap(pairing.by_hand, pairing.own.shapes, _spellings(pairing.original))
    by_name, takers = {unit.name: unit for unit in pairing.their_units}, defaultdict(list)
    for unit in (unit for unit in pairing.own_units if unit.name in pairing.by_hand):
        takers[tuple(by_name[name] for name in given.sources(unit.name) if name in by_name)].append(unit)
    groups = []
    for theirs, own in ((theirs, tuple(own)) for theirs, own in takers.items() if theirs):
        has_same_rows = len(own) == len(theirs) == 1 and own[0].shape[:1] == theirs[0].shape[:1]
        if group := Group(own, theirs) if has_same_rows else _group(own, theirs):
            groups.append(replace(group, is_by_name=True))
    return groups


def _aligned(own: Sequence[Unit], theirs: Sequence[Unit]) -> list[Group]:
    """Groups of neighbours, in the order of both sides, that pair as many values as can be."""
    best: dict[tuple[int, int], tuple[float, Group | None]] = defaultdict(lambda: (0, None))
    counts = [(1, 1), *((n, 1) for n in range(2, _MOST_PACKED + 1)), *((1, n) for n in range(2, _MOST_PACKED + 1))]
    for i, j in ((i, j) for i in reversed(range(len(own))) for j in reversed(range(len(theirs)))):
        options: list[tuple[float, Group | None]] = []
        for n, m in ((n, m) for n, m in counts if i + n <= len(own) and j + m <= len(theirs)):
            if group := _group(tuple(own[i : i + n]), tuple(theirs[j : j + m])):
                worth = sum(math.prod(unit.shape) for unit in group.own) + (own[i].fed_by == theirs[j].fed_by) / 2
                options.append((worth + best[i + n, j + m][0], group))
        best[i, j] = max([*options, (best[i + 1, j][0], None), (best[i, j + 1][0], None)], key=lambda each: each[0])
    groups, i, j = [], 0, 0
    while i < len(own) and j < len(theirs):
        worth, group = best[i, j]
        groups += [group] if group else []
        i, j = (
            (i + len(group.own), j + len(group.theirs))
            if group
            else (i + 1, j)
            if worth == best[i + 1, j][0]
            else (i, j + 1)
        )
    return groups


def _group(own: tuple[Unit, ...], theirs: tuple[Unit, ...]) -> Group | None:
    if len(own) == len(theirs) == 1:
        is_alike = squeezed(own[0].shape) == squeezed(theirs[0].shape) and _sort(own[0])[1] == _sort(theirs[0])[1]  # type: ignore[index]
        return Group(own, theirs) if is_alike else None
    shapes = [[unit.shape for unit in side] for side in (own, theirs)]
    if any(len(shape) < 2 for side in shapes for shape in side):
        return None
    for axis in (0, 1):
        others = {shape[:axis] + shape[axis + 1 :] for side in shapes for shape in side}
        if len(others) == 1 and len({sum(shape[axis] for shape in side) for side in shapes}) == 1:
            return Group(own, theirs, axis)
    return None


def suspects(pairing: PortPairing, seen_at: int) -> list[Group]:
    """The groups of this call of the port's, and of the nearest layers that feed it."""
    step, found = pairing.own.step, set[RecordedCall]()
    pending = [start := step.calls[seen_at]]
    while pending:
        if (call := pending.pop()) not in found:
            found.add(call)
            pending += step.sources(call) if call is start or not step.weights_of(call) else []
    names = {name for call in found for name in step.weights_of(call)}
    return [group for group in pairing.groups if any(unit.name in names for unit in group.own)]


def alternatives(pairing: PortPairing, groups: Sequence[Group]) -> Iterator[tuple[Hashable, dict[Group, Group]]]:
    """Other ways to pair these groups. Each has a key, which is the same for that way in another block."""
    alike: dict[Hashable, list[Group]] = defaultdict(list)
    for group in (group for group in groups if not group.is_by_name):
        alike[
            tuple(tuple(unit.shape for unit in side) for side in (group.own, group.theirs)), _feeding(pairing, group)
        ].append(group)
    for kin in (kin for kin in alike.values() if 1 < len(kin) <= _MOST_PACKED):
        for order in list(permutations(range(len(kin))))[1:]:
            yield order, {group: replace(group, theirs=kin[n].theirs) for group, n in zip(kin, order, strict=True)}
    by_rows = defaultdict(list)
    for group in (group for group in groups if group.row_count and _is_cut_up(pairing, group)):
        by_rows[group.row_count].append(group)
    for count, together in by_rows.items():
        # A recurrent layer's gates must be moved alike in the weights of its input and of its state.
        for chosen in [together, *([[group] for group in together] if len(together) > 1 else [])]:
            for rows in (*_interleavings(count), *_orders_of_parts(count)):
                yield (rows, len(chosen)), {group: replace(group, rows=rows) for group in chosen}
        # Separate projections may be called in any order, and be interleaved in the packed one as well.
        for group in (group for group in together if len(group.own) != len(group.theirs)):
            orders = [(own, theirs) for own in permutations(group.own) for theirs in permutations(group.theirs)]
            for number, (own, theirs) in enumerate(orders[1:]):
                for rows in ("{0}", *_interleavings(count)):
                    yield (number, rows), {group: replace(group, own=own, theirs=theirs, rows=rows)}


def _feeding(pairing: PortPairing, group: Group) -> Hashable:
    """Only layers that stand side by side are exchanged."""
    step, calls = pairing.own.step, [group.own[0].call]
    while calls[0] and (sources := step.sources(calls[0])) and sources[0].has("rearranges"):
        calls = [sources[0]]
    return tuple(step.sources(calls[0])[:1]) if calls[0] else None


def _is_cut_up(pairing: PortPairing, group: Group) -> bool:
    """Whether its result is cut into parts, such as gates or the queries, keys and values of attention."""
    if len(group.own) > 1 or len(group.theirs) > 1:
        return True
    step, call = pairing.own.step, group.own[0].call
    if not call or call.is_a("recurrent", "attention"):
        return bool(call)
    later = step.after(call.outputs, through=("rearranges", "adds")) if call.is_a("linear", "matmul") else []
    sizes = [[step.values[numbers[0]].moments[0] for numbers in (each.outputs, each.inputs)] for each in later]
    return any(each.has("rearranges") and made < given for each, (made, given) in zip(later, sizes, strict=True))


def _orders_of_parts(count: int) -> Iterator[str]:
    for parts in (parts for parts in (3, 4, 2) if not count % parts):
        for order in list(permutations(range(parts)))[1:]:
            yield f"{{0}}.reshape({parts}, -1)[{list(order)}].reshape({count}, -1)"


def _interleavings(count: int) -> Iterator[str]:
    """Parts that are interleaved head by head on one side. The queries may stay as they are, before the other two."""
    for kept, parts in ((0, 3), (0, 2), *[(count // 3, 2)] * (not count % 3)):
        moved = count - kept
        for heads in (heads for heads in range(2, _MOST_HEADS + 1) if not moved % (heads * parts)):
            for a, b in dict.fromkeys([(heads, parts), (parts, heads)]):
                rest = f".reshape({a}, {b}, -1).transpose(1, 0, 2).reshape({moved}, -1)"
                yield f"concat({{0}}[:{kept}].reshape({kept}, -1), {{0}}[{kept}:]{rest})" if kept else f"{{0}}{rest}"
