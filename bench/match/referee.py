"""Decides which of two float32 variants is right, from the step in float64."""

from contextlib import suppress
from typing import Literal

import numpy as np

from bench.diagnosis import disagreements
from bench.diagnosis.disagreements import Hearing
from bench.match.series import Disagreement, Party
from bench.match.team import Failed
from bench.protocol.requests import Evaluate
from bench.protocol.spec import Array
from bench.store.records import Finding

Route = Literal["graph", "python"]
# Some float64 kernels round through float32 inside, so a smaller step would be noisier, not more exact.
_STEP = 1e-4


def rule(disagreement: Disagreement, python_changes: bool) -> dict[int, Finding]:
    """A finding for each party at fault, by its index in the disagreement."""
    gap, parties = disagreement.gaps[0], disagreement.parties
    claims = tuple(getattr(tensors, gap.field).get(gap.name) for tensors in disagreement.tensors)
    present = next(claim for claim in claims if claim is not None)
    first, second = (np.zeros_like(present) if claim is None else claim for claim in claims)
    variants = parties[0].spec.variant, parties[1].spec.variant
    hearing = Hearing(disagreement.step, disagreement.gaps, (first, second), variants, python_changes)
    if gap.field != "updated":
        with suppress(Failed):
            _hear(disagreement, hearing)
    return disagreements.decide(hearing)


def _hear(disagreement: Disagreement, hearing: Hearing) -> None:
    gap, parties = disagreement.gaps[0], disagreement.parties

    def exact(party: Party, route: Route) -> Array:
        backward = gap.field in ("gradients", "statistics")
        request = Evaluate(disagreement.step, disagreement.weights, route, backward, gap.field == "prediction")
        found: Array | None = getattr(party.team.ask_each(request)[0], gap.field).get(gap.name)
        return np.zeros_like(hearing.claims[0]) if found is None else found

    plain = min(parties, key=lambda party: party.spec.variant.traced)
    hearing.graphs = {side: exact(party, "graph") for side, party in enumerate(parties) if party.spec.variant.traced}
    python = exact(plain, "python")
    hearing.python_changes = hearing.python_changes or not hearing.near(python, exact(plain, "python"))
    if hearing.variants[0].env != hearing.variants[1].env and not hearing.python_changes:
        other = next(party for party in parties if party is not plain)
        hearing.same_model = hearing.near(python, exact(other, "python"))
    # Python that changes cannot be asked for the same step again, but a graph can.
    judge: tuple[Party, Route] = plain, "python"
    hearing.exact = python
    if hearing.python_changes and hearing.graphs:
        side, hearing.exact = next(iter(hearing.graphs.items()))
        judge = parties[side], "graph"
    if gap.field == "gradients":
        hearing.slope = _slope(*judge, disagreement, hearing.direction)


def _slope(party: Party, route: Route, disagreement: Disagreement, direction: Array) -> float:
    """The loss's central difference along `direction`, in float64. It uses no backward operator at all."""
    name, weights = disagreement.gaps[0].name, disagreement.weights
    step = _STEP * max(1.0, float(np.abs(weights[name]).max()))

    def loss(sign: int) -> float:
        moved = weights | {name: weights[name].astype(np.float64) + sign * step * direction}
        tensors = party.team.ask_each(Evaluate(disagreement.step, moved, route, backward=False))[0]
        return float(tensors.loss["loss"].sum())

    return (loss(1) - loss(-1)) / (2 * step)
