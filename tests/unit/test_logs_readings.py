"""Which number is the final loss and the throughput, and which NaN is a fault."""

import pytest

from tests.support.logs import read

__all__ = ["read"]  # Fixtures.


@pytest.mark.parametrize(
    ("line", "throughput", "unit"),
    [
        ("[step 5] mlm_loss=2.5 throughput=64.5K tks/s", 64500, "tokens/s"),
        ("step 5 loss=2.5 310 sents/s", 310, "samples/s"),
        ("Epoch 0, training loss 0.5:  50%|##| 5/10 [00:20<00:20,  4.00s/it]", 0.25, "steps/s"),
        ("10/10 [======] - 1s 20ms/step - loss: 0.5", 50, "steps/s"),
    ],
)
def test_units(read, line, throughput, unit):
    reading = read([line])
    assert (reading.throughput, reading.speed.name) == (throughput, unit)


def test_a_bar_with_no_sign_of_training_gives_no_throughput(read):
    assert read(["Tokenizing: 100%|##| 80/80 [00:01<00:00, 77.0it/s]", "loss=0.5"]).throughput is None


@pytest.mark.parametrize("other", ["[Epoch 0] throughput", "[Epoch 0 Batch 9] total throughput"])
def test_speeds_on_two_scales_are_not_mixed(read, other):
    reading = read(["[Epoch 0 Batch 9] loss 5, throughput 300 samples/s", f"{other} 21000 samples/s"] * 2)
    assert (reading.throughput, reading.speed.count) == (300, 2)
    assert reading.notes == [
        "Speeds on another scale, such as that at line 2, were left out. Their median is 21,000 samples/s."
    ]


def test_the_median_is_never_halfway_between_two_scales(read):
    assert read(["Speed: 300 samples/s", "Speed: 21000 samples/s"]).throughput == 300


@pytest.mark.parametrize(
    ("lines", "name", "loss"),
    [
        (["Epoch[0] Batch[100] Loss[6.5]", "Epoch[0] Rank[0] Batch[100] rmse=0.02"], "Loss", 6.5),
        (["('9.5 %', 'train_loss:', '0.625', ' train_acc:', 0.75)"], "train_loss", 0.625),
        (["Epoch[0] Batch [1] mse=3", "Epoch[0] Batch [2] mse=2", "Epoch[0] Train-mse=2.5"], "Train-mse", 2.5),
        (["Epoch[0] Batch [1] mse=3", "Epoch[0] Train-mse=2.5", "Epoch[1] Batch [1] mse=2"], "mse", 2),
        (["[Epoch 0] OffsetL1=1.5, HeatmapFocal=3"], "OffsetL1", 1.5),
        (["[Epoch 0] BoxScaleLoss=1.5"], "BoxScaleLoss", 1.5),
        (["[Epoch 0] CrossEntropy=3, SmoothL1=nan"], "SmoothL1", None),
        (["[Epoch 0] training: rmse=0.5"], "rmse", 0.5),
        (["[Epoch 0] training: rmse=0.5", "[Epoch 0] validation: err-top1=0.25"], None, None),
        (["Epoch 1 acc=0.5, cost 12.5 s"], None, None),
    ],
)
def test_the_final_loss(read, lines, name, loss):
    reading = read(lines)
    assert (reading.loss and reading.loss.name, reading.final_loss) == (name, loss)


def test_the_message_says_when_the_final_loss_is_one_term(read):
    assert read(["[Epoch 0] CrossEntropy=3, SmoothL1=1"]).notes[0].endswith("the final loss is CrossEntropy alone.")


def test_a_log_of_f1_scores_alone(read):
    reading = read(["train f1: 0.75", "dev f1: 0.5", "test f1: 0.25"])
    assert {series.name: series.last for series in reading.series} == {
        "f1": 0.75,
        "validation f1": 0.5,
        "test f1": 0.25,
    }
    assert reading.final_loss is None


@pytest.mark.parametrize("name", ["HeatmapFocal", "Corner"])
def test_one_term_grows(read, name):
    values = (2, 1.5, 1.25, 1.25, 40, 7e3, 5e6)
    reading = read([f"[Epoch 0][Batch {step}] OffsetL1=1.5, {name}={value}" for step, value in enumerate(values)])
    assert reading.message == f"No Inf or NaN, but {name} has grown since line 5, from 1.25 to 5e+06."


def test_a_running_total_is_no_growth(read):
    assert read([f"step {step} acc=0.5 seen={64 * step}" for step in range(1, 3000)]).climb is None


def epoch_of(number, batch, summary):
    return [f"Epoch[{number}] Batch [10]\tSpeed: 5 samples/sec\tmse={batch}", f"Epoch[{number}] Train-mse={summary}"]


def test_a_nan_summary_between_finite_batches_is_a_reset(read):
    reading = read(epoch_of(0, 2, "nan") + epoch_of(1, 1.5, "nan"))
    assert (reading.incident, reading.final_loss, reading.resets) == (None, 1.5, 2)
    assert "NaN in 2 summary lines after finite batches was left out" in reading.notes[0]


def test_a_reset_does_not_hide_a_later_failure(read):
    assert read(epoch_of(0, 2, "nan") + epoch_of(1, 1.5, "nan") + epoch_of(2, "nan", "nan")).incident.line == 5


@pytest.mark.parametrize("after", [[], epoch_of(2, "nan", "nan")], ids=["the end", "more NaN"])
def test_a_nan_summary_with_nothing_finite_after_it_is_a_failure(read, after):
    reading = read(epoch_of(0, 2, 2) + epoch_of(1, 1.5, "nan") + after)
    assert (reading.incident.line, reading.final_loss, reading.resets) == (4, None, 0)


def test_an_empty_epoch_after_the_first_bad_line(read):
    found = read([f"Epoch {n}. Loss: {loss}, Train_acc nan" for n, loss in enumerate((0.42, 0.0, 0.0))]).incident
    assert (found.cause, found.line) == ("empty_epoch", 1)
    assert found.message.startswith("Train_acc was first NaN at line 1. At line 2 the loss is exactly 0")


def test_a_divergence_after_the_first_bad_line(read):
    losses = (2, "nan", 1.5, 1.5, 1e4, 1e20, "inf")
    found = read([f"step {step} loss={loss}" for step, loss in enumerate(losses)]).incident
    assert (found.cause, found.line, found.onset_line) == ("divergence", 2, 5)


@pytest.mark.parametrize(("losses", "cause"), [((1, 1e9, "nan", 0), "divergence"), ((1, 1, "nan", 0), "unknown")])
def test_a_later_zero_does_not_explain_a_loss_that_was_nan(read, losses, cause):
    lines = [f"Epoch {n} loss={loss} acc={'nan' if n > 1 else 0.5}" for n, loss in enumerate(losses)]
    assert read(lines).incident.cause == cause


@pytest.mark.parametrize(
    ("text", "loss"),
    [
        ("1,234.5", 1234.5),
        ("1,234,567", 1234567),
        ("0.5,100 samples/s", 0.5),
        ("0,5", None),
        ("1,234", None),
        ("np.float32(0.25)", 0.25),
        ("array([0.25], dtype=float32)", 0.25),
    ],
)
def test_a_number_is_read_whole_or_not_at_all(read, text, loss):
    assert read([f"Epoch 1 acc=0.5 loss: {text}"]).final_loss == loss
