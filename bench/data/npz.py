"""NumPy archives."""

import zipfile

import numpy as np

from bench.data.dataset import Writer
from bench.errors import UserError
from bench.suite.source import Source


def read(writer: Writer, source: Source) -> None:
    try:
        with np.load(source.path or "") as archive:
            writer.append([archive["X"]], [archive["y"]])
    except (OSError, ValueError, KeyError, zipfile.BadZipFile) as error:
        raise UserError(source.path, f"cannot read arrays X and y from it: {error}") from None
