"""From a CSV file to encoded rows and labels, against `pandas.read_csv` alone."""

import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.harness import Cases, Row, against_fastest, case, timed
from nearlab.tables import DataSettings, read_labelled


def long_table(n_rows: int, gaps: slice = slice(0)) -> pd.DataFrame:
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=(n_rows, 10)).round(4)
    numbers[gaps] = np.nan
    words = {"town": rng.choice(["Ayr", "Bath"], n_rows), "y": rng.choice(list("abc"), n_rows)}
    return pd.DataFrame(numbers).add_prefix("x").assign(n=rng.integers(0, 999, n_rows), **words)


def wide_table(n_rows: int, whole: bool = False) -> pd.DataFrame:
    rng, shape = np.random.default_rng(0), (n_rows, 5000)
    numbers = rng.integers(0, 256, shape) if whole else rng.normal(size=shape).round(4)
    return pd.DataFrame(numbers).add_prefix("x").assign(y=rng.choice(list("abc"), n_rows))


def measure(make_table: Any, dialect: dict[str, str], name: str) -> Row:
    """pandas is told the dialect, and runs both with and without `low_memory`."""
    with tempfile.TemporaryDirectory() as folder:
        make_table().to_csv(path := f"{folder}/t.csv", index=False, na_rep="NA", **dialect)
        readers = {
            "nearlab": partial(read_labelled, DataSettings(path=path, target="y")),
            "pandas.read_csv": partial(pd.read_csv, path, **dialect),
            "pandas.read_csv(low_memory=False)": partial(pd.read_csv, path, low_memory=False, **dialect),
        }
        return against_fastest(name, {label: partial(timed, read) for label, read in readers.items()}, 0.5, rounds=5)


def cases(folder: Path | None, quick: bool, portable: bool) -> Cases:
    n = 100_000 if quick else 1_000_000
    for name, make_table, dialect in (
        (f"{n:,} rows", partial(long_table, n), {}),
        (f"{n:,} rows with semicolons and decimal commas", partial(long_table, n), {"sep": ";", "decimal": ","}),
        (f"{n:,} rows with a late NA", partial(long_table, n, slice(-5, -4)), {}),
        (f"{n:,} rows with NA in every 50th", partial(long_table, n, slice(7, None, 50)), {}),
        (f"5,000 columns and {n // 500:,} rows", partial(wide_table, n // 500), {}),
        (f"5,000 columns of whole numbers and {n // 500:,} rows", partial(wide_table, n // 500, True), {}),
    ):
        yield case(f"reading: a CSV of {name}", measure, make_table, dialect)
