"""Prediction in MXNet's modes, in int8 and in ONNX Runtime."""

import json
import subprocess
import sys
from functools import partial

import numpy as np
import pytest

from tests.support.helpers import BARE_PYTHON, MODES, causes, runs, statuses
from tests.support.predicting import CLASSIFIER, RUINED_BY_INT8, SOUND, loaded, of_operators


@pytest.fixture
def predict(play_with_log):
    return partial(play_with_log, predict=True, steps=30, batch_size=2)


def agreements(record):
    return {run.variant: run.agreement for run in record.runs}


def test_every_default_variant_predicts_and_the_exports_are_handed_over(predict, model_file, tmp_path):
    outcome = predict(model=model_file(SOUND), batch_size=8)
    found = runs(outcome.record)
    assert list(found) == [*MODES, "amp", "int8", "onnx", "onnx-int8"]
    assert set(statuses(outcome.record).values()) == {"ok"}
    assert not outcome.record.findings
    assert [found[name].agreement in ("identical", "close") for name in (*MODES[1:], "onnx")] == [True] * 4
    assert len({run.batches_hash for name, run in found.items() if name != "amp"}) == 1
    assert [len(found[name].prediction.latencies_ms) for name in ("imperative", "onnx", "amp")] == [27, 27, 0]
    for name in ("amp", "int8", "onnx-int8"):
        quality = found[name].prediction.quality
        assert (quality.rows, quality.score, quality.of_float32) == (1244, 1, 1)
        assert 0.99 < quality.low < 1 < quality.high
    assert {name: sorted(files) for name, files in outcome.exports.items()} == {
        "int8": ["load.py", "model-0000.params", "model-symbol.json"],
        "onnx": ["load.py", "model.onnx"],
        "onnx-int8": ["load.py", "model.onnx"],
    }
    assert b'"quantized"' in outcome.exports["int8"]["model-symbol.json"]
    assert b"QuantizeLinear" in outcome.exports["onnx-int8"]["model.onnx"]
    (output,) = loaded(outcome.exports["onnx"], tmp_path / "export")([[1, -2, 0.5, 0]] * 5)
    assert output.tolist() == [[3, 0, 1.5, 0]] * 5


@pytest.mark.parametrize("variant", ["int8", "onnx-int8"])
def test_int8_that_ruins_a_model_is_held_back_and_its_layers_are_found(predict, model_file, variant):
    keys = {"model": model_file(RUINED_BY_INT8), "batch_size": 32, "steps": 14}
    outcome = predict(variants=[variant], **keys)
    (finding,) = outcome.record.findings
    assert (finding.cause, outcome.exports) == ("quantization", {})
    assert outcome.record.runs[0].prediction.quality.high < 0.5
    found = json.loads(finding.tested[0].partition("fp32_layers = ")[2].partition("`")[0])
    assert found == ["narrowing"]
    mended = predict(variants=[variant], variant={variant: {"fp32_layers": found}}, **keys)
    assert (mended.record.findings, list(mended.exports)) == ([], [variant])


def test_calibration_never_sees_the_held_out_rows(predict, model_file):
    """Were they calibrated on, the one huge value among them would leave no digits for the rest."""
    source = SOUND.replace("def data():", "def rows():") + (
        "\ndef data():\n    X, y = rows()\n    X[-1, 0] = 1e6\n    return (X[:100], y[:100]), (X[100:], y[100:])\n"
    )
    record = predict(model=model_file(source), variants=["int8", "onnx-int8"], batch_size=50).record
    assert [run.prediction.quality.kept > 0.998 for run in record.runs] == [True, True]


@pytest.mark.parametrize(
    ("source", "why"),
    [
        ("def model():\n    return nn.Dense(3)", "untrained"),
        (SOUND.replace('"float32"), labels', '"float32")'), "no_score"),
        (SOUND.replace('"float32"), labels', '"float32"), labels[::-1].copy()'), "no_better_than_a_constant"),
        (SOUND.replace("1500", "20"), "few_held_out"),
    ],
    ids=lambda value: value if "\n" not in value else "",
)
def test_quality_that_cannot_be_known_hands_nothing_over(predict, model_file, source, why):
    outcome = predict(model=model_file(source), variants=["int8"], batch_size=32, steps=3)
    assert (outcome.record.runs[0].not_audited.why, outcome.exports, outcome.record.findings) == (why, {}, [])


