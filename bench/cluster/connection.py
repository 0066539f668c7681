"""Starts a Ray on this machine, or joins a cluster."""

import logging
import os
import shutil
import threading
import time
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

import bench
from bench.cluster import daemons, environment, hardware, slot
from bench.cluster.messages import Connect
from bench.errors import Unfinished
from bench.suite.plan import Settings
from bench.system import cards

# Only plans and records pass through the object store of an embedded Ray.
_OBJECT_STORE_BYTES = 2 << 30
_LEAVING_SECONDS = 30


@dataclass
class Cluster:
    settings: Settings
    scratch: Path
    """The command's scratch folder, which holds the data that the command decoded."""
    embedded: bool
    used_nodes: set[str] = field(default_factory=set)
    actors: list[Any] = field(default_factory=list)
    whole_node: str | None = None
    """The id of a node, if the slot is to have all of its cores."""
    own_threads: dict[str, str] | None = None
    """For such a slot: the user's own variables for threads."""

    @staticmethod
    def nodes() -> list[dict[str, Any]]:
        return [node for node in ray.nodes() if node["Alive"]]

    def alone_on(self, node_id: str, own_threads: dict[str, str]) -> "Cluster":
        """For one slot that fills this node or, if the node has gone, the best of those that are left."""

        def merit(node: dict[str, Any]) -> tuple[bool, ...]:
            offered, kind = node["Resources"], self.settings.accelerator
            has_gpu = self.settings.device != "cpu" and "GPU" in offered
            return node["NodeID"] == node_id, f"accelerator_type:{kind}" in offered, has_gpu, offered.get("CPU", 0)

        node = max(self.nodes(), key=merit)
        sizes = {"cores_per_slot": int(node["Resources"].get("CPU", 1)), "max_parallel": 1}
        settings = self.settings.model_copy(update=sizes)
        return replace(self, settings=settings, whole_node=node["NodeID"], own_threads=own_threads)

    def leave(self) -> None:
        """On an existing cluster, end this command's actors and remove its files from the nodes."""
        if self.embedded:
            return
        # Ray's calls wait for minutes on a head that has gone, as it does when a scheduler ends the whole job.
        head, deadline = ray.get_runtime_context().gcs_address, time.monotonic() + _LEAVING_SECONDS
        leaving = threading.Thread(target=self._release, daemon=True)
        leaving.start()
        while leaving.is_alive() and time.monotonic() < deadline and not environment.silence(head, 2):
            leaving.join(1)

    def _release(self) -> None:
        for actor in self.actors:
            ray.kill(actor)
        alive = {node["NodeID"] for node in self.nodes()}
        remove = ray.remote(num_cpus=0)(slot.remove_scratch)
        removals = [remove.options(**on_node(node)).remote(self.scratch) for node in self.used_nodes & alive]
        if removals:
            ray.wait(removals, num_returns=len(removals))


def on_node(node_id: str) -> dict[str, Any]:
    return {"scheduling_strategy": NodeAffinitySchedulingStrategy(node_id, soft=False)}


def _offers_gpus(settings: Settings, needs_only_own_mxnet: bool = True) -> bool:
    """Whether the embedded Ray should offer this machine's GPUs. Cards known to be useless are hidden from it.

    If Ray offered GPUs that cannot be used, there would be one slot for each GPU, and the other cores would idle.
    """
    if settings.device == "cpu" or not needs_only_own_mxnet:
        return settings.device != "cpu"
    if not settings.needs_gpu and hardware.why_gpus_go_unused():
        return False
    present = cards.visible_cards()
    if 0 < len(usable := [card.number for card in present if not card.problem()]) < len(present):
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(usable)
    return True


def connect(request: Connect, ray_folder: Path) -> Cluster:
    common: dict[str, Any] = {"logging_level": logging.WARNING}
    if request.address is None:
        daemons.leave_out_the_needless()
        ray.init(
            "local",
            num_cpus=hardware.usable_cores(),
            num_gpus=None if _offers_gpus(request.settings, request.needs_only_own_mxnet) else 0,
            include_dashboard=False,
            object_store_memory=min(_OBJECT_STORE_BYTES, max(80 << 20, shutil.disk_usage("/dev/shm").free // 2)),
            _node_ip_address="127.0.0.1",
            _temp_dir=str(ray_folder),
            **common,
        )
        return Cluster(request.settings, request.scratch, embedded=True)
    # The nodes are sent this copy of matchbench. So they need only its dependencies, and never run another version.
    code = {"py_modules": [str(Path(bench.__file__).parent)], "excludes": ["__pycache__"]}
    try:
        ray.init(request.address, runtime_env=None if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ else code, **common)
    except Exception as error:
        if refused := environment.refusal(request.address, error):
            raise refused from None
        hint = "`--address` works on a node of the cluster; from elsewhere, use `matchbench submit`."
        raise Unfinished(f"Cannot join the cluster at {request.address}: {str(error).strip()[:400]} {hint}") from None
    return Cluster(request.settings, request.scratch, embedded=False)
