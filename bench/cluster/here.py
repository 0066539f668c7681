"""Conducts matches in this process, with no Ray. A match that times nothing needs no slot of its own."""

import shutil
import socket
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

from bench.cluster import hardware
from bench.cluster.messages import Connected, Done, Event, RunMatches
from bench.match.processes.channel import required_back_end
from bench.match.processes.host import LocalHost
from bench.protocol.node import NodePaths
from bench.protocol.spec import Device
from bench.store.records import Slot
from bench.suite.plan import Suite
from bench.system import cards


def is_enough_for(suite: Suite) -> bool:
    """Ray is still needed to hand out GPUs and to place several workers, and it is quicker for several matches."""
    plans, settings = suite.matches(), suite.settings
    on_cpu = settings.device == "cpu" or not (settings.needs_gpu or cards.visible_cards())
    return on_cpu and len(plans) == 1 and plans[0].width == 1 and not plans[0].workload.timing


class Here:
    """Stands in for a Session."""

    def __init__(self, suite: Suite) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="matchbench-"))
        slot = Slot(name=hardware.processor_name(), node=socket.gethostname())
        # The frameworks are imported while the caller decodes the data.
        self._starter = ThreadPoolExecutor(2)
        allocator = suite.settings.steady_allocator
        self.host = LocalHost(NodePaths(self.scratch), Device("cpu"), slot, steady_allocator=allocator)
        plan = suite.matches()[0]
        self._ready = self._starter.submit(required_back_end, self.host, plan.interpreter())
        others = {plan.interpreter(name) for name in plan.variants} - {plan.interpreter()}
        self._others = [self._starter.submit(self.host.back_end, each) for each in others]

    def __enter__(self) -> "Here":
        return self

    def __exit__(self, *_: object) -> None:
        self._starter.shutdown()
        self.host.close()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def receive(self) -> Event:
        self._ready.result()
        wait(self._others)
        return Connected()

    def events(self, work: RunMatches) -> Iterator[Event]:
        from bench.match.conduct import conduct  # A command that uses Ray starts sooner without it.

        for plan in work.plans:
            yield Done(conduct(plan, [self.host]))

    def log(self) -> str:
        return ""
