"""Scores the variants in int8 or half precision on the held-out rows, beside float32."""

import math
import time
from functools import cached_property

import numpy as np

from bench.diagnosis import quality
from bench.match.prediction.reference import Reference, RunOnDemand
from bench.protocol.prediction import RowScores, Scoring
from bench.protocol.requests import ChooseScoring, ScoreRows
from bench.store.reasons import Reason, Why
from bench.store.records import Quality

# Each side stops at the first of these. The rows come in a random order, so the interval only gets wider for it.
MOST_ROWS, _MOST_SECONDS = 10_000, 120
_ROWS_AT_ONCE = 100
_ROWS_OF_A_SEARCH = 1000


class NotScored(Exception):
    def __init__(self, why: Why) -> None:
        super().__init__(why)
        self.reason = Reason(why=why)


class Scorer:
    def __init__(self, reference: Reference) -> None:
        """Raises NotScored if no variant's quality can be known."""
        self._model, info = reference.model, reference.model.spec.model_info
        if info.has("untrained"):
            raise NotScored(Why.UNTRAINED)
        if not (scoring := self._model.ask(ChooseScoring())):
            raise NotScored(Why.NO_SCORE)
        self._scoring: Scoring = scoring
        self._held_out = self._scores(self._model, MOST_ROWS, held_out=True)
        if len(self._held_out.own) < quality.FEWEST_ROWS:
            raise NotScored(Why.FEW_HELD_OUT)
        if not quality.beats_a_constant(scoring.measure, self._held_out):
            raise NotScored(Why.NO_BETTER_THAN_A_CONSTANT)

    def on_held_out_rows(self, variant: RunOnDemand) -> Quality:
        return self._quality(variant, self._held_out, held_out=True)

    def on_other_rows(self, variant: RunOnDemand) -> Quality:
        """This is for a search, which must not pick its winner by the rows that are to judge it."""
        return self._quality(variant, self._other_rows, held_out=False)

    @cached_property
    def _other_rows(self) -> RowScores:
        return self._scores(self._model, _ROWS_OF_A_SEARCH, held_out=False)

    def _quality(self, variant: RunOnDemand, of_float32: RowScores, held_out: bool) -> Quality:
        own = self._scores(variant, len(of_float32.own), held_out).own
        return quality.of(self._scoring.measure, own, of_float32.own)

    def _scores(self, variant: RunOnDemand, most_rows: int, held_out: bool) -> RowScores:
        batches, deadline = math.ceil(_ROWS_AT_ONCE / variant.spec.batch_size), time.monotonic() + _MOST_SECONDS
        parts: list[RowScores] = []
        while not (parts and (parts[-1].is_last or time.monotonic() > deadline)):
            if sum(len(each.own) for each in parts) >= most_rows:
                break
            parts.append(variant.ask(ScoreRows(self._scoring, held_out, len(parts) * batches, batches)))
        own, of_the_constant = zip(*((each.own, each.of_the_constant) for each in parts), strict=True)
        return RowScores(np.concatenate(own)[:most_rows], np.concatenate(of_the_constant)[:most_rows], True)
