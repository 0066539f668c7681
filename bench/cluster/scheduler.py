"""Hands matches to crews as they come free, and runs a match again if its machinery is lost."""

import contextlib
import time
import traceback
from collections import Counter
from collections.abc import Callable

import ray

from bench.cluster import crew as crews
from bench.cluster.backlog import Backlog
from bench.cluster.connection import Cluster
from bench.cluster.crew import Crew
from bench.cluster.messages import Done, Event, Key, Notice, RunMatches, Running, Timed
from bench.cluster.shipping import Shipping
from bench.errors import Unfinished
from bench.suite.plan import MatchPlan
from bench.text import count

_PROGRESS_SECONDS = 1.0
_PATIENCE_SECONDS = 10


def run(cluster: Cluster, order: RunMatches, emit: Callable[[Event], None]) -> list[str]:
    """Returns why some matches could not be run. Those of one width go together, so that crews can be kept."""
    shipping = Shipping(cluster, order.files)
    problems = []
    for width in sorted({plan.width for plan in order.plans}):
        scheduler = _Scheduler(cluster, [plan for plan in order.plans if plan.width == width], shipping, emit)
        try:
            scheduler.run()
        finally:
            for crew in scheduler.crews:
                crew.disband()
        problems += scheduler.problems
    return problems


class _Scheduler:
    def __init__(
        self, cluster: Cluster, plans: list[MatchPlan], shipping: Shipping, emit: Callable[[Event], None]
    ) -> None:
        self.cluster, self.shipping, self.emit = cluster, shipping, emit
        self.settings, self.width = cluster.settings, plans[0].width
        self.waiting = Backlog(plans)
        self.crews: list[Crew] = []
        self.problems: list[str] = []
        self.resources = crews.slot_resources(cluster, self.width)
        self._losses: Counter[Key] = Counter()
        self._failed_openings = 0
        self._placed_a_slot = False
        self._said: set[str] = set()
        self._had_slots = self._reported = time.monotonic()

    def run(self) -> None:
        while self.waiting or any(crew.plan for crew in self.crews):
            self._staff()
            if self._starved():
                return
            awaited = [reference for crew in self.crews for reference in crew.awaited[:1]]
            ready = ray.wait(awaited, timeout=_PROGRESS_SECONDS)[0] if awaited else []
            for crew in [crew for crew in self.crews if crew.awaited and crew.awaited[0] in ready]:
                self._advance(crew)
            self._report()

    def _say_once(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self.emit(Notice(text))

    def _staff(self) -> None:
        """Keep one crew waiting for a place while there is work for it. That is also what an autoscaler looks for."""
        if not self._placed_a_slot and (now := crews.slot_resources(self.cluster, self.width)) != self.resources:
            # The workers, and with them the GPUs, have joined only since the suite began to wait.
            self.resources = now
            for crew in list(self.crews):
                self._drop(crew)
        for crew in [crew for crew in self.crews if crew.state == "idle"]:
            if self.waiting:
                self._assign(crew, self.waiting.take())
        if not self.waiting:
            # The newest goes first, or it would be placed, and opened, where an older one had been.
            for crew in [crew for crew in reversed(self.crews) if not crew.plan]:
                self._drop(crew)
        coming = [crew for crew in self.crews if crew.state in ("placing", "opening")]
        room = len(self.crews) < (self.settings.max_parallel or float("inf"))
        if room and len(coming) < len(self.waiting) and not any(crew.state == "placing" for crew in coming):
            self.crews.append(Crew(self.cluster, self.resources, self.width))

    def _assign(self, crew: Crew, plan: MatchPlan) -> None:
        crew.plan = plan
        try:
            self.shipping.supply(crew, plan.workload)
            crew.run(plan)
        except ray.exceptions.RayError as error:
            self._lost(crew, error)

    def _drop(self, crew: Crew) -> None:
        self.crews.remove(crew)
        crew.disband()

    def _starved(self) -> bool:
        if any(crew.state != "placing" for crew in self.crews):
            self._had_slots = time.monotonic()
            return False
        waited, limit = time.monotonic() - self._had_slots, self.settings.wait_seconds
        impossible = crews.shortfall(self.cluster, self.resources, self.width)
        reason = impossible or "the cluster's slots are all taken by other work"
        if waited > limit or (impossible and self.cluster.embedded):
            after = "" if self.cluster.embedded else f" after waiting {limit:g} s (`wait_seconds`)"
            self.problems.append(f"Could not place {count(len(self.waiting), 'match', 'matches')}{after}: {reason}.")
            return True
        if impossible or waited > _PATIENCE_SECONDS:
            self._say_once(f"Waiting up to {limit:g} s for a slot, in case an autoscaler adds one: {reason}.")
        return False

    def _advance(self, crew: Crew) -> None:
        try:
            results = ray.get(crew.awaited)
        except Unfinished as error:
            raise Unfinished(str(getattr(error, "cause", error))) from None
        except ray.exceptions.RayError as error:
            self._lost(crew, error)
            return
        if crew.state == "placing":
            self._placed_a_slot = True
            crew.open()
            return
        if crew.plan:
            results[0].record.attempts = self._losses[crew.plan.key] + 1
            if crew.state == "training":
                self.emit(Timed(results[0].record))
                crew.explain()
                return
            self.waiting.took(crew.plan, results[0].record.seconds)
            self.emit(Done(results[0]))
        else:
            crew.facts, self._failed_openings = results, 0
            for slot in (facts.slot for facts in crew.facts):
                if slot.gpu_problem:
                    self._say_once(
                        f"The GPU on {slot.node} is NOT used, and its matches run on the CPU: {slot.gpu_problem}."
                    )
        crew.rest()

    def _lost(self, crew: Crew, error: Exception) -> None:
        traceback.print_exception(error)
        cause = getattr(error, "cause", None) or error
        lines = str(cause).strip().splitlines() or [type(cause).__name__]
        reason = (
            "its node or worker died"
            if isinstance(cause, ray.exceptions.RayActorError) and crew.plan
            else lines[-1][:300]
        )
        plan, crew.state = crew.plan, "lost"
        self._drop(crew)
        if not plan:
            self._failed_openings += 1
            if self._failed_openings > self.settings.retries + len(self.crews):
                raise Unfinished(f"Slots keep failing to open: {reason}\n`matchbench doctor` checks each node.")
            return
        self._losses[plan.key] += 1
        name = f"{plan.workload.name}, seed {plan.seed}"
        if self._losses[plan.key] > self.settings.retries:
            self.problems.append(f"Gave up on {name} after {count(self._losses[plan.key], 'attempt')}: {reason}.")
        else:
            self.emit(Notice(f"Running {name} again: {reason}."))
            self.waiting.put_back(plan)

    def _report(self) -> None:
        if time.monotonic() - self._reported < _PROGRESS_SECONDS:
            return
        asked = {crew.plan.key: crew.actors[0].share.remote() for crew in self.crews if crew.plan}
        shares = dict.fromkeys(asked, 0.0)
        ready = ray.wait(list(asked.values()), num_returns=len(asked), timeout=0.2)[0] if asked else []
        for key, reference in asked.items():
            if reference in ready:
                with contextlib.suppress(ray.exceptions.RayError):
                    shares[key] = ray.get(reference)
        self.emit(Running(shares))
        self._reported = time.monotonic()
