"""Decides which of two float32 variants is right, and why the other is not."""

from contextlib import suppress
from typing import Literal

import numpy as np

from bench.diagnosis import disagreements
from bench.diagnosis.disagreements import Hearing
from bench.match.series import Disagreement, Party
from bench.match.team import Failed
from bench.protocol.evidence import Deviation
from bench.protocol.requests import Evaluate, Locate
from bench.protocol.spec import Array
from bench.store.records import Finding

# Some float64 kernels round through float32 inside, so a smaller step would be noisier, not more exact.
_STEP = 1e-4


def rule(disagreement: Disagreement) -> dict[int, Finding]:
    """A finding for each party at fault, by its index in the disagreement."""
    gap, parties = disagreement.gaps[0], disagreement.parties
    claims = tuple(getattr(tensors, gap.field).get(gap.name) for tensors in disagreement.tensors)
    present = next(claim for claim in claims if claim is not None)
    first, second = (np.zeros_like(present) if claim is None else claim for claim in claims)
    hearing = Hearing(
        disagreement.step, disagreement.gaps, (first, second), (parties[0].spec.variant, parties[1].spec.variant)
    )
    if gap.field != "updated":
        with suppress(Failed):
            _hear(disagreement, hearing)
    return {
        side: _located(finding, parties[side], disagreement) for side, finding in disagreements.decide(hearing).items()
    }


def _hear(disagreement: Disagreement, hearing: Hearing) -> None:
    gap, parties = disagreement.gaps[0], disagreement.parties

    def exact(party: Party, route: Literal["graph", "python"]) -> Array | None:
        backward = gap.field in ("gradients", "statistics")
        request = Evaluate(disagreement.step, disagreement.weights, route, backward, gap.field == "prediction")
        found: Array | None = getattr(party.team.ask_each(request)[0], gap.field).get(gap.name)
        return found

    plain = min(parties, key=lambda party: party.spec.variant.traced)
    for side, party in enumerate(parties):
        if party.spec.variant.traced:
            hearing.graphs[side] = exact(party, "graph")
    hearing.python = exact(plain, "python")
    hearing.python_again = exact(plain, "python")
    if gap.field == "gradients":
        hearing.slope = _slope(plain, disagreement, hearing.direction)


def _slope(party: Party, disagreement: Disagreement, direction: Array) -> float:
    """The loss's central difference along `direction`, in float64. It uses no backward operator at all."""
    name, weights = disagreement.gaps[0].name, disagreement.weights
    step = _STEP * max(1.0, float(np.abs(weights[name]).max()))

    def loss(sign: int) -> float:
        moved = weights | {name: weights[name].astype(np.float64) + sign * step * direction}
        tensors = party.team.ask_each(Evaluate(disagreement.step, moved, "python", backward=False))[0]
        return float(tensors.loss["loss"].sum())

    return (loss(1) - loss(-1)) / (2 * step)


def _located(finding: Finding, party: Party, disagreement: Disagreement) -> Finding:
    deviation: Deviation | None = None
    if finding.cause != "unknown" and finding.phase != "update" and party.spec.variant.workers == 1:
        names = tuple(gap.name for gap in disagreement.gaps)
        request = Locate(
            disagreement.step, disagreement.weights, finding.phase or "", finding.cause == "tracing", names
        )
        with suppress(Failed):
            deviation = party.team.ask(request)
    return disagreements.located(finding, deviation)
