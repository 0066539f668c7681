"""A slot on this machine: keeps interpreters that have imported MXNet, and forks runs from them."""

import contextlib
import itertools
import os
import socket
import subprocess
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from multiprocessing.reduction import sendfds
from pathlib import Path
from typing import Any

from bench import system
from bench.errors import Unfinished
from bench.match import switches
from bench.match.channel import HostFacts, Limits, SlotLost
from bench.match.process import Process
from bench.protocol.evidence import Failure
from bench.protocol.node import NodePaths
from bench.protocol.requests import Describe
from bench.protocol.spec import Device
from bench.store.records import Slot
from bench.system.cards import Card

# glibc otherwise returns and re-faults pages in a pattern that makes identical processes differ in speed by up to 80%.
STEADY_ALLOCATOR = {
    "MALLOC_MMAP_THRESHOLD_": str(1 << 30),
    "MALLOC_TRIM_THRESHOLD_": str(1 << 32),
    "MALLOC_TOP_PAD_": str(1 << 28),
}
_MOST_INTERPRETERS = 6
# Importing MXNet takes seconds, so short matches share an interpreter. It is replaced now and then, so that no
# accident of one memory layout runs through all the seeds of a long suite.
_LIFETIME_SECONDS = 120
_IMPORT_SECONDS = 600
# A short `timeout` is meant for turns, and would not see a sound import through.
_LEAST_IMPORT_SECONDS = 30


class _Interpreter:
    def __init__(self, env: dict[str, str], log: Path) -> None:
        self.born = time.monotonic()
        self.children = 0
        self._imported: set[bool | None] = set()
        self._log = log
        ours, theirs = socket.socketpair()
        with theirs, log.open("wb") as stream:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "bench.engine.interpreter", str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                stdout=stream,
                stderr=stream,
                env=env,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        self._socket = ours
        self._control = Connection(os.dup(ours.fileno()))

    def _ask(self, *command: Any, descriptor: int | None = None) -> Any:
        try:
            self._control.send(command)
            if descriptor is not None:
                sendfds(self._socket, [descriptor])
            return self._control.recv()
        except (EOFError, OSError):
            raise SlotLost("the interpreter that starts the runs died") from None

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def preload(self, zoo: bool | None, seconds: float) -> Failure | None:
        """Import MXNet, with or without the zoo. With None, only see that the interpreter has started."""
        if zoo in self._imported:
            return None
        try:
            self._control.send(("import", zoo))
            if not self._control.poll(seconds):
                return self._failure("timeout", f"importing MXNet took more than {seconds:g} s (`timeout`)")
            if problem := self._control.recv():
                return self._failure("error", problem)
        except (EOFError, OSError):
            return self._failure("crashed", "Python or MXNet died as it started")
        self._imported.add(zoo)
        return None

    def _failure(self, status: Any, message: str) -> Failure:
        if not self.children:
            self._process.kill()
            self._process.wait()
        return Failure(status, message, self._log.read_text(errors="replace")[-4000:], phase="build")

    def fork(self, paths: NodePaths, log: Path, env: dict[str, str], channel: socket.socket) -> int:
        pid = int(self._ask("fork", paths, log, env, descriptor=channel.fileno()))
        self.children += 1
        return pid

    def reap(self, pid: int) -> int:
        self.children -= 1
        return int(self._ask("end", pid))

    def close(self) -> None:
        self._control.close()
        self._socket.close()
        try:
            self._process.wait(5)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()


class LocalHost:
    def __init__(
        self,
        paths: NodePaths,
        device: Device,
        slot: Slot,
        address: str = "127.0.0.1",
        steady_allocator: bool = True,
        card: Card | None = None,
    ) -> None:
        self.paths = paths
        paths.scratch.mkdir(parents=True, exist_ok=True)
        self._folder = Path(tempfile.mkdtemp(prefix="slot-", dir=paths.scratch))
        threads = str(max(len(slot.cores), 1))
        self._env = {
            # Ray and nvidia-smi number the cards in this order. CUDA's own puts the fastest first.
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
            **switches.needed_by(card),
            **{key: value for key, value in os.environ.items() if not key.startswith("RAY_AUTH")},
            **switches.ONE_RANDOM_GENERATOR,
            **system.library_path(),
            **(STEADY_ALLOCATOR if steady_allocator else {}),
            **({"CUDA_VISIBLE_DEVICES": ""} if device.kind == "cpu" else {}),
            "OMP_NUM_THREADS": threads,
            "OPENBLAS_NUM_THREADS": threads,
            "PYTHONUNBUFFERED": "1",
        }
        # MXNet turns OpenMP off in a forked child, and CUDA does not survive a fork. There, each run imports its own.
        self._preload = device.kind == "cpu" and len(slot.cores) <= 1
        self._interpreters: dict[tuple[tuple[str, str], ...], _Interpreter] = {}
        self._numbers = itertools.count()
        if device.kind == "gpu":
            slot = slot.model_copy(update={"gpu_settings": switches.in_force(card, self._env)})
        self.facts = HostFacts(device, slot, address, self._describe())

    def _describe(self) -> dict[str, str]:
        process = self.spawn({}, zoo=False)
        process.send(Describe(), Limits(_IMPORT_SECONDS))
        while not (reply := process.poll(1)):
            pass
        process.close()
        if isinstance(reply[0], Failure):
            raise Unfinished(f"On {socket.gethostname()}, {reply[0].message}")
        return dict(reply[0])

    def spawn(self, env: dict[str, str], zoo: bool) -> Process:
        # These are first read by code on the GPU, so they can be set after the fork, and need no new interpreter.
        late = {name: value for name, value in env.items() if name in switches.EXACT_ARITHMETIC}
        env = {name: value for name, value in env.items() if name not in late}
        key = tuple(sorted(env.items()))
        interpreter = self._interpreters.pop(key, None)
        if not interpreter or not interpreter.alive:
            self._retire([name for name, kept in self._interpreters.items() if not kept.children][:-_MOST_INTERPRETERS])
            interpreter = _Interpreter(self._env | env, self._folder / f"interpreter-{next(self._numbers)}.log")
        self._interpreters[key] = interpreter
        log = self._folder / f"{next(self._numbers)}.log"
        log.touch()
        ours, theirs = socket.socketpair()

        def start(limits: Limits) -> int | Failure:
            seconds = max(limits.seconds, _LEAST_IMPORT_SECONDS) if env else _IMPORT_SECONDS
            with theirs:
                failure = interpreter.preload(zoo if self._preload else None, seconds)
                if failure and not env:
                    # That is the installation's fault. With an `env` it is the variant's, and the others go on.
                    raise Unfinished(f"On {socket.gethostname()}, {failure.message}")
                return failure or interpreter.fork(self.paths, log, late, theirs)

        return Process(start, Connection(ours.detach()), log, interpreter.reap)

    def between_matches(self) -> None:
        """Drop the interpreters that are old, and any that a broken match left runs in."""
        now = time.monotonic()
        self._retire(
            [key for key, kept in self._interpreters.items() if kept.children or now - kept.born > _LIFETIME_SECONDS]
        )

    def _retire(self, keys: list[tuple[tuple[str, str], ...]]) -> None:
        for key in keys:
            with contextlib.suppress(OSError):
                self._interpreters.pop(key).close()

    def close(self) -> None:
        self._retire(list(self._interpreters))
