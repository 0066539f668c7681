"""A real two-node Ray cluster, with token auth and one logical GPU on each node."""

import itertools
import time

import numpy as np
import pytest

import bench
from tests.conftest import DATA, PREAMBLE
from tests.support.helpers import Marked, wait_until
from tests.support.ray_cluster import ADDRESS, DASHBOARD, Cluster
from tests.support.scripts import LOOP, NET, SETUP

MODEL = """
from pathlib import Path
from mxnet.gluon import nn
from layers.widths import HIDDEN

def model():
    net = nn.HybridSequential()
    net.add(nn.Dense(HIDDEN, activation=Path("activation.txt").read_text()), nn.Dense(3))
    return net
"""
SUITE = 'model = "net.py"\ndata = "rows.npz"\nvariants = ["imperative", "symbolic"]\nseeds = 6\nsteps = 60\n'
SUITE += "health = false\nprofile = false\nconfirm = false\n"


@pytest.fixture(scope="module")
def cluster():
    made = Cluster()
    try:
        made.add_node(resources='{"accelerator_type:T4": 1}')
        made.add_node()
        (made.user / "layers").mkdir()
        for name, text in {
            "net.py": MODEL,
            "layers/widths.py": "HIDDEN = 16",
            "activation.txt": "tanh",
            "s.toml": SUITE,
        }.items():
            (made.user / name).write_text(text)
        inputs = np.random.default_rng(0).standard_normal((200, 5))
        for folder in (made.user, made.folder):
            np.savez(folder / "rows.npz", X=inputs, y=inputs[:, :3].argmax(1))
        yield made
    finally:
        made.close()


@pytest.fixture(scope="module")
def undisturbed(cluster):
    cluster.matchbench("run", "s.toml", "--address", ADDRESS, "--out", "undisturbed")
    return bench.load(cluster.user / "undisturbed")


def losses(result):
    return [(match.seed, run.variant, run.losses) for match in result.stored.matches for run in match.runs]


def test_matches_spread_over_both_nodes_and_never_share_a_gpu(undisturbed):
    matches = undisturbed.stored.matches
    assert set(undisturbed.runs.status) == {"ok"}
    assert len({match.slots[0].node_id for match in matches}) == 2
    overlapping = [
        (a, b) for a, b in itertools.permutations(matches, 2) if a.started < b.started < a.started + a.seconds
    ]
    assert overlapping
    for a, b in overlapping:
        assert (a.slots[0].node_id, a.slots[0].gpu) != (b.slots[0].node_id, b.slots[0].gpu)


def test_a_gpu_that_mxnet_cannot_use_is_reported(cluster, undisturbed):
    assert all(device.startswith("cpu") for device in undisturbed.runs.device)
    assert "NOT used" in undisturbed.warnings[0]
    output = cluster.matchbench("run", "s.toml", "--address", ADDRESS, "--device", "gpu", status=3)
    assert "cannot be used: this MXNet was built without CUDA" in output


def test_files_reach_each_node_once_and_are_removed_afterwards(cluster, undisturbed):
    sent = [line for line in (undisturbed.path / "logs/ray.log").read_text().splitlines() if line.startswith("Sent")]
    assert len(sent) == len(set(sent))
    assert sum("widths.py" in line for line in sent) == 2
    assert not list(cluster.folder.glob("[0-9]/matchbench-*"))


@pytest.mark.needs("Horovod")
def test_two_ranks_on_two_nodes_equal_one_worker(cluster):
    (cluster.user / "pair.toml").write_text(f"""
        model = "net.py"
        data = {{ path = "{cluster.folder / "rows.npz"}", on_nodes = true }}
        variants = ["hybridized", "gluon", "module"]
        optimizer = {{ name = "sgd", learning_rate = 0.1, momentum = 0.9, wd = 0.01 }}
        seeds = 1
        steps = 30
        variant.gluon = {{ workers = 2 }}
        variant.module = {{ workers = 2, mode = "symbolic" }}
    """)
    cluster.matchbench("run", "pair.toml", "--address", ADDRESS, "--out", "pair")
    result = bench.load(cluster.user / "pair")
    (match,) = result.stored.matches
    assert len({slot.node_id for slot in match.slots}) == 2
    for run in match.runs[1:]:
        assert run.losses == pytest.approx(match.runs[0].losses, abs=1e-5), run.error
        assert run.agreement == "close"
    assert result.summary.scaling_efficiency[1] == pytest.approx(result.summary.speedup[1] / 2)


