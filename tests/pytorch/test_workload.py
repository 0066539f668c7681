"""A PyTorch model file as a workload of its own."""

import json
import subprocess

import pytest

from bench.match.processes.host import LocalHost
from bench.protocol.node import NodePaths
from bench.protocol.spec import Device
from bench.store.records import Slot
from tests.support.helpers import TORCH_PYTHON, causes, matchbench, rows, runs, statuses

NET = """
def model():
    return nn.Sequential(nn.Linear(6, 16), nn.BatchNorm1d(16), nn.ReLU(inplace=True), nn.Dropout(0.1), nn.Linear(16, 3))
"""
PLAIN = """
def model():
    torch.manual_seed(5)
    return nn.Sequential(nn.Linear(6, 16), nn.Tanh(), nn.Linear(16, 3))
"""
BARE_LOOP = """
import json
net, (X, y), losses = model(), data(), []
{setup}
for step in range(12):
    rows = slice(step % 4 * 32, step % 4 * 32 + 32)
    net.zero_grad()
    loss = F.cross_entropy(net(X[rows]), y[rows])
    loss.backward()
    {before_the_update}
    optimizer.step()
    {after_the_update}
    losses.append(loss.item())
print(json.dumps(losses))
"""


def bare_losses(path, setup, before_the_update="", after_the_update=""):
    with open(path) as file:
        code = file.read() + BARE_LOOP.format(**locals())
    return json.loads(subprocess.run([TORCH_PYTHON, "-c", code], capture_output=True, check=True).stdout)


