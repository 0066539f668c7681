import textwrap

import pytest

from tests.support.helpers import TORCH_PYTHON
from tests.support.needs import need
from tests.support.ports import GLUON

PREAMBLE = """\
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
"""
DATA = """
def data():
    rng = np.random.RandomState(1)
    X = rng.randn(128, 6).astype("float32")
    return torch.tensor(X), torch.tensor((X @ rng.randn(6, 3)).argmax(axis=1))
"""


@pytest.fixture(autouse=True, scope="package")
def needs_pytorch():
    need("PyTorch")


@pytest.fixture
def torch_file(tmp_path):
    """Write a PyTorch model file. It gets PyTorch's imports, and a small data() unless it has its own."""

    def write(source, name="torch_net.py"):
        source = textwrap.dedent(source)
        (tmp_path / name).write_text(PREAMBLE + source + ("" if "def data(" in source else DATA))
        return str(tmp_path / name)

    return write


@pytest.fixture
def play_torch(play_with_defaults):
    """Conduct one match of a PyTorch model, with the health check and the profile on."""
    return lambda **keys: play_with_defaults(**{"python": str(TORCH_PYTHON), "variants": ["eager"], **keys})


@pytest.fixture
def compare(play, model_file, tmp_path):
    """Conduct a match of a Gluon model and its port, given the source of each. `own` are keys of the variant."""

    def run(port, gluon=GLUON, own=(), **keys):
        (tmp_path / "port.py").write_text(port)
        own = {"model": str(tmp_path / "port.py"), "python": str(TORCH_PYTHON), **dict(own)}
        usual = {"model": model_file(gluon), "steps": 6} | ({} if "def data" in gluon else {"data": "digits"})
        return play(variants=["imperative", "port"], variant={"port": own}, **usual | keys)

    return run
