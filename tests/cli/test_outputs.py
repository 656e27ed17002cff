"""Outputs are in the format of their name, and take the place of no user's file."""

import gzip
import io
import json
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest

import nearlab as library
from nearlab import InputError
from nearlab.tables import workbook
from nearlab.tables.receipts import replacing_own
from nearlab.tables.writing import write_table

NEW = pd.DataFrame({"x0": [1.5, 8.5, 2.5], "x1": [2.0, 9.0, 1.0]})
EXPECTED = ["low", "high", "low"]
PREDICT = "predict", "model=m.nearlab", "data.path=new.csv"


@pytest.fixture(autouse=True)
def model(nearlab):
    NEW.to_csv("new.csv", index=False)
    model = library.KNNClassifier(1).fit(np.array([[1.0, 1.0], [9.0, 9.0]]), ["low", "high"])
    model.save("m.nearlab")
    return model


def test_only_unchanged_predictions_are_replaced(nearlab):
    nearlab(*PREDICT, "out=p.csv")
    nearlab(*PREDICT, "out=p.csv")
    Path("copy.csv").write_bytes(Path("p.csv").read_bytes())
    Path("p.csv").write_text(edited := Path("p.csv").read_text().replace("high", "HIGH"))
    assert "'p.csv' has changed" in nearlab(*PREDICT, "out=p.csv", status=2).err
    assert "'copy.csv' exists" in nearlab(*PREDICT, "out=copy.csv", status=2).err
    assert Path("p.csv").read_text() == edited
    Path("p.csv").write_text("")
    nearlab(*PREDICT, "out=p.csv")
    assert pd.read_csv("p.csv").prediction.tolist() == EXPECTED


def test_a_link_stays_a_link_and_protects_its_file(nearlab):
    Path("link.csv").symlink_to("kept/real.csv")
    for _ in range(2):
        nearlab(*PREDICT, "out=link.csv")
    assert Path("link.csv").is_symlink() and pd.read_csv("kept/real.csv").prediction.tolist() == EXPECTED
    Path("link.png").symlink_to("kept/real.csv")
    assert "nearlab's explanation" in nearlab("explain", *PREDICT[1:], "out=link.png", status=2).err
    Path("folder.csv").mkdir()
    assert "is a folder" in nearlab(*PREDICT, "out=folder.csv", status=2).err
    assert "not a folder" in nearlab(*PREDICT, "out=new.csv/p.csv", status=2).err


def test_a_file_saved_during_the_work_is_kept():
    with pytest.raises(InputError, match="exists"), replacing_own(Path("p.csv"), "predictions") as file:
        file.write(b"ours")
        Path("p.csv").write_text("theirs")
    assert Path("p.csv").read_text() == "theirs" and not list(Path().glob(".*"))


def test_the_last_suffix_decides(nearlab, model):
    nearlab(*PREDICT, "out=a.tsv.csv")
    assert pd.read_csv("a.tsv.csv").prediction.tolist() == EXPECTED
    for name in ("x.parquet.gz", "x.xls", "x.json", "x"):
        assert repr(name) in nearlab(*PREDICT, f"out={name}", status=2).err
    assert "'x.gif'" in nearlab("explain", *PREDICT[1:], "out=x.gif", status=2).err
    with pytest.raises(InputError, match=r"\.svg"):
        library.plot_explanation(model.explain(NEW[:1].to_numpy()), "x.txt")
    assert not list(Path().glob("x*"))
    for _ in range(2):
        library.plot_explanation(model.explain(NEW[:1].to_numpy()), "x.pdf")
    assert Path("x.pdf").read_bytes().startswith(b"%PDF")


def test_explain_says_what_filled_a_gap_in_an_array(nearlab):
    np.save("gap.npy", [[1, 1], [np.nan, 9]])
    assert "Imputed: x0 = 5" in nearlab("explain", "model=m.nearlab", "data.path=gap.npy", "row=1").out


