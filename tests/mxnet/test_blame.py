"""MXNet, an operator or a remedy is named only where an experiment has confirmed it."""

import itertools
import subprocess
import sys

import pytest

from bench.match.preparing import Preparation
from bench.match.processes.launcher import Launcher
from bench.protocol.requests import Retrace
from bench.suite.load import load_suite
from tests.support.helpers import MODES, ROOT, causes, runs, statuses

CASES = ROOT / "tests" / "cases"

NET = """
import random

class Net(gluon.HybridBlock):
    def __init__(self):
        super().__init__()
        self.a, self.out, self.calls = nn.Dense(8, in_units=6), nn.Dense(3, in_units=8), 0

    def hybrid_forward(self, F, x):
        self.calls += 1
        h = self.a(x)
        {}
        return self.out(h)

model = Net
"""
LINE = "net.py:16"


def test_the_operator_that_harms_a_neighbours_gradient_is_named(play, model_file):
    path = model_file("""
        S = mx.sym

        def model():
            x = S.BatchNorm(S.FullyConnected(S.var("data"), num_hidden=8), name="bn")
            x = S.LeakyReLU(x, act_type="prelu", name="guilty")
            return S.FullyConnected(S.BatchNorm(S.FullyConnected(x, num_hidden=16, name="innocent")), num_hidden=3)
    """)
    findings = play(model=path, variants=["imperative", "hybridized", "symbolic"], steps=5).findings
    assert [(f.cause, f.operator, f.layer) for f in findings] == [("wrong_gradient", "LeakyReLU", "guilty")] * 2


def test_an_operator_behind_an_lstm_is_named(play, model_file):
    path = model_file("""
        def model():
            net = nn.HybridSequential()
            net.add(nn.HybridLambda(lambda F, x: x.reshape((0, 3, 2))), gluon.rnn.LSTM(4, layout="NTC", input_size=2))
            net.add(nn.Dense(8), nn.PReLU(), nn.Dense(3))
            return net
    """)
    (finding,) = play(model=path, variants=MODES[:2], steps=4).findings
    assert (finding.cause, finding.operator) == ("wrong_gradient", "LeakyReLU")


def test_a_loss_that_does_not_broadcast_is_cured_whatever_it_calls_self(play, model_file):
    path = model_file("""
        model = lambda: nn.Dense(3)

        class loss(gluon.HybridBlock):
            def hybrid_forward(this, F, scores, label):
                return -F.pick(scores - F.log(F.sum(F.exp(scores), axis=1, keepdims=True)), label)
    """)
    (finding,) = play(model=path, variants=MODES[:2], steps=4).findings
    assert finding.tested == ["write F.broadcast_sub at net.py:10"]


def test_a_parameter_that_is_returned_unchanged_blames_no_operator(play):
    (finding,) = play(model=str(CASES / "shared_spread_regressor.py"), variants=MODES[:2]).findings
    assert (finding.cause, finding.operator, finding.layer) == ("wrong_gradient", None, None)
    assert "F.identity" in finding.tested[0]


@pytest.mark.parametrize(
    ("line", "variants", "step"),
    [
        ("h = h * (2 if self.calls == 8 else 1)", ["imperative", "hybridized"], 7),
        ("h = h * (2 if self.calls == 8 else 1)", ["symbolic", "imperative"], 7),
        ("h = h * (2 if self.calls == 8 else 1)", ["hybridized", "static"], 7),
        ("h = h * (2 if self.calls == 8 else 1)", ["imperative", "amp"], 7),
        ("h = F.Dropout(h, 0.3) * (2 if self.calls == 8 else 1)", ["imperative", "hybridized"], 7),
        ("h = F.Dropout(h, min(0.6, 0.03 * self.calls))", ["imperative", "hybridized", "amp"], 1),
        ("h = h + F.random.normal_like(h, scale=2 / self.calls)", ["imperative", "symbolic"], 1),
        # Tracing never sees this one move, so only the losses show where to look.
        ("h = h * (2 if self.calls == 8 and F is mx.nd else 1)", ["imperative", "hybridized"], 7),
        ("h = h * random.SystemRandom().uniform(0.5, 2)", ["imperative", "hybridized"], 0),
    ],
)
def test_python_that_moves_is_held_against_the_graphs_alone(play, model_file, line, variants, step):
    record = play(model=model_file(NET.format(line)), variants=variants)
    assert causes(record) == {(name, "tracing") for name in variants if name != "imperative"}
    assert {(finding.step, finding.wrong, finding.operator) for finding in record.findings} == {(step, True, None)}


