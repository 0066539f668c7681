"""What `convert` costs for ResNet-50, and how closely PyTorch goes on from a converted ResNet-20.

python -m jobs.benchmarks.convert_cost [TORCH_PYTHON]
"""

import json
import sys
import tempfile
import time
from pathlib import Path

from jobs.selfcheck import runners
from jobs.selfcheck.scale import peak_megabytes

MODELS = Path(__file__).parent.parent / "models"
ORIGINAL = """
import numpy as np
from gluoncv.model_zoo import get_model

def model():
    return get_model({name!r})

def data():
    random = np.random.RandomState(0)
    return random.randn({steps} * 32, 3, {size}, {size}).astype("float32"), random.randint(10, size={steps} * 32)
"""
# Each takes the steps from its first argument to its second, and prints their losses.
IN_MXNET = """
import os, sys, numpy as np, mxnet as mx, net
model, (X, y), (first, last) = net.model(), net.data(), map(int, sys.argv[1:])
model.load_parameters("net.params") if os.path.exists("net.params") else model.initialize(mx.init.Xavier())
trainer = mx.gluon.Trainer(model.collect_params(), "sgd", {"learning_rate": 0.01, "momentum": 0.9, "wd": 1e-4})
if first:
    trainer.load_states("net.states")
losses = []
for step in range(first, last):
    with mx.autograd.record():
        rows = slice(32 * step, 32 * step + 32)
        loss = mx.gluon.loss.SoftmaxCrossEntropyLoss()(model(mx.nd.array(X[rows])), mx.nd.array(y[rows]))
    loss.backward()
    trainer.step(32)
    losses.append(float(loss.mean().asscalar()))
mx.nd.waitall()
if not os.path.exists("net.params"):
    model.save_parameters("net.params")
    trainer.save_states("net.states")
    np.savez("rows.npz", X=X, y=y)
print(losses)
"""
IN_PYTORCH = """
import os, runpy, sys, numpy as np, torch
model, rows, (first, last) = runpy.run_path(sys.argv[3])["model"](), np.load("rows.npz"), map(int, sys.argv[1:3])
model.load_state_dict(torch.load("weights.pt", weights_only=True))
optimizer, losses = torch.optim.SGD(model.parameters(), 0.01, 0.9), []
if first:
    optimizer.load_state_dict(torch.load("weights.optimizer.pt", weights_only=True))
for step in range(first, last):
    optimizer.zero_grad()
    X, y = (torch.tensor(rows[key][32 * step : 32 * step + 32]) for key in "Xy")
    loss = torch.nn.functional.cross_entropy(model(X), y)
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
print(losses)
"""


def commands(folder: Path, python: str, port: Path, first: int, last: int) -> list[list[str]]:
    """MXNet's steps, the conversion, and PyTorch's steps."""
    steps, inside = [str(first), str(last)], ["env", f"--chdir={folder}"]
    files = ["--model", "net.py", "--params", "net.params", "--port", str(port), "--out", "weights.pt"]
    return [
        [*inside, sys.executable, "-c", IN_MXNET, *steps],
        [*inside, *runners.COMMAND, "convert", *files, "--python", python, *["--states", "net.states"] * bool(first)],
        [*inside, python, "-c", IN_PYTORCH, *steps, str(port)],
    ]


def resnet_20(folder: Path, python: str) -> None:
    (folder / "net.py").write_text(ORIGINAL.format(name="cifar_resnet20_v1", steps=25, size=32))
    port = MODELS / "ports" / "resnet20.py"
    runners.output(commands(folder, python, port, 0, 20)[0], runners.plain_env())
    in_mxnet, _, in_pytorch = (
        runners.output(each, runners.plain_env()) for each in commands(folder, python, port, 20, 25)
    )
    gaps = [f"{abs(b / a - 1):.0e}" for a, b in zip(json.loads(in_mxnet), json.loads(in_pytorch), strict=True)]
    print("ResNet-20, converted after 20 steps. The next losses differ by:", *gaps)


def resnet_50(folder: Path, python: str) -> None:
    (folder / "net.py").write_text(ORIGINAL.format(name="resnet50_v1b", steps=1, size=224))
    each_command = commands(folder, python, MODELS / "pytorch" / "resnet50.py", 0, 1)
    runners.output(each_command[0], runners.plain_env())
    for name, command in zip(("A step in MXNet", "Converting", "A step in PyTorch"), each_command, strict=True):
        started = time.monotonic()
        runners.output(command, runners.plain_env())
        seconds = time.monotonic() - started
        if name == "Converting":
            (folder / "weights.pt").unlink()
        # Watching its memory slows a command down, so that takes a second run.
        print(f"ResNet-50: {name}: {seconds:.1f} s, {peak_megabytes(command):,.0f} MB")


if __name__ == "__main__":
    for measure in (resnet_20, resnet_50):
        with tempfile.TemporaryDirectory() as scratch:
            measure(Path(scratch), str(Path(sys.argv[1] if sys.argv[1:] else ".venv/torch/bin/python").absolute()))
