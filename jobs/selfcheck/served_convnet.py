"""A model file for prediction. Run as a script, it is the bare loop, and prints each call's milliseconds.

python served_convnet.py imperative | hybridized | PATH/load.py
"""

import itertools
import json
import os
import runpy
import sys
import time
from typing import Any

import numpy as np

_CALLS, _WARM_UP, _STALL_EVERY = 300, 10, 50


def data() -> Any:
    return np.random.RandomState(0).standard_normal((400, 3, 32, 32)).astype("float32")


def model() -> Any:
    from mxnet.gluon import nn

    net = nn.HybridSequential()
    for channels in (32, 64, 128):
        net.add(nn.Conv2D(channels, 3, padding=1), nn.BatchNorm(), nn.Activation("relu"), nn.MaxPool2D())
    net.add(nn.Dense(10))
    if stall := float(os.environ.get("STALL_MS", "0")) / 1000:
        calls = itertools.count(1)
        net.register_forward_hook(lambda *_: None if next(calls) % _STALL_EVERY else time.sleep(stall))
    return net


def _predictor(way: str) -> Any:
    if way.endswith(".py"):
        return runpy.run_path(way)["predict"]
    import mxnet as mx

    net = model()
    net.collect_params().setattr("grad_req", "null")
    net.initialize(mx.init.Xavier())
    net.hybridize(way == "hybridized")
    return lambda rows: net(mx.nd.array(rows)).asnumpy()


if __name__ == "__main__":
    predict, images, times = _predictor(sys.argv[1]), data(), []
    for number in range(_CALLS):
        image = images[number : number + 1]
        started = time.perf_counter()
        predict(image)
        times.append(1000 * (time.perf_counter() - started))
    print(json.dumps(times[_WARM_UP:]))
