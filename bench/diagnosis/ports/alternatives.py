"""What else to try where a port's values differ: like layers exchanged, and rows in another order."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import permutations

from bench.diagnosis.ports.pairing import PortPairing
from bench.diagnosis.ports.units import MOST_PACKED, Group
from bench.protocol.recorded_step import RecordedCall

_MOST_HEADS = 64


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
    for kin in (kin for kin in alike.values() if 1 < len(kin) <= MOST_PACKED):
        for order in list(permutations(range(len(kin))))[1:]:
            yield order, {group: replace(group, theirs=kin[n].theirs) for group, n in zip(kin, order, strict=True)}
    by_rows = defaultdict(list)
    for group in (group for group in groups if group.row_count and _is_cut_up(pairing, group)):
        by_rows[group.row_count].append(group)
    for count, together in by_rows.items():
        # A recurrent layer's gates must be moved alike in the weights of its input and of its state.
        for chosen in [together, *([[group] for group in together] if len(together) > 1 else [])]:
            for rows in (*_orders_of_parts(count), *_interleavings(count)):
                yield (rows, len(chosen)), {group: replace(group, rows=rows) for group in chosen}
        # Separate projections may be called in any order, and be interleaved in the packed one as well.
        for group in (group for group in together if len(group.own) != len(group.theirs)):
            orders = [(own, theirs) for own in permutations(group.own) for theirs in permutations(group.theirs)]
            for number, (own, theirs) in enumerate(orders[1:]):
                for rows in ("{0}", *_interleavings(count)):
                    yield (number, rows), {group: replace(group, own=own, theirs=theirs, rows=rows)}


def _feeding(pairing: PortPairing, group: Group) -> Hashable:
    """Only layers that stand side by side are exchanged."""
    step, call = pairing.own.step, group.own[0].call
    if not call:
        return None
    while (sources := step.sources(call)) and sources[0].has("rearranges"):
        call = sources[0]
    return tuple(sources[:1])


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
