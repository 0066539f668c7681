"""Compiles a network, and makes sure that it was."""

from __future__ import annotations

from typing import Any

import torch
import torch._inductor.config
from torch._dynamo.utils import counters

from bench.worker.core.runner import Unsupported
from bench.worker.torch import settings


def compiled(net: Any) -> Any:
    if settings.is_exact():
        torch._inductor.config.fallback_random = True  # Then it draws what the eager model draws.
    return torch.compile(net)


def require_a_graph() -> None:
    """PyTorch runs whatever it cannot compile eagerly, and says nothing."""
    if not counters["stats"]["unique_graphs"]:
        reasons = [
            reason.strip().splitlines()[0] for kind in ("graph_break", "unimplemented") for reason in counters[kind]
        ]
        why = f" ({reasons[0].rstrip('.')})" if reasons else ""
        raise Unsupported(f"torch.compile captured no graph{why}, so it would only run eagerly")
