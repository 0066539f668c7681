"""The expressions of `pairs`, and what `--port` and a reference refuse."""

import json
import zipfile

import numpy as np
import pytest

from bench.errors import Invalid, UserError
from bench.protocol import reference
from bench.protocol.weight_map import WeightMap
from bench.suite.load import load_suite
from bench.worker.core.ports import likeness
from tests.support.helpers import ROOT

THEIRS = {"a": np.arange(6.0).reshape(3, 2), "b": np.array([10.0, 20.0, 30.0]), "c": np.ones(3)}
NAMES = {"body.0.weight": "a", "0.bias": "b", "norm_mean": "c"}
FORMAT_1 = ROOT / "tests" / "released" / "references" / "format-1.reference"


def weight_map(text, shape):
    return WeightMap({"own": text}, {"own": shape}, NAMES)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("body.0.weight.T", [[0, 2, 4], [1, 3, 5]]),
        ("body.0.weight[[2, 0], :1]", [[[4]], [[0]]]),
        ("concat(0.bias[1:], norm_mean[:-2])", [20, 30, 1]),
        ("concat(body.0.weight, 0.bias.reshape(3, 1), axis=1)[0]", [0, 1, 10]),
        ("body.0.weight.reshape(1, 3, 2).transpose(0, 2, 1)", [0, 2, 4, 1, 3, 5]),
        ("norm_mean - 0.bias", [-9, -19, -29]),
        ("1e-1", [np.float32(0.1)] * 2),
    ],
)
def test_an_expression_gives_the_weight(text, expected):
    assert weight_map(text, np.shape(expected)).weights(THEIRS)["own"].tolist() == expected


def test_a_sum_has_the_gradient_of_one_term_and_a_constant_has_none():
    gradients = [
        weight_map(text, (3,)).gradients(THEIRS, THEIRS)["own"].tolist() for text in ("0.bias + norm_mean", "1")
    ]
    assert gradients == [[10, 20, 30], [0, 0, 0]]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("body.0.wieght", "no parameter 'body.0.wieght'"),
        ("body.0.weight", "differ in shape: 2x3 and 3x2"),
        ("body.0.weight[", "no expression"),
        ("body.0.weight[7]", "cannot work out"),
        ("body.0.weight.tofile(1)", "not allowed"),
        ("_0", "no parameter"),
    ],
)
def test_a_wrong_expression_is_refused(text, cause):
    with pytest.raises(Invalid, match=cause):
        weight_map(text, (2, 3)).weights(THEIRS)


@pytest.fixture
def port(tmp_path):
    (tmp_path / "port.py").write_text("from ours import model\n")
    return str(tmp_path / "port.py")


def test_a_port_need_not_name_its_framework_and_python_is_only_for_it(port):
    plan = load_suite(None, {"model": "mlp", "port": port, "python": "/no/python"}).matches()[0]
    interpreters = [(name, plan.interpreter(name).back_end, plan.interpreter(name).python) for name in plan.variants]
    assert interpreters == [("imperative", None, None), ("port", "bench.worker.torch", "/no/python")]


@pytest.mark.parametrize("flag", ["port", "model"])
def test_a_reference_brings_its_keys(port, flag):
    (plan,) = load_suite(None, {flag: port, "against": str(FORMAT_1)}).matches()
    assert (list(plan.variants), plan.workload.steps, plan.workload.timing) == (["reference", "port"], 2, False)
    with pytest.raises(UserError, match="--lr: the reference has fixed that"):
        load_suite(None, {flag: port, "against": str(FORMAT_1), "lr": 3.0})


def test_a_reference_of_format_1_opens_whole():
    found = reference.read(FORMAT_1)
    calls = [call.operator.name for call in found.demonstrations[1].training.layers]
    assert (len(found.losses), len(found.updates), calls) == (2, 2, ["FullyConnected", "BatchNorm", "FullyConnected"])


@pytest.mark.parametrize("damage", ["cut", "flipped", "empty"])
def test_a_damaged_reference_is_named(port, tmp_path, damage):
    whole = FORMAT_1.read_bytes()
    at = whole.index(b"\x93NUMPY") + 130
    contents = {"cut": whole[:-200], "flipped": whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :], "empty": b""}
    (path := tmp_path / "net.reference").write_bytes(contents[damage])
    with pytest.raises(UserError, match=r"net\.reference: not a reference, or a damaged one"):
        load_suite(None, {"port": port, "against": str(path)})


def test_a_reference_of_a_later_format_is_refused(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "net.reference", "w") as archive:
        archive.writestr("about.json", json.dumps({"format": 2}))
    with pytest.raises(UserError, match="format 2"):
        reference.about(path)


def test_a_mask_does_not_drown_a_difference_in_the_scores_and_large_values_are_no_mask():
    scores = np.array([1.0, 2.0, -1e18], np.float32)
    assert likeness.gap(np.array([1, 2, -np.inf], np.float32), scores) == 0
    assert likeness.gap(np.array([1, 4, -1e18], np.float32), scores) == pytest.approx(2 / 5**0.5)
    large = np.array([1.0, -5e3, -2e4], np.float32)
    assert likeness.gap(large + np.float32(0.5), large) < likeness.ROUNDING