def test_a_limit_on_parallel_matches_holds(cluster):
    (cluster.user / "one.toml").write_text(SUITE.replace("seeds = 6", "seeds = 3\nmax_parallel = 1\ndevice = 'cpu'"))
    cluster.matchbench("run", "one.toml", "--address", ADDRESS, "--out", "one")
    matches = sorted(bench.load(cluster.user / "one").stored.matches, key=lambda match: match.started)
    assert [a.started + a.seconds <= b.started for a, b in itertools.pairwise(matches)] == [True, True]


def test_a_request_that_no_node_can_meet_fails_after_the_stated_wait(cluster):
    (cluster.user / "h100.toml").write_text(f'{SUITE}accelerator = "H100"\nwait_seconds = 2\n')
    output = cluster.matchbench("run", "h100.toml", "--address", ADDRESS, status=3)
    assert "Waiting up to 2 s" in output
    assert "there is no H100 accelerator on any node (found: T4)" in output


def test_sigkill_of_the_driver_at_several_moments_and_resume_lose_nothing(cluster, undisturbed):
    folder, marked = cluster.user / "killed", Marked()

    def saved():
        return {path: path.read_bytes() for path in folder.glob("matches/*.json")}

    moments = [lambda: (folder / "manifest.json").exists(), lambda: len(saved()) >= 1, lambda: len(saved()) >= 3]
    kept = {}
    for number, moment in enumerate(moments):
        command = ["resume", folder] if number else ["run", "s.toml", "--out", folder]
        with cluster.start(*command, "--address", ADDRESS, env=marked.env) as driver:
            wait_until(moment)
            time.sleep(0.1 * number)
            driver.kill()
        wait_until(lambda: not marked.processes() and not cluster.runs_left(), 60)
        assert kept.items() <= saved().items()
        kept = saved()
    assert len(kept) < 6

    (cluster.user / "layers/widths.py").write_text("HIDDEN = 17")
    assert "widths.py: it has changed" in cluster.matchbench("resume", folder, "--address", ADDRESS, status=2)
    (cluster.user / "layers/widths.py").write_text("HIDDEN = 16")
    cluster.matchbench("resume", folder, "--address", ADDRESS)
    assert kept.items() <= saved().items()
    assert losses(bench.load(folder)) == losses(undisturbed)


def test_submit_works_with_the_token(cluster, undisturbed):
    output = cluster.matchbench("submit", "s.toml", "--address", DASHBOARD, "--out", "submitted")
    assert "[6/6]" in output
    assert losses(bench.load(cluster.user / "submitted")) == losses(undisturbed)
    assert (cluster.user / "submitted/report.html").exists()


def test_precision_adds_seeds_on_the_cluster_until_its_time_is_spent(cluster):
    # One seed has no interval, so more are wanted. The first of them spends the time.
    keys = 'seeds = 1\nprecision = "1%"\nprecision_seconds = 0.01'
    (cluster.user / "precise.toml").write_text(SUITE.replace("seeds = 6", keys))
    cluster.matchbench("submit", "precise.toml", "--address", DASHBOARD, "--out", "precise")
    folder = cluster.user / "precise"
    assert "not reached within 0.01 s" in bench.load(folder).verdicts["net"].sentence
    assert [match.seed for match in bench.load(folder).stored.added] == [1]
    next(folder.glob("matches/*1.json")).unlink()
    cluster.matchbench("resume", folder, "--address", ADDRESS)
    assert [match.seed for match in bench.load(folder).stored.added] == [1]


def test_a_script_and_the_file_in_its_arguments_reach_the_cluster(cluster):
    (cluster.user / "rate.txt").write_text("0.1")
    reading = "import sys\nRATE = float(open(sys.argv[1].partition('=')[2]).read())\n"
    (cluster.user / "train.py").write_text(PREAMBLE + DATA + "X, y = data()\n" + reading + NET + SETUP + LOOP)
    keys = f'script = "train.py"\nargs = ["--rate={cluster.user}/rate.txt"]\nvariants = ["as-written"]\n'
    # The search is too short to time anything. It only has to be made on a node, and to come back.
    keys += "tune = true\ntune_seconds = 0.01\nhealth = false\nprofile = false\n"
    (cluster.user / "script.toml").write_text(f"{keys}seeds = 1\nsteps = 20\n")
    cluster.matchbench("submit", "script.toml", "--address", DASHBOARD, "--out", "script")
    result = bench.load(cluster.user / "script")
    assert (list(result.runs.status), list(result.summary.conditions)) == (["ok"], ["alone"])
    assert result.stored.alone[0].slots[0].node_id == result.stored.matches[0].slots[0].node_id
    assert result.stored.manifest.workloads[0].search.ran_out_of_time


