"""A variant that runs another file, another revision or another build, in the same match."""

import subprocess
import sys

import pytest

from tests.support.helpers import OLD_BUILD, ROOT, causes, statuses
from tests.support.scripts import LOOP, NET, SETUP, are_matched, line_of

OLD = """
class Net(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        with self.name_scope():
            self.conv = nn.Conv2D(4, 3, padding=1)
            self.norm = nn.BatchNorm(epsilon=1e-5)
            self.value, self.gate = nn.Dense(8), nn.Dense(8)
            self.drop, self.out = nn.Dropout(0.25), nn.Dense(10)

    def hybrid_forward(self, F, x):
        h = F.relu(self.norm(self.conv(x)))
        value = self.value(h)
        gate = F.sigmoid(self.gate(h))
        return self.out(self.drop(value * gate))

def model():
    return Net()
"""
REFACTORED = """
class Classifier(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.head, self.opening, self.content = nn.Dense(10), nn.Dense(8), nn.Dense(8)
        self.features = nn.HybridSequential()
        self.features.add(nn.Conv2D(4, 3, padding=1), nn.BatchNorm(), nn.Activation("relu"))

    def hybrid_forward(self, F, x):
        features = self.features(x)
        opening = 1 / (1 + F.exp(-self.opening(features)))
        return self.head(F.Dropout(opening * self.content(features), 0.25))

def model():
    return Classifier()
"""


@pytest.fixture(autouse=True)
def private_cache(monkeypatch, tmp_path_factory):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def against(play, model_file):
    def compare(new, old=OLD, **own):
        variant = {"old": {"model": model_file(old, "old.py"), **own}}
        return play(model=model_file(new), data="digits", variants=["old", "hybridized"], variant=variant, steps=6)

    return compare


def test_a_refactor_that_renames_and_reorders_agrees(against):
    record = against(REFACTORED)
    assert (record.findings, record.runs[1].agreement, are_matched(record)) == ([], "close", True)
    assert "`norm` from `features.1`, `value` from `content`, `gate` from `opening` and `out`" in record.notes[0]


@pytest.mark.parametrize(
    ("edit", "operator", "layer", "line"),
    [
        (("epsilon=1e-5", "epsilon=1e-3"), "BatchNorm", "net0_batchnorm0", "F.relu"),
        (("padding=1", "padding=0"), "Convolution", "net0_conv0", "F.relu"),
        (("F.sigmoid", "F.tanh"), "tanh", "net0", "F.tanh"),
        (("self.gate(h)", "F.stop_gradient(self.gate(h))"), None, "net0_dense1", "F.sigmoid"),
    ],
)
def test_an_edit_that_changes_the_model_is_found_at_its_layer(against, tmp_path, edit, operator, layer, line):
    (finding,) = against(OLD.replace(*edit)).findings
    assert (finding.variant, finding.cause, finding.wrong) == ("hybridized", "different_model", True)
    assert (finding.operator, finding.layer, finding.source) == (operator, layer, line_of(tmp_path / "net.py", line))


ATTENTION = """
class Net(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v = (nn.Dense(8, flatten=False) for _ in range(3))
        self.main, self.extra = nn.Dense(10), nn.Dense(10)

    def hybrid_forward(self, F, x):
        x = x.reshape((0, 8, 8))
        q, k, v = self.q(x), self.k(x), self.v(x)
        h = F.batch_dot(F.softmax(F.batch_dot(q, k, transpose_b=True)), v)
        return self.main(h), self.extra(h)

model = Net
"""


def test_like_layers_are_paired_by_what_they_do_unless_they_kept_their_names(play, model_file):
    transposed = "F.batch_dot(F.softmax(F.batch_dot(k, q, transpose_b=True), axis=1), v, transpose_a=True)"
    sources = {
        "refactored": ATTENTION.replace("F.batch_dot(F.softmax(F.batch_dot(q, k, transpose_b=True)), v)", transposed)
        .replace("q, k, v = ", "k, v, q = ")
        .replace("return self.main(h), self.extra(h)", "return (self.main(h), self.extra(h))[::-1]")
        .replace("self.", "self.to_"),
        "mixed-up": ATTENTION.replace("q, k, v = ", "q, v, k = "),
        "first-head": ATTENTION.replace("self.main(h)", "F.tanh(self.main(h))"),
    }
    variant = {name: {"model": model_file(text, f"{name}.py"), "mode": "imperative"} for name, text in sources.items()}
    record = play(
        model=model_file(ATTENTION), data="digits", variants=["imperative", *variant], variant=variant, steps=3
    )
    assert {each.variant: each.operator for each in record.findings} == {"mixed-up": "batch_dot", "first-head": "tanh"}
    assert record.runs[1].agreement in ("identical", "close")


