"""What a script does between its steps must come out the same in every mode, or their agreement is not known."""

import pytest

from bench.store.reasons import Why
from tests.support.scripts import LOOP, SETUP, line_of

MODES = ["as-written", "hybridized"]
SCALED_NET = """
class Net(nn.HybridSequential):
    scale = 1
    def hybrid_forward(self, F, x):
        return super().hybrid_forward(F, x) * self.scale
net = Net()
net.add(nn.Dense(8, in_units=6), nn.BatchNorm(in_channels=8), nn.Dropout(0.3), nn.Dense(3, in_units=8))
"""


def validating(scale, rows="X[:20]"):
    """It spells `scale` backwards, to hide the change from matchbench's search of the script's text."""
    return f"""
    def configure(**settings):
        for key, value in settings.items():
            setattr(net, key, value)
    def after_epoch():
        configure(**{{"elacs"[::-1]: {scale}}})
        scores = net(mx.nd.array({rows}))
        configure(**{{"elacs"[::-1]: 1}})
    """


@pytest.mark.parametrize("steps", [5, 40], ids=["in an epoch that is cut short", "in training"])
def test_a_validation_that_a_graph_gets_wrong_is_named(play, script_file, steps):
    path = script_file(SCALED_NET, SETUP, validating(2), LOOP)
    usual, graph = play(script=path, variants=MODES, steps=steps).runs
    assert usual.losses == graph.losses
    assert graph.agreement == "unchecked"
    assert (graph.not_audited.why, graph.not_audited.detail) == (Why.OTHER_PREDICTIONS, line_of(path, "scores ="))


@pytest.mark.parametrize("rows", ["X[:20]", "X[:20] + int.from_bytes(__import__('os').urandom(2), 'big')"])
def test_a_sound_validation_passes_even_if_its_rows_differ_from_run_to_run(play, script_file, rows):
    path = script_file(SCALED_NET, SETUP, validating(1, rows), LOOP)
    graph = play(script=path, variants=MODES, steps=40).runs[1]
    assert (graph.agreement, graph.not_audited) == ("identical", None)


def test_losses_that_part_just_after_a_validation_are_not_called_identical(play, script_file):
    draws_more_as_a_graph = """
    def after_epoch():
        net(batch)
        if net._active:
            mx.nd.Dropout(batch, mode="always")
    """
    path = script_file(SCALED_NET, SETUP, draws_more_as_a_graph, LOOP)
    usual, graph = play(script=path, variants=MODES, steps=40).runs
    assert graph.agreement == "unchecked"
    assert (graph.not_audited.why, graph.not_audited.step) == (Why.LOSSES_PART_AFTER_A_BREAK, usual.breaks[0] + 1)
