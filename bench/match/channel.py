"""All that a match needs from the world: slots on which to start processes, and a way to talk to each."""

from dataclasses import dataclass
from typing import Any, Protocol

from bench.protocol.spec import Device
from bench.store.records import Slot


class SlotLost(Exception):
    """The machinery under a match failed. That is no fault of any variant, so the match is run again."""


@dataclass(frozen=True)
class Limits:
    seconds: float
    stall_seconds: float | None = None
    """End it sooner if it stays idle for this long."""
    idle_share: float = 0.02
    """The share of a core below which it counts as idle."""
    memory_mb: int | None = None


@dataclass(frozen=True)
class Remains:
    log: str = ""
    peak_memory_mb: float | None = None


class Channel(Protocol):
    def send(self, request: Any, limits: Limits) -> None: ...

    def poll(self, seconds: float) -> tuple[Any] | None:
        """The reply, in a tuple, if it comes in time. A process that dies or breaks a limit replies with a Failure."""

    def pause(self) -> None:
        """Keep it off the processor until the next request."""

    def remains(self) -> Remains: ...

    def close(self) -> Remains: ...


@dataclass(frozen=True)
class HostFacts:
    device: Device
    slot: Slot
    address: str
    versions: dict[str, str]


class Host(Protocol):
    """One slot."""

    @property
    def facts(self) -> HostFacts: ...

    def spawn(self, env: dict[str, str], zoo: bool) -> Channel: ...