def test_the_command_runs_all_four_variants_and_never_needs_mxnet(torch_file, tmp_path, monkeypatch):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / "mxnet.py").write_text("raise ImportError('there is no MXNet')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "broken"), prepend=":")
    arguments = "--seeds", 1, "--steps", 60, "--validation", 0.2, "--no-confirm", "--out", tmp_path / "result"
    done = matchbench("run", "--model", torch_file(NET), "--python", TORCH_PYTHON, *arguments)
    assert done.returncode == 0, done.stderr
    found = {row["variant"]: row for row in rows(tmp_path / "result" / "runs.csv")}
    agreements = {name: (row["status"], row["agreement"]) for name, row in found.items()}
    assert agreements == {
        "eager": ("ok", "baseline"),
        **dict.fromkeys(["compiled", "amp", "amp-bf16"], ("ok", "close")),
    }
    assert (found["amp"]["emulated"], found["compiled"]["emulated"]) == ("True", "False")
    assert (found["compiled"]["computed_on"], found["compiled"]["settings"]) == ("cpu", "graphs 1")
    assert min(float(row["val_accuracy"]) for row in found.values()) > 0.7
    assert rows(tmp_path / "result" / "findings.csv") == []
    assert {row["outcome"] for row in rows(tmp_path / "result" / "checks.csv")} == {"passed"}
    profile = {
        (row["variant"], row["operator"], row["layer"], row["phase"])
        for row in rows(tmp_path / "result" / "profile.csv")
    }
    assert {("eager", "linear", "0", "forward"), ("eager", "mm", "4", "backward")} <= profile
    assert ("compiled", "fused kernels", "", "backward") in profile


def test_a_compiled_variant_that_captures_no_graph_is_unsupported(play_torch, torch_file):
    source = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.lstm, self.out = nn.LSTM(3, 8, batch_first=True), nn.Linear(8, 3)

        def forward(self, x):
            return self.out(self.lstm(x.reshape(-1, 2, 3))[0][:, -1])

    model = Net
    """
    record = play_torch(model=torch_file(source), variants=["eager", "compiled", "amp", "symbolic"])
    assert statuses(record) == {"eager": "ok", "compiled": "unsupported", "amp": "ok", "symbolic": "unsupported"}
    assert ("captured no graph" in runs(record)["compiled"].error, record.findings) == (True, [])


@pytest.mark.parametrize(
    ("when", "cause", "phase"),
    [("not self.training", "wrong_output", "predict"), ("False", "wrong_gradient", "backward")],
)
def test_the_referee_blames_a_compiled_prediction_or_gradient_that_is_wrong(play_torch, torch_file, when, cause, phase):
    source = f"""
    import functools
    torch.compile = functools.partial(torch.compile, backend="aot_eager")  # It traces as usual, but needs no C++.

    class Net(nn.Linear):
        def forward(self, x):
            y = super().forward(x)
            if torch.compiler.is_compiling():
                return y + 1 if {when} else y if {when != "False"} else 2 * y - y.detach()
            return y

    model = lambda: Net(6, 3)
    """
    record = play_torch(model=torch_file(source), variants=["eager", "compiled"], steps=4)
    assert [(each.variant, each.cause, each.phase) for each in record.findings] == [("compiled", cause, phase)]


def test_switching_draws_off_for_the_audit_does_not_break_the_compiled_graph(play_torch, torch_file):
    source = """
    import functools
    from torch.nn.functional import dropout
    torch.compile = functools.partial(torch.compile, backend="aot_eager", fullgraph=True)

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.attend, self.out = nn.TransformerEncoderLayer(2, 1, 8, batch_first=True), nn.Linear(6, 3)

        def forward(self, x):
            h = self.attend(dropout(x, 0.2, self.training).view(x.shape[0], 3, 2)).flatten(1)
            return self.out(x + h * h.new_empty(len(h), 1).bernoulli_(0.8) + torch.randn_like(h) / 10)

    model = Net
    """
    record = play_torch(model=torch_file(source), variants=["eager", "compiled"], steps=4, health=False, profile=False)
    assert (runs(record)["compiled"].agreement, record.findings) == ("close", [])


def test_the_suites_keys_train_as_bare_pytorch_does(play_torch, torch_file):
    keys = {
        "optimizer": {"name": "adamw", "learning_rate": 0.02, "wd": 0.3, "clip_global_norm": 0.2},
        "schedule": {"name": "multifactor", "step": [4, 8], "factor": 0.5},
        **{"freeze": ["0.bias"], "lr_mult": {"2.*": 3}, "wd_mult": {"*.bias": 0}},
    }
    record = play_torch(model=(path := torch_file(PLAIN)), steps=12, shuffle=False, **keys)
    setup = """
net[0].bias.requires_grad_(False)
groups = [{"params": net[0].weight}, {"params": net[2].weight, "lr": 0.06}]
optimizer = torch.optim.AdamW([*groups, {"params": net[2].bias, "lr": 0.06, "weight_decay": 0}], 0.02, weight_decay=0.3)
schedule = torch.optim.lr_scheduler.MultiStepLR(optimizer, [4, 8], 0.5)
"""
    bare = bare_losses(path, setup, "nn.utils.clip_grad_norm_(net.parameters(), 0.2)", "schedule.step()")
    assert (record.runs[0].losses, record.findings) == (pytest.approx(bare, rel=1e-5), [])


OWN_OPTIMIZER = """
def optimizer(model):
    made = torch.optim.RMSprop(model.parameters(), 0.01)
    return made, torch.optim.lr_scheduler.StepLR(made, 5)
"""


def test_the_files_own_optimizer_and_scheduler_are_used(play_torch, torch_file):
    record = play_torch(model=(path := torch_file(PLAIN + OWN_OPTIMIZER)), steps=12, shuffle=False)
    bare = bare_losses(path, "optimizer, schedule = optimizer(net)", after_the_update="schedule.step()")
    assert record.runs[0].losses == pytest.approx(bare, rel=1e-5)


def test_a_remedy_lowers_the_rate_of_the_files_own_optimizer(play_torch, torch_file):
    source = """
    model = lambda: nn.Sequential(nn.Linear(6, 16), nn.Linear(16, 1))
    loss = lambda output, label: (output.reshape(-1) - label) ** 2
    optimizer = lambda parameters: torch.optim.SGD(parameters, 2.0)
    """
    (finding,) = play_torch(model=torch_file(source)).findings
    assert (finding.cause, finding.tested[0].startswith("lower the learning rate to 0.")) == ("divergence", True)


def test_a_loader_of_dicts_feeds_the_network_by_name_and_keeps_its_integers(play_torch, torch_file):
    source = """
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.words, self.out = nn.Embedding(20, 8), nn.Linear(8, 20)

        def forward(self, mask, ids):
            assert (mask.dtype, ids.dtype) == (torch.bool, torch.int64)
            return self.out(self.words(ids) * mask[..., None]).transpose(1, 2)

    model, loss = Net, nn.CrossEntropyLoss

    def data():
        ids = torch.randint(1, 20, (64, 5))
        items = [({"ids": row, "mask": row > 2}, row.masked_fill(row <= 2, -100)) for row in ids]
        return torch.utils.data.DataLoader(items, 16, shuffle=True)
    """
    record = play_torch(model=torch_file(source), optimizer={"name": "adam", "learning_rate": 0.05})
    (run,) = record.runs
    assert (run.status, run.batch_size, record.findings, run.losses[-1] < run.losses[0] / 2) == ("ok", 16, [], True)


HIDDEN_LAYER = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.hidden, self.out = nn.Linear(6, 8), nn.Linear(8, 3)

    def forward(self, x):
        {}
        return self.out(h)

model = Net
"""


@pytest.mark.parametrize(
    ("code", "found"),
    [
        ("h = self.hidden(x).detach()", []),
        ("with torch.no_grad(): h = self.hidden(x)", []),
        ("h = torch.zeros(len(x), 8); h[:, :4] = self.hidden(x)[:, :4]; h[:, :2].mul_(2); h += 1", []),
        ("h = self.hidden(x); h.sub_(100).relu_()", [("no_gradient", "relu"), ("no_gradient", None)]),
        ("h = F.one_hot(self.hidden(x).argmax(1), 8).float()", [("no_gradient", "argmax")]),
    ],
)
def test_a_gradient_is_followed_through_writes_in_place(play_torch, torch_file, code, found):
    record = play_torch(model=torch_file(HIDDEN_LAYER.format(code)), replay_seconds=0)
    assert (record.health_checked, [(each.cause, each.operator) for each in record.findings]) == (True, found)


def test_a_nan_gradient_from_an_operator_in_place_is_cured_by_a_clip(play_torch, torch_file):
    (finding,) = play_torch(
        model=torch_file(HIDDEN_LAYER.format("h = (self.hidden(x) * (x[:, :1] > 0)).pow(2).clone().sqrt_()"))
    ).findings
    assert (finding.cause, finding.operator, finding.source) == ("singular_gradient", "sqrt", "torch_net.py:12")
    assert finding.tested == ["clip the operand of `sqrt` to at least 1e-12"]


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("h = self.hidden(x); h = h.masked_fill(h > 9, -1e9)", "half_precision"),
        ("h = self.hidden(x); F.binary_cross_entropy(h.sigmoid(), h * 0)", "dtype_mismatch"),
        ("h = (self.hidden(x) + 20).exp().log() - 20", None),
    ],
)
def test_emulated_amp_fails_where_a_gpu_would_and_nowhere_else(play_torch, torch_file, code, cause):
    record = play_torch(model=torch_file(HIDDEN_LAYER.format(code)), variants=["eager", "amp"], steps=4)
    assert (runs(record)["amp"].emulated, causes(record)) == (True, {("amp", cause)} if cause else set())


