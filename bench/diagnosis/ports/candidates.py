"""The first pairings to try for a port, from the names and shapes of its weights and the order of their use."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial

from bench.diagnosis.pairing import Parameters
from bench.diagnosis.ports.pairing import PortPairing, spellings
from bench.diagnosis.ports.units import MOST_PACKED, Group, Unit, units_of
from bench.errors import Invalid, UserError
from bench.protocol.arrays import Arrays
from bench.protocol.weight_map import WeightMap, squeezed


def _kind(unit: Unit) -> str | None:
    """Any other kind of layer may be written out by hand on the other side."""
    return next((kind for kind in ("normalization", "embedding") if unit.call and unit.call.is_a(kind)), None)


def _category(unit: Unit) -> Hashable:
    return bool(unit.call), _kind(unit), "running_var" in unit.parts


def candidates_for(
    own: Parameters, original: Parameters, by_hand: dict[str, str], weights: Arrays
) -> list[PortPairing]:
    """The different pairings that are worth trying, the likeliest first."""
    orders = [(own.in_call_order(), original.in_call_order())]
    orders += [(own.in_flow_order(backwards), original.in_flow_order()) for backwards in (False, True)]
    given, found = _checked(own, original, by_hand, weights), dict[str, PortPairing]()
    for by_name, (mine, theirs) in ((by_name, order) for by_name in (True, False) for order in orders):
        pairing = PortPairing(own, original, units_of(own, mine), units_of(original, theirs), given)
        pairing = pairing.plus(_with_those_by_hand(pairing))
        # A number says only where a layer stands in a Sequential, and the two need not count alike.
        if by_name:
            pairing = pairing.by_key(lambda unit: unit.path if re.search(r"[a-z]\d*$", unit.path) else id(unit), True)
        pairing = pairing.by_key(partial(_with_what_feeds_it, pairing)).by_key(_category)
        pairing = pairing.plus(_aligned(*([unit for unit in side if unit.call] for side in pairing.left())))
        pairing = pairing.by_key(lambda unit: None)
        found.setdefault(str(pairing.weight_map().expressions), pairing)
    return list(found.values())


def _with_what_feeds_it(pairing: PortPairing, unit: Unit) -> Hashable:
    """If one side has more matrices of this shape, some are packed or missing, and what feeds them may mislead."""
    own, theirs = (sum(u.shape == unit.shape for u in side) for side in (pairing.own_units, pairing.their_units))
    return (_category(unit), unit.fed_by) if own == theirs or len(squeezed(unit.shape)) != 2 else id(unit)


def _checked(own: Parameters, original: Parameters, by_hand: dict[str, str], weights: Arrays) -> dict[str, str]:
    given = {own.named(mine): theirs for mine, theirs in by_hand.items()}
    try:
        WeightMap(given, own.shapes, spellings(original)).weights(weights)
    except Invalid as error:
        raise UserError("pairs", error.cause, error.fix) from None
    return given


def _with_those_by_hand(pairing: PortPairing) -> list[Group]:
    """A weight that is paired by hand takes its bias and its statistics with it."""
    given = WeightMap(pairing.by_hand, pairing.own.shapes, spellings(pairing.original))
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
    counts = [(1, 1), *((n, 1) for n in range(2, MOST_PACKED + 1)), *((1, n) for n in range(2, MOST_PACKED + 1))]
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
        if group:
            groups.append(group)
            i, j = i + len(group.own), j + len(group.theirs)
        elif worth == best[i + 1, j][0]:
            i += 1
        else:
            j += 1
    return groups


def _group(own: tuple[Unit, ...], theirs: tuple[Unit, ...]) -> Group | None:
    if len(own) == len(theirs) == 1:
        is_alike = squeezed(own[0].shape) == squeezed(theirs[0].shape) and _kind(own[0]) == _kind(theirs[0])
        return Group(own, theirs) if is_alike else None
    shapes = [[unit.shape for unit in side] for side in (own, theirs)]
    if any(len(shape) < 2 for side in shapes for shape in side):
        return None
    for axis in (0, 1):
        others = {shape[:axis] + shape[axis + 1 :] for side in shapes for shape in side}
        if len(others) == 1 and len({sum(shape[axis] for shape in side) for side in shapes}) == 1:
            return Group(own, theirs, axis)
    return None
