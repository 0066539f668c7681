"""Scores a model's first output against the labels, row by row. The shapes of the two say how."""

from __future__ import annotations

import itertools

import numpy as np

from bench.protocol.arrays import Array
from bench.protocol.prediction import CALIBRATION_ROWS, RowScores, Scoring
from bench.protocol.requests import ScoreRows
from bench.worker.core.prediction.predictor import Predictor


def choose(predictor: Predictor) -> Scoring | None:
    """None if there are no labels, or if the output stands in no known relation to them, as a detector's boxes do."""
    batches = list(predictor.batches.first_rows(CALIBRATION_ROWS))
    if len(batches[0].labels) != 1:
        return None
    output, size = predictor.call(batches[0].inputs)[0], np.asarray(batches[0].labels[0]).size
    labels = np.concatenate([np.ravel(np.asarray(batch.labels[0])) for batch in batches])
    if is_yes_or_no := output.size == size and any(np.isin(labels, (no, 1)).all() for no in (0, -1)):
        labels = labels > 0
    values, counts = np.unique(labels[labels >= 0], return_counts=True)
    commonest = float(values[counts.argmax()]) if len(values) else 0.0
    if is_yes_or_no:
        are_probabilities = bool(((output >= 0) & (output <= 1)).all())
        return Scoring("accuracy", commonest, threshold=0.5 if are_probabilities else 0.0)
    if output.size == size:
        return Scoring("squared error", float(labels.mean()))
    axes = (axis for axis in (-1, 1) if output.ndim > 1 and output.size == size * output.shape[axis])
    axis = next(axes, None)
    return Scoring("accuracy", commonest, axis) if axis and (labels == labels.round()).all() else None


def score(predictor: Predictor, request: ScoreRows) -> RowScores:
    batches, scoring = predictor.batches, request.scoring
    wanted = range(request.first_batch, request.first_batch + request.batches)
    if request.held_out:
        chosen = list(batches.held_out(batches.size, sample=slice(wanted.start, wanted.stop)))
    else:
        steps = itertools.takewhile(lambda step: not batches.epoch(step), wanted)
        chosen = [(batch, len(batch.rows)) for batch in map(batches.__getitem__, steps)]
    own, of_the_constant = [np.zeros(0)], [np.zeros(0)]
    predictor.breadcrumb.leave(None, "predict")
    for batch, real in chosen:
        labels = np.asarray(batch.labels[0]).reshape(len(batch.rows), -1)
        labels = labels if scoring.threshold is None else labels > 0
        guesses = _guesses(scoring, predictor.call(batch.inputs)[0]).reshape(labels.shape)
        own.append(_by_row(scoring, guesses, labels)[:real])
        of_the_constant.append(_by_row(scoring, np.full(labels.shape, scoring.constant), labels)[:real])
    return RowScores(np.concatenate(own), np.concatenate(of_the_constant), len(chosen) < len(wanted))


def _guesses(scoring: Scoring, output: Array) -> Array:
    """A NaN in the output stays one, and so equals no label."""
    if scoring.class_axis:
        classes: Array = np.where(np.isnan(output).any(scoring.class_axis), np.nan, output.argmax(scoring.class_axis))
        return classes
    return output if scoring.threshold is None else np.where(np.isnan(output), np.nan, output > scoring.threshold)


def _by_row(scoring: Scoring, guesses: Array, labels: Array) -> Array:
    """A negative label marks a position that does not count, as in a mask's borders."""
    if scoring.measure == "accuracy":
        return np.asarray((guesses == labels).sum(axis=1) / np.maximum((labels >= 0).sum(axis=1), 1))
    return np.asarray(np.square(guesses.astype(np.float64) - labels).mean(axis=1))
