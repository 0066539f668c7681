"""The four modes, behind one step interface."""

from bench.engine.model import Parts
from bench.engine.modes.base import Mode
from bench.engine.modes.gluon import Hybridized, Imperative
from bench.engine.modes.symbolic import Symbolic
from bench.protocol.spec import RunSpec


def create(spec: RunSpec, parts: Parts) -> Mode:
    kinds = {"imperative": Imperative, "hybridized": Hybridized, "static": Hybridized, "symbolic": Symbolic}
    return kinds[spec.variant.mode](spec, parts)
