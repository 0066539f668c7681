"""The requests that every run of predictions answers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from bench.protocol import requests
from bench.worker.core.prediction import scoring


def handlers(predictor: Callable[[], Any]) -> dict[type, Callable[[Any], Any]]:
    return {
        requests.Predict: lambda request: predictor().predict(request),
        requests.ChooseScoring: lambda _: scoring.choose(predictor()),
        requests.ScoreRows: lambda request: scoring.score(predictor(), request),
    }
