"""A real Ray cluster in a network namespace that has only loopback. Its nodes cannot see the user's folder."""

import contextlib
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil

from bench.cluster import environment
from tests.support.helpers import COMMAND, Marked, wait_until
from tests.support.needs import need

RAY = str(Path(sys.executable).with_name("ray"))
ADDRESS, DASHBOARD = "127.0.0.1:6399", "http://127.0.0.1:8299"


class Cluster:
    def __init__(self):
        need("namespaces")
        self.folder = Path(tempfile.mkdtemp(prefix="mc", dir="/tmp"))
        self.user = self.folder / "user"
        self.user.mkdir()
        self.token = secrets.token_hex(16)
        self.nodes = []
        script = "ip link set lo up && echo && exec sleep infinity"
        self._namespace = subprocess.Popen(["unshare", "-rn", "sh", "-c", script], stdout=subprocess.PIPE)
        assert self._namespace.stdout.readline()
        self._enter = ["nsenter", f"--target={self._namespace.pid}", "--user", "--net", "--preserve-credentials"]

    def add_node(self, gpus=1, resources="{}"):
        number, marked = len(self.nodes), Marked()
        own = self.folder / str(number)
        settings = environment.QUIET | environment.private_home(own / "home")
        env = marked.env | settings | {"TMPDIR": str(own), "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": self.token}
        # So that a dead node is noticed in seconds.
        env |= {"RAY_health_check_period_ms": "1000", "RAY_health_check_initial_delay_ms": "1000"}
        role = [f"--address={ADDRESS}"] if number else ["--head", "--port=6399", "--dashboard-port=8299"]
        start = [RAY, "start", "--block", *role, "--node-ip-address=127.0.0.1", f"--temp-dir={own}/r", "--num-cpus=2"]
        start += [f"--num-gpus={gpus}", f"--resources={resources}", "--object-store-memory=200000000"]
        start += [f"--dashboard-agent-listen-port={52400 + number}"]
        start += [f"--min-worker-port={20000 + 1000 * number}", f"--max-worker-port={20999 + 1000 * number}"]
        hidden = ["unshare", "-m", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', self.user]
        log = own / "start.log"
        with log.open("w") as stream:
            process = subprocess.Popen([*self._enter, *hidden, *start], env=env, cwd=own, stdout=stream, stderr=stream)
        self.nodes.append((process, marked))
        wait_until(lambda: "--block" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        return number

    def kill_node(self, number):
        process, marked = self.nodes[number]
        while victims := marked.processes():
            for victim in victims:
                with contextlib.suppress(psutil.Error):
                    victim.kill()
        process.wait()

    def runs_left(self):
        """The names of the fork servers and runs that are alive on any node."""
        found = []
        for process in (process for _, marked in self.nodes for process in marked.processes()):
            with contextlib.suppress(psutil.Error):
                if any(word.endswith("worker/start.py") for word in process.cmdline()):
                    found.append(process.name())
        return found

    def start(self, *arguments, token=True, env=os.environ):
        env = {key: value for key, value in env.items() if not key.startswith("RAY_")} | {"HOME": str(self.user)}
        env |= {"RAY_AUTH_TOKEN": self.token if token is True else token} if token else {}
        command = [*self._enter, COMMAND, *map(str, arguments)]
        return subprocess.Popen(
            command, env=env, cwd=self.user, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    def matchbench(self, *arguments, status=0, **options):
        process = self.start(*arguments, **options)
        output = process.communicate()[0]
        assert process.returncode == status, output
        return output

    def close(self):
        for number in range(len(self.nodes)):
            self.kill_node(number)
        self._namespace.kill()
        self._namespace.wait()
        shutil.rmtree(self.folder, ignore_errors=True)
