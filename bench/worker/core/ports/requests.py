"""Answers the requests about ports, on either side."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from bench.protocol import requests
from bench.protocol.recorded_step import RecordedStep
from bench.worker.core.ports import demonstrating
from bench.worker.core.ports.comparing import Comparison


def handlers(runner: Callable[[], Any]) -> dict[type, Callable[[Any], Any]]:
    studied: list[Comparison] = []

    def study(request: requests.StudyOriginal) -> RecordedStep:
        studied[:] = [Comparison(runner(), request.demonstration)]
        return studied[0].plan("backward")

    return {
        requests.Demonstrate: lambda request: demonstrating.demonstrate(runner(), request),
        requests.ShowUpdates: lambda request: demonstrating.show_updates(runner(), request),
        requests.ReadBatches: lambda request: demonstrating.read_batches(runner(), request),
        requests.StudyOriginal: study,
        requests.CompareLayers: lambda request: studied[0].compare(request),
    }
