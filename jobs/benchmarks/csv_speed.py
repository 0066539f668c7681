"""Times the CSV reader against pandas.read_csv on a file shaped like Kaggle's MNIST, and against a tenth of it.

The aims are at most 1.5 times pandas, and about 10 times the tenth. Times are CPU seconds, the best of --repeats.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from bench.data.decode import decode
from bench.suite.load import load_suite

COLUMNS = 784
BLOCK_ROWS = 1000


def write(path: Path, rows: int, floats: bool) -> None:
    rng = np.random.default_rng(0)
    pixels = rng.integers(256, size=(BLOCK_ROWS, COLUMNS)) * (rng.random((BLOCK_ROWS, COLUMNS)) < 0.3)
    frame = pd.DataFrame((pixels / 255).round(4) if floats else pixels).add_prefix("pixel")
    frame.insert(0, "label", rng.integers(10, size=BLOCK_ROWS))
    header, *lines = frame.to_csv(index=False).splitlines(keepends=True)
    with path.open("w") as file:
        file.write(header)
        file.writelines(lines[row % BLOCK_ROWS] for row in range(rows))


def load(path: Path) -> None:
    workload = load_suite({"model": "mlp", "data": str(path)}).entries[0].workload
    with tempfile.TemporaryDirectory() as cache:
        decode(workload, Path(cache))


def seconds(read: Callable[[Path], object], path: Path) -> float:
    started = time.process_time()
    read(path)
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=60_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--floats", action="store_true", help="write fractions instead of whole numbers")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        whole, tenth = Path(folder, "whole.csv"), Path(folder, "tenth.csv")
        write(whole, options.rows, options.floats)
        write(tenth, options.rows // 10, options.floats)
        trials = [(pd.read_csv, whole), (load, whole), (load, tenth)]
        theirs, ours, small = np.min([[seconds(*trial) for trial in trials] for _ in range(options.repeats)], axis=0)
    print(f"{options.rows:,} x {COLUMNS}: matchbench {ours:.2f} s, pandas.read_csv {theirs:.2f} s")
    print(f"Ratio to pandas: {ours / theirs:.2f}")
    print(f"Ratio to a tenth of the rows ({small:.2f} s): {ours / small:.1f}")


if __name__ == "__main__":
    main()
