"""The scripts that show a fault. test_cases.py runs those of the wrong gradients."""

from tests.mxnet.test_cures import ONE_OPERATOR
from tests.support.reproducers import operators_in, run_reproducer


def test_a_non_finite_operator_is_shown_alone_and_says_that_it_holds_a_value(play, model_file, tmp_path):
    (finding,) = play(model=model_file(ONE_OPERATOR.format("F.sqrt(x)")), variants=["imperative"]).findings
    text = finding.reproducer
    assert operators_in(text) == 1 and "The fault needs some values from the model's data or weights" in text
    done = run_reproducer(text, tmp_path)
    assert (done.returncode, "nan" in done.stdout) == (1, True), done.stderr
    assert run_reproducer(text.replace("F.sqrt(", "F.abs("), tmp_path).returncode == 0


def test_a_kernel_that_is_wrong_in_every_mode_is_blamed_and_reproduced(play, model_file, tmp_path):
    """MKL-DNN's average pooling has a wrong gradient where a window overhangs. The convolution before it is sound."""
    source = """
    def data():
        rng = np.random.RandomState(0)
        return rng.randn(64, 16, 8, 8), rng.randint(3, size=64)

    def model():
        net = nn.HybridSequential()
        net.add(nn.Conv2D(16, 3), nn.AvgPool2D(3, 2, ceil_mode=True), nn.Dense(3))
        return net
    """
    plain = {"mode": "imperative", "env": {"MXNET_MKLDNN_ENABLED": "0"}}
    keys = {"model": model_file(source), "variants": ["plain", "hybridized"], "variant": {"plain": plain}, "steps": 3}
    (finding,) = play(**keys).findings
    assert (finding.cause, finding.operator) == ("wrong_gradient", "Pooling")
    assert run_reproducer(finding.reproducer, tmp_path).returncode == 1
    (finding,) = play(replay_seconds=0, **keys).findings
    assert (finding.reproducer, finding.why_no_reproducer) == (None, "out_of_time")
