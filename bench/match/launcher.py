"""Starts the processes of one match on its slots, and keeps their logs."""

import traceback
from collections.abc import Sequence

from bench.match.channel import Host, Limits, Remains
from bench.match.team import Failed, Team
from bench.protocol.evidence import Failure, Started
from bench.protocol.requests import OpenRendezvous, Prepare, Start
from bench.protocol.spec import Rank, RunSpec, Survey
from bench.suite.plan import MatchPlan
from bench.suite.variant import Variant
from bench.text import listing


class Launcher:
    def __init__(self, plan: MatchPlan, hosts: Sequence[Host]) -> None:
        self.plan, self.hosts = plan, hosts
        self.logs: list[str] = []
        self._teams: list[Team] = []

    def team(self, label: str, variant: Variant) -> Team:
        workload = self.plan.workload
        # On a GPU a process may rightly wait idle for its kernels. Horovod's own thread never quite sleeps.
        stall = workload.stall_timeout if self.hosts[0].facts.device.kind == "cpu" else None
        limits = Limits(workload.timeout, stall, 0.02 if variant.workers == 1 else 0.2, workload.memory_limit_mb)

        def keep_logs(remains: list[Remains], failure: Failure | None) -> None:
            if failure:
                self.logs.append(f"== {label} failed: {failure.message}\n{failure.detail}")
            for rank, each in enumerate(remains):
                if each.log.strip():
                    self.logs.append(f"== {label}{f', rank {rank}' * (len(remains) > 1)}\n{each.log}")

        channels = [host.spawn(variant.env, workload.model.in_zoo) for host in self.hosts[: variant.workers]]
        self._teams.append(Team(channels, limits, keep_logs))
        return self._teams[-1]

    def prepare(self) -> Survey:
        """By a forward pass, or if that fails, from the graph: any mode can crash, the imperative one included."""
        failures = []
        for from_graph in (False, True):
            request = Prepare(self.plan.workload, self.plan.seed, self.hosts[0].facts.device, from_graph)
            try:
                with self.team("prepare", Variant()) as team:
                    return team.ask(request)
            except Failed as failed:
                failures.append(failed)
                if failed.failure.origin in ("data", "empty_epoch", "machine") or failed.failure.status == "timeout":
                    break
        raise failures[0]

    def spec(self, variant: Variant, survey: Survey) -> RunSpec:
        return RunSpec(self.plan.workload, variant, self.plan.seed, survey, self.hosts[0].facts.device)

    def unsupported(self, spec: RunSpec) -> Failure | None:
        """Why a variant cannot run this model here. It never falls back to another mode."""
        variant, survey = spec.variant, spec.survey
        reason = None
        if variant.traced and not survey.has_graph:
            reason = "the model is a plain Block, which has no graph; derive it from HybridBlock"
        elif not variant.traced and survey.needs_graph:
            reason = "the Symbol has control flow, which only a graph can run"
        elif variant.dtype == "float16" and not variant.amp and survey.float32_only:
            reason = (
                f"MXNet has no float16 kernel for {listing(survey.float32_only)}, even on a GPU; AMP gets round that"
            )
        elif variant.bfloat16 and (problem := self._problem("bfloat16_problem", variant)):
            reason = problem
        elif variant.workers > 1:
            reason = self._problem("horovod_problem", variant)
        return Failure("unsupported", reason) if reason else None

    def _problem(self, kind: str, variant: Variant) -> str | None:
        """The first that one of the variant's slots has."""
        return next(filter(None, (host.facts.versions.get(kind) for host in self.hosts[: variant.workers])), None)

    def start(self, label: str, spec: RunSpec, with_versions: bool = False) -> tuple[Team, Started]:
        team = self.team(label, spec.variant)
        if spec.variant.workers == 1:
            return team, team.ask(Start(spec, with_versions))
        facts = [host.facts for host in self.hosts[: spec.variant.workers]]
        (port,) = team.exchange([OpenRendezvous(facts[0].address)])
        nodes = tuple(each.slot.node_id or each.address for each in facts)
        ranks = [Rank(index, nodes, (facts[0].address, port), each.address) for index, each in enumerate(facts)]
        replies = team.exchange(
            [
                Start(spec.but(rank=rank, device=each.device), with_versions)
                for rank, each in zip(ranks, facts, strict=True)
            ]
        )
        hashes = dict.fromkeys(reply.weights_hash for reply in replies)
        return team, Started("+".join(hashes), max(reply.seconds for reply in replies), replies[0].versions)

    def log_exception(self, stage: str, error: Exception) -> str:
        """Returns it in a line."""
        self.logs.append(f"== {stage} failed\n{''.join(traceback.format_exception(error))}")
        return f"{type(error).__name__}: {error}".rstrip(": .")

    def close(self) -> None:
        for team in self._teams:
            team.close()
