"""Asks every node what it can run."""

from collections.abc import Callable

import ray

from bench.cluster import slot
from bench.cluster.connection import Cluster, on_node
from bench.cluster.messages import Event, NodeReport

_ANSWER_SECONDS = 180


def examine(cluster: Cluster, emit: Callable[[Event], None]) -> list[str]:
    free = ray._private.state.available_resources_per_node()
    asked = []
    for node in cluster.nodes():
        # A busy node is still examined, without its GPUs.
        gpus = min(1, int(free.get(node["NodeID"], {}).get("GPU", 0)))
        actor = slot.create(num_cpus=0, num_gpus=gpus, **on_node(node["NodeID"]))
        cluster.actors.append(actor)
        cluster.used_nodes.add(node["NodeID"])
        asked.append((node, actor.open.remote(cluster.settings, cluster.scratch, cluster.embedded)))
    for node, answer in asked:
        name = f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']})"
        try:
            facts = ray.get(answer, timeout=_ANSWER_SECONDS)
        except ray.exceptions.RayError as error:
            lines = str(getattr(error, "cause", None) or error).strip().splitlines()
            emit(NodeReport(name, node["Resources"], problem=lines[-1] if lines else type(error).__name__))
        else:
            emit(NodeReport(name, node["Resources"], facts.slot, facts.versions))
    return []
