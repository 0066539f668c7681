"""The causes that a finding can have. Each carries its wording and its remedies, so this is the place to add one."""

from dataclasses import dataclass
from enum import StrEnum

from bench.causes import remedies
from bench.causes.remedies import Proposer


@dataclass(frozen=True)
class About:
    meaning: str
    """For the table in docs/reference.md."""
    objection: str | None = None
    """What `checks.csv` says of a variant that is wrong for this cause."""
    suggestion: str | None = None
    """The advice of a finding that has none more specific."""
    remedies: tuple[Proposer, ...] = ()
    """What to try in a replay, in order."""
    wrong_numbers_from_framework: bool = False
    """The framework computes wrong numbers. An operator is looked for, and only the audit can confirm a remedy."""
    can_be_an_error: bool = False
    """Whether a run that raised or crashed can have this cause."""
    grouped_by_error: bool = False
    """Whether findings of this cause that name no operator are shown apart when their errors differ."""
    is_a_change: bool = False
    """Two pieces of code differ, which their author may have meant."""
    is_health: bool = False
    """The fault is the model's, so every variant shares it, and it counts against none."""


class Cause(StrEnum):
    """The values are stored in results and written in findings.csv, so they never change."""

    about: About

    def __new__(cls, value: str, about: About) -> "Cause":
        member = str.__new__(cls, value)
        member._value_, member.about = value, about
        return member

    BAD_INPUT = (
        "bad_input",
        About(
            "A non-finite value, or a label outside the classes, in the data; rows whose order undoes the training; or "
            "data, a model or a loss that does not fit the rest"
        ),
    )
    HALF_PRECISION = (
        "half_precision",
        About(
            "The same step is sound in float32, or the loss scaler lets no update through; and float32 does not "
            "go wrong there too",
            objection="wrong in half precision",
            suggestion="train in float32",
            remedies=(remedies.lower_rates_if_growing, remedies.more_float32),
        ),
    )
    QUANTIZATION = (
        "quantization",
        About("In int8, the model keeps too little of its quality, or predicts NaN", suggestion="predict in float32"),
    )
    DIVERGENCE = (
        "divergence",
        About(
            "The loss grew at least a hundredfold, or the weights did and then overflowed",
            objection="the training diverges",
            suggestion="lower the learning rate, warm it up, or clip the gradients",
            remedies=(remedies.standardized_data, remedies.usual_weights, remedies.lower_rates),
        ),
    )
    INVALID_OPERATION = (
        "invalid_operation",
        About(
            "A forward or loss operator left its domain or range",
            suggestion="keep its operand within its domain",
            remedies=(remedies.clipped_operand,),
        ),
    )
    SINGULAR_GRADIENT = (
        "singular_gradient",
        About(
            "The loss is finite and its gradient is not",
            suggestion="keep its operand away from the point at which its slope is infinite",
            remedies=(remedies.clipped_operand,),
        ),
    )
    OPTIMIZER = (
        "optimizer",
        About(
            "The gradients are finite and the update is not",
            suggestion="use an optimizer with a positive epsilon",
            remedies=(remedies.other_optimizer,),
        ),
    )
    RUNNING_STATISTICS = (
        "running_statistics",
        About(
            "Batch normalization's statistics are non-finite, or never move",
            suggestion="scale or clip what feeds this layer",
        ),
    )
    METRIC = "metric", About("A metric is not finite while training is, cannot move, or is not reset")
    EMPTY_EPOCH = (
        "empty_epoch",
        About("The data source gave no batches", suggestion="make the iterator's reset() rewind it"),
    )
    DTYPE_MISMATCH = (
        "dtype_mismatch",
        About(
            "An operator was given mixed types",
            suggestion="give its operands one dtype",
            remedies=(remedies.no_cast_or_more_float32,),
            can_be_an_error=True,
        ),
    )
    TRACING = (
        "tracing",
        About(
            "The model's Python fails when it is traced, means something else then, or changes from call to call. Or a "
            "script that hybridizes the model before its first call would raise",
            objection="tracing changes the model",
            grouped_by_error=True,
        ),
    )
    WRONG_GRADIENT = (
        "wrong_gradient",
        About(
            "The framework computes a wrong gradient for a correct graph",
            objection="wrong gradients",
            remedies=(remedies.copied_outputs, remedies.switches),
            wrong_numbers_from_framework=True,
        ),
    )
    WRONG_OUTPUT = (
        "wrong_output",
        About(
            "The framework computes a wrong output, statistic or update for a correct graph",
            objection="wrong outputs",
            remedies=(remedies.copied_outputs, remedies.switches),
            wrong_numbers_from_framework=True,
        ),
    )
    DIFFERENT_MODEL = (
        "different_model",
        About(
            "Two pieces of code compute different things from the same weights and batch, even one operator at a time; "
            "or their layers cannot be paired",
            objection="computes something else",
            is_a_change=True,
        ),
    )
    DIFFERENT_TRAINING = (
        "different_training",
        About(
            "Two pieces of code differ in their update, their first weights or their batches",
            objection="trains differently",
            is_a_change=True,
        ),
    )
    ENGINE_FAILURE = (
        "engine_failure",
        About(
            "The framework raised or crashed on a model that runs another way",
            suggestion="use a variant that runs it",
            remedies=(remedies.copied_outputs, remedies.switches),
            can_be_an_error=True,
            grouped_by_error=True,
        ),
    )
    NO_GRADIENT = (
        "no_gradient",
        About("A weight that is meant to train never gets a gradient, or is not among the parameters", is_health=True),
    )
    DOUBLE_ACTIVATION = (
        "double_activation",
        About("Probabilities go into a loss that applies its own softmax or sigmoid", is_health=True),
    )
    LOSS_BROADCAST = "loss_broadcast", About("The loss pairs every prediction with every label", is_health=True)
    GRADIENT_MISMATCH = (
        "gradient_mismatch",
        About("An operator's backward pass is not the derivative of its forward pass", is_health=True),
    )
    DEAD_UNITS = (
        "dead_units",
        About(
            "A whole layer is at 0 on every row",
            remedies=(remedies.standardized_data, remedies.usual_weights, remedies.lower_rates),
            is_health=True,
        ),
    )
    SATURATED_UNITS = (
        "saturated_units",
        About(
            "A whole layer is at its limits on every row",
            remedies=(remedies.standardized_data, remedies.usual_weights, remedies.lower_rates),
            is_health=True,
        ),
    )
    TRAIN_EVAL_MISMATCH = (
        "train_eval_mismatch",
        About("The same rows score far worse in prediction mode", remedies=(remedies.shuffled_rows,), is_health=True),
    )
    NOT_LEARNING = (
        "not_learning",
        About(
            "The model ends no better than a constant guess, or its loss does not move",
            remedies=(remedies.usual_weights, remedies.higher_rate, remedies.lower_rates_if_growing),
            is_health=True,
        ),
    )
    BAD_UPDATE = (
        "bad_update",
        About(
            "The update does not use this step's gradient at the right scale, loses its state, or is applied to other "
            "weights",
            is_health=True,
        ),
    )
    BAD_SCHEDULE = (
        "bad_schedule",
        About("The learning rate goes negative, or collapses before the model has learnt", is_health=True),
    )
    BAD_EVALUATION = (
        "bad_evaluation",
        About("Validation runs in training mode, or on inputs that were prepared in another way", is_health=True),
    )
    LEAK = "leak", About("Time or memory grows with every step", is_health=True)
    WASTED_WORK = (
        "wasted_work",
        About("Something that is needed once, such as binding or tracing, is done in every step", is_health=True),
    )
    UNKNOWN = (
        "unknown",
        About(
            "A fault was seen, but the evidence names no cause. An exception in the model's code is one",
            remedies=(remedies.for_native_code,),
            can_be_an_error=True,
            grouped_by_error=True,
        ),
    )
