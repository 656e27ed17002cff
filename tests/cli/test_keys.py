"""A key that cannot take effect is refused by name."""

import numpy as np
import pandas as pd
import pytest

TABLE = pd.DataFrame({"a": np.arange(30) * 0.7, "b": np.arange(30) % 4, "y": np.arange(30) % 2})


@pytest.fixture(autouse=True)
def files(nearlab):
    TABLE.to_csv("t.csv", index=False)
    TABLE.to_parquet("t.parquet")
    TABLE.to_excel("t.xlsx", sheet_name="rows", index=False)
    np.savez("t.npz", X=TABLE[["a", "b"]], y=TABLE.y)


@pytest.mark.parametrize(
    "arguments",
    [
        "data.path=t.csv data.target=y data.sheet=rows",
        "data.path=t.csv data.target=y data.dayfirst=true",
        "data.path=t.csv data.target=a data.match_case=true",
        "data.path=t.csv data.target=y data.match_case=true",
        "data.path=t.csv data.target=y data.features=a data.categorical=b",
        "data.path=t.xlsx data.target=y data.separator=tab",
        "data.path=t.xlsx data.target=y data.encoding=cp1252",
        "data.path=t.parquet data.target=y data.header=1",
        "data.path=t.parquet data.target=y data.decimal=comma",
        "data.path=t.parquet data.target=y data.test=t.xlsx data.separator=tab",
        "data.path=t.npz data.header=0",
        "data.path=t.npz data.decimal=point",
        "data.path=t.npz data.missing=unknown",
        "data=iris data.encoding=cp1252",
        "data=students data.decimal=comma",
        "data=iris hydra/launcher=joblib cluster=local",
        "recall data.path=t.npz data.target=y",
        "recall data.path=t.npz data.test=t.npz data.queries=5",
    ],
)
def test_the_last_key_is_refused(nearlab, arguments):
    key = arguments.split()[-1].partition("=")[0]
    assert nearlab(*arguments.split(), "dry_run=true", status=2).err.startswith(f"nearlab: {key} ")


def test_a_key_may_suit_one_of_two_files_or_be_at_its_default(nearlab):
    keys = "data.sheet=rows", "data.header=1", "data.encoding=utf-8"
    assert "Plan" in nearlab("data.path=t.parquet", "data.test=t.xlsx", "data.target=y", *keys, "dry_run=true").out


def test_using_a_model_refuses_keys_too(nearlab):
    nearlab("data.path=t.csv", "data.target=y", "k=3", "scaling=none", "out=run")
    for command in ("predict", "explain"):
        for key in ("data.sheet=rows", "data.dayfirst=false", "hydra/launcher=joblib"):
            refusal = nearlab(command, "model=run", "data.path=t.csv", key, status=2).err
            assert f"{key.partition('=')[0]} does not apply" in refusal
