"""Real Horovod ranks, over Gloo."""

import pytest

from tests.support.helpers import runs, statuses

pytestmark = pytest.mark.needs("Horovod")
PAIRS = {
    "pair": {"workers": 2},
    "imperative-pair": {"workers": 2, "mode": "imperative"},
    "symbolic-pair": {"workers": 2, "mode": "symbolic"},
    "amp-pair": {"workers": 2, "amp": True},
    "amp-symbolic-pair": {"workers": 2, "amp": True, "mode": "symbolic"},
    "weak": {"workers": 2, "scaling": "weak"},
}
ON_RANK_1 = """
import os, time

def model():
    return nn.Dense(3)

def after_step(step, params):
    if step == 5 and os.environ.get("HOROVOD_RANK") == "1":
        {}
"""


@pytest.fixture
def pairs(play):
    return lambda *variants, **keys: play(variants=list(variants), variant=PAIRS, **keys)


def test_amp_on_two_ranks_follows_amp_on_one(pairs):
    record = pairs("hybridized", "amp", "amp-pair", "amp-symbolic-pair", model="mlp")
    assert (set(statuses(record).values()), record.findings) == ({"ok"}, [])
    for run in record.runs[2:]:
        assert run.agreement == "close"
        assert run.losses[-1] < 0.6 * run.losses[0]
    assert record.runs[2].losses == pytest.approx(record.runs[3].losses, abs=0.02)


def test_per_rank_batch_norm_is_said_to_be_legitimate_and_the_rest_is_still_audited(pairs):
    record = pairs("hybridized", "imperative-pair", model={"name": "mlp", "batch_norm": True, "dropout": 0.2})
    single, pair = record.runs
    assert pair.losses[0] != pytest.approx(single.losses[0], abs=1e-4)
    assert (pair.agreement, record.findings) == ("close", [])
    assert "BatchNorm statistics and random draws" in pair.note


def test_a_wrong_gradient_is_found_on_two_ranks(pairs):
    (finding,) = pairs("imperative", "pair", model={"name": "mlp", "activation": "prelu"}, replay_seconds=0).findings
    assert (finding.variant, finding.cause) == ("pair", "wrong_gradient")


def test_weak_scaling_equals_one_worker_with_twice_the_batch(pairs):
    weak = runs(pairs("hybridized", "weak", model="mlp", batch_size=16))["weak"]
    (whole,) = pairs("hybridized", model="mlp", batch_size=32).runs
    assert (weak.status, weak.batch_size, weak.agreement) == ("ok", 32, "unchecked")
    assert weak.losses == pytest.approx(whole.losses, abs=1e-5)


def test_a_finding_names_the_rank_that_held_the_bad_row(pairs, model_file):
    path = model_file("""
        def model():
            net = nn.HybridSequential()
            net.add(nn.HybridLambda(lambda F, x: F.log(x)), nn.Dense(3))
            return net

        def data():
            X = np.ones((256, 4))
            X[32 * 3 + 20] = -1
            return X, np.arange(256) % 3
    """)
    (finding,) = pairs("symbolic-pair", model=path, shuffle=False).findings
    assert (finding.cause, finding.step, finding.row, finding.rank) == ("invalid_operation", 3, 116, 1)


@pytest.mark.parametrize(
    ("fault", "status"), [("raise KeyError", "error"), ("os.abort()", "crashed"), ("time.sleep(999)", "timeout")]
)
def test_a_rank_that_fails_ends_its_peer_and_is_named(pairs, model_file, fault, status):
    record = pairs(
        "hybridized", "pair", model=model_file(ON_RANK_1.format(fault)), stall_timeout=5, replay_seconds=0, timeout=90
    )
    assert statuses(record) == {"hybridized": "ok", "pair": status}
    assert record.findings[0].rank == 1
