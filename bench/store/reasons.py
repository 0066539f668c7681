"""Why a check did not pass or fail, as facts. `report/words/checks.py` has the sentence for each."""

from enum import StrEnum

from pydantic import BaseModel


class Why(StrEnum):
    """The values are stored in results, so they never change."""

    SWITCHED_OFF = "switched_off"
    NOT_RECORDED = "not_recorded"
    """The record does not say why. It may be from an earlier release, or from a match that was interrupted."""
    SEEDS_MISSING = "seeds_missing"
    UNSUPPORTED = "unsupported"
    RUN_FAILED = "run_failed"
    NOTHING_TO_COMPARE = "nothing_to_compare"
    """It stood in as the baseline, and no other run could be held against it."""
    NO_FINITE_STEP = "no_finite_step"
    NO_FINITE_RUN = "no_finite_run"
    WRONG_RUN = "wrong_run"
    """The run that would have been checked computes something wrong."""
    NOT_THE_WORKLOADS_CODE = "not_the_workloads_code"
    LIMIT = "limit"
    """matchbench cannot check such code. `detail` says what it is about the code."""
    OWN_ERROR = "own_error"
    """matchbench's own code raised."""
    CUT_SHORT = "cut_short"
    NO_EPOCH_END = "no_epoch_end"
    """The script's epochs could not be cut short, so what it does between two of them was not seen."""
    NOT_YET_LEARNT = "not_yet_learnt"
    """After `step` steps, which was all that there was time for, the model was no better than a constant guess."""
    PERHAPS_FROZEN = "perhaps_frozen"
    """`detach()` or the like keeps some weights from training. `detail` names them."""
    OTHER_LOSS = "other_loss"
    """The two measure their losses in different ways or on different data, so a lower one is no better."""
    LOSS_NOT_SEEN = "loss_not_seen"
    UNPAIRED = "unpaired"
    OTHER_BATCH_SIZE = "other_batch_size"
    OTHER_DATA = "other_data"
    """The two model files train on different data, so their steps cannot be compared."""
    LOSS_PER_RANK = "loss_per_rank"
    CHANGING_PYTHON = "changing_python"
    STEP_NOT_REPEATED = "step_not_repeated"
    """The runs may differ at `step`, and that step could not be taken again."""
    LOSSES_PART = "losses_part"
    """The losses part at `step`, and nothing that was compared explains it."""
    LOSSES_PART_AFTER_A_BREAK = "losses_part_after_a_break"
    """They part at `step`, just after the script has validated or written a file."""
    OTHER_PREDICTIONS = "other_predictions"
    """After `step`, the script's call at `detail` gave other outputs from the same weights and inputs."""
    TODAYS_FILE = "todays_file"
    """A revision's run loaded the working tree's `detail`, which the revision lacks or has with other contents."""
    SHARED_COPY = "shared_copy"
    """A revision's run loaded `detail`, an installed or untracked copy of a file that has changed."""
    SHARED_BUILD = "shared_build"
    """Both sides loaded `detail`, an untracked compiled extension, and sources in C or the like have changed."""
    LFS_POINTER = "lfs_pointer"
    """A revision's run read a Git LFS pointer in the place of `detail`."""
    UNSEEN_FILE = "unseen_file"
    """On a machine with no guard, a revision's run may have read today's `detail` through C code or another program."""
    NOTHING_OLD = "nothing_old"
    """The revision lacks `detail`, the model file or script, and nothing that it loaded tells the two sides apart."""
    OTHER_DRAWS = "other_draws"
    """The two differ at `step`, but they make their random draws in other ways, and that alone may be why."""
    LATER_UPDATES = "later_updates"
    """The updates agree so far. One side has a schedule or a clip, in `detail`, that the other may apply by hand."""
    TOO_FEW = "too_few"
    """There were too few seeds or steps for an interval."""
    TOO_FEW_ROWS = "too_few_rows"
    TOO_NOISY = "too_noisy"
    NOT_TIMED = "not_timed"
    EMULATED = "emulated"
    UNTRAINED = "untrained"
    NO_SCORE = "no_score"
    """The data has no labels, or the model's first output stands in no known relation to them."""
    FEW_HELD_OUT = "few_held_out"
    NO_BETTER_THAN_A_CONSTANT = "no_better_than_a_constant"
    """In float32, the model has no quality that a variant could lose."""
    ROUNDING_MOVES_IT = "rounding_moves_it"
    """The predictions differ, but no more than the model's own do when its weights are rounded another way."""


NOT_THE_OLD_CODE = (
    *(Why.TODAYS_FILE, Why.SHARED_COPY, Why.SHARED_BUILD),
    *(Why.LFS_POINTER, Why.UNSEEN_FILE, Why.NOTHING_OLD),
)
"""With one of these, no comparison with the revision can pass, whether of values, speed or quality."""


class Reason(BaseModel, frozen=True):
    why: Why
    detail: str = ""
    """A clause from the back end, or an error's message."""
    step: int | None = None
