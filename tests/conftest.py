import os
import sys
import textwrap

import pytest

from bench.match.conduct import conduct
from bench.match.processes.host import LocalHost
from bench.protocol.node import NodePaths
from bench.protocol.spec import Device
from bench.store.records import Slot
from bench.suite.load import load_suite
from tests.support.needs import need

PREAMBLE = """\
import mxnet as mx
import numpy as np
from mxnet import autograd, gluon
from mxnet.gluon import nn
"""
DATA = """
def data():
    rng = np.random.RandomState(1)
    X = rng.randn(128, 6).astype("float32")
    return X, (X @ rng.randn(6, 3)).argmax(axis=1)
"""


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for mark in item.iter_markers("needs"):
        need(*mark.args)


@pytest.fixture(autouse=True)
def no_ambient_cluster(monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)


@pytest.fixture(scope="session")
def host(tmp_path_factory):
    """Real MXNet, with no Ray. It computes on mx.cpu(1), so that an array left on the default context fails."""
    python = os.environ.get("MATCHBENCH_TEST_PYTHON", sys.executable)
    paths = NodePaths(tmp_path_factory.mktemp("host"))
    made = LocalHost(paths, Device("cpu", 1), Slot(name="test", cores=[0]), python=python)
    yield made
    made.close()


@pytest.fixture
def play_with_log(host):
    """Conduct one match, given a suite's keys. It gives the record, and all that the runs printed."""

    def play(on=host, **keys):
        usual = {"seeds": 1, "health": False, "profile": False, "confirm": False}
        usual |= {} if "epochs" in keys else {"steps": 24}
        (plan,) = load_suite(usual | keys).matches()
        return conduct(plan, [on] * plan.width)

    return play


@pytest.fixture
def play(play_with_log):
    return lambda *host, **keys: play_with_log(*host, **keys).record


@pytest.fixture
def play_with_defaults(host):
    """As `play`, but only the length is changed from a suite's defaults. So there is a health check and a profile."""

    def play(**keys):
        (plan,) = load_suite({"seeds": 1, "steps": 24} | keys).matches()
        return conduct(plan, [host] * plan.width).record

    return play


@pytest.fixture
def model_file(tmp_path):
    """Write a model file. It gets MXNet's imports, and a small data() unless it has its own."""

    def write(source, name="net.py"):
        source = textwrap.dedent(source)
        path = tmp_path / name
        path.write_text(PREAMBLE + source + ("" if "def data(" in source else DATA))
        return str(path)

    return write


@pytest.fixture
def script_file(tmp_path):
    """Write a training script, in a folder of its own. It gets MXNet's imports, and the rows `X` and `y`."""

    def write(*sources, name="train.py"):
        path = tmp_path / "project" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(PREAMBLE + DATA + "X, y = data()\n" + "\n".join(map(textwrap.dedent, sources)))
        return str(path)

    return write
