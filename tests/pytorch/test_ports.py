"""A PyTorch port is audited against its Gluon model, in an interpreter that has only PyTorch and NumPy."""

import pytest

from tests.support.helpers import ROOT, TORCH_PYTHON, statuses
from tests.support.ports import GLUON, PORT
from tests.support.scripts import are_matched


@pytest.mark.parametrize("optimizer", ["adam", {"name": "nag", "momentum": 0.9, "wd": 0.01, "learning_rate": 0.05}])
def test_a_faithful_port_is_close(compare, optimizer):
    record = compare(PORT, optimizer=optimizer, profile=optimizer == "adam")
    port = record.runs[1]
    assert (record.findings, port.agreement, are_matched(record)) == ([], "close", True)
    assert "torch" in port.versions and port.turns and port.val_accuracy is not None
    if optimizer == "adam":
        assert {("conv", "forward"), ("conv", "backward"), (None, "update")} <= {row[1:3] for row in port.profile}


def test_dropout_as_a_function(compare):
    port = "from torch.nn.functional import dropout" + PORT.replace("self.drop(", "drop(")
    (left_on,) = compare(port + "def drop(h):\n    dropout(h, 0.2, inplace=True)\n    return h", steps=2).findings
    assert (left_on.phase, "training=self.training" in left_on.suggestion) == ("predict", True)
    (finding,) = compare(port + "drop = lambda h: dropout(h, 0.2, False)", steps=2).findings
    assert (finding.cause, finding.phase) == ("different_model", "forward")


def test_the_port_of_resnet_20(play):
    variant = {"port": {"model": str(ROOT / "jobs/models/ports/resnet20.py"), "python": str(TORCH_PYTHON)}}
    record = play(model="cifar_resnet20_v1", variants=["hybridized", "port"], variant=variant, steps=4)
    assert (record.findings, record.runs[1].agreement, are_matched(record)) == ([], "close", True)


def test_the_port_of_an_lstm(compare):
    gluon = """
    def data():
        words = np.random.RandomState(0).randint(20, size=(64, 5))
        return words, (words + 1) % 20
    def model():
        net = nn.HybridSequential()
        lstm = gluon.rnn.LSTM(8, 2, "NTC", bidirectional=True, input_size=8)
        net.add(nn.Embedding(20, 8), lstm, nn.Dense(20, flatten=False))
        return net
    """
    port = """
from torch import nn
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.out = nn.Embedding(20, 8), nn.Linear(16, 20)
        self.lstm = nn.LSTM(8, 8, 2, batch_first=True, bidirectional=True)
    def forward(self, x):
        return {"scores": self.out(self.lstm(self.words(x))[0])}
model = Net
def loss(output, label):
    return nn.functional.cross_entropy(output["scores"].flatten(0, 1), label.flatten(), reduction="none")
"""
    record = compare(port, gluon)
    assert (record.findings, record.runs[1].agreement) == ([], "close")
    assert record.runs[1].losses == pytest.approx(record.runs[0].losses, rel=1e-5)
    (finding,) = compare(port.replace("batch_first=True", "batch_first=False"), gluon).findings
    assert (finding.layer, "batch_first=True" in finding.suggestion) == ("lstm", True)


def test_the_port_of_a_regression(compare):
    gluon = """
    def data():
        rows = np.random.RandomState(0).randn(64, 5).astype("float32")
        return rows, rows.sum(1)
    def model():
        return nn.Dense(1)
    def loss():
        return gluon.loss.L2Loss(weight=2)
    """
    port, loss = "from torch import nn\nmodel = lambda: nn.Sequential(nn.Linear(5, 1), {})\n", "loss = nn.MSELoss()"
    for last in ("nn.Identity()", "nn.Flatten(0)"):
        record = compare(port.format(last) + loss, gluon, steps=3)
        assert (record.findings, record.runs[1].agreement in ("identical", "close")) == ([], True)
    without = compare(port.format(""), gluon, steps=3).runs[1]
    assert (without.status, "needs a loss() of its own" in without.error) == ("unsupported", True)


OWN_OPTIMIZER = "def optimizer(parameters):\n    return torch.optim.AdamW(parameters, 0.05)\n\ndef loss"


# Each is: the right text, the wrong text, and the finding's phase, its layer and a part of its cure.
PLANTED = [
    [
        ("padding=1", "padding=1, padding_mode='reflect'", "forward", "conv", "pads with zeros"),
        ("momentum=0.1", "eps=1.2e-5", "forward", "norm", "epsilon"),
        ("LeakyReLU(0.1)", "LeakyReLU()", "forward", "act", "negative_slope"),
        ("AvgPool2d(3, 2, 1)", "AvgPool2d(3, 2, 1, count_include_pad=False)", "forward", "pool", "count_include_pad"),
        ("Dropout(0.2)", "Dropout(0.8)", "forward", "drop", "rate"),
    ],
    [
        ("momentum=0.1", "momentum=0.9", "state", "norm", "1 minus MXNet's"),
        (".flatten(1)", ".permute(0, 2, 3, 1).flatten(1)", "forward", "hidden", "check their order"),
        ("self.norm(self.conv(x))", "self.norm(self.conv(x).detach())", "backward", None, "detach()"),
        ("CrossEntropyLoss()", "CrossEntropyLoss(reduction='sum')", "loss", "loss", "by the batch size"),
        ("def loss", OWN_OPTIMIZER, "update", "norm", "use Adam with `weight_decay`"),
    ],
]


