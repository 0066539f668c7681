"""The shipped Slurm script, on a real Slurm of two nodes in a network namespace that has only loopback."""

import contextlib
import os
import re
import socket
import subprocess
from pathlib import Path

import psutil
import pytest

from bench.store.folder import Folder
from tests.support.helpers import ROOT, Marked, wait_until

pytestmark = pytest.mark.needs("Slurm", "root", "namespaces", "Horovod")

CONFIG = """\
ClusterName=test
SlurmctldHost={host}(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
GresTypes=gpu
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0
ReturnToService=2
MailProg=/bin/true
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool-%n
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/%n.pid
SlurmctldLogFile={folder}/slurmctld.log
SlurmdLogFile={folder}/%n.log
NodeName=n1 NodeHostname={host} NodeAddr=127.0.0.2 Port=6821 CPUs=1 RealMemory=4000
NodeName=n2 NodeHostname={host} NodeAddr=127.0.0.3 Port=6822 CPUs=1 RealMemory=4000 Gres=gpu:1
PartitionName=all Nodes=n1,n2 Default=YES State=UP
"""
# Slurm resolves no address at all while 127.0.0.1 is the only one.
NETWORK = "ip link set lo up && ip addr add 127.0.0.2/8 dev lo && ip addr add 127.0.0.3/8 dev lo && echo up && exec cat"


class Slurm:
    def __init__(self, folder, namespace):
        self.env = {"PATH": os.environ["PATH"], "HOME": str(folder), "SLURM_CONF": str(folder / "slurm.conf")}
        self.enter = ["nsenter", f"--net=/proc/{namespace}/ns/net"]

    def __call__(self, *command, cwd=None, **env):
        words = [*self.enter, *map(str, command)]
        return subprocess.run(words, env=self.env | env, cwd=cwd, capture_output=True, text=True, check=False)


class Job:
    def __init__(self, slurm, folder, suite, *options, script=("nightly.sbatch",)):
        self.slurm, self.marked, self.root = slurm, Marked(), folder / "results" / "nightly"
        (folder / "results").mkdir(exist_ok=True)
        (folder / "tiny.toml").write_text(f'model = "mlp"\nseeds = 1\nconfirm = false\n{suite}')
        submitted = slurm(
            *("sbatch", "--parsable", *script[1:], ROOT / "jobs" / "slurm" / script[0]),
            *("tiny.toml", "--root", self.root, *options),
            cwd=folder,
            MATCHBENCH_CHECKOUT=str(ROOT),
            MATCHBENCH_TEST_MARK=self.marked.mark,
            SPT_NOENV="1",
        )
        assert submitted.returncode == 0, submitted.stderr
        self.id = submitted.stdout.strip()
        self._log = folder / "results" / f"slurm-{self.id}.log"

    def log(self):
        return self._log.read_text() if self._log.exists() else ""

    def ending(self):
        shown = self.slurm("scontrol", "show", "job", self.id).stdout
        return re.search(r"JobState=(COMPLETED|FAILED|CANCELLED).*?ExitCode=(\S+)", shown, re.DOTALL)

    def await_running(self):
        """Returns the environment of each Ray node."""
        wait_until(lambda: re.search(r"Running \d+ match", self.log()) or self.ending())
        nodes = [process.environ() for process in self.marked.processes() if process.name() == "raylet"]
        assert sorted(node["SLURMD_NODENAME"] for node in nodes) == ["n1", "n2"], self.log()
        return nodes

    def await_end(self, nodes):
        ending = wait_until(self.ending).groups()
        assert not [process.cmdline() for process in psutil.wait_procs(self.marked.processes(), timeout=60)[1]]
        assert not [node["HOME"] for node in nodes if Path(node["HOME"]).exists()], self.log()
        return ending


