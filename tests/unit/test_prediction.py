"""Latency, quality and exports, on made-up records."""

import numpy as np
import pytest

import bench
from bench.data.decode import decode
from bench.diagnosis import quality
from bench.errors import UserError
from bench.report.derived import rebuild
from bench.store import ownership
from bench.store.folder import Folder
from bench.store.records import Prediction, Quality
from bench.suite.load import load_suite
from tests.support.helpers import made_result, made_run, matchbench

FILES = {"load.py": b"# Made by matchbench.", "model.onnx": b"graph"}


def predicted(name, latencies_ms=(1.0,) * 30, kept=None, **fields):
    """`kept` is the interval of its quality."""
    scores = {"measure": "accuracy", "rows": 1000, "score": 0.9, "of_float32": 0.9}
    judged = kept and Quality(**scores, kept=sum(kept) / 2, low=kept[0], high=kept[1])
    prediction = Prediction(calls=len(latencies_ms), latencies_ms=latencies_ms, quality=judged)
    usual = {"seconds": latencies_ms[0] / 1000, "agreement": "unchecked" if "int8" in name else "baseline"}
    return made_run(name, losses=[], prediction=prediction, **usual | fields)


def with_int8(path, kept):
    def runs(plan):
        return [predicted("imperative", [2.0] * 30), predicted("int8", kept=kept)]

    return made_result(path, runs, predict=True, variants=["imperative", "int8"], seeds=3)


@pytest.mark.parametrize(("calls", "known"), [(19, []), (20, [50]), (999, [50, 90]), (1000, [50, 90, 99])])
def test_a_percentile_is_given_only_with_enough_calls(tmp_path, calls, known):
    run = predicted("static", np.linspace(1, 2, calls).tolist())
    row = bench.load(made_result(tmp_path, lambda plan: [run], predict=True, variants=["static"], seeds=1)).summary
    found = row[[f"latency_p{each}_ms" for each in (50, 90, 99)]].iloc[0].dropna()
    assert found.tolist() == pytest.approx([1 + each / 100 for each in known])


@pytest.mark.parametrize(
    ("kept", "recommended", "status"),
    [
        ((0.991, 1.0), "int8", 0),
        ((0.98, 1.0), "imperative", 3),
        ((0.9, 0.989), "imperative", 1),
        (None, "imperative", 3),
    ],
)
def test_int8_is_recommended_only_if_its_whole_interval_is_high_enough(tmp_path, kept, recommended, status):
    assert bench.load(with_int8(tmp_path, kept)).verdicts["mlp"].recommended == recommended
    assert matchbench("report", tmp_path, "--fail-on", "worse").returncode == status


def test_quality_that_is_lost_is_a_regression(tmp_path):
    old, new = with_int8(tmp_path / "old", (0.995, 1.0)), with_int8(tmp_path / "new", (0.9, 0.95))
    assert matchbench("compare", old, new).returncode == 1


@pytest.mark.parametrize(("rows", "lost", "gained"), [(100, 0.01, 0), (1000, 0.01, 0.005), (5000, 0.1, 0.01)])
def test_the_interval_of_quality_covers_the_truth(rows, lost, gained):
    rng, truth, covered = np.random.default_rng(0), (0.8 - lost + gained) / 0.8, 0
    for _ in range(400):
        draws = rng.random(rows)
        found = quality.of("accuracy", 1.0 * ((lost < draws) & (draws < 0.8 + gained)), 1.0 * (draws < 0.8))
        covered += found.low <= truth <= found.high
    assert covered >= 0.93 * 400


@pytest.mark.parametrize(("limit", "best"), [(None, 64), (5, 8), (0.5, None)])
def test_a_sweep_recommends_the_best_size_within_the_latency(tmp_path, limit, best):
    def runs(plan):
        size = plan.workload.batch_size
        return [predicted("static", [{1: 1.0, 8: 4.0, 64: 16.0}[size]] * 500, batch_size=size)]

    keys = {"sweep": {"batch_size": [1, 8, 64]}} | ({"max_latency_ms": limit} if limit else {})
    (sweep,) = bench.load(made_result(tmp_path, runs, predict=True, variants=["static"], seeds=2, **keys)).sweeps
    assert sweep.recommended == best


def test_an_export_is_withdrawn_if_another_seed_faults_it_and_the_users_files_stay(tmp_path):
    def runs(plan):
        return [predicted("imperative"), predicted("onnx", agreement="differs" if plan.seed else "close")]

    folder = Folder(made_result(tmp_path, runs, predict=True, variants=["imperative", "onnx"], seeds=2))
    record = folder.read().matches[0]
    folder.save_exports(record, {"onnx": FILES})
    folder.save(record)
    (export,) = ownership.exports_of(tmp_path)
    (export / "notes.txt").write_text("mine")
    rebuild(tmp_path)
    assert [file.name for file in export.iterdir()] == ["notes.txt"]
    with pytest.raises(UserError, match="not written by matchbench"):
        folder.save_exports(record, {"onnx": FILES})


@pytest.mark.parametrize(
    ("keys", "flags", "said"),
    [
        ({"variants": ["int8"]}, {}, "int8 can only predict"),
        ({"predict": True}, {"lr": 0.1}, "it is for training"),
        ({}, {"min_quality": "98%"}, "it is for prediction"),
        ({"predict": True, "min_quality": 99}, {}, 'from "1%" to "100%"'),
        ({"predict": True, "variants": ["pair"], "variant": {"pair": {"workers": 2}}}, {}, "several workers"),
    ],
)
def test_keys_that_do_not_go_together_are_refused(keys, flags, said):
    with pytest.raises(UserError, match=said):
        load_suite({"model": "mlp", **keys}, flags)


def test_a_table_keeps_its_values_for_a_trained_model(tmp_path, model_file):
    (tmp_path / "rows.csv").write_text("size,kind,label\n" + "100,a,0\n300,b,1\n" * 20)
    keys = {"model": model_file("model = None"), "data": str(tmp_path / "rows.csv")}
    trained, served = (load_suite(keys | {"predict": each}).entries[0].workload for each in (False, True))
    assert [decode(each, tmp_path / "cache").facts.mean for each in (trained, served)] == [[200, 0, 0], None]


def test_a_suite_can_define_an_export_of_its_own():
    own = {"runtime": "onnx", "int8": True, "fp32_layers": ["dense0"]}
    (entry,) = load_suite({"model": "mlp", "predict": True, "variants": ["own"], "variant": {"own": own}}).entries
    assert entry.variants["own"].spec().is_exported
