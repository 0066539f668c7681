"""A speed-up is the ratio of total training time, whatever the steps cost one by one. On scripted runs."""

import random
from collections import Counter
from types import SimpleNamespace

import pytest

import bench
from bench.match import turns
from bench.match.conduct import conduct
from bench.report.words import notices
from tests.support.helpers import made_result
from tests.support.scripted import ScriptedHost

PLAIN, QUICK = 0.003, 0.002


@pytest.fixture
def measure(tmp_path, monkeypatch):
    """`cost(mode, step, seed)` is a step's seconds on a quiet machine."""
    rng = random.Random(0)
    monkeypatch.setattr(turns, "random", SimpleNamespace(Random=lambda: rng))

    def measure(cost, seeds=5, steps=200):
        def runs(plan):
            host = ScriptedHost(lambda mode, step, clock: cost(mode, step, plan.seed) * rng.lognormvariate(0, 0.03))
            return conduct(plan, [host]).record.runs

        keys = {"variants": ["imperative", "hybridized"], "seeds": seeds, "steps": steps, "audit": False}
        return bench.load(made_result(tmp_path, runs, **keys))

    return measure


def stalling(period, phase=0, average=0.003):
    return lambda mode, step, seed: (
        PLAIN if mode == "imperative" else QUICK + (average * period if step % period == phase % period else 0)
    )


def said(result):
    return " ".join(notices.notes(result.workloads[0]))


@pytest.mark.parametrize("steps", [200, 330])
@pytest.mark.parametrize("phase", [0, -1])
@pytest.mark.parametrize("period", [2, 8, 13, 50])
def test_a_periodic_cost_counts_in_full(measure, period, phase, steps):
    result = measure(stalling(period, phase), steps=steps)
    assert result.summary.speedup[1] == pytest.approx(0.6, rel=0.05)
    assert result.summary.throughput[1] == pytest.approx(32 / 0.005, rel=0.05)
    assert result.verdicts["mlp"].recommended == "imperative"
    assert "The average step, against a quick one, is 2." in said(result)


@pytest.mark.parametrize("period", [2, 8, 13, 50])
def test_a_mild_periodic_cost_counts_too(measure, period):
    assert measure(stalling(period, average=0.0004)).summary.speedup[1] == pytest.approx(1.25, rel=0.03)


@pytest.mark.parametrize("period", [2, 8, 13, 50])
@pytest.mark.parametrize("seeds", [1, 2])
def test_a_seed_or_two_are_enough_to_see_it(measure, seeds, period):
    assert measure(stalling(period), seeds, steps=300).summary.speedup[1] == pytest.approx(0.6, rel=0.05)


def test_a_stall_that_both_variants_share_dilutes_the_speed_up(measure):
    result = measure(lambda mode, step, seed: (PLAIN if mode == "imperative" else QUICK) + 0.1 * (step % 25 == 3))
    assert result.summary.speedup[1] == pytest.approx(7 / 6, rel=0.02)
    assert list(result.summary.throughput) == pytest.approx([32 / 0.007, 32 / 0.006], rel=0.05)


def test_stalls_that_keep_falling_on_one_variant_count_wherever_they_fall(measure):
    stalls = [random.Random(seed).sample(range(10, 200), 6) for seed in range(5)]
    result = measure(lambda mode, step, seed: PLAIN if mode == "imperative" else QUICK + 0.095 * (step in stalls[seed]))
    assert result.summary.speedup[1] == pytest.approx(0.6, rel=0.05)


@pytest.mark.parametrize(("average", "ratio"), [(0, 1.5), (0.003, 0.6)])
def test_a_neighbours_burst_does_not_count(measure, average, ratio):
    bursts = {("hybridized", 77, 0), ("hybridized", 130, 3), ("imperative", 20, 4)}
    result = measure(lambda *step: stalling(50, average=average)(*step) + 0.8 * (step in bursts))
    assert result.summary.speedup[1] == pytest.approx(ratio, rel=0.05 if average else 0.01)
    assert ("uneven" in said(result)) == bool(average)


def test_one_long_stall_in_each_seed_leaves_the_contest_open(measure):
    def cost(mode, step, seed):
        return PLAIN if mode == "imperative" else QUICK + 0.3 * (1 + seed) * (step == 30 + 37 * seed)

    result = measure(cost)
    assert (result.verdicts["mlp"].recommended, result.verdicts["mlp"].unresolved) == ("imperative", ("hybridized",))
    assert "it is not known whether a few long stalls came from the code" in said(result)


@pytest.mark.parametrize("size", [1, 3, 7])
@pytest.mark.parametrize("period", [2, 3, 4, 8])
def test_lead_ins_fall_on_every_phase_alike(size, period):
    rng, phases = random.Random(0), Counter()
    for _ in range(300):
        step = 0
        for length in turns.turn_lengths(192, size, 1, rng):
            assert length > 1
            phases[step % period] += step > 0
            step += length
        assert step == 192
    assert min(phases[phase] for phase in range(period)) > 0.85 * max(phases.values())
