"""The worker in Python 3.8, in an environment that holds only MXNet and NumPy. `make test` builds that."""

import subprocess

import pytest

from bench.match.processes.host import LocalHost
from bench.protocol.node import NodePaths
from bench.protocol.spec import Device
from bench.store.records import Slot
from tests.support.helpers import BARE_PYTHON, MODES, ROOT, causes, statuses
from tests.support.scripts import LOOP, NET, SETUP

pytestmark = pytest.mark.needs("Python 3.8")
CASES = ROOT / "tests" / "cases"


@pytest.fixture(scope="module")
def bare(tmp_path_factory):
    made = LocalHost(NodePaths(tmp_path_factory.mktemp("bare")), Device(), Slot(cores=[0]), python=str(BARE_PYTHON))
    yield made
    made.close()


@pytest.mark.parametrize("package", ["bench", "pydantic", "pandas", "psutil", "PIL"])
def test_the_environment_lacks_matchbench_and_its_dependencies(package, tmp_path):
    done = subprocess.run([BARE_PYTHON, "-E", "-c", f"import {package}"], cwd=tmp_path, capture_output=True, text=True)
    assert f"No module named '{package}'" in done.stderr


def test_it_trains_every_mode_exactly_as_this_python_does(play, bare):
    keys = {"model": "convnet", "variants": [*MODES, "amp"], "steps": 6}
    there, here = play(bare, **keys), play(**keys, audit=False)
    assert there.versions["python"].startswith("3.8.") and "matchbench" not in there.versions
    assert set(statuses(there).values()) == {"ok"}
    assert {run.agreement for run in there.runs[1:]} <= {"identical", "close"}
    for found, expected in zip(there.runs, here.runs, strict=True):
        assert (found.weights_hash, found.batches_hash) == (expected.weights_hash, expected.batches_hash)
        assert found.losses == pytest.approx(expected.losses, rel=1e-4)


def test_it_finds_a_wrong_gradient_and_its_operator(play, bare):
    (finding,) = play(bare, model=str(CASES / "prelu_mlp.py"), variants=MODES[:2]).findings
    assert (finding.cause, finding.operator) == ("wrong_gradient", "LeakyReLU")


def test_it_stores_a_model_files_data_and_locates_a_nan(play, bare, model_file):
    path = model_file("""
        def model():
            net = nn.HybridSequential()
            net.add(nn.Dense(3), nn.HybridLambda(lambda F, x: F.log(x)))
            return net
    """)
    record = play(bare, model=path, variants=["symbolic"], steps=3)
    assert causes(record) == {("symbolic", "invalid_operation")}
    assert (record.findings[0].operator, record.findings[0].source) == ("log", "net.py:8")


def test_it_runs_and_audits_a_script(play, bare, script_file, tmp_path):
    notes = tmp_path / "project" / "notes.txt"
    saving = f"def after_epoch():\n    import pathlib; pathlib.Path({str(notes)!r}).write_text('done')"
    record = play(bare, script=script_file(NET, SETUP, saving, LOOP), variants=["as-written", "static"], steps=10)
    assert [(run.status, run.agreement) for run in record.runs] == [("ok", "baseline"), ("ok", "identical")]
    assert not notes.exists()