@pytest.fixture(scope="module")
def slurm(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slurm")
    (folder / "slurm.conf").write_text(CONFIG.format(host=socket.gethostname().split(".")[0], folder=folder))
    (folder / "gres.conf").write_text("NodeName=n2 Name=gpu File=/dev/zero\n")
    for name in ("state", "spool-n1", "spool-n2"):
        (folder / name).mkdir()
    daemons = []
    with subprocess.Popen(["unshare", "-n", "sh", "-c", NETWORK], stdin=-1, stdout=-1, text=True) as namespace:
        assert namespace.stdout.readline() == "up\n"
        made = Slurm(folder, namespace.pid)
        try:
            for command in (["slurmctld", "-D"], ["slurmd", "-D", "-N", "n1"], ["slurmd", "-D", "-N", "n2"]):
                daemons.append(subprocess.Popen([*made.enter, *command], env=made.env, stdin=subprocess.DEVNULL))
            wait_until(lambda: made("sinfo", "-hNo", "%t").stdout.split() == ["idle", "idle"], 60)
            yield made
        finally:
            for daemon in reversed(daemons):
                daemon.terminate()
            for daemon in daemons:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    daemon.wait(10)
                daemon.kill()
                daemon.wait()


@pytest.fixture
def submit(slurm, tmp_path):
    jobs = []

    def submit(*arguments, **options):
        jobs.append(Job(slurm, tmp_path, *arguments, **options))
        return jobs[-1]

    yield submit
    for job in jobs:
        print(job.log())
        slurm("scancel", job.id)
        for process in psutil.wait_procs(job.marked.processes(), timeout=20)[1]:
            with contextlib.suppress(psutil.Error):
                process.kill()
    # A job's slurmstepd outlives the daemons if they end first.
    wait_until(lambda: not slurm("squeue", "-h").stdout, 60)


def test_a_suite_runs_across_the_allocation_behind_a_token(submit):
    # Each node has one core, so two workers need both.
    job = submit('steps = 5\nvariants = ["pair"]\nvariant.pair.workers = 2')
    nodes = job.await_running()
    (token,) = {node["RAY_AUTH_TOKEN"] for node in nodes}
    assert {node["RAY_AUTH_MODE"] for node in nodes} == {"token"}
    assert all(Path(node["HOME"], "ray_bootstrap_config.yaml").exists() for node in nodes)
    assert job.await_end(nodes) == ("COMPLETED", "0:0")
    (match,) = Folder(job.root / "latest").read().matches
    assert match.runs[0].status == "ok"
    assert len({slot.node_id for slot in match.slots}) == 2
    assert token not in job.log()


def test_a_cancelled_job_is_resumed_and_sigterm_leaves_only_the_result(submit, slurm, tmp_path):
    arguments = ('steps = 1000000\nvariants = ["imperative"]', "--on-failure", 'echo "$MATCHBENCH_STATUS" >>alerts')
    cancelled = submit(*arguments)
    earlier_nodes = cancelled.await_running()
    slurm("scancel", cancelled.id)
    assert cancelled.await_end([])[0] == "CANCELLED"

    job = submit(*arguments)
    nodes = job.await_running()
    # What Slurm sends as the time limit nears.
    slurm("scancel", "--batch", "--signal=TERM", job.id)
    assert job.await_end(earlier_nodes + nodes) == ("FAILED", "130:0")
    assert "Finishing the interrupted result" in job.log()
    assert (tmp_path / "alerts").read_text() == "130\n130\n"
    assert Folder(job.root / "latest").read().missing == [("mlp", 0)]


def test_the_gpu_job_is_given_a_gpu_and_stops_rather_than_run_on_a_cpu(submit):
    # Only the second node has one, and it is a fake that MXNet cannot use.
    job = submit('steps = 5\nvariants = ["static"]', script=("gpu.sbatch", "--nodes=1"))
    assert job.await_end([]) == ("FAILED", "3:0")
    assert "Ray is up at 127.0.0.3" in job.log()
    assert re.search("GPU 0 on .* cannot be used", job.log())
    assert not Folder(job.root / "latest").read().matches