def test_a_regression_is_judged_by_its_squared_error(predict, model_file):
    source = CLASSIFIER.replace("def data():", "def rows():") + (
        "\ndef data():\n    X, _ = rows()\n    return X, X[:, 0] + np.random.RandomState(2).randn(1500) / 5\n"
        "\ndef layers():\n    return [dense('only', np.eye(1, 4))]\n"
    )
    quality = predict(model=model_file(source), variants=["int8"], batch_size=32).record.runs[0].prediction.quality
    assert (quality.measure, quality.of_float32) == ("squared error", pytest.approx(0.04, rel=0.1))
    assert quality.low < quality.kept == pytest.approx(quality.of_float32 / quality.score)


def test_labels_of_minus_one_and_one_are_two_classes(predict, model_file):
    source = CLASSIFIER.replace("def data():", "def rows():") + (
        "\ndef data():\n    X, y = rows()\n    return X, np.where(y == 0, 1, -1)\n"
        "\ndef layers():\n    return [dense('only', 10 * np.eye(1, 4), bias=-5)]\n"
    )
    quality = predict(model=model_file(source), variants=["int8"], batch_size=32).record.runs[0].prediction.quality
    assert (quality.measure, quality.of_float32) == ("accuracy", 1)


REPAIRED = {
    "prelu": "F.LeakyReLU(x, vector, act_type='prelu')",
    "exclude": "F.sum(x, axis=(0, 1), exclude=True) + F.mean(x, axis=(0, 2), exclude=True)",
    "l2": "F.L2Normalization(x) + F.L2Normalization(x, mode='spatial') + F.L2Normalization(x, mode='channel', eps=1)",
    "lrn": "F.LRN(x, nsize=3)",
    "adaptive": "F.contrib.AdaptiveAvgPooling2D(x, output_size=2)",
}


def test_the_exporters_known_faults_are_repaired_and_outputs_keep_their_order(predict, model_file):
    """The width equals the channels, so that a slope along the wrong axis raises nothing."""
    body = f"{', '.join(REPAIRED.values())}, x"
    outcome = predict(model=model_file(of_operators(body, (4, 4, 4))), variants=["onnx"], steps=3)
    assert (agreements(outcome.record), list(outcome.exports)) == ({"onnx": "close"}, ["onnx"])


def test_a_checkpoint_predicts_probabilities_and_its_fixed_gamma_is_ignored(predict, tmp_path):
    saving = """
import mxnet as mx, numpy as np
net = mx.sym.BatchNorm(mx.sym.var("data"), name="norm", eps=1e-9)
net = mx.sym.SoftmaxOutput(mx.sym.FullyConnected(net, num_hidden=2, no_bias=True, name="fc"), name="softmax")
ones = mx.nd.ones(1)
weights = {"norm_gamma": 5 * ones, "norm_beta": 0 * ones, "fc_weight": mx.nd.eye(2, 64)}
mx.model.save_checkpoint("m", 0, net, weights, {"norm_moving_mean": 0 * ones, "norm_moving_var": ones})
"""
    subprocess.run([sys.executable, "-c", saving], cwd=tmp_path, check=True)
    files = {"model": str(tmp_path / "m-symbol.json"), "params": str(tmp_path / "m-0000.params")}
    outcome = predict(**files, data="digits", variants=["symbolic", "onnx"], steps=3)
    image = np.log(3) * np.eye(1, 64).reshape(1, 1, 8, 8)
    assert loaded(outcome.exports["onnx"], tmp_path / "export")(image)[0].tolist() == [pytest.approx([0.75, 0.25])]


def test_a_wrong_export_is_traced_to_its_first_operator(predict, model_file):
    body = "F.tanh(F.Pooling(x, kernel=(3, 3), stride=(2, 2), pad=(1, 1), pool_type='avg', pooling_convention='full'))"
    outcome = predict(model=model_file(of_operators(body, (4, 6, 6))), variants=["onnx", "onnx-int8"], steps=3)
    found = {(each.variant, each.cause, each.operator, each.source) for each in outcome.record.findings}
    assert found == {(name, "wrong_output", "Pooling", "net.py:18") for name in ("onnx", "onnx-int8")}
    assert not outcome.exports