@pytest.mark.parametrize("planted", PLANTED)
def test_five_planted_differences_are_five_findings_each_at_its_layer_with_its_cure(compare, planted):
    port = PORT
    for right, wrong, *_ in planted:
        port = port.replace(right, wrong)
    findings = compare(port, steps=3).findings
    cures = {(finding.phase, finding.layer): finding.suggestion for finding in findings}
    assert (len(findings), set(cures)) == (5, {(phase, layer) for _, _, phase, layer, _ in planted})
    assert [cure for _, _, phase, layer, cure in planted if cure not in cures[phase, layer]] == []
    assert all(
        each.cause == ("different_training" if each.phase == "update" else "different_model") for each in findings
    )


def test_what_no_value_of_the_batch_shows_is_found_in_the_settings_with_both_lines(compare):
    gluon = """
def model():
    net = nn.HybridSequential()
    net.add(nn.Conv2D(4, 3), nn.HybridLambda(lambda F, x: F.clip(x, 0, 60)))
    net.add(nn.Dropout(0.5))
    net.add(nn.Conv2D(4, 3), nn.Dropout(0.1), nn.Activation("relu"), nn.Conv2D(4, 1), nn.Dropout(0.3), nn.Dense(10))
    return net
"""
    port = """from torch import nn
def model():
    layers = [nn.Conv2d(1, 4, 3), nn.ReLU()]
    layers += [nn.Dropout2d(0.5)]
    layers += [nn.Conv2d(4, 4, 3), nn.ReLU(), nn.Dropout(0.1), nn.Conv2d(4, 4, 1), nn.Flatten(), nn.Linear(64, 10)]
    return nn.Sequential(*layers, nn.Dropout(0.3))
"""
    findings = sorted(compare(port, gluon, steps=2).findings, key=lambda finding: finding.source)
    assert [(each.operator, each.source) for each in findings] == [
        ("relu", "port.py:3"),
        ("dropout2d", "port.py:4"),
        ("dropout", "port.py:6"),
    ]
    assert all(f"net.py:{line})" in each.message for each, line in zip(findings, (8, 9, 10), strict=True))


def test_a_fault_in_a_residual_block_is_one_finding_however_often_the_block_is_built(compare):
    port = (ROOT / "jobs/models/ports/resnet20.py").read_text().replace("torch.relu(shortcut", "torch.tanh(shortcut")
    (finding,) = compare(port, model="cifar_resnet20_v1", steps=1).findings
    assert (finding.operator, finding.source, "8 more layers" in finding.message) == ("tanh", "port.py:20", True)


def test_a_port_is_audited_with_the_variables_of_its_variant(compare):
    port = "import os" + PORT.replace("LeakyReLU(0.1)", "LeakyReLU(float(os.environ.get('SLOPE', 0.1)))")
    (finding,) = compare(port, own={"env": {"SLOPE": "0.3"}}, steps=1).findings
    assert finding.layer == "act"


def test_a_port_of_a_model_with_after_step_is_not_known_to_train_alike(compare):
    record = compare(PORT, GLUON + "def after_step(step, weights):\n    pass\n", steps=3)
    assert (record.findings, record.runs[1].not_audited.why) == ([], "limit")


def test_what_cannot_be_applied_to_a_port_is_unsupported(compare):
    record = compare(PORT, optimizer="adagrad")
    assert statuses(record) == {"imperative": "ok", "port": "unsupported"}
    assert "optimizer(parameters)" in record.runs[1].error


@pytest.mark.parametrize(
    "keys",
    [
        {"optimizer": {"name": "adam", "learning_rate": 0.01, "wd": 0.5, "clip_gradient": 0.01}},
        {"optimizer": {"clip_gradient": -1}, "schedule": {"name": "cosine", "warmup_steps": 3}},
        {"optimizer": {"name": "nag", "momentum": 0.9}, "schedule": {"name": "factor", "step": 2, "factor": 0.3}},
        {"schedule": {"name": "poly", "final_lr": 0.01, "max_update": 6}, "lr_mult": {"*bias": 2}, "wd_mult": {"*": 0}},
        {
            "optimizer": {"wd": 0.1},
            "schedule": {"name": "multifactor", "step": [3], "factor": 0.1},
            "freeze": ["*bias"],
        },
    ],
)
def test_a_port_is_updated_as_mxnet_updates_for_a_whole_run(compare, keys):
    gluon = """
def model():
    net = nn.HybridSequential()
    net.add(nn.Dense(8, "tanh"), nn.Dense(10))
    return net
"""
    port = """
from torch import nn
def model():
    return nn.Sequential(nn.Flatten(), nn.Linear(64, 8), nn.Tanh(), nn.Linear(8, 10))
"""
    record = compare(port, gluon, steps=10, **keys)
    assert (record.findings, record.runs[1].losses) == ([], pytest.approx(record.runs[0].losses, rel=2e-6))


def test_a_group_norm_is_compared_with_one_weight_for_each_group(compare):
    record = compare(
        PORT.replace("BatchNorm2d(4, momentum=0.1)", "GroupNorm(2, 4)"), GLUON.replace("BatchNorm()", "GroupNorm(2)")
    )
    assert (record.findings, record.runs[1].agreement, "tied within each group" in record.notes[0]) == (
        [],
        "close",
        True,
    )


def test_a_port_predicts_from_the_originals_weights_and_a_wrong_one_is_found(compare):
    right, wrong = (
        compare(port, predict=True, batch_size=4) for port in (PORT, PORT.replace("LeakyReLU(0.1)", "Tanh()"))
    )
    assert (right.runs[1].agreement, right.runs[1].prediction.calls, right.findings) == ("close", 6, [])
    assert [(each.variant, each.cause) for each in wrong.findings][:1] == [("port", "different_model")]
