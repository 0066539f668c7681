"""Says which of two disagreeing variants is right, from evaluations that share the faults of neither."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from bench.diagnosis import wording
from bench.diagnosis.tolerance import Gap, distance
from bench.protocol.evidence import Deviation
from bench.protocol.spec import Array, Survey
from bench.store.records import Finding
from bench.suite.variant import Variant
from bench.text import listing

# A value sides with a claim when it lies within this share of the way from that claim to the other.
_NEAR = 0.2


@dataclass
class Hearing:
    """Two claims about one tensor, and that tensor in float64, one operator at a time."""

    step: int
    gaps: Sequence[Gap]
    claims: tuple[Array, Array]
    variants: tuple[Variant, Variant]
    graphs: dict[int, Array | None] = field(default_factory=dict)
    """Through the graph of each side that has one."""
    python: Array | None = None
    python_again: Array | None = None
    slope: float | None = None
    """The numerical derivative along `direction`."""

    @property
    def direction(self) -> Array:
        with np.errstate(invalid="ignore", over="ignore"):
            difference = np.nan_to_num(self.claims[1].astype(np.float64) - self.claims[0], nan=1, posinf=1, neginf=-1)
        unit: Array = difference / np.linalg.norm(difference)
        return unit

    def near(self, a: Array | None, b: Array | None) -> bool:
        if a is None or b is None:
            return a is b
        return distance(a, b) <= _NEAR * min(self.gaps[0].size, 1e30)


def decide(hearing: Hearing) -> dict[int, Finding]:
    """A finding against each side that is at fault."""
    gap = hearing.gaps[0]
    finding = _finding(hearing.step, hearing.gaps)
    opening = f"At step {hearing.step} {_tensor(hearing.gaps)} is {_off_by(gap)}"
    if hearing.python is not None:
        if ruling := _tracing(hearing, finding, opening):
            return ruling
        if ruling := _gradient(hearing, finding, opening) or _output(hearing, finding, opening):
            return ruling
    message = f"{opening} from the baseline's, and nothing says which of the two is right."
    return {1: finding.but(message=message, wrong=True)}


def _tracing(hearing: Hearing, finding: Finding, opening: str) -> dict[int, Finding]:
    """A graph is at fault as a graph if MXNet ran it faithfully, and it is not what the Python computes."""
    changing = not hearing.near(hearing.python, hearing.python_again)
    reason = (
        "the model's Python changes from call to call, and tracing froze it"
        if changing
        else "the model's Python means something else when it is given Symbols"
    )
    message = f"{opening}. The traced graph is run correctly, but {reason}."
    suggestion = (
        "keep Python state, indexing and tests of the training mode out of hybrid_forward, or train imperatively"
    )
    ruling = {}
    for side, graph in hearing.graphs.items():
        graph = np.zeros_like(hearing.claims[side]) if graph is None else graph
        # A counter may have stopped changing by now. Then the imperative claim is all that is left of what it was.
        imperative = [hearing.claims[other] for other in (0, 1) if not hearing.variants[other].traced]
        differs = changing or not hearing.near(graph, hearing.python)
        if (
            hearing.near(graph, hearing.claims[side])
            and differs
            and not any(hearing.near(graph, c) for c in imperative)
        ):
            ruling[side] = finding.but(cause="tracing", message=message, wrong=True, suggestion=suggestion)
    return ruling


def _gradient(hearing: Hearing, finding: Finding, opening: str) -> dict[int, Finding]:
    if hearing.slope is None:
        return {}
    with np.errstate(invalid="ignore", over="ignore"):
        slopes = [float(np.vdot(claim.astype(np.float64), hearing.direction)) for claim in hearing.claims]
    errors = [abs(slope - hearing.slope) if np.isfinite(slope) else np.inf for slope in slopes]
    wrong = int(errors[1] > errors[0])
    if not errors[1 - wrong] <= _NEAR * errors[wrong]:
        return {}
    message = (
        f"{opening}. Along the disagreement a numerical derivative gives {hearing.slope:.4g}; "
        f"{hearing.variants[1 - wrong].mode} mode gives {slopes[1 - wrong]:.4g} and this variant {slopes[wrong]:.4g}. "
        "The fault is in MXNet."
    )
    return {
        wrong: finding.but(cause="wrong_gradient", message=message, wrong=True, suggestion=_instead(hearing, wrong))
    }


def _output(hearing: Hearing, finding: Finding, opening: str) -> dict[int, Finding]:
    """Also for a gradient that is not the loss's derivative by design, as behind a stop_gradient."""
    right = [side for side in (0, 1) if hearing.near(hearing.python, hearing.claims[side])]
    if len(right) != 1:
        return {}
    wrong = 1 - right[0]
    message = (
        f"{opening}. A float64 evaluation, one operator at a time, sides with {hearing.variants[right[0]].mode} mode. "
        "The fault is in MXNet."
    )
    cause = "wrong_gradient" if finding.phase == "backward" else "wrong_output"
    return {wrong: finding.but(cause=cause, message=message, wrong=True, suggestion=_instead(hearing, wrong))}


def _instead(hearing: Hearing, wrong: int) -> str:
    return f"train in {hearing.variants[1 - wrong].mode} mode, or write that operator in terms of others"


def half_precision(step: int, gaps: Sequence[Gap]) -> Finding:
    message = (
        f"At step {step} {_tensor(gaps)} is {_off_by(gaps[0])}, far more than rounding to float16 explains. "
        "The same mode is right in float32."
    )
    suggestion = "look for values too small or too close together for float16, or train in float32"
    return _finding(step, gaps).but(cause="half_precision", message=message, wrong=True, suggestion=suggestion)


def located(finding: Finding, deviation: Deviation | None) -> Finding:
    if not deviation:
        return finding
    named = wording.operator(deviation.operator, deviation.site)
    sentence = f"The first operator to deviate is {named}" if deviation.observed else f"It is used by {named}"
    if deviation.summed > 1:
        sentence += f", into which {deviation.summed} gradients are summed"
    site = deviation.site
    message = f"{finding.message} {sentence}."
    return finding.but(message=message, operator=deviation.operator, layer=site.layer, source=site.source)


def per_rank_note(survey: Survey) -> str | None:
    causes = ["BatchNorm statistics"] * bool(survey.statistics) + ["random draws, such as dropout's"] * survey.draws
    if not causes:
        return None
    return (
        f"Each rank has its own {listing(causes)}, so its losses legitimately differ from one worker's. "
        "The audit was made with those switched off."
    )


def _finding(step: int, gaps: Sequence[Gap]) -> Finding:
    gap = gaps[0]
    parameter = gap.name if gap.field in ("gradients", "statistics", "updated") else None
    layer = parameter and wording.layer_of(parameter)
    return Finding(cause="unknown", message="", step=step, phase=gap.phase, parameter=parameter, layer=layer)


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
