"""`convert` and `record`, as commands. The answers are checked against the bare frameworks."""

import json
import re
import subprocess
import sys
import zipfile

import pytest

from tests.support.helpers import ROOT, TORCH_PYTHON, matchbench, rows

DOCS = (ROOT / "docs" / "porting.md").read_text()
NET, WRONG_PORT = re.findall(r"```python\n(# \w+\.py\n.*?)```", DOCS, re.DOTALL)
PORT = WRONG_PORT.replace("BatchNorm2d(8)", "BatchNorm2d(8, eps=2e-5)").replace("ReLU()", "ReLU6()")
WITH_THE_PORT = "--port", "port.py", "--python", TORCH_PYTHON
BATCHES = """
import json, sys, numpy as np
r = np.random.RandomState(0)
X, y = r.rand(10, 16, 1, 8, 8).astype("f"), r.randint(0, 10, (10, 16))
"""
IN_MXNET = """
import mxnet as mx, net
model = net.model()
model.initialize()
trainer, losses = mx.gluon.Trainer(model.collect_params(), *json.loads(sys.argv[1])), []
for step in range(10):
    if step == 5:
        model.save_parameters("net.params")
        trainer.save_states("net.states")
        model.hybridize()
        predicted = model(mx.nd.array(X[0])).asnumpy()
        model.export("exported")
    with mx.autograd.record():
        loss = mx.gluon.loss.SoftmaxCrossEntropyLoss()(model(mx.nd.array(X[step])), mx.nd.array(y[step]))
    loss.backward()
    trainer.step(16)
    losses.append(float(loss.mean().asscalar()))
print(json.dumps([predicted.ravel().tolist(), losses[5:]]))
"""
IN_PYTORCH = """
import torch, port
model, losses = port.model(), []
model.load_state_dict(torch.load("weights.pt", weights_only=True))
optimizer = getattr(torch.optim, sys.argv[1])(model.parameters())
optimizer.load_state_dict(torch.load("weights.optimizer.pt", weights_only=True))
predicted = model.eval()(torch.tensor(X[0]))
for step in range(5, 10):
    optimizer.zero_grad()
    loss = torch.nn.functional.cross_entropy(model.train()(torch.tensor(X[step])), torch.tensor(y[step]))
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
print(json.dumps([predicted.ravel().tolist(), losses]))
"""


@pytest.fixture(autouse=True)
def in_a_folder_with_both_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(NET)
    (tmp_path / "port.py").write_text(PORT)


def bare(python, source, argument):
    return json.loads(
        subprocess.run([python, "-c", BATCHES + source, argument], capture_output=True, check=True).stdout
    )


@pytest.mark.parametrize(
    ("name", "options"),
    [("SGD", {"learning_rate": 0.1, "momentum": 0.9, "wd": 0.01}), ("Adam", {"learning_rate": 0.01})],
)
def test_pytorch_predicts_and_trains_on_as_mxnet_does(name, options):
    predicted, losses = bare(sys.executable, IN_MXNET, json.dumps([name, options]))
    files = "--params", "net.params", "--states", "net.states", "--out", "weights.pt"
    done = matchbench("convert", "--model", "net.py", *WITH_THE_PORT, *files)
    assert done.returncode == 0, done.stdout + done.stderr
    assert bare(TORCH_PYTHON, IN_PYTORCH, name) == [pytest.approx(predicted, abs=1e-5), pytest.approx(losses, rel=1e-4)]


def test_nothing_is_written_for_a_port_that_differs_or_over_a_file(tmp_path):
    bare(sys.executable, IN_MXNET, '["sgd"]')
    (tmp_path / "port.py").write_text(WRONG_PORT)
    command = "convert", "--model", "exported-symbol.json", "--params", "exported-0000.params", *WITH_THE_PORT, "--out"
    done = matchbench(*command, "weights.pt")
    assert (done.returncode, "port.py:7" in done.stdout, "port.py:8" in done.stdout) == (1, True, True)
    assert not (tmp_path / "weights.pt").exists()
    assert (matchbench(*command, "net.py").returncode, (tmp_path / "net.py").read_text()) == (2, NET)


def test_a_checkpoint_that_lacks_a_parameter_is_not_converted(tmp_path):
    bare(sys.executable, IN_MXNET, '["sgd"]')
    (tmp_path / "net.py").write_text(NET.replace("Dense(10)", "Dense(12)"))
    done = matchbench("convert", "--model", "net.py", "--params", "net.params", *WITH_THE_PORT, "--out", "weights.pt")
    assert (done.returncode, "net.params: it lacks dense0_bias and dense0_weight" in done.stderr) == (2, True)


def test_a_reference_audits_a_port_with_no_mxnet(tmp_path, monkeypatch):
    done = matchbench("record", "--model", "net.py", "--steps", 4, "--optimizer", "adam", "--out", "net.reference")
    assert (done.returncode, "128 rows of your data" in done.stdout) == (0, True), done.stderr
    assert {name.rpartition(".")[2] for name in zipfile.ZipFile("net.reference").namelist()} == {"json", "npy"}
    (tmp_path / "net.py").unlink()
    (tmp_path / "blocked").mkdir()
    (tmp_path / "blocked" / "mxnet.py").write_text("raise ImportError")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "blocked"))
    done = matchbench("check", *WITH_THE_PORT, "--against", "net.reference", "--out", "right")
    assert done.returncode == 0, done.stdout + done.stderr
    recorded, ported = (float(row["final_loss"]) for row in rows(tmp_path / "right" / "summary.csv"))
    assert ported == pytest.approx(recorded, rel=1e-3)
    pairs = {row["parameter"]: (row["source"], row["transform"]) for row in rows(tmp_path / "right" / "pairs.csv")}
    assert (len(pairs), pairs["4.weight"]) == (7, ("3.weight", ""))
    (tmp_path / "port.py").write_text(WRONG_PORT)
    assert matchbench("check", "right/suite.toml", "--out", "wrong").returncode == 1
    assert sorted(row["source"] for row in rows(tmp_path / "wrong" / "findings.csv")) == ["port.py:7", "port.py:8"]
