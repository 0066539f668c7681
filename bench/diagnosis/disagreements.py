"""Says which of two disagreeing variants is right, from evaluations that share the faults of neither."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from bench.diagnosis import wording
from bench.diagnosis.tolerance import Gap, distance
from bench.protocol.spec import Array, Operator, Survey
from bench.store.records import Finding
from bench.suite.variant import Variant
from bench.text import listing

# A value sides with a claim when it lies within this share of the way from that claim to the other.
_NEAR = 0.2
FAULTS_IN_MXNET = ("wrong_gradient", "wrong_output")
IN_MXNET = "The fault is in MXNet."


@dataclass
class Hearing:
    """Two claims about one tensor, and that tensor in float64, one operator at a time."""

    step: int
    gaps: Sequence[Gap]
    claims: tuple[Array, Array]
    variants: tuple[Variant, Variant]
    python_changes: bool
    """Whether the model's Python computes something else from one call to the next."""
    graphs: dict[int, Array] = field(default_factory=dict)
    """Through the graph of each side that has one."""
    exact: Array | None = None
    """Through the model's Python; or if that changes, through a graph."""
    same_model: bool = True
    """False if the Python of the two sides differs, as their `env` can make it."""
    slope: float | None = None
    """The numerical derivative along `direction`."""

    @property
    def direction(self) -> Array:
        with np.errstate(invalid="ignore", over="ignore"):
            difference = np.nan_to_num(self.claims[1].astype(np.float64) - self.claims[0], nan=1, posinf=1, neginf=-1)
        unit: Array = difference / np.linalg.norm(difference)
        return unit

    def near(self, a: Array, b: Array) -> bool:
        return distance(a, b) <= _NEAR * min(self.gaps[0].size, 1e30)


def decide(hearing: Hearing) -> dict[int, Finding]:
    """A finding against each side that is at fault. One against MXNet has yet to be confirmed."""
    finding = _finding(hearing.step, hearing.gaps)
    if not hearing.same_model:
        message = (
            f"{finding.message} from the baseline's. In their two environments, the model's Python itself differs."
        )
        return {1: finding.but(message=message)}
    if hearing.exact is not None:
        if ruling := _tracing(hearing, hearing.exact):
            return ruling
        ruling = _gradient(hearing, finding) or _output(hearing, hearing.exact, finding)
        # Imperative mode cannot be held to any one evaluation of Python that changes.
        if ruling and not (hearing.python_changes and ruling.keys() - hearing.graphs.keys()):
            return ruling
    return {1: undecided(hearing.step, hearing.gaps)}


def undecided(step: int, gaps: Sequence[Gap]) -> Finding:
    finding = _finding(step, gaps)
    return finding.but(message=f"{finding.message} from the baseline's, and nothing says which of the two is right.")


def not_confirmed(finding: Finding) -> Finding:
    sentence = "It could not be made to recur in a fresh process, so its cause is not known."
    return finding.adding(sentence).but(cause="unknown", suggestion=None)


def frozen(step: int, gaps: Sequence[Gap], changing: bool) -> Finding:
    finding = _finding(step, gaps)
    reason = (
        "the model's Python changes from call to call, and tracing froze it"
        if changing
        else "the model's Python means something else when it is given Symbols"
    )
    suggestion = (
        "draw with F.random and pass other changing values in as inputs, or train imperatively"
        if changing
        else "keep Python state, indexing and tests of the training mode out of hybrid_forward, or train imperatively"
    )
    message = f"{finding.message}. The traced graph is run correctly, but {reason}."
    return finding.but(cause="tracing", message=message, suggestion=suggestion)


def _tracing(hearing: Hearing, python: Array) -> dict[int, Finding]:
    """A graph is at fault as a graph if MXNet ran it faithfully, and it is not what the Python computes."""
    # A counter may have stopped changing by now. Then the imperative claim is all that is left of what it was.
    imperative = [hearing.claims[side] for side in (0, 1) if side not in hearing.graphs]
    return {
        side: frozen(hearing.step, hearing.gaps, hearing.python_changes)
        for side, graph in hearing.graphs.items()
        if hearing.near(graph, hearing.claims[side])
        and (hearing.python_changes or not hearing.near(graph, python))
        and not any(hearing.near(graph, claim) for claim in imperative)
    }


