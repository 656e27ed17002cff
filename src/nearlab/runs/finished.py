"""A finished run, read back from its folder."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import pandas as pd

from nearlab.runs.folder import RunFolder
from nearlab.runs.records import Failure, Provenance, Summary, from_json


@dataclass(frozen=True)
class FinishedRun:
    path: Path
    summary: Summary
    table: pd.DataFrame  # results.csv
    best: pd.Series  # its chosen row, with the corrected and held-out scores; None where a figure is missing
    failures: list[Failure]
    provenance: Provenance

    @classmethod
    def read(cls, path: Path) -> Self:
        folder = RunFolder(path)
        return cls(
            path,
            from_json(Summary, folder.read_json("summary.json")),
            # Arrow's parser gives back every digit that was written.
            pd.read_csv(path / "results.csv", keep_default_na=False, na_values=[""], engine="pyarrow"),
            pd.Series(folder.read_json("best.json"), dtype=object),
            from_json(list[Failure], folder.read_json("failures.json")),
            from_json(Provenance, folder.read_json("run.json")),
        )