def test_a_workbook_has_numbers_and_inert_text(nearlab):
    X = pd.DataFrame({"mass": ["1,5 kg", "9,5 kg"], "share": ["5%", "7%"]})
    library.KNNClassifier(1).fit(X, ["=low", "high"]).save("m.nearlab")
    notes = ["=1+1", "{=A1}", "https://example.org", "007", "<r><t>x</t></r>", "a & b"]
    new = pd.DataFrame({"mass": ["1,25 kg"] * 5 + ["NA"], "share": "5%", "=note": notes})
    new.to_csv("new.csv", index=False, sep=";")
    nearlab(*PREDICT, "out=p.xlsx")
    mass, share, note, predicted, *_ = openpyxl.load_workbook("p.xlsx").active.columns
    assert [cell.value for cell in mass] == ["mass", *[1.25] * 5, "NA"]
    assert "kg" in mass[1].number_format.replace("\\", "") and (share[1].value, share[1].number_format[-1]) == (
        0.05,
        "%",
    )
    assert [cell.value for cell in note] == ["=note", *notes] and predicted[1].value == "=low"
    assert {(cell.data_type, cell.hyperlink) for cell in note + predicted} == {("s", None)}


def test_a_workbook_keeps_what_excel_has_no_type_for():
    moment = pd.Timestamp("2020-01-02 03:04")
    row = {"id": 2**62, "n": 3, "far": np.inf, "true": True, "time": moment, "zoned": moment.tz_localize("UTC")}
    write_table(Path("t.xlsx"), [pd.DataFrame([row | {"none": pd.NaT}])])
    _, written = openpyxl.load_workbook("t.xlsx").active.values
    assert written == (str(2**62), 3, "inf", True, moment, "2020-01-02 03:04:00+00:00", None)


@pytest.mark.parametrize(
    ("limit", "message"), [("_MOST_ROWS", "2 rows"), ("_MOST_COLUMNS", "2 columns"), ("_LONGEST_TEXT", "2 characters")]
)
def test_what_excel_cannot_hold_is_refused(nearlab, monkeypatch, limit, message):
    monkeypatch.setattr(workbook, limit, 2)
    assert f"holds {message}" in nearlab(*PREDICT, "out=p.xlsx", status=2).err
    assert sorted(path.name for path in Path().iterdir()) == ["m.nearlab", "new.csv"]


# The commands share one new interpreter, but each runs in a fork of it: none can use what another has imported.
FORKED = """
import json, os, sys
import nearlab.cli.commands
from nearlab.cli.main import main
for arguments in json.loads(sys.argv[1]):
    if not os.fork():
        os._exit(main(arguments))
    assert os.wait()[1] == 0, arguments
"""


@pytest.mark.slow
def test_every_format_works_in_a_process_that_has_used_no_other():
    for name in ("n.csv.gz", "n.csv.bz2", "n.csv.xz", "n.zip"):
        NEW.to_csv(name, index=False)
    NEW.to_parquet("n.parquet")
    NEW.to_excel("n.xlsx", index=False)
    np.save("n.npy", NEW)
    np.savez("n.npz", X=NEW)
    np.hstack([np.full((3, 1), 2, "<i4").view("<f4"), NEW.to_numpy("<f4")]).tofile("n.fvecs")
    with h5py.File("n.h5", "w") as file:
        file["X"] = NEW.to_numpy()
    readers = {
        "csv": pd.read_csv,
        "tsv": lambda name: pd.read_csv(name, sep="\t"),
        "csv.gz": lambda name: pd.read_csv(io.BytesIO(gzip.decompress(Path(name).read_bytes()))),
        "tsv.gz": lambda name: pd.read_csv(name, sep="\t", compression="gzip"),
        "parquet": pd.read_parquet,
        "pq": pd.read_parquet,
        "xlsx": lambda name: pd.read_excel(name, engine="openpyxl"),
    }
    inputs = ["new.csv", *sorted(path.name for path in Path().glob("n.*"))]
    endings = [list(readers)[number % len(readers)] for number in range(len(inputs))]
    pictures = {"png": b"\x89PNG", "svg": b"<?xml", "pdf": b"%PDF", "jpg": b"\xff\xd8"}
    pairs = list(zip(inputs, endings, strict=True))
    commands = [[*PREDICT[:2], f"data.path={name}", f"out=from-{name}.{ending}"] for name, ending in pairs]
    commands += [["explain", *PREDICT[1:], f"out=why.{ending}"] for ending in pictures]
    done = subprocess.run([sys.executable, "-c", FORKED, json.dumps(commands)], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for name, ending in pairs:
        assert readers[ending](f"from-{name}.{ending}").prediction.tolist() == EXPECTED
    for ending, start in pictures.items():
        assert Path(f"why.{ending}").read_bytes().startswith(start)
