"""A *unit* is a weight with the vectors that go with it, such as its bias.

Units are paired in *groups*: usually one with one, but a packed projection stands for several.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from bench.diagnosis.pairing import Parameters
from bench.protocol.recorded_step import RecordedCall
from bench.protocol.weight_map import squeezed

_PARTS = re.compile(r"(weight|gamma|alpha|bias|beta|running_mean|running_var)$")
_SYNONYMS = {"gamma": "weight", "alpha": "weight", "beta": "bias"}
MOST_PACKED = 4
"""A packed weight stands for at most this many, as an LSTM's does for its gates."""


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


def units_of(side: Parameters, order: Sequence[str]) -> list[Unit]:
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
        by_shape = "weight" if len(side.shapes[name]) > 1 else "bias"
        unit.parts[_SYNONYMS.get(part[1], part[1]) if part else by_shape] = name
    for unit in found.values():
        call, shape = first_use.get(unit.name), side.shapes[unit.name]
        unit.is_transposed = bool(call and call.is_a("matmul") and step.parameters[unit.name] == call.inputs[-1])
        shape = shape[::-1] if unit.is_transposed else shape
        unit.call, unit.shape = call, (*shape[:1], *squeezed(shape[1:])) if call and call.kind else squeezed(shape)
        before = side.fed_by.get(unit.name)
        unit.fed_by = squeezed(before) if isinstance(before, tuple) else None
    return list(found.values())
