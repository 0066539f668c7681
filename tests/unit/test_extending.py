"""A cause, a column and a data format are each added in one place."""

import ast
import shutil
import sys

import numpy as np
import pytest

import bench
from bench.analysis.tables import Column, OnPage
from bench.data import formats
from bench.data.decode import decode
from bench.errors import UserError
from bench.match.conduct import conduct
from bench.match.processes.host import LocalHost
from bench.protocol.node import NodePaths
from bench.protocol.spec import Device
from bench.report import columns
from bench.report.derived import rebuild
from bench.store.records import Slot
from bench.suite.load import load_suite
from scripts.doc_tables import PAGE, with_current_tables
from tests.support.helpers import ROOT, made_result, made_run, rows
from tests.support.pictures import workload_of

PAIRS = """
import numpy as np
from bench.data.formats import DataFormat

def read(builder, part):
    pairs = np.frombuffer(part.path.read_bytes()[4:], np.uint8).reshape(-1, 2)
    builder.take(part, [(pairs[:, :1], pairs[:, 1])])

FORMAT = DataFormat("pairs", read, recognizes=lambda head: head.startswith(b"PAIR"), usual_suffixes=(".pairs",))
"""


def test_the_tables_in_the_docs_are_current():
    text = PAGE.read_text()
    assert text.count("<!-- made from the code") == 13
    assert with_current_tables(text) == text, "run `make generated`"


def test_a_new_column_reaches_the_csv_the_page_and_the_docs(tmp_path, monkeypatch):
    added = Column("half_life", "Made up", lambda row: 0.625, page=OnPage("loss", "half life", "fine_percent"))
    monkeypatch.setattr(columns, "SUMMARY", [*columns.SUMMARY, added])
    rebuild(made_result(tmp_path, lambda plan: [made_run("static")], variants=["static"]))
    assert rows(tmp_path / "summary.csv")[0]["half_life"] == "0.625"
    table = (tmp_path / "report.html").read_text().partition("<h3>Loss</h3>")[2].partition("</table>")[0]
    assert ">half life</th>" in table and ">62.5%</td>" in table
    assert "| `half_life` | Made up |" in with_current_tables(PAGE.read_text())


@pytest.mark.parametrize("name", ["summary", "runs", "findings"])
def test_the_released_columns_keep_their_order(name):
    released = ROOT / "tests" / "released" / "format-1"
    then = list(rows(released / f"{name}.csv")[0])
    assert list(getattr(bench.load(released), name))[: len(then)] == then


def test_a_new_data_format_is_one_file(tmp_path, monkeypatch, request):
    (tmp_path / "pairs.py").write_text(PAIRS)
    monkeypatch.setattr(formats, "__path__", [*formats.__path__, str(tmp_path)])
    formats.all_formats.cache_clear()
    request.addfinalizer(formats.all_formats.cache_clear)
    (folder := tmp_path / "data").mkdir()
    with pytest.raises(UserError, match="pairs"):
        decode(workload_of(str(folder)), tmp_path / "cache")
    (folder / "a.pairs").write_bytes(b"PAIR\7\0\x09\1")
    train = decode(workload_of(str(folder)), tmp_path / "cache").train
    assert np.array_equal(train.inputs[0], [[7], [9]]) and np.array_equal(train.labels[0], [0, 1])


def test_the_worker_imports_only_the_standard_library_numpy_and_its_framework():
    package = ROOT / "bench"
    shared = [package / name for name in ("errors.py", "text.py", "system/__init__.py", "system/cards.py")]
    imported = set()
    for file in [*package.glob("worker/**/*.py"), *package.glob("protocol/*.py"), *shared]:
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported |= {f"{node.module}.{alias.name}" for alias in node.names}
    outside = {name.split(".")[0] for name in imported} - sys.stdlib_module_names
    inside = {name.split(".")[1] for name in imported if name.startswith("bench.")}
    assert outside == {"bench", "numpy", "mxnet", "gluoncv", "horovod", "torch", "onnx"}
    assert inside == {"worker", "protocol", "errors", "text", "system"}


def test_the_example_back_end_trains_is_audited_and_meets_a_nan(tmp_path, monkeypatch):
    shutil.copy(ROOT / "tests/support/numpy_back_end.py", tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    host = LocalHost(NodePaths(tmp_path / "host"), Device(), Slot(cores=[0]), back_end="numpy_back_end")
    keys = {"model": "mlp", "seeds": 1, "variants": ["imperative", "hybridized", "amp"]}
    sound, diverged = (conduct(load_suite(keys, {"lr": lr}).matches()[0], [host]).record for lr in (0.5, 1e6))
    host.close()
    assert [(run.status, run.agreement) for run in sound.runs[1:]] == [
        ("ok", "identical"),
        ("unsupported", "unchecked"),
    ]
    assert (sound.runs[0].val_accuracy > 0.9, len(sound.runs[0].turns) > 10, sound.findings) == (True, True, [])
    assert (diverged.runs[0].status, diverged.findings[0].step) == ("nonfinite", 1)


def test_no_match_asks_for_a_script_or_a_framework():
    for file in (ROOT / "bench" / "match").rglob("*.py"):
        nodes = list(ast.walk(ast.parse(file.read_text())))
        assert "script" not in {node.attr for node in nodes if isinstance(node, ast.Attribute)}, file
        texts = {node.value for node in nodes if isinstance(node, ast.Constant)}
        assert texts.isdisjoint({"MXNet", "PyTorch", "bench.worker.torch", "bench.worker.mxnet.scripts"}), file
