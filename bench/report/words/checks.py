"""Why each check passed, failed or is unknown."""

from collections import defaultdict
from collections.abc import Iterable

from bench.analysis.checks import Check, CheckResult
from bench.analysis.speed import FEWEST_TURNS
from bench.analysis.workload import VariantResult
from bench.analysis.worsening import Worsening
from bench.protocol.health import FEWEST_ROWS
from bench.report import formats
from bench.report.words import prediction
from bench.store.reasons import Reason, Why
from bench.store.records import FAILED
from bench.text import count, listing

FEWEST_STEPS = FEWEST_TURNS + 2  # With the warm-up.
SUBJECTS = {
    Check.COMPLETION: "whether it runs",
    Check.FINITE: "NaNs",
    Check.AGREEMENT: "agreement",
    Check.HEALTH: "the model's health",
    Check.OTHER_FINDINGS: "other findings",
    Check.SPEED: "speed",
    Check.QUALITY: "the final loss",
}
# Each follows "because".
_BECAUSE = {
    Why.SWITCHED_OFF: "that check was switched off",
    Why.NOT_RECORDED: "the result does not record that check",
    Why.SEEDS_MISSING: "not all seeds have finished",
    Why.UNSUPPORTED: "the variant is unsupported: {detail}",
    Why.RUN_FAILED: "a run failed",
    Why.NOTHING_TO_COMPARE: "no other variant could be compared with it",
    Why.NO_FINITE_STEP: "no finite step could be compared",
    Why.NO_FINITE_RUN: "no run finished with a finite loss",
    Why.WRONG_RUN: "the run to be checked computes something wrong",
    Why.NOT_THE_WORKLOADS_CODE: "only the workload's own code is checked, and this code is not known to agree with it",
    Why.LIMIT: "of a limit of matchbench's: {detail}",
    Why.OWN_ERROR: "of an error in matchbench itself: {detail}",
    Why.CUT_SHORT: "the check was cut short: {detail}",
    Why.NO_EPOCH_END: "the end of an epoch was not reached, and nor was the validation: {detail}",
    Why.NOT_YET_LEARNT: "the model is no better than a constant guess after {step} steps, but may be slow to start",
    Why.PERHAPS_FROZEN: "{detail}",
    Why.OTHER_LOSS: "the two losses are on other scales or other data, and no validation accuracy settles it",
    Why.LOSS_NOT_SEEN: "of a limit of matchbench's: it cannot tell how the script's loss is computed",
    Why.UNPAIRED: "matchbench could not pair its weights with the baseline's: {detail}",
    Why.OTHER_BATCH_SIZE: "it trains on batches of another size",
    Why.LOSS_PER_RANK: "each rank normalizes this loss over its own rows, so it cannot equal one worker's",
    Why.CHANGING_PYTHON: "the model's Python changes from call to call, so matchbench cannot take a step again",
    Why.STEP_NOT_REPEATED: "it may differ at step {step}, and matchbench could not take that step again",
    Why.LOSSES_PART: "the losses part at step {step}, and nothing that matchbench compared explains it",
    Why.LOSSES_PART_AFTER_A_BREAK: "the losses agree until the script validates or saves, and differ at step {step}",
    Why.OTHER_PREDICTIONS: "after step {step}, {detail} gets other predictions than in the baseline, from the same "
    "weights and inputs",
    Why.OTHER_DATA: "the two model files train on different data, so their steps cannot be compared",
    Why.OTHER_DRAWS: "the two differ at step {step}, but draw random numbers in other ways, and that alone may be why",
    Why.LATER_UPDATES: "the updates agree so far, but {detail} may part them later, and matchbench cannot see that",
    Why.TODAYS_FILE: "the revision's run loaded today's {detail}",
    Why.SHARED_COPY: "both sides loaded {detail}, a copy of a file that has changed (install it with `pip install -e`)",
    Why.SHARED_BUILD: "both sides loaded today's build of {detail}, and sources that it may be built from have changed",
    Why.LFS_POINTER: "the revision has only a Git LFS pointer for {detail} (fetch its objects)",
    Why.UNSEEN_FILE: "this machine cannot guard a run, so the revision's may have read today's {detail}",
    Why.NOTHING_OLD: "the revision lacks {detail}, and nothing that it loads tells the two sides apart",
    Why.TOO_FEW: f"that takes at least 2 seeds, and speed takes {FEWEST_STEPS} steps",
    Why.TOO_FEW_ROWS: f"the run has fewer than the {FEWEST_ROWS} rows that it takes to judge its values",
    Why.TOO_NOISY: "the seeds vary too much to tell, so it takes more of them",
    Why.NOT_TIMED: "the two were not timed side by side",
    Why.EMULATED: "float16 is emulated on a CPU, where its speed means nothing",
    Why.UNTRAINED: "the weights are not trained: some or all were drawn at random",
    Why.NO_SCORE: "scoring takes exactly one array of labels, which must fit the model's first output",
    Why.FEW_HELD_OUT: "it takes more held-out rows for an interval that settles it",
    Why.NO_BETTER_THAN_A_CONSTANT: "even in float32 the model does little better than a constant guess on these rows, "
    "so it is untrained, or the data is not scaled or labelled as it expects",
    Why.ROUNDING_MOVES_IT: "the predictions differ, but rounding alone moves the model's own as far",
}


