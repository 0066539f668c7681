"""Scores the variants in int8 or half precision on the held-out rows, beside float32."""

import math
import time

import numpy as np

from bench.diagnosis import quality
from bench.match.prediction.reference import Asked, Reference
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


class Judge:
    def __init__(self, reference: Reference) -> None:
        """Raises NotScored if no variant's quality can be known."""
        self._model, info = reference.model, reference.model.spec.model_info
        if info.has("untrained"):
            raise NotScored(Why.UNTRAINED)
        if not (scoring := self._model.ask(ChooseScoring())):
            raise NotScored(Why.NO_SCORE)
        self._scoring: Scoring = scoring
        self._of_float32 = {True: self._scores(self._model, True, MOST_ROWS)}
        if len(self._of_float32[True].own) < quality.FEWEST_ROWS:
            raise NotScored(Why.FEW_HELD_OUT)
        if not quality.beats_a_constant(scoring.measure, self._of_float32[True]):
            raise NotScored(Why.NO_BETTER_THAN_A_CONSTANT)

    def on_held_out_rows(self, variant: Asked) -> Quality:
        return self._quality(variant, held_out=True)

    def on_other_rows(self, variant: Asked) -> Quality:
        """This is for a search, which must not pick its winner by the rows that are to judge it."""
        if False not in self._of_float32:
            self._of_float32[False] = self._scores(self._model, False, _ROWS_OF_A_SEARCH)
        return self._quality(variant, held_out=False)

    def _quality(self, variant: Asked, held_out: bool) -> Quality:
        float32s = self._of_float32[held_out].own
        return quality.of(self._scoring.measure, self._scores(variant, held_out, len(float32s)).own, float32s)

    def _scores(self, variant: Asked, held_out: bool, most_rows: int) -> RowScores:
        batches, deadline = math.ceil(_ROWS_AT_ONCE / variant.spec.batch_size), time.monotonic() + _MOST_SECONDS
        parts: list[RowScores] = []
        while not (parts and (parts[-1].is_last or time.monotonic() > deadline)):
            if sum(len(each.own) for each in parts) >= most_rows:
                break
            parts.append(variant.ask(ScoreRows(self._scoring, held_out, len(parts) * batches, batches)))
        own, of_the_constant = zip(*((each.own, each.of_the_constant) for each in parts), strict=True)
        return RowScores(np.concatenate(own)[:most_rows], np.concatenate(of_the_constant)[:most_rows], True)