def test_weights_that_cannot_be_paired_differ_and_are_still_timed(against):
    record = against(OLD.replace("Dense(8)", "Dense(12)"))
    new = record.runs[1]
    assert (causes(record), new.agreement, bool(new.turns)) == ({("hybridized", "different_model")}, "differs", True)
    assert new.batches_hash == record.runs[0].batches_hash


def test_a_weight_that_is_never_used_is_no_finding(against):
    with_a_spare = OLD.replace("self.norm = ", "self.spare = nn.Dense(2, in_units=2); self.norm = ")
    record = against(OLD, with_a_spare, mode="imperative")
    assert (record.findings, record.runs[1].not_audited.why) == ([], "unpaired")


def test_a_dropout_over_other_axes_differs(against):
    assert causes(against(OLD.replace("Dropout(0.25)", "Dropout(0.25, axes=(0,))"))) == {
        ("hybridized", "different_training")
    }


def test_a_pairing_by_hand_is_kept_even_if_it_is_wrong(against):
    record = against(OLD, pairs={"value.weight": "gate.weight", "gate.weight": "value.weight"})
    assert causes(record) == {("hybridized", "different_model")}


def test_old_code_that_cannot_be_built_fails_alone(against):
    record = against(OLD, "def model():\n    raise KeyError('width')")
    assert statuses(record) == {"old": "error", "hybridized": "ok"}
    assert "KeyError: 'width' (old.py:6)" in record.findings[0].message


def test_a_fault_of_one_sides_mode_is_not_put_down_to_the_edit(play, model_file):
    source = (ROOT / "tests/cases/prelu_mlp.py").read_text()
    variant = {"old": {"model": model_file(source, "old.py"), "mode": "imperative"}}
    record = play(model=model_file(source), variants=["old", "hybridized"], variant=variant, steps=4, replay_seconds=0)
    assert causes(record) == {("hybridized", "wrong_gradient")}


def test_other_versions_of_a_script(play, script_file):
    renamed = [part.replace("net", "model") for part in (NET, SETUP, LOOP)]
    variant = {
        "renamed": {"script": script_file("nn.Dense(1)", *renamed, name="renamed.py")},
        "tanh": {"script": script_file(NET.replace("relu", "tanh"), SETUP, LOOP, name="tanh.py")},
        "faster": {"args": ["0.3"]},
    }
    script = script_file("import sys; RATE = float(sys.argv[1])", NET, SETUP, LOOP)
    record = play(script=script, args="0.1", variants=["as-written", *variant], variant=variant, steps=6)
    assert [run.agreement for run in record.runs] == ["baseline", "identical", "differs", "differs"]
    assert (causes(record), are_matched(record)) == (
        {("tanh", "different_model"), ("faster", "different_training")},
        True,
    )


@pytest.mark.needs("MXNet 1.6")
def test_two_builds_in_one_match(play):
    variant = {"older": {"python": str(OLD_BUILD)}, "amp": {"python": str(OLD_BUILD), "mode": "symbolic"}}
    record = play(model="convnet", variants=["hybridized", *variant], variant=variant, steps=6)
    assert (record.versions["mxnet"], record.runs[1].versions["mxnet"]) == ("1.9.1", "1.6.0")
    assert {run.agreement for run in record.runs[1:]} <= {"identical", "close"}
    assert (are_matched(record), record.findings) == (True, [])


def test_an_interpreter_that_cannot_be_used_is_unsupported_and_the_rest_run(play, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "empty"], check=True)
    variant = {"missing": {"python": str(tmp_path / "none")}, "empty": {"python": str(tmp_path / "empty/bin/python")}}
    record = play(model="mlp", variants=["imperative", *variant], variant=variant, steps=3)
    assert statuses(record) == {"imperative": "ok", "missing": "unsupported", "empty": "unsupported"}
    assert "No such file or directory" in record.runs[1].error
    assert "No module named 'numpy'" in record.runs[2].error
