"""What one log says."""

import math
from dataclasses import dataclass

from bench.logs.incident import Climb, LogIncident
from bench.logs.names import Kind, is_class_score, is_regression_error, is_training, is_whole_loss, quantity
from bench.logs.rates import SAMPLES
from bench.logs.series import Series, Speeds, on_two_scales
from bench.text import count


@dataclass(frozen=True)
class Reading:
    file: str
    series: list[Series]
    speeds: list[Speeds]
    epochs: int | None
    restarts: int
    resets: int
    """The number of epoch summaries that were NaN only because their metric had been reset."""
    incident: LogIncident | None
    climb: Climb | None
    """Growth with which the log ends, though it is still finite."""
    warnings: list[str]

    @property
    def losses(self) -> list[Series]:
        losses = [series for series in self.series if series.kind is Kind.LOSS]
        if any(is_class_score(series.name) for series in self.series):
            # A classifier prints an RMSE as a metric for soft labels, and is not trained on it.
            return [series for series in losses if not is_regression_error(series.name)]
        return losses

    @property
    def loss(self) -> Series | None:
        """The whole training loss. If the log has only its terms, this is a term that went wrong, or else the first."""
        training = [series for series in self.losses if not series.held_out]
        if not training:
            return None
        whole = [series for series in training if is_whole_loss(series.name)]
        wrong = [series for series in training if self._went_wrong(series)]
        chosen = max(whole or wrong or training, key=lambda series: series.count)
        # Module prints "loss" for a batch and "Train-loss" for the epoch, and the later of the two is the final one.
        summaries = [
            series for series in training if is_training(series.name) and quantity(series.name) == quantity(chosen.name)
        ]
        return max([chosen, *summaries], key=lambda series: series.recent[-1][0])

    def _went_wrong(self, series: Series) -> bool:
        return not math.isfinite(series.last) or (self.climb is not None and self.climb.name == series.name)

    @property
    def final_loss(self) -> float | None:
        return self.loss.last if self.loss and math.isfinite(self.loss.last) else None

    @property
    def speed(self) -> Speeds | None:
        """The speeds of one kind of line. Lines of another kind may count other things, so they are never mixed in."""
        return max(
            self.speeds, key=lambda speeds: (speeds.name == SAMPLES, speeds.per_batch, speeds.count), default=None
        )

    @property
    def throughput(self) -> float | None:
        return self.speed.median() if self.speed else None

    @property
    def notes(self) -> list[str]:
        """What was not read, or was read and left out."""
        notes = list(self.warnings)
        terms = {quantity(series.name) for series in self.losses if not series.held_out}
        if self.loss and len(terms) > 1 and not is_whole_loss(self.loss.name):
            notes.append(f"The log has several losses and no total, and the final loss is {self.loss.name} alone.")
        if self.resets:
            notes.append(
                f"NaN in {count(self.resets, 'summary line')} after finite batches was left out: "
                "a metric is NaN when it has just been reset, as Speedometer does."
            )
        if speed := self.speed:
            others = [each for each in self.speeds if each.name == speed.name]
            others = [each for each in others if on_two_scales(each.median(), speed.median())]
            if other := max(others, key=lambda each: each.count, default=None):
                notes.append(
                    f"Speeds on another scale, such as that at line {other.sample[0][0]}, were left out. "
                    f"Their median is {f'{other.median():,.6g} {other.name}'.strip()}."
                )
        return notes

    @property
    def message(self) -> str:
        if self.incident:
            return self.incident.message
        if found := self.climb:
            return (
                f"No Inf or NaN, but {found.name} has grown since line {found.line}, "
                f"from {found.start:.4g} to {found.peak:.4g}."
            )
        if not self.series:
            return "The log has speeds only, with no loss or metric to check."
        readings = count(sum(series.count for series in self.losses or self.series), "reading")
        if not self.losses:
            return f"No Inf or NaN in {readings}. The log has no loss."
        return f"No Inf or NaN in {readings} of loss." + ("" if self.loss else " The log has no training loss.")
