"""The command and the Python interface, end to end on an embedded Ray."""

import ipaddress
import os
import re
import shlex
import signal
import subprocess
import tomllib
from functools import partial
from pathlib import Path

import psutil
import pytest

import bench
from bench.cluster.session import Session
from bench.suite.plan import Settings
from tests.support.helpers import COMMAND, ROOT, Marked, made_result, made_run, matchbench, rows, wait_until

SMALL = ["--model", "mlp", "--variants", "static", "--no-health", "--no-profile", "--no-confirm"]
SUITE = """
variants = ["imperative", "symbolic", "amp"]
seeds = 2
steps = 40

[[workload]]
name = "healthy"
model = "mlp"

[[workload]]
name = "it's broken"
model = "net.py"
"""
MODEL = """
import os
print("chatter from", os.environ["HOME"])

def model():
    net = nn.HybridSequential()
    net.add(nn.Dense(3), nn.HybridLambda(lambda F, x: F.log(x)))
    return net
"""


def test_a_suite_from_file_to_report(tmp_path, model_file):
    model_file(MODEL)
    (tmp_path / "two.toml").write_text(SUITE)
    marked = Marked()
    done = matchbench("run", "two.toml", "--fail-on", "nonfinite", cwd=tmp_path, env=marked.env)
    assert done.returncode == 1, done.stderr
    assert not marked.processes()
    assert "[4/4]" in done.stderr
    assert "chatter" not in done.stdout + done.stderr
    assert "Use none of these" in done.stdout

    result = tmp_path / "results" / "latest"
    assert f"chatter from {marked.env['HOME']}\n" in next((result / "logs").glob("001*")).read_text()
    summary = {row["variant"]: row for row in rows(result / "summary.csv") if row["workload"] == "healthy"}
    assert float(summary["symbolic"]["speedup_low"]) < float(summary["symbolic"]["speedup_high"])
    assert [row["conditions"] for row in summary.values()] == ["alone", "alone", "in a slot"]
    assert (summary["amp"]["emulated"], summary["amp"]["speedup"]) == ("True", "")
    assert all(row["device"].startswith("cpu") and float(row["val_accuracy"]) > 0.8 for row in summary.values())

    derived = {path: path.read_bytes() for path in [*result.glob("*.csv"), result / "report.html"]}
    for path in derived:
        path.unlink()
    assert matchbench("report", result.resolve().relative_to(tmp_path), cwd=tmp_path).returncode == 0
    assert {path: path.read_bytes() for path in derived} == derived

    finding = rows(result / "findings.csv")[-1]
    assert matchbench(*shlex.split(finding["command"])[1:], "--out", "again", cwd=tmp_path).returncode == 0
    (again,) = rows(tmp_path / "again" / "findings.csv")
    assert again | {"command": ""} == finding | {"command": ""}


def test_from_python(tmp_path):
    result = bench.run(model="convnet", variants=["static"], seeds=1, steps=5, confirm=False, out=tmp_path / "r")
    assert list(result.runs.status) == ["ok"]
    assert list(result.steps.step) == [0, 1, 2, 3, 4]
    assert result.findings.empty
    assert bench.load(tmp_path / "r").summary.equals(result.summary)


def test_ctrl_c_keeps_what_is_done_and_leaves_no_process(tmp_path):
    marked = Marked()
    command = [COMMAND, "run", *SMALL, "--seeds", "200", "--steps", "60", "--out", tmp_path]
    # A shell's background job ignores SIGINT, and so would all that it starts.
    heed = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)
    with subprocess.Popen(command, env=marked.env, stderr=subprocess.PIPE, text=True, preexec_fn=heed) as process:
        wait_until(lambda: list(tmp_path.glob("matches/*.json")))
        assert len(marked.processes()) > 5
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
        assert "matchbench resume" in process.stderr.read()
    assert not marked.processes()
    assert 1 <= len(rows(tmp_path / "runs.csv")) < 200


def test_the_embedded_ray_starts_no_dashboard_or_autoscaler():
    with Session(None, Settings(device="cpu")) as session:
        session.receive()
        commands = [child.as_dict(["cmdline"])["cmdline"] or [] for child in psutil.Process().children(True)]
    started = {Path(word).name for command in commands for word in command[:3]}
    assert "raylet" in started
    assert not started & {"dashboard.py", "monitor.py", "log_monitor.py"}


def test_the_version_is_the_projects():
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert matchbench("--version").stdout == f"matchbench {version}\n"


