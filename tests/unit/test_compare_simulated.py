"""Seeded simulations of false alarms and power. docs/performance.md quotes what `pytest -s` prints here."""

import math
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import ttest_ind

from bench.analysis.comparison import Comparison
from bench.analysis.shifts import Sample, Shift, holm
from bench.analysis.summaries import Count, ResultSummary, VariantSummary, WorkloadSummary
from bench.store.records import WorkloadEntry

SHIFT, SEED_NOISE, LOSS_NOISE = 0.02, 0.03, 0.1
# The number of workloads, and of the variants in each. The default suite times four variants on a CPU.
SUITES = {"1 speed-up": (1, 2), "3 speed-ups": (1, 4), "15 speed-ups": (5, 4)}
SOUND = VariantSummary(
    **{name: {} for name in ("definition", "checks", "went_non_finite", "final_losses", "log_speedups")},
    **dict.fromkeys(["name", "seeds", "wrong_finding", "stop", "log_throughput", "speedup"]),
    **{"state": "sound", "faults": [], "unknown": [], "agreement": "identical", "failures": Count(0, 0)},
    **{"completed": True, "timed": True, "emulated": False},
)
FIRST_ROW = ("0", "1", "speed-up")


def simulated(rng, suite, shifted, seeds=5, noise=SEED_NOISE, first_row=1.0, losses=True):
    """One result. `shifted` is `speeds` or `speed-ups`, and `first_row` multiplies the first speed-up."""
    count, size = SUITES[suite]
    names = [str(number) for number in range(size)]
    shifts = rng.normal(0, SHIFT, (count, size, 1))
    shifts[:, 0] *= shifted == "speeds"
    shifts[0, 1] += math.log(first_row)
    speeds = shifts + rng.normal(0, noise / math.sqrt(2), (count, size, seeds))
    logs = speeds - speeds[:, :1]
    figures = logs.mean(axis=2), logs.var(axis=2, ddof=1), rng.normal(1, LOSS_NOISE, (count, size, seeds * losses))
    workloads = {}
    for number, rows in enumerate(zip(*(each.tolist() for each in figures), strict=True)):
        variants = {}
        for name, mean, variance, final in zip(names, *rows, strict=True):
            speedups = {} if name == "0" else {"0": Sample(mean, variance, seeds)}
            variants[name] = replace(
                SOUND, name=name, seeds=seeds, log_speedups=speedups, final_losses=dict(enumerate(final))
            )
        keys = {"variants": {name: {} for name in names}, "definition": {}, "fingerprint": "", "family": ""}
        entry = WorkloadEntry(name=str(number), seeds=list(range(seeds)), **keys)
        workloads[entry.name] = WorkloadSummary(entry, variants, seeds)
    return ResultSummary(Path(), None, datetime.now(UTC), {}, workloads, [], 0)


def job(nights, taken_as_good=1):
    """For each night after those that are taken as good, the rows that a job fails on, and those that it warns of."""
    good, series = nights[taken_as_good - 1], nights[:taken_as_good]
    for night in nights[taken_as_good:]:
        found = [Comparison([good], night), *([Comparison(series, night)] if series != [good] else [])]
        regressed = {change.key for each in found for change in each.having("regression")}
        series = [night] if not regressed and found[-1].has_surely_improved else [*series, night]
        good = good if regressed else night
        yield regressed, {change.key for change in found[-1].suspected}


@pytest.mark.parametrize("suite", SUITES)
@pytest.mark.parametrize(
    ("shifted", "old", "new"),
    [
        ("speeds", (2, 0.03), (2, 0.1)),
        ("speeds", (5, 0.03), (5, 0.03)),
        ("speeds", (40, 0.03), (40, 0.03)),
        ("speeds", (40, 0.02), (5, 0.1)),
        ("speed-ups", (40, 0.02), (2, 0.2)),
    ],
)
def test_unchanged_results_seldom_raise_an_alarm(suite, shifted, old, new):
    """Each side is a number of seeds and their noise. Each result serves in two of the comparisons."""
    rng = np.random.default_rng(0)
    olds, news = ([simulated(rng, suite, shifted, *side) for _ in range(200)] for side in (old, new))
    pairs = [*zip(olds, news, strict=True), *zip(olds[1:] + olds[:1], news, strict=True)]
    alarms = np.mean([bool(Comparison([before], after).having("regression")) for before, after in pairs])
    print(f"compare, {suite}, {shifted}, {old} against {new}: {alarms:.1%} false alarms")
    assert alarms <= 0.05