def because(reason: Reason) -> str:
    return "because " + _BECAUSE[reason.why].format(detail=reason.detail, step=reason.step)


def not_known(reason: Reason) -> str:
    return f"Not known, {because(reason)}."


def reason(variant: VariantResult, result: CheckResult) -> str:
    """What the outcome rests on."""
    figure = f"{worsening(variant, result.change)} " if result.change else ""
    if result.check is Check.QUALITY and variant.quality:
        figure = f"{prediction.quality(variant)} "
    if result.reason:
        return figure + not_known(result.reason)
    return figure.strip() or (_passed if result.outcome == "passed" else _failed)(variant, result.check)


def _passed(variant: VariantResult, check: Check) -> str:
    runs, baseline = count(len(variant.all_runs), "run"), variant.workload.baseline
    if check is Check.COMPLETION:
        return f"No error, crash or hang in {runs}."
    if check is Check.FINITE:
        return f"No NaN{'' if variant.workload.entry.predicts else ' or infinity'} in {runs}."
    if check is Check.HEALTH:
        return "The health check found no fault in the model or its training."
    if variant.workload.entry.predicts and baseline is not variant:
        likeness = "are identical to" if variant.agreement == "identical" else "match, to within rounding,"
        return f"The audited predictions {likeness} those of the model's Python."
    if not baseline or baseline is variant:
        return "It is the baseline, and the audit found nothing against it."
    if variant.is_other_code and variant.agreement != "differs":
        return same_training(variant)
    agreements = {
        "identical": f"The audited steps are identical to those of {baseline.name}.",
        "close": f"The audited steps match those of {baseline.name}, to within rounding.",
    }
    return agreements.get(variant.agreement, f"It differs from {baseline.name}, and the audit found against that one.")


def agreement(variant: VariantResult) -> str:
    """For a table."""
    return "by quality" if variant.is_judged_by_quality and variant.agreement == "unchecked" else variant.agreement


def same_training(variant: VariantResult) -> str:
    """What the code does after the last step of the run is not seen, so the number of steps is said."""
    first, steps = variant.workload.variants[0], count(max(run.steps for run in variant.runs), "step")
    rounding = "" if variant.agreement == "identical" else ", to within rounding"
    if variant.workload.entry.predicts:
        return f"{variant.name} predicts what the workload's model does{rounding}."
    return f"{variant.name} agrees with {first.name} in a run of {steps}{rounding}."


def _failed(variant: VariantResult, check: Check) -> str:
    if check is Check.COMPLETION:
        endings = sorted({run.status.replace("_", " ") for run in variant.all_runs if run.status in FAILED})
        return f"{variant.failed_runs} of {count(len(variant.all_runs), 'run')} failed: {listing(endings)}."
    if check in (Check.FINITE, Check.QUALITY):
        return f"{variant.nan_runs} of {count(variant.judged_runs, 'run')} went non-finite."
    findings = variant.workload.health_findings if check is Check.HEALTH else variant.findings
    causes = dict.fromkeys(each.cause for each in findings if each.wrong or check is not Check.AGREEMENT)
    named = [f"{cause} ({cause.about.objection})" if cause.about.objection else cause for cause in causes]
    return f"Found: {listing(named)}." if causes else "It differs from the baseline."


def worsening(variant: VariantResult, change: Worsening) -> str:
    first = variant.workload.variants[0]
    if change.measure == "time":
        loader = ", with the loader" if first.data_wait or variant.data_wait else ""
        return f"{variant.name} takes {formats.times(change.ratio)} the time of {first.name}{loader}."
    is_share = change.measure == "validation error"
    own, theirs = (formats.percent(each, 1) if is_share else f"{each:.3g}" for each in (change.own, change.first))
    return f"The {change.measure} of {variant.name} is {own}, against {theirs} for {first.name}."


def not_checked(unknown: Iterable[tuple[VariantResult, CheckResult]]) -> list[str]:
    """For each reason, a sentence that follows "Not checked:"."""
    grouped: dict[Reason, list[tuple[VariantResult, Check]]] = defaultdict(list)
    for variant, result in unknown:
        assert result.reason
        if variant.completed or result.check is Check.COMPLETION:
            grouped[result.reason].append((variant, result.check))
    return [_not_checked(reason, found) for reason, found in grouped.items()]


def _not_checked(reason: Reason, found: list[tuple[VariantResult, Check]]) -> str:
    workload = found[0][0].workload
    if reason.why is Why.UNSUPPORTED:
        return f"{listing(dict.fromkeys(each.name for each, _ in found))}, which could not be run: {reason.detail}."
    if reason.why is Why.SEEDS_MISSING:
        missing = len(workload.entry.seeds) - workload.finished_seeds
        return f"{missing} of {count(len(workload.entry.seeds), 'seed')}, which did not finish."
    subjects = []
    for check in dict.fromkeys(check for _, check in found):
        # The model's health is the same in every variant that runs the workload's code, so none is named for it.
        is_shared = check is Check.HEALTH and reason.why is not Why.NOT_THE_WORKLOADS_CODE
        names = listing(variant.name for variant, each in found if each is check)
        subject = "quality" if check is Check.QUALITY and workload.entry.predicts else SUBJECTS[check]
        subjects.append(subject if is_shared else f"{subject} in {names}")
    return f"{', and '.join(subjects)}, {because(reason)}."