def _gradient(hearing: Hearing, finding: Finding) -> dict[int, Finding]:
    if hearing.slope is None:
        return {}
    with np.errstate(invalid="ignore", over="ignore"):
        slopes = [float(np.vdot(claim.astype(np.float64), hearing.direction)) for claim in hearing.claims]
    errors = [abs(slope - hearing.slope) if np.isfinite(slope) else np.inf for slope in slopes]
    wrong = int(errors[1] > errors[0])
    if not errors[1 - wrong] <= _NEAR * errors[wrong]:
        return {}
    message = (
        f"{finding.message}. Along the disagreement a numerical derivative gives {hearing.slope:.4g}; "
        f"{hearing.variants[1 - wrong].mode} mode gives {slopes[1 - wrong]:.4g} and this variant {slopes[wrong]:.4g}."
    )
    return {wrong: finding.but(cause="wrong_gradient", message=message, suggestion=_instead(hearing, wrong))}


def _output(hearing: Hearing, exact: Array, finding: Finding) -> dict[int, Finding]:
    """Also for a gradient that is not the loss's derivative by design, as behind a stop_gradient."""
    right = [side for side in (0, 1) if hearing.near(exact, hearing.claims[side])]
    if len(right) != 1:
        return {}
    wrong = 1 - right[0]
    message = (
        f"{finding.message}. A float64 evaluation, one operator at a time, "
        f"sides with {hearing.variants[right[0]].mode} mode."
    )
    cause = "wrong_gradient" if finding.phase == "backward" else "wrong_output"
    return {wrong: finding.but(cause=cause, message=message, suggestion=_instead(hearing, wrong))}


def _instead(hearing: Hearing, wrong: int) -> str:
    return f"train in {hearing.variants[1 - wrong].mode} mode"


def half_precision(step: int, gaps: Sequence[Gap]) -> Finding:
    finding = _finding(step, gaps)
    message = f"{finding.message}, far more than rounding to 16 bits explains. The same mode is right in float32."
    suggestion = "look for values too small or too close together for 16 bits, or train in float32"
    layer = finding.parameter and wording.layer_of(finding.parameter)
    return finding.but(cause="half_precision", message=message, layer=layer, suggestion=suggestion)


def located(finding: Finding, parting: Operator | None) -> Finding:
    """That is where the difference shows. The Python that makes it may lie before, so no operator is blamed."""
    if not parting:
        return finding
    sentence = f"The two are first seen to part at {wording.operator(parting.name, parting.site)}."
    return finding.adding(sentence).but(layer=parting.site.layer, source=parting.site.source)


def per_rank_note(survey: Survey) -> str | None:
    causes = ["BatchNorm statistics"] * bool(survey.statistics) + ["random draws, such as dropout's"] * survey.draws
    if not causes:
        return None
    return (
        f"Each rank has its own {listing(causes)}, so its losses legitimately differ from one worker's. "
        "The audit was made with those switched off."
    )


def _finding(step: int, gaps: Sequence[Gap]) -> Finding:
    """What was seen, as the opening of a sentence."""
    gap = gaps[0]
    parameter = gap.name if gap.field in ("gradients", "statistics", "updated") else None
    message = f"At step {step} {_tensor(gaps)} is {_off_by(gap)}"
    return Finding(cause="unknown", message=message, step=step, phase=gap.phase, parameter=parameter, wrong=True)


def _tensor(gaps: Sequence[Gap]) -> str:
    gap = gaps[0]
    name = {"gradients": "the gradient of ", "updated": "the update of ", "statistics": ""}.get(
        gap.field, "the "
    ) + gap.name
    return name + (f" (the worst of {len(gaps)})" if len(gaps) > 1 else "")


def _share(gap: Gap) -> str:
    return f"{gap.relative:.0%}" if 0.1 <= gap.relative < 100 else f"{100 * gap.relative:.2g}%"


def _off_by(gap: Gap) -> str:
    return f"off by {_share(gap)}" if np.isfinite(gap.relative) else "altogether wrong"
