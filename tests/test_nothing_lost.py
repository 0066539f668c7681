"""A fault in one part of the work leaves the rest standing, and is reported as what it is."""

import os
import shutil
import signal
import subprocess
import time
from collections import namedtuple
from pathlib import Path

import numpy as np
import psutil
import pytest

import bench
from bench.data.batches import Batches
from bench.data.dataset import cached
from bench.match import host as hosts
from bench.match.conduct import conduct
from bench.protocol import requests
from bench.protocol.evidence import Failure
from bench.suite.load import load_suite
from tests.helpers import COMMAND, matchbench, rows, statuses, wait_until
from tests.scripted import ScriptedHost, ScriptedRun

real = pytest.mark.real
LATIN_1 = os.fsdecode(b"caf\xe9")


def scripted_match(**script):
    keys = {"model": "mlp", "seeds": 1, "steps": 100, "variants": ["imperative", "hybridized"]}
    return conduct(load_suite(keys).matches()[0], [ScriptedHost(**script)])


def test_an_exception_in_the_audit_leaves_the_timings():
    outcome = scripted_match(gradient=lambda mode: 1 / 0)
    run = outcome.record.runs[1]
    assert (run.status, run.agreement, len(run.losses), len(run.turns) > 12) == ("ok", "unchecked", 100, True)
    assert run.note == "Its audit failed: ZeroDivisionError: division by zero."
    assert "Traceback" in outcome.log


def test_an_exception_in_one_variants_audit_leaves_what_was_found_of_another():
    gradients = {"imperative": 1.0, "hybridized": 0.25}
    keys = {"model": "mlp", "seeds": 1, "steps": 30, "variants": ["imperative", "hybridized", "static"]}
    record = conduct(load_suite(keys).matches()[0], [ScriptedHost(gradient=gradients.__getitem__)]).record
    assert [run.agreement for run in record.runs] == ["baseline", "differs", "unchecked"]
    assert [(finding.variant, finding.wrong) for finding in record.findings] == [("hybridized", True)]


def test_a_later_step_that_runs_out_of_memory_does_not_erase_a_disagreement(monkeypatch):
    honest = ScriptedRun.answer

    def answer(self, request):
        short = isinstance(request, requests.Probe) and self.step and self.mode == "hybridized"
        return Failure("out_of_memory", "no room") if short else honest(self, request)

    monkeypatch.setattr(ScriptedRun, "answer", answer)
    record = scripted_match(gradient={"imperative": 1.0, "hybridized": 0.25}.get).record
    assert (record.runs[1].agreement, record.findings[0].wrong) == ("differs", True)


def test_an_exception_in_the_diagnosis_leaves_the_timings(monkeypatch):
    monkeypatch.setattr("bench.diagnosis.incidents.explain", lambda *_: 1 / 0)
    record = scripted_match(bad_from={"hybridized": 60}).record
    (finding,) = record.findings
    assert (record.runs[1].status, bool(record.runs[1].turns), finding.cause) == ("nonfinite", True, "unknown")
    assert "ZeroDivisionError" in finding.message


def test_running_out_of_memory_while_weights_are_fetched_is_reported(monkeypatch):
    honest = ScriptedRun.answer

    def answer(self, request):
        short = isinstance(request, requests.GetWeights) and self.mode == "imperative"
        return Failure("out_of_memory", "no room for a copy") if short else honest(self, request)

    monkeypatch.setattr(ScriptedRun, "answer", answer)
    assert statuses(scripted_match().record) == {"imperative": "out_of_memory", "hybridized": "ok"}


@pytest.mark.parametrize(("last", "dtype"), [(7, np.float32), ((1 << 24) + 1, np.int64)])
def test_every_batch_of_an_array_has_one_dtype(tmp_path, last, dtype):
    def fill(writer):
        writer.append([np.ones((4, 1), np.int8)], [np.zeros(4)])
        writer.append([np.full((4, 1), last)], [np.zeros(4)])

    workload = load_suite({"model": "mlp", "shuffle": False}).entries[0].workload
    batches = Batches(cached(tmp_path / "data", "test", fill), workload, 0, 4)
    assert [batches[step].inputs[0].dtype for step in (0, 1)] == [dtype, dtype]
    assert batches[1].inputs[0][0, 0] == last


def test_a_plan_past_the_limit_is_refused(tmp_path):
    many = list(range(1, 101))
    (tmp_path / "huge.toml").write_text(
        f'model = "mlp"\nseeds = 1000\nsweep = {{ steps = {many}, batch_size = {many} }}'
    )
    done = matchbench("run", tmp_path / "huge.toml", "--dry-run")
    assert done.returncode == 2
    assert "huge.toml:3" in done.stderr and "more than 100,000 matches" in done.stderr


def test_a_full_temporary_folder_is_no_fault_of_the_input(tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: namedtuple("Usage", "free")(5_000_000))
    with pytest.raises(bench.Unfinished, match=r"needs 68 MB, and .* has 5 MB free"):
        cached(tmp_path / "data", "test", lambda writer: writer.append([np.ones((4, 1))], [np.zeros(4)]))


@real
def test_a_full_disk_on_a_worker_is_no_finding(play, model_file):
    path = model_file("model = lambda: nn.Dense(3)\ndef data():\n    open('/dev/full', 'wb', 0).write(b'x')\n")
    with pytest.raises(bench.Unfinished, match="No space left"):
        play(model=path)


