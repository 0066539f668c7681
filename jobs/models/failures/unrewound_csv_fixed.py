"""unrewound_csv.py, with an iterator that rewinds."""

from unrewound_csv import csv_iterator as data
from unrewound_csv import metrics, model

__all__ = ["data", "metrics", "model"]