@pytest.mark.parametrize("suite", SUITES)
@pytest.mark.parametrize(("shifted", "seeds"), [("speeds", 5), ("speed-ups", 5), ("speeds", 40)])
def test_unchanged_nights_seldom_fail_a_job(suite, shifted, seeds):
    rng, jobs = np.random.default_rng(1), 40 if suite == "15 speed-ups" else 100
    nights = ([simulated(rng, suite, shifted, seeds) for _ in range(11)] for _ in range(jobs))
    alarms = np.mean([bool(regressed) for each in nights for regressed, _ in job(each)])
    print(f"job, {suite}, {shifted}, {seeds} seeds: {alarms:.1%} false alarms")
    assert alarms <= 0.05


def after_a_fall(suite, shifted, earlier):
    """The share of jobs that fail within five nights of a fall of 10%, and of those that at least warn of it."""
    rng, caught, noticed = np.random.default_rng(2), [], []
    for _ in range(100):
        factors = [1] * earlier + [0.9] * 5
        nights = job([simulated(rng, suite, shifted, first_row=each, losses=False) for each in factors], earlier)
        caught.append(math.inf), noticed.append(False)
        for night, (regressed, suspected) in enumerate(nights, 1):
            noticed[-1] |= FIRST_ROW in regressed | suspected
            if FIRST_ROW in regressed:
                caught[-1] = night
                break
    within = {nights: np.mean(np.array(caught) <= nights) for nights in (1, 2, 3, 5)}
    shown = [f"{nights} nights {share:.0%};" for nights, share in within.items()]
    print(f"job, {suite}, {shifted}, {earlier} earlier:", *shown, f"noticed {np.mean(noticed):.0%}")
    return within[5], np.mean(noticed)


@pytest.mark.parametrize("suite", SUITES)
@pytest.mark.parametrize("shifted", ["speeds", "speed-ups"])
def test_a_job_catches_a_tenth_off_one_speedup(suite, shifted):
    assert after_a_fall(suite, shifted, earlier=10)[0] >= 0.95


@pytest.mark.parametrize("suite", SUITES)
def test_a_fall_straight_after_the_pinned_result_is_seldom_passed_in_silence(suite):
    """One result cannot fix the earlier level well enough for the job to fail every time."""
    assert after_a_fall(suite, "speeds", earlier=1)[1] >= 0.8


@pytest.mark.parametrize("suite", SUITES)
def test_two_results_show_a_fall_of_a_fifth(suite):
    rng = np.random.default_rng(3)

    def caught(factor):
        pairs = (
            [simulated(rng, suite, "speeds", first_row=each, losses=False) for each in (1, factor)] for _ in range(200)
        )
        return np.mean([FIRST_ROW in next(job(pair))[0] for pair in pairs])

    tenth, fifth = caught(0.9), caught(0.8)
    print(f"compare, {suite}: a tenth {tenth:.0%}, a fifth {fifth:.0%}")
    assert fifth >= 0.9


def test_a_fall_that_was_mended_is_not_held_against_later_nights():
    rng, alarms = np.random.default_rng(4), []
    for _ in range(100):
        nights = [simulated(rng, "1 speed-up", "speeds", first_row=each) for each in [1] * 5 + [0.6] * 3 + [1] * 3]
        alarms.append([bool(regressed) for regressed, _ in job(nights, 5)])
    assert np.mean(alarms, axis=0)[:3].min() == 1 and np.mean(alarms, axis=0)[3:].mean() <= 0.05


def test_with_no_shift_between_results_the_test_is_welchs():
    old, new = [0.1, 0.3, 0.2, 0.25, 0.15], [0.0, 0.3, -0.2, 0.1, -0.3]
    expected = ttest_ind(new, old, equal_var=False, alternative="less")
    shift = Shift.between([Sample.of(old)], [Sample.of(new)], 0)
    assert shift.p_value(-1) == pytest.approx(expected.pvalue)


def test_the_interval_and_the_p_value_agree():
    shift = Shift.between([Sample(0, 0.001, 5)], [Sample(0, 0.004, 3)], 0.0008)
    assert replace(shift, value=shift.estimate.high).p_value(+1) == pytest.approx(0.025, rel=1e-3)


def test_holm_steps_down_and_keeps_the_order():
    assert holm([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])