@real
@pytest.mark.parametrize("forked", [True, False])
@pytest.mark.parametrize(
    ("source", "status", "said"),
    [
        ("raise ImportError('broken on purpose')", "error", "MXNet cannot be imported: ImportError: broken on purpose"),
        ("import os; os.abort()", "crashed", "died"),
        ("import time; time.sleep(600)", "timeout", "`timeout`"),
    ],
)
def test_an_env_that_stops_mxnet_importing_ends_one_variant(
    play, host, tmp_path, monkeypatch, forked, source, status, said
):
    (tmp_path / "mxnet.py").write_text(source)
    monkeypatch.setattr(hosts, "_LEAST_IMPORT_SECONDS", 0)
    monkeypatch.setattr(host, "_preload", forked)
    broken = {"env": {"PYTHONPATH": str(tmp_path)}}
    record = play(model="mlp", variants=["broken", "static"], variant={"broken": broken}, steps=4, timeout=8)
    assert statuses(record) == {"broken": status, "static": "ok"}
    assert said in record.runs[0].error
    assert [finding.cause for finding in record.findings] == ["unknown"]


@real
def test_a_variant_records_the_versions_that_its_env_gave_it(play, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import numpy\nnumpy.__version__ = '1.23.99'\n")
    other = {"env": {"PYTHONPATH": str(tmp_path)}}
    record = play(model="mlp", variants=["static", "other"], variant={"other": other}, steps=4, audit=False)
    assert [run.versions for run in record.runs] == [{}, {"numpy": "1.23.99"}]


@real
@pytest.mark.parametrize("method", ["forward", "backward"])
def test_a_custom_operators_exception_is_shown(play, model_file, method):
    path = model_file(f"""
        class Op(mx.operator.CustomOp):
            def {method}(self, *arguments, **keywords):
                raise ValueError("the message I need")

        @mx.operator.register("broken")
        class Properties(mx.operator.CustomOpProp):
            def create_operator(self, *arguments):
                return Op()

        def model():
            return mx.sym.Custom(mx.sym.FullyConnected(mx.sym.var("data"), num_hidden=3), op_type="broken")
    """)
    record = play(model=path, variants=["imperative", "symbolic"], steps=4)
    assert {run.error for run in record.runs} == {"ValueError: the message I need"}
    assert {(finding.cause, finding.source) for finding in record.findings} == {("unknown", "net.py:8")}


@real
@pytest.mark.parametrize("folder", ["bench", "mxnet"])
def test_a_model_keeps_its_line_whatever_its_folder_is_called(play, model_file, tmp_path, folder):
    (tmp_path / folder).mkdir()
    source = "model = lambda: nn.Dense(3)\ndef after_step(step, params):\n    os.kill(os.getpid(), 11)\nimport os\n"
    (finding,) = play(model=model_file(source, f"{folder}/net.py"), variants=["static"], replay_seconds=0).findings
    assert finding.source == "net.py:7"


@real
def test_names_that_are_not_utf_8_are_kept_and_can_be_run_again(tmp_path, model_file):
    folder = tmp_path / LATIN_1
    folder.mkdir()
    (folder / f"{LATIN_1}.csv").write_text("a,b,label\n" + "1,2,0\n2,1,1\n" * 20)
    model = model_file("def model():\n    raise ValueError(f'cannot read {__file__}')\n", f"{LATIN_1}/{LATIN_1}.py")
    flags = ["--data", folder / f"{LATIN_1}.csv", "--variants", "static", "--seeds", "1", "--steps", "4"]
    assert matchbench("run", "--model", model, *flags, cwd=tmp_path).returncode == 0
    latest = (tmp_path / "results" / "latest").resolve()
    (finding,) = rows(latest / "findings.csv")
    assert r"caf\udce9.py" in finding["message"]

    # Its command works from any folder, and leaves the results there as they are.
    elsewhere = {"cwd": tmp_path / "results", "env": os.environ | {"TMPDIR": str(tmp_path)}}
    again = subprocess.run(f"{Path(COMMAND).parent}/{finding['command']}", shell=True, capture_output=True, **elsewhere)
    assert b"cannot read" in again.stdout, again.stderr
    assert {path.name for path in latest.parent.iterdir()} == {"latest", latest.name}

    next((latest / "matches").iterdir()).unlink()
    assert bench.resume(latest).complete


@real
def test_timings_are_saved_before_the_audit_and_resume_finishes_it(tmp_path, model_file):
    out = tmp_path / "result"
    path = model_file(f"""
        import os, time

        def model():
            while os.path.exists("{out}/timings") and "HOLD_THE_AUDIT" in os.environ:
                time.sleep(0.1)
            return nn.Dense(3)
    """)
    command = [COMMAND, "run", "--model", path, "--variants", "imperative,static", "--seeds", "1", "--out", out]
    with subprocess.Popen(command, env=os.environ | {"HOLD_THE_AUDIT": "1"}, stderr=subprocess.DEVNULL) as process:
        wait_until(lambda: list(out.glob("timings/*.json")))
        process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 130
    result = bench.load(out)
    assert (result.complete, result.summary.agreement[1], result.summary.speedup[1] > 0) == (False, "unchecked", True)
    assert bench.resume(out).summary.agreement[1] == "identical"
    assert not (out / "timings").exists()


@real
def test_ray_dying_after_the_last_match_does_not_matter(tmp_path, monkeypatch):
    def kill_the_control_server(self, outcome):
        (server,) = [child for child in psutil.Process().children(True) if child.name() == "gcs_server"]
        server.kill()
        time.sleep(1)

    monkeypatch.setattr("bench.execution.Observer.done", kill_the_control_server)
    assert bench.run(model="mlp", variants=["static"], seeds=1, steps=4, out=tmp_path).complete