@pytest.mark.parametrize(
    ("old", "new", "found"),
    [
        ("ReLU(inplace=True)", "ReLU()", None),
        ("ReLU(inplace=True)", "LeakyReLU()", ("different_model", "forward")),
        ("Dropout(0.1)", "Dropout(0.3)", ("different_model", "forward")),
        ("StepLR(made, 5)", "StepLR(made, 500)", ("different_training", "update")),
        ("torch.tensor(X)", "torch.tensor(X / 2)", ("different_training", "input")),
        (
            "nn.Linear(16, 3))",
            "nn.Linear(16, 3)).apply(lambda m: isinstance(m, nn.Linear) and nn.init.normal_(m.weight))",
            ("different_training", "build"),
        ),
    ],
)
def test_another_file_is_compared_in_its_model_and_its_training(play_torch, torch_file, tmp_path, old, new, found):
    path = torch_file(NET + OWN_OPTIMIZER)
    (tmp_path / "other.py").write_text((tmp_path / "torch_net.py").read_text().replace(old, new))
    variant = {"other": {"model": str(tmp_path / "other.py")}}
    record = play_torch(model=path, variants=["eager", "other"], variant=variant, steps=4, health=False, profile=False)
    assert [(each.cause, each.phase) for each in record.findings] == ([found] if found else [])
    assert record.runs[1].agreement == ("differs" if found else "close")


def test_a_slots_threads_are_not_overridden_by_mkls_variable(play_with_log, torch_file, tmp_path, monkeypatch):
    monkeypatch.setenv("MKL_NUM_THREADS", "2")
    host = LocalHost(NodePaths(tmp_path / "host"), Device(), Slot(cores=[0]))
    path = torch_file("def model():\n    raise ValueError(torch.get_num_threads())\n")
    record = play_with_log(host, model=path, python=str(TORCH_PYTHON), variants=["eager"]).record
    host.close()
    assert record.runs[0].error == "ValueError: 1"
