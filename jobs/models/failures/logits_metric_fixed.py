"""logits_metric.py, with the softmax that the metric expects."""

import mxnet as mx
from logits_metric import data, model

__all__ = ["data", "metrics", "model"]


class CrossEntropyOfLogits(mx.metric.CrossEntropy):
    def update(self, labels: list[mx.nd.NDArray], logits: list[mx.nd.NDArray]) -> None:
        super().update(labels, [mx.nd.softmax(each) for each in logits])


def metrics() -> list[mx.metric.EvalMetric]:
    return [CrossEntropyOfLogits()]