def test_what_this_machine_cannot_hold_fails_with_the_reason(tmp_path):
    (tmp_path / "wide.toml").write_text('model = "mlp"\ncores_per_slot = 4096\n')
    done = matchbench("run", "wide.toml", cwd=tmp_path)
    assert done.returncode == 3
    assert "needs 1 slot of 4,096 cores" in done.stderr


@pytest.mark.needs("namespaces", "strace")
def test_the_embedded_ray_and_every_way_to_predict_use_loopback_alone(tmp_path):
    # In a network namespace of its own, so that nothing could leave the machine even if this failed.
    trace = tmp_path / "trace"
    workloads = '[{ name = "training", variants = ["static"] }, { name = "prediction", predict = true }]'
    (tmp_path / "both.toml").write_text(f'model = "{ROOT}/jobs/models/trained_digits.py"\nworkload = {workloads}')
    run = [COMMAND, "run", tmp_path / "both.toml", *SMALL[4:], "--seeds", "1", "--steps", "5", "--out", tmp_path / "r"]
    traced = ["strace", "-f", "--seccomp-bpf", "-qq", "-e", "trace=bind,listen,connect,sendto", "-o", trace, *run]
    subprocess.run(["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "-", *traced], check=True)
    assert [row["status"] for row in rows(tmp_path / "r/runs.csv")] == ["ok"] * 9
    assert list((tmp_path / "r/exports").glob("*-onnx/load.py"))
    found = re.findall(r'(bind|connect|sendto)\(.*?sin6?_port=htons\((\d+)\).*?"([\d.a-f:]+)"', trace.read_text())
    assert len(found) > 5
    for call, port, text in found:
        address = ipaddress.ip_address(text)
        # A bind to port 0 only asks the kernel for a free port number.
        assert (getattr(address, "ipv4_mapped", None) or address).is_loopback or (call, port) == ("bind", "0"), (
            call,
            text,
            port,
        )


def test_the_example_script_from_command_to_verdict(tmp_path):
    script, marked = ROOT / "jobs/scripts/train_digits.py", Marked()
    flags = ["--steps", "60", "--seeds", "1", "--variants", "as-written,static", "--out", "result"]
    flags += ["--no-health", "--no-profile"]
    own = ["--batch-size", "50", "--workers", "1"]
    done = matchbench("run", "--script", script, *flags, "--", *own, cwd=tmp_path, env=marked.env)
    assert done.returncode == 0, done.stderr
    assert not marked.processes() and not (script.parent / "digits.params").exists()
    assert "validation accuracy" not in done.stdout
    assert "Epoch 1: loss" in next((tmp_path / "result/logs").glob("000*seed0.log")).read_text()
    assert {row["batch_size"] for row in rows(tmp_path / "result/runs.csv")} == {"50"}
    for row in rows(tmp_path / "result/summary.csv"):
        assert 0 < float(row["data_wait"]) < 1
        assert (row["conditions"], row["end_to_end_throughput"]) == ("alone", row["throughput"])
    (confirmed,) = bench.load(tmp_path / "result").stored.alone
    assert len(confirmed.slots[0].cores) == len(os.sched_getaffinity(0))
    # An epoch has 29 steps, and its last one ends in validation.
    assert not [turn for turn in confirmed.runs[1].turns if turn.first_step <= 28 < turn.first_step + turn.steps]

    next((tmp_path / "result/matches").glob("*alone0.json")).unlink()
    assert set(bench.load(tmp_path / "result").summary.conditions) == {"in a slot"}
    assert matchbench("resume", "result", cwd=tmp_path).returncode == 0
    assert [row["conditions"] for row in rows(tmp_path / "result/summary.csv")] == ["alone", "alone"]


def test_check_fails_on_a_fault_that_every_variant_shares(tmp_path):
    model = ROOT / "tests/cases/health/yield_regressor.py"
    done = matchbench("check", "--model", model, "--steps", "24", "--variants", "imperative,static", cwd=tmp_path)
    assert done.returncode == 1 and "Gate failed (unhealthy)" in done.stderr
    result = bench.load(tmp_path / "results/latest")
    assert list(result.findings.cause) == ["loss_broadcast"]
    assert list(result.runs.agreement) == ["baseline", "identical"] and result.runs.throughput.isna().all()
    assert matchbench("resume", result.path, "--fail-on", "findings,differs,failed,nonfinite").returncode == 0


def test_a_model_whose_health_was_not_checked_does_not_pass_for_healthy(tmp_path):
    result = made_result(tmp_path, lambda plan: [made_run("static")], variants=["static"], seeds=1, health=False)
    done = matchbench("report", result, "--fail-on", "unhealthy")
    assert (done.returncode, "Gate undecided (unhealthy)" in done.stderr) == (3, True)
