"""apache/mxnet#11122: the "loss" is NaN under Gluon and normal in symbolic mode.

The number printed is mx.metric.CrossEntropy, which takes the logarithm of whatever it is given. SoftmaxOutput gives it
probabilities; a Gluon network gives it logits, some of them negative.
"""

import mxnet as mx
from mxnet.gluon.model_zoo import vision
from shapes import Arrays, cifar_shaped


def model() -> mx.gluon.HybridBlock:
    return vision.resnet50_v1(classes=10)


def data() -> Arrays:
    return cifar_shaped()


def metrics() -> list[mx.metric.EvalMetric]:
    return [mx.metric.CrossEntropy()]
