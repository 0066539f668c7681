"""Wait until a Ray cluster has so many nodes: `await_nodes.py HOST:PORT COUNT`."""

import contextlib
import socket
import sys
import time

import ray
from ray._raylet import GcsClient
from ray.core.generated.gcs_pb2 import GcsNodeInfo

PATIENCE_SECONDS = 180


def living_nodes(address: str) -> int:
    """Asks the head directly, since `ray.init` fails until this machine's own node is up."""
    host, _, port = address.rpartition(":")
    with contextlib.suppress(OSError, ray.exceptions.RayError):
        socket.create_connection((host, int(port)), timeout=5).close()
        nodes = GcsClient(address=address).get_all_node_info(timeout=5).values()
        return sum(node.state == GcsNodeInfo.ALIVE for node in nodes)
    return 0


def main(address: str, wanted: int) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while (found := living_nodes(address)) < wanted:
        if time.monotonic() > deadline:
            sys.exit(f"Warning: only {found} of {wanted} Ray nodes came up in {PATIENCE_SECONDS} seconds.")
        time.sleep(1)
    print(f"Ray is up at {address}. Nodes: {found}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
