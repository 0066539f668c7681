"""A small Gluon model, and a faithful port of it."""

GLUON = """
def model():
    net = nn.HybridSequential()
    net.add(nn.Conv2D(4, 3, padding=1), nn.BatchNorm(), nn.LeakyReLU(0.1), nn.AvgPool2D(3, 2, 1))
    net.add(nn.Dense(16), nn.LayerNorm(), nn.Dropout(0.2), nn.Dense(10))
    return net
"""
PORT = """
import torch
from torch import nn

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.out, self.hidden, self.layer_norm = nn.Linear(16, 10), nn.Linear(64, 16), nn.LayerNorm(16)
        self.conv, self.norm = nn.Conv2d(1, 4, 3, padding=1), nn.BatchNorm2d(4, momentum=0.1)
        self.act, self.pool, self.drop = nn.LeakyReLU(0.1), nn.AvgPool2d(3, 2, 1), nn.Dropout(0.2)

    def forward(self, x):
        h = self.pool(self.act(self.norm(self.conv(x)))).flatten(1)
        return self.out(self.drop(self.layer_norm(self.hidden(h))))

def model():
    return Net()

def loss():
    return nn.CrossEntropyLoss()
"""
