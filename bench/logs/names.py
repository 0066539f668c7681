"""What a name in a log stands for. Names arrive here with every digit turned to 0."""

import re
from enum import Enum
from functools import lru_cache


class Kind(Enum):
    LOSS = "loss"
    METRIC = "metric"
    SPEED = "speed"
    OTHER = "other"
    """Followed only on a line that reports progress."""
    IGNORED = "ignored"


_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_IGNORED = re.compile(
    r"\b(best|lowest|max|min|clip|clipping|scale|scaler|scaling|weights?|coeff?|lambda|factor|thresh|threshold|limit"
    r"|tol|tolerance|patience|target|margin|timeout|interval|lr|learning|lrn|wd|decay|momentum|eps|epsilon|seed|size"
    r"|num|time|training cost|elapsed|eta|epochs?|iter|iteration|steps?|batch)\b"
)
_QUALIFIED_LOSS = re.compile(r"(batch|step|iter|epoch) loss|loss (batch|step|iter|epoch)")
_LOSS = re.compile(r"loss|cross ?entropy|smooth ?l\b|\b(nll|ce|bce|xent|mse|rmse|mae|cost|log likelihood)\b")
_METRIC = re.compile(r"accuracy|\b(acc|err|error|ppl|perplexity|m ap|map|m?io ?u|auc|bleu|precision|recall|top)\b")
_HELD_OUT = re.compile(r"\b(val|valid|validation|validating|test|testing|dev|eval|evaluation|evaluating)\b")
_WHOLE_LOSS = re.compile(r"((train|training|total|avg|average|mean|current|running|batch|epoch) )*loss( total)?")


def _words(name: str) -> str:
    return " ".join(_WORD.findall(name)).lower()


@lru_cache(4096)
def kind_of(name: str) -> Kind:
    words = _words(name)
    if _IGNORED.search(_QUALIFIED_LOSS.sub("loss", words)):
        return Kind.IGNORED
    if words in ("speed", "throughput"):
        return Kind.SPEED
    if _LOSS.search(words):
        return Kind.LOSS
    return Kind.METRIC if _METRIC.search(words) else Kind.OTHER


@lru_cache(4096)
def is_held_out(name: str) -> bool:
    return bool(_HELD_OUT.search(_words(name)))


def is_whole_loss(name: str) -> bool:
    """As opposed to one term of it."""
    return bool(_WHOLE_LOSS.fullmatch(_words(name))) and not re.search(r"\d", name)