@pytest.mark.parametrize("case", ["telemetry_batchnorm_mlp", "two_expert_router", "dropout_mlp", "symbol_mlp"])
def test_python_that_stands_still_is_not_seen_to_move(host, case):
    (plan,) = load_suite({"model": str(CASES / f"{case}.py"), "seeds": 1, "steps": 4}).matches()
    launcher = Launcher(plan, [host])
    with launcher.start("test", Preparation(launcher).specs["imperative"])[0] as processes:
        assert processes.ask(Retrace(calls=5, seconds=60)) is None


def test_two_imperative_runs_of_python_that_draws_blame_each_other_for_nothing(play, model_file):
    path = model_file(NET.format("h = h * random.SystemRandom().uniform(0.5, 2)"))
    record = play(model=path, variants=["imperative", "copy"], variant={"copy": {"mode": "imperative"}})
    assert (record.findings, record.runs[1].agreement) == ([], "unchecked")


def test_a_wrong_gradient_on_one_odd_batch_is_found_where_the_losses_part(play, model_file):
    # The faulty gate is switched off, except on the rows of step 7.
    data = """
def data():
    X = np.random.RandomState(0).rand(768, 6).astype("float32")
    X[7 * 32 : 8 * 32, 0] = -1
    return X, X[:, 1:4].argmax(1)
"""
    line = "odd = F.slice_axis(x, 1, 0, 1) < 0; g = h * 2; h = h + F.broadcast_mul(g + F.hard_sigmoid(g), odd)"
    (finding,) = play(model=model_file(NET.format(line) + data), variants=MODES[:2], shuffle=False).findings
    assert (finding.cause, finding.step, finding.operator) == ("wrong_gradient", 7, "hard_sigmoid")


def test_a_model_that_its_env_changes_is_not_blamed_on_tracing_or_mxnet(play, model_file):
    path = model_file(NET.format('h = h * float(__import__("os").environ.get("GAIN", 1))'))
    record = play(model=path, variants=["imperative", "other"], variant={"other": {"env": {"GAIN": "2"}}})
    (finding,) = record.findings
    assert (finding.cause, finding.operator) == ("different_model", "_mul_scalar")


@pytest.mark.parametrize(
    ("line", "remedy", "tested"),
    [
        ("h = h / (1 + F.norm(h, axis=1, keepdims=True))", f"F.broadcast_div at {LINE}", True),
        ("m = F.mean(h, axis=0, keepdims=True); h = F.maximum(h, m) * (h > m)", "broadcast_maximum", True),
        ("h = F.subtract(h, h.mean(1, keepdims=True))", "F.broadcast_sub", False),
        ("h = h.reshape(-1, 8)", "as one tuple", False),
        ("h = h * F.expand_dims(h[:, 0], 1)", "F.slice_axis", False),
        ("h = h + 0 if h.sum() > 0 else h", "F.where", False),
        ("h = F.stack(*[row for row in h])", "a loop over an array", False),
    ],
)
def test_where_symbols_differ_from_arrays_the_cause_is_tracing(play, model_file, line, remedy, tested):
    record = play(model=model_file(NET.format(line)), variants=["imperative", "hybridized", "symbolic"], steps=4)
    assert causes(record) == {("hybridized", "tracing"), ("symbolic", "tracing")}
    for finding in record.findings:
        assert remedy in (finding.tested[0] if tested else finding.suggestion)


def test_a_first_call_that_would_raise_in_a_script_is_said(play):
    record = play(model=str(CASES / "selected_rows_regressor.py"), variants=MODES[:2], steps=4)
    (finding,) = record.findings
    assert (finding.variant, finding.cause, finding.phase) == ("hybridized", "tracing", "build")
    assert finding.tested == ["call the network once on a batch before hybridize()"]