def test_an_export_that_is_right_at_only_one_batch_size_is_not_handed_over(predict, model_file):
    """The model's Python takes another branch for a larger batch, and a graph cannot."""
    source = of_operators("x * (2 if F is mx.nd and len(x) > 1 else 1)", (6,))
    outcome = predict(model=model_file(source), variants=["onnx"], batch_size=1, steps=3)
    assert (agreements(outcome.record), outcome.exports) == ({"onnx": "differs"}, {})
    assert "with a batch of 3 rows" in outcome.record.findings[0].message


def test_a_checkpoint_with_a_gluon_constant_loads(predict, tmp_path):
    saving = """
import mxnet as mx
class Net(mx.gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.offset = self.params.get_constant("offset", [5])
    def hybrid_forward(self, F, x, offset):
        return F.broadcast_add(x, offset)
net = Net(); net.initialize(); net.hybridize(); net(mx.nd.ones(1)); net.export("m")
"""
    subprocess.run([sys.executable, "-c", saving], cwd=tmp_path, check=True)
    files = {"model": str(tmp_path / "m-symbol.json"), "params": str(tmp_path / "m-0000.params")}
    outcome = predict(**files, data="digits", variants=["onnx"], steps=3)
    assert np.unique(loaded(outcome.exports["onnx"], tmp_path / "export")(np.ones((1, 1, 8, 8)))).tolist() == [6]


def test_an_operator_that_cannot_be_exported_is_named(predict, model_file):
    record = predict(model=model_file(of_operators("F.erf(x)", (6,))), variants=["static", "onnx"], steps=3).record
    assert (statuses(record), record.findings) == ({"static": "ok", "onnx": "unsupported"}, [])
    assert "`erf` in net (net.py:18)" in record.runs[1].error


def test_an_lstm_is_exported_for_any_batch_size(predict, model_file):
    source = """
    def data():
        rng = np.random.RandomState(0)
        return rng.randint(20, size=(40, 7))

    def model():
        net = nn.HybridSequential()
        net.add(nn.Embedding(20, 6), gluon.rnn.LSTM(5, layout="NTC"), nn.Dense(3))
        return net
    """
    outcome = predict(model=model_file(source), variants=["imperative", "symbolic", "onnx"], steps=3)
    assert (outcome.record.findings, list(outcome.exports)) == ([], ["onnx"])


def test_what_tracing_changes_is_not_blamed_on_the_exporter(predict, model_file):
    source = of_operators("x * (2 if F is mx.nd else 3)", (6,))
    record = predict(model=model_file(source), variants=["imperative", "hybridized", "onnx"], steps=3).record
    assert causes(record) == {("hybridized", "tracing"), ("onnx", "tracing")}


def test_a_nan_is_put_down_to_its_operator_or_to_half_precision(predict, model_file):
    record = predict(model=model_file(of_operators("F.log(x)", (6,))), variants=["static"], steps=3).record
    assert [(each.cause, each.operator) for each in record.findings] == [("invalid_operation", "log")]
    overflowing = of_operators("self.first(x * 1e6) * 0", (6,))
    record = predict(model=model_file(overflowing), variants=["imperative", "amp"], steps=3).record
    assert causes(record) == {("amp", "half_precision")}


def test_a_model_that_draws_when_it_predicts_is_not_called_right(predict, model_file):
    source = of_operators("F.broadcast_add(x, F.random.uniform(shape=(1,)))", (6,))
    outcome = predict(model=model_file(source), variants=["onnx"], steps=3)
    assert (outcome.record.runs[0].not_audited.why, outcome.exports, outcome.record.findings) == ("limit", {}, [])


@pytest.mark.needs("Python 3.8")
def test_without_onnx_its_variants_say_how_to_get_it(predict, model_file):
    record = predict(model=model_file(SOUND), python=str(BARE_PYTHON), variants=["int8", "onnx"], steps=3).record
    assert statuses(record) == {"int8": "ok", "onnx": "unsupported"}
    assert "make setup-onnx" in record.runs[1].error
