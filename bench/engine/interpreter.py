"""An interpreter that imports MXNet once and forks a process for each run.

It takes commands on the socket whose descriptor is its first argument, and when that closes, ends every child.
"""

import contextlib
import ctypes
import faulthandler
import gc
import importlib
import os
import signal
import socket
import sys
import traceback
from multiprocessing.connection import Connection
from multiprocessing.reduction import recvfds
from pathlib import Path
from typing import NoReturn

from bench import system
from bench.protocol.evidence import Failure
from bench.protocol.node import Breadcrumb, NodePaths

_PR_SET_PDEATHSIG = 1
_CRASHES = (signal.SIGSEGV, signal.SIGFPE, signal.SIGBUS, signal.SIGILL, signal.SIGABRT)


def main(descriptor: int) -> None:
    control = Connection(descriptor)
    children: set[int] = set()
    try:
        while True:
            command, *arguments = control.recv()
            if command == "import":
                control.send(_preload(*arguments))
            elif command == "fork":
                with socket.socket(fileno=os.dup(descriptor)) as carrier:
                    (channel,) = recvfds(carrier, 1)
                if (pid := os.fork()) == 0:
                    control.close()
                    _child(Connection(channel), *arguments)
                os.close(channel)
                children.add(pid)
                control.send(pid)
            else:
                children.discard(arguments[0])
                control.send(_end(arguments[0]))
    except (EOFError, ConnectionError):
        pass
    finally:
        for pid in children:
            _end(pid)
    os._exit(0)


def _preload(zoo: bool | None) -> str | None:
    """Import what the runs will need, or with None nothing. The reply is None, or why that failed."""
    if zoo is None:
        return None
    try:
        importlib.import_module("bench.engine.server")
        if zoo:
            importlib.import_module("bench.engine.zoo").gluoncv()
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        return f"MXNet cannot be imported: {system.explain(f'{type(error).__name__}: {error}')}"
    # A collection in a child would otherwise walk, and so copy, everything imported.
    gc.freeze()
    return None


def _end(pid: int) -> int:
    """End a child and whatever it started, and return how it exited."""
    for kill in (os.killpg, os.kill):
        with contextlib.suppress(ProcessLookupError):
            kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _child(connection: Connection, paths: NodePaths, log: Path, env: dict[str, str]) -> NoReturn:
    status = 1
    try:
        os.setpgid(0, 0)
        os.environ.update(env)
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        with contextlib.suppress(OSError):
            # If the machine runs out of memory, the kernel should take a run and not Ray.
            Path("/proc/self/oom_score_adj").write_text("1000")
        with log.open("ab") as stream:
            os.dup2(stream.fileno(), 1)
            os.dup2(stream.fileno(), 2)
        if problem := _preload(zoo=False):
            connection.recv()
            connection.send(Failure("error", problem, phase="build"))
            connection.recv()
        from bench.engine.server import Server

        # MXNet's own handlers turn a crash into a plain exit, which loses the signal.
        for crash in _CRASHES:
            signal.signal(crash, signal.SIG_DFL)
        faulthandler.enable()
        faulthandler.register(signal.SIGUSR1)
        Server(paths, Breadcrumb(log.with_suffix(".crumb"))).serve(connection)
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(status)


if __name__ == "__main__":
    main(int(sys.argv[1]))