@pytest.mark.parametrize(("signal", "times"), [(9, 1), (11, 1), (11, 2)])
def test_no_remedy_is_credited_for_a_crash_that_stops_by_itself(play, model_file, tmp_path, signal, times):
    path = model_file(f"""
        import os

        def model():
            return nn.Dense(3)

        def after_step(step, params):
            marks = {str(tmp_path)!r}
            if step == 5 and (count := len([n for n in os.listdir(marks) if n.startswith("mark")])) < {times}:
                open(f"{{marks}}/mark{{count}}", "w").close()
                os.kill(os.getpid(), {signal})
    """)
    (finding,) = play(model=path, variants=["hybridized"], writes=[str(tmp_path)]).findings
    assert (finding.cause, finding.tested) == ("unknown", [])
    assert "not recur" in finding.message


@pytest.mark.parametrize(
    ("name", "use"),
    [("softmax_label", "S.broadcast_mul(x, S.reshape(v, (-1, 1)))"), ("mask", "x * v"), ("target", "x - v")],
)
def test_a_variable_that_is_no_weight_is_not_trained_as_one(play, model_file, name, use):
    path = model_file(f"""
        S = mx.sym

        def model():
            x, v = S.FullyConnected(S.var("data"), num_hidden=3), S.var({name!r})
            return {use}
    """)
    record = play(model=path, variants=["imperative", "symbolic"])
    assert set(statuses(record).values()) == {"error"}
    assert {(finding.cause, repr(name) in finding.message) for finding in record.findings} == {("bad_input", True)}


@pytest.mark.parametrize(
    ("case", "rate", "variants"),
    [
        (*model, variants)
        for model, variants in itertools.product(
            [("deep_linear_regressor", 1.0), ("wide_stack_mlp", 0.05)], [["hybridized", "amp"], ["amp"]]
        )
    ],
)
def test_amp_is_not_blamed_where_float32_diverges_too(play, case, rate, variants):
    record = play(model=str(CASES / f"{case}.py"), variants=variants, optimizer={"name": "sgd", "learning_rate": rate})
    assert runs(record)["amp"].status == "nonfinite"
    assert causes(record) == {(name, "divergence") for name in variants}


def test_a_scaler_that_stalls_on_a_singular_gradient_is_not_blamed(play):
    record = play(model=str(CASES / "piecewise_activation_mlp.py"), variants=["hybridized", "amp"])
    assert causes(record) == {("hybridized", "singular_gradient"), ("amp", "singular_gradient")}


BETWEEN_CONVOLUTIONS = """
from bench.worker.mxnet import old_numpy
import mxnet as mx
import numpy as np
from bench.worker.mxnet.graphs import isolation, sites
from bench.worker.mxnet.graphs.graph import Graph

def convolution(x, weight):
    return mx.sym.Convolution(x, mx.sym.var(weight), kernel=(3, 3), num_filter=16, no_bias=True)

def gradients(symbol):
    with mx.autograd.record():
        output = mx.nd.CachedOp(symbol)(*feed.values())
    output.backward()
    return feed["first"].grad.asnumpy()

feed = {"x": (32, 16, 8, 8), "first": (16, 16, 3, 3), "second": (16, 16, 3, 3)}
feed = {name: mx.nd.array(0.1 * np.random.RandomState(0).randn(*shape)) for name, shape in feed.items()}
feed["first"].attach_grad()
whole = convolution(mx.sym.tanh(convolution(mx.sym.var("x"), "first")), "second")
chosen = frozenset(sites.operator_of(call) for call in Graph(whole).calls() if call.op == "tanh")
isolated = Graph(whole).rewrite([isolation.isolating(chosen)], feed)
assert "Custom" in isolated.tojson()
for _ in range(30):
    np.testing.assert_allclose(gradients(isolated), gradients(whole), rtol=1e-3, atol=1e-3)
"""


def test_an_isolated_operator_computes_the_same_between_operators_that_use_mkl_dnns_layouts():
    done = subprocess.run([sys.executable, "-c", BETWEEN_CONVOLUTIONS], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
