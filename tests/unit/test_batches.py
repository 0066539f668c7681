"""The built-in data, and which rows each step gets."""

import numpy as np
import pytest
from sklearn.datasets import load_digits

from bench.data.decode import decode
from bench.errors import Unfinished
from bench.protocol.node import NodePaths
from bench.suite.load import load_suite
from bench.worker.batches import checks
from bench.worker.batches.order import Batch, Batches
from bench.worker.core import stored_data
from bench.worker.core.returned_data import ReturnedData


@pytest.fixture
def batches(tmp_path):
    def make(seed=0, size=32, image_size=None, **keys):
        workload = load_suite({"model": "mlp", **keys}).entries[0].workload
        return Batches(decode(workload, tmp_path), workload.spec(), seed, size, image_size)

    return make


def test_every_row_trains_once_an_epoch_and_every_batch_is_full(batches):
    made = batches(data={"name": "synthetic", "shape": [5], "rows": 100})
    rows = np.concatenate([made[step].rows for step in range(7)])
    assert len(rows) == 7 * 32
    assert sorted(rows[:100]) == sorted(rows[100:200]) == list(range(100))
    assert list(rows[:100]) != list(rows[100:200])


def test_a_batch_depends_only_on_seed_and_step(batches):
    assert batches(1)[50].digest("") == batches(1)[50].digest("") != batches(2)[50].digest("")
    assert list(batches(shuffle=False)[1].rows) == list(range(32, 64))


def test_the_digits_are_those_that_scikit_learn_loads(tmp_path):
    wanted = load_digits()
    test = decode(load_suite({"model": "mlp", "data": "digits"}).entries[0].workload, tmp_path).test
    np.testing.assert_array_equal(test.inputs[0], (wanted.images[4::5, None] / 8 - 0.6).astype("float32"))
    np.testing.assert_array_equal(test.labels[0], wanted.target[4::5])


def test_digits_have_a_fixed_test_split_and_can_be_resized(batches):
    made = batches(image_size=(16, 16), model="cifar_resnet20_v1")
    assert made[0].inputs[0].shape == (32, 3, 16, 16)
    assert (len(made.dataset.train), sum(real for _, real in made.held_out(32))) == (1438, 359)


def test_validation_rows_never_train(batches):
    made = batches(data={"name": "synthetic", "shape": [5], "rows": 100}, validation=0.2, epochs=2)
    held = {row for batch, real in made.held_out(32) for row in batch.rows[:real]}
    trained = {row for step in range(made.planned_steps()) for row in made[step].rows}
    assert (len(held), len(trained), made.planned_steps()) == (20, 80, 5)
    assert not held & trained


def test_data_that_cannot_fit_on_the_disk_is_refused_at_once(batches):
    with pytest.raises(Unfinished, match="MB free"):
        batches(data={"name": "synthetic", "shape": [10**6], "rows": 10**9})


@pytest.mark.parametrize(("label", "kind"), [(7771, "too large"), (-7771, "negative"), (0.7771, "not a whole number")])
def test_a_fault_in_a_batch_is_described_without_its_value(label, kind):
    batch = Batch((np.array([[1.0], [7.771e9], [2.0]]),), (np.array([0, label, 1]),), np.array([10, 11, 12]))
    wrong, outlier = checks.outside_classes(batch, 0, 2), checks.outlier(batch, 0)
    assert (wrong.row, outlier.row) == (11, 11)
    assert kind in wrong.what
    assert "77" not in wrong.what + outlier.what


def test_a_datasets_random_transform_draws_afresh_in_each_epoch_and_alike_for_each_run(tmp_path, model_file):
    class Noisy:
        def __init__(self, seed):
            self.rng = np.random.default_rng(seed)

        def __len__(self):
            return 6

        def __getitem__(self, row):
            return np.array([row, self.rng.random()]), row

    class Reader(ReturnedData):
        datasets = (Noisy,)

    suite = load_suite({"model": model_file("model = None"), "steps": 6, "batch_size": 4})
    workload = suite.entries[0].workload.spec()

    def drawn(seed):
        batches = Batches(stored_data.obtain(workload, seed, NodePaths(tmp_path), Noisy, Reader), workload, seed, 4)
        assert all(batches[step].inputs[0][:, 0].tolist() == batches[step].labels[0].tolist() for step in range(6))
        return [value for step in range(6) for value in batches[step].inputs[0][:, 1].tolist()]

    assert len(set(drawn(1))) == 24 and drawn(1) == drawn(1) and set(drawn(1)).isdisjoint(drawn(2))