def test_submit_carries_the_files_that_ray_would_ignore(cluster):
    project = cluster.user / "venv" / "project"
    (project / "assets").mkdir(parents=True)
    files = {
        ".gitignore": "*.csv\n",
        ".rayignore": "*.txt\n",
        "width.txt": "3",
        "rows.csv": "x,label\n" + "1,0\n2,1\n" * 20,
    }
    for name, text in files.items():
        (project / "assets" / name).write_text(text)
    (project / "net.py").write_text(
        f"{PREAMBLE}\ndef model():\n    return nn.Dense(int(open('assets/width.txt').read()))\n"
    )
    keys = 'model = "net.py"\ndata = "assets/rows.csv"\nfiles = ["assets"]\nvariants = ["imperative"]\n'
    (project / "s.toml").write_text(f"{keys}seeds = 1\nsteps = 5\nhealth = false\nprofile = false\nconfirm = false\n")
    cluster.matchbench("submit", project / "s.toml", "--address", DASHBOARD, "--out", "ignored")
    assert list(bench.load(cluster.user / "ignored").runs.status) == ["ok"]


def test_a_detached_jobs_result_can_be_fetched_later(cluster, undisturbed):
    (cluster.user / "short.toml").write_text(SUITE.replace("seeds = 6", "seeds = 1"))
    job = cluster.matchbench("submit", "short.toml", "--address", DASHBOARD, "--detach").split()[-1]
    for out in ("while-running", "afterwards"):
        cluster.matchbench("fetch", job, "--address", DASHBOARD, "--out", out)
        assert losses(bench.load(cluster.user / out)) == losses(undisturbed)[:2]
    assert "no such job" in cluster.matchbench("fetch", job[:-1], "--address", DASHBOARD, status=2)


@pytest.mark.parametrize("token", [None, "wrong"])
@pytest.mark.parametrize(("command", "address"), [("submit", DASHBOARD), ("run", ADDRESS)])
def test_without_the_token_the_cluster_refuses(cluster, command, address, token):
    output = cluster.matchbench(command, "s.toml", "--address", address, "--out", "refused", token=token, status=3)
    assert "RAY_AUTH_TOKEN" in output
    assert "Traceback" not in output
    assert not (cluster.user / "refused").exists()


@pytest.mark.needs("Horovod")
def test_doctor_reports_on_each_node(cluster):
    output = cluster.matchbench("doctor", "--address", ADDRESS)
    for line in (
        "runs on its CPU: as-written, imperative",
        "cannot use its GPU",
        "make setup-gpu",
        "runs variants with workers > 1",
    ):
        assert output.count(line) == 2, output


def test_killing_a_node_mid_suite_still_gives_a_complete_result(cluster):
    # A match on the second node cannot end before that node is killed.
    waiting = f"import ctypes, os, time\nif os.environ['MATCHBENCH_TEST_MARK'] == {cluster.nodes[1][1].mark!r}:\n"
    waiting += "    ctypes.CDLL(None).prctl(15, b'waiting')  # Renames the process.\n    time.sleep(600)\n"
    (cluster.user / "waiting.py").write_text(waiting + MODEL)
    (cluster.user / "long.toml").write_text(SUITE.replace("seeds = 6", "seeds = 4").replace("net.py", "waiting.py"))
    folder = cluster.user / "long"
    with cluster.start("run", "long.toml", "--address", ADDRESS, "--out", folder) as driver:
        wait_until(lambda: "waiting" in cluster.runs_left())
        cluster.kill_node(1)
        output = driver.communicate()[0]
    cluster.add_node()
    assert driver.returncode == 0, output
    result = bench.load(folder)
    assert result.complete
    assert (set(result.runs.status), len(result.findings)) == ({"ok"}, 0)
    assert sorted(match.attempts for match in result.stored.matches) == [1, 1, 1, 2]
