"""Faults that every variant shares. tests/cases/health/expected.toml holds the model-labelled answers."""

import tomllib

import pytest

from tests.support.helpers import ROOT, statuses
from tests.support.scripts import LOOP, NET, SETUP, line_of

FOLDER = ROOT / "tests" / "cases" / "health"
CASES = tomllib.loads((FOLDER / "expected.toml").read_text())

TWO_LAYERS = """
def model():
    net = nn.HybridSequential()
    net.add(nn.Dense(16, activation="relu"), nn.Dense(3))
    return net
"""


@pytest.fixture
def check(play):
    return lambda **keys: play(**{"health": True, "variants": ["imperative"], **keys})


@pytest.mark.parametrize("name", CASES)
def test_case(play_with_defaults, name):
    case = CASES[name]
    outcomes = {variant: want["outcome"] for variants, want in case["expect"].items() for variant in variants.split()}
    model = str(FOLDER / f"{name}.py")
    record = play_with_defaults(model=model, variants=list(outcomes), optimizer=case["optimizer"], shuffle=False)
    assert statuses(record) == outcomes
    assert all(run.profile for run in record.runs if run.status == "ok")
    record.findings = [finding for finding in record.findings if outcomes[finding.variant] == "ok"]
    assert not [note for note in record.notes if "health" in note]
    assert {finding.cause for finding in record.findings} == {case["health"]} - {"none"}
    if record.findings:
        places = [f"{finding.parameter} {finding.layer} {finding.operator}" for finding in record.findings]
        assert case["where"].lower() in " ".join(places).lower()


def test_a_graph_variant_alone_is_checked_too(check):
    record = check(model=str(FOLDER / "yield_regressor.py"), variants=["symbolic"])
    assert [(finding.variant, finding.cause) for finding in record.findings] == [("symbolic", "loss_broadcast")]


def test_a_custom_operators_wrong_backward_pass_is_named_with_its_ratio(check, model_file):
    source = """
    class Cube(autograd.Function):
        def forward(self, x):
            self.save_for_backward(x)
            return x * x * x

        def backward(self, gradient):
            return gradient * self.saved_tensors[0] ** 2

    class Net(gluon.Block):
        def __init__(self):
            super().__init__()
            self.hidden, self.out = nn.Dense(8, activation="tanh"), nn.Dense(3)

        def forward(self, x):
            return self.out(Cube()(self.hidden(x)))

    def model():
        return Net()
    """
    (finding,) = check(model=model_file(source)).findings
    assert (finding.cause, finding.operator) == ("gradient_mismatch", "Cube")
    assert "is 0.333 times its finite difference" in finding.message


@pytest.mark.parametrize("margin", [6, 17])
def test_a_model_that_starts_out_right_is_healthy(check, model_file, margin):
    """Its loss and weights stand still. With the wider margin, its gradient is all rounding."""
    source = f"""
    def model():
        net = nn.Dense(3, in_units=3)
        net.initialize(mx.init.Constant(mx.nd.eye(3) * {margin}))
        return net

    def data():
        y = np.arange(128) % 3
        return np.eye(3, dtype="f")[y], y
    """
    assert not check(model=model_file(source), optimizer={"momentum": 0}).findings


HIDDEN_LAYER = """
class Clamp(autograd.Function):
    def forward(self, x):
        return x.clip(-0.5, 0.5)

    def backward(self, gradient):
        return gradient

def paused(layer, x):
    with autograd.pause():
        return layer(x)

class Net(gluon.Block):
    def __init__(self):
        super().__init__(prefix="")
        self.hidden, self.out = {}, nn.Dense(3, prefix="out_")

    def forward(self, x):
        return self.out({})

model = Net
"""
DENSE, LSTM = 'nn.Dense(8, prefix="hidden_")', 'gluon.rnn.LSTM(8, layout="NTC", prefix="hidden_")'


@pytest.mark.parametrize(
    ("layer", "call", "found"),
    [
        (DENSE, "mx.nd.array(self.hidden(x).asnumpy(), x.context)", ("no_gradient", None, "hidden_weight")),
        (DENSE, "paused(self.hidden, x)", None),
        (DENSE, "mx.nd.concat(x, 0.0 * self.hidden(x))", None),
        (DENSE, "Clamp()(self.hidden(x))", None),
        (LSTM, "self.hidden(x.reshape((-1, 2, 3)))", None),
        (LSTM, "self.hidden(1000 * x.reshape((-1, 2, 3)))", ("saturated_units", "RNN", "hidden_l0_i2h_weight")),
    ],
)
def test_what_is_meant_is_told_from_what_is_broken(check, model_file, layer, call, found):
    record = check(model=model_file(HIDDEN_LAYER.format(layer, call)), replay_seconds=0)
    assert record.health_checked
    assert [(each.cause, each.operator, each.parameter) for each in record.findings] == ([found] if found else [])


@pytest.mark.parametrize("call", ["self.hidden(x).detach()", "mx.nd.stop_gradient(self.hidden(x)) * 2"])
def test_a_layer_that_may_be_frozen_on_purpose_leaves_the_health_unknown(check, model_file, call):
    record = check(model=model_file(HIDDEN_LAYER.format(DENSE, call)), replay_seconds=0)
    assert (record.findings, record.health_not_checked.why) == ([], "perhaps_frozen")
    assert "hidden_weight" in record.health_not_checked.detail and "net.py:" in record.health_not_checked.detail


def test_a_rate_that_moves_nothing_is_raised_until_the_run_learns(check, model_file):
    (finding,) = check(model=model_file(TWO_LAYERS), optimizer={"learning_rate": 1e-8}).findings
    assert (finding.cause, finding.phase) == ("not_learning", "update")
    assert finding.tested[0].startswith("raise the learning rate to")


def test_a_sound_script_has_no_finding(check, script_file):
    record = check(script=script_file(NET, SETUP, LOOP), variants=["as-written"])
    assert not record.findings and not [note for note in record.notes if "health" in note]


def test_a_scripts_softmax_before_its_loss_is_found_at_its_line(check, script_file):
    script = script_file(NET, SETUP, LOOP.replace("net(batch)", "mx.nd.softmax(net(batch))"))
    (finding,) = check(script=script, variants=["as-written"]).findings
    assert (finding.cause, finding.source) == ("double_activation", line_of(script, "mx.nd.softmax"))


def test_a_layer_that_a_script_leaves_out_of_its_trainer_is_taken_as_frozen(check, script_file):
    setup = SETUP.replace("Trainer(net.collect_params()", "Trainer(net[1].collect_params()")
    loop = LOOP.replace("net(batch)", "net[1](net[0](batch).detach())")
    assert not check(script=script_file(NET, setup, loop), variants=["as-written"]).findings
    record = check(script=script_file(NET, SETUP, loop.replace("(16)", "(16, True)")), variants=["as-written"])
    assert (record.findings, record.health_not_checked.why) == ([], "perhaps_frozen")
