"""A port may lay its weights out in another way than its original."""

import pytest

from tests.support.ports import GLUON, PORT

ATTENTION = """
class Net(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.qkv, self.mix, self.head = nn.Dense(24, flatten=False), nn.Dense(8, flatten=False), nn.Dense(2)

    def hybrid_forward(self, F, x):
        qkv = self.qkv(x.transpose((1, 0, 2)))
        weights = F.softmax(F.contrib.interleaved_matmul_selfatt_qk(qkv, heads=2), axis=-1)
        mixed = F.contrib.interleaved_matmul_selfatt_valatt(qkv, weights, heads=2)
        return self.head(self.mix(mixed).transpose((1, 0, 2)))

model = Net

def data():
    r = np.random.RandomState(0)
    return r.randn(64, 5, 8).astype("f"), r.randint(0, 2, 64)
"""
NET = """
import torch
from torch import nn
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        {}
    def forward(self, x):
        {}
model = Net
"""
PACKED = NET.format(
    "self.attention, self.head = nn.MultiheadAttention(8, 2, batch_first=True), nn.Linear(40, 2)",
    "return self.head(self.attention(x, x, x)[0].flatten(1))",
)
SPLIT = NET.format(
    "self.q, self.k, self.v, self.o, self.head = *(nn.Linear(8, 8) for _ in range(4)), nn.Linear(40, 2)",
    """v, k, q = (layer(x).view(-1, 5, 2, 4).transpose(1, 2) for layer in (self.q, self.k, self.v))
        mixed = torch.softmax(q @ k.transpose(2, 3) / 2, -1) @ v
        return self.head(self.o(mixed.transpose(1, 2).flatten(2)).flatten(1))""",
)


def transforms(record):
    assert (record.findings, record.runs[1].agreement) == ([], "close")
    assert record.runs[1].losses == pytest.approx(record.runs[0].losses, rel=1e-4)
    return {pair.parameter: pair.transform for pair in record.runs[1].pairs if pair.transform}


def test_interleaved_heads_are_found_for_a_packed_projection(compare):
    found = transforms(compare(PACKED, ATTENTION, steps=3))
    assert found["attention.in_proj_bias"] == "qkv.bias.reshape(2, 3, -1).transpose(1, 0, 2).reshape(24, -1)"


def test_a_split_projection_in_another_order_is_paired_and_a_fault_behind_it_is_placed(compare):
    assert transforms(compare(SPLIT, ATTENTION, steps=3))["q.weight"].endswith("[16:24]")
    (finding,) = compare(SPLIT.replace("(2, 3) / 2", "(2, 3)"), ATTENTION, steps=1).findings
    assert finding.source in ("port.py:10", "port.py:11")


def test_gates_in_another_order_and_a_transposed_weight(compare):
    gluon = """
class Net(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.cell, self.out = gluon.rnn.LSTMCell(4, input_size=3), self.params.get("out", shape=(4, 2))

    def hybrid_forward(self, F, x, out):
        states = [F.zeros_like(F.dot(x[:, 0], F.ones((3, 4))))] * 2
        for step in range(3):
            h, states = self.cell(x[:, step], states)
        return F.dot(h, out)

model = Net

def data():
    r = np.random.RandomState(0)
    return r.randn(64, 3, 3).astype("f"), r.randint(0, 2, 64)
"""
    port = NET.format(
        "self.x, self.h, self.out = nn.Linear(3, 16), nn.Linear(4, 16), nn.Linear(4, 2, bias=False)",
        """h = c = x.new_zeros(len(x), 4) + 0 * x[:, 0, :1]
        for step in range(3):
            i, g, f, o = (self.x(x[:, step]) + self.h(h)).chunk(4, 1)
            c = f.sigmoid() * c + i.sigmoid() * g.tanh()
            h = o.sigmoid() * c.tanh()
        return self.out(h)""",
    )
    found = transforms(compare(port, gluon, steps=3))
    assert (found["h.weight"], found["out.weight"]) == (
        "cell.h2h_weight.reshape(4, -1)[[0, 2, 1, 3]].reshape(16, -1)",
        "out.T",
    )


def test_a_needless_bias_a_1x1_convolution_and_columns_that_are_paired_by_hand(compare):
    port = PORT.replace("3, padding=1)", "3, padding=1, bias=False)").replace(
        ".flatten(1)", ".permute(0, 2, 3, 1).flatten(1)"
    )
    port = port.replace(
        "nn.Linear(16, 10)", "nn.Sequential(nn.Unflatten(1, (16, 1, 1)), nn.Conv2d(16, 10, 1), nn.Flatten())"
    )
    by_hand = {"hidden.weight": "4.weight.reshape(16, 4, 16).transpose(0, 2, 1)"}
    gluon, port = GLUON.replace("Dropout(0.2)", "Dropout(0)"), port.replace("Dropout(0.2)", "Identity()")
    assert transforms(compare(port, gluon, {"pairs": by_hand}, steps=3)) == by_hand | {
        "norm.running_mean": "1.running_mean - 0.bias"
    }


def test_what_has_no_partner_leaves_the_rest_audited(compare):
    port = PORT.replace("nn.Linear(64, 16)", "nn.Sequential(nn.Linear(64, 5), nn.Linear(5, 16))")
    port = port.replace("nn.Linear(16, 10)", "nn.Linear(16, 10, bias=False)").replace("LeakyReLU(0.1)", "LeakyReLU()")
    findings = {finding.layer: finding.message for finding in compare(port, steps=2).findings}
    assert findings.keys() == {"hidden.0", "act", "out"}
    assert "nothing for 7.bias" in findings["out"]


def test_as_many_values_in_a_layout_that_was_not_found_are_not_known_to_differ(compare):
    gluon = "def model():\n    return nn.Dense(10, use_bias=False)\n"
    port = NET.format("self.w = nn.Parameter(torch.ones(10, 8, 8))", "return torch.einsum('nchw,ohw->no', x, self.w)")
    record = compare(port, gluon, steps=2)
    assert (record.findings, record.runs[1].agreement, record.runs[1].not_audited.why) == ([], "unchecked", "unpaired")


def test_dropout_within_fused_attention_and_one_dropout_that_is_called_twice(compare):
    gluon = """
class Net(nn.HybridBlock):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.o = (nn.Dense(8, flatten=False) for _ in range(4))
        self.drop, self.head = nn.Dropout(0.2), nn.Dense(2)

    def hybrid_forward(self, F, x):
        q, k, v = self.q(x), self.k(x), self.v(x)
        mixed = F.batch_dot(self.drop(F.softmax(F.batch_dot(q, k, transpose_b=True) / 8**0.5)), v)
        return self.head(self.drop(x + self.drop(self.o(mixed))))
""" + ATTENTION[ATTENTION.index("model = Net") :]
    port = NET.format(
        "self.q, self.k, self.v, self.o = (nn.Linear(8, 8) for _ in range(4))\n"
        "        self.drop, self.head = nn.Dropout(0.2), nn.Linear(40, 2)",
        """q, k, v = self.q(x), self.k(x), self.v(x)
        mixed = nn.functional.scaled_dot_product_attention(q, k, v, None, 0.2 * self.training)
        return self.head((x + self.drop(self.o(mixed))).flatten(1))""",
    )
    (finding,) = compare(port, gluon, steps=1).findings
    assert (finding.operator, "is 0 in the port, and 0.2 in" in finding.message) == ("Dropout", True)
