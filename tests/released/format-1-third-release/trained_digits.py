"""A convnet that has learnt to read digits. It trains for a second when it is built, so no weights need storing."""

import mxnet as mx
import numpy as np
from mxnet import autograd, gluon
from mxnet.gluon import nn
from sklearn.datasets import load_digits

TRAINING_ROWS, BATCH_SIZE = 600, 50


def data():
    digits = load_digits()
    order = np.random.RandomState(0).permutation(len(digits.target))
    images, labels = (digits.images[order, None] / 16).astype("float32"), digits.target[order]
    return (images[:TRAINING_ROWS], labels[:TRAINING_ROWS]), (images[TRAINING_ROWS:], labels[TRAINING_ROWS:])


def model():
    net = nn.HybridSequential()
    for channels in (32, 64):
        net.add(nn.Conv2D(channels, 3, padding=1), nn.BatchNorm(), nn.Activation("relu"))
    net.add(nn.MaxPool2D(), nn.Dense(10))
    net.initialize(mx.init.Xavier())
    trainer = gluon.Trainer(net.collect_params(), "adam", {"learning_rate": 0.002})
    batches = list(gluon.data.DataLoader(gluon.data.ArrayDataset(*data()[0]), BATCH_SIZE))
    for images, labels in 6 * batches:
        with autograd.record():
            loss = gluon.loss.SoftmaxCrossEntropyLoss()(net(images), labels)
        loss.backward()
        trainer.step(BATCH_SIZE)
    return net
