"""Refuses the keys and the variants that do not go with prediction, or that go only with it."""

from collections.abc import Collection

from bench.suite import frameworks
from bench.suite.document import Mistake
from bench.suite.variant import Variant
from bench.suite.workload import PREDICTION_KEYS, TRAINING_KEYS, Workload

_TURN_IT_ON = "Give --predict, or set predict = true."


def check(workload: Workload, variants: dict[str, Variant], back_end: str | None, changed: Collection[str]) -> None:
    """`changed` are the keys that a flag or a sweep sets. A suite's own may be meant for its other workloads."""
    for key in changed:
        if workload.predict and key.partition(".")[0] in TRAINING_KEYS:
            raise Mistake(tuple(key.split(".")), "it is for training, and this workload predicts")
        if not workload.predict and key in PREDICTION_KEYS:
            raise Mistake((key,), "it is for prediction", _TURN_IT_ON)
    for name, variant in variants.items():
        if variant.spec().is_exported and not workload.predict:
            raise Mistake(("variants",), f"{name} can only predict", _TURN_IT_ON)
        if variant.spec().is_exported and back_end == frameworks.PYTORCH:
            raise Mistake(("variants",), f"{name} is exported from an MXNet model, and this one is PyTorch's")
        if workload.predict and variant.workers > 1:
            raise Mistake(("variants",), f"{name} has several workers, and a prediction has one")
