"""A bare training loop for stalling_mlp.py: `stalling_loop.py SECONDS PERIOD...`.

It prints the mean step for each period, with an average stall of SECONDS a step. The periods train in turn, about a
hundred steps at a time, and nothing is left out of the total.
"""

import sys
import time

import mxnet as mx
import stalling_mlp
from mxnet import autograd, gluon

ROUNDS = 5


def main(stall: float, periods: list[int]) -> None:
    net, loss = stalling_mlp.model(), gluon.loss.SoftmaxCrossEntropyLoss()
    net.initialize(mx.init.Xavier())
    net.hybridize()
    loss.hybridize()
    trainer = gluon.Trainer(net.collect_params(), "sgd", {"learning_rate": 0.05, "momentum": 0.9})
    inputs, labels = mx.nd.random.uniform(shape=(32, 1, 8, 8)), mx.nd.arange(32) % 10

    def mean_step(period: int) -> float:
        stalling_mlp.PERIOD, stalling_mlp.STALL_SECONDS = period, period * stall
        steps, started = period * round(100 / period), time.perf_counter()
        for _ in range(steps):
            with autograd.record():
                value = loss(net(inputs), labels)
            value.backward()
            trainer.step(len(inputs))
        mx.nd.waitall()
        return (time.perf_counter() - started) / steps

    mean_step(periods[0])
    rounds = [[mean_step(period) for period in periods] for _ in range(ROUNDS)]
    print(*(sum(seconds) / ROUNDS for seconds in zip(*rounds, strict=True)))


if __name__ == "__main__":
    main(float(sys.argv[1]), [int(word) for word in sys.argv[2:]])
