"""predict, explain and recall."""

import json
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest

import nearlab as library
from nearlab.runs import prediction


@pytest.fixture
def model(nearlab, birds):
    birds.assign(species=birds.species.where(birds.index != 2)).to_csv("birds.csv", index=False)
    nearlab("data.path=birds.csv", "data.target=species", "k=3", "scaling=standard", "out=run")
    return library.load("run/model.nearlab")


@pytest.mark.parametrize("out", ["p.csv", "p.tsv", "p.parquet", "p.csv.gz"])
def test_predict_streams_rows_in_order(nearlab, birds, model, monkeypatch, out):
    monkeypatch.setattr(prediction, "_CELLS_AT_ONCE", 500)
    new = birds.drop(columns="species").iloc[::-1, ::-1].replace("Anvers", "Atlantis").rename(columns=str.title)
    new.to_csv("new.csv", index=False, sep=";", decimal=",")
    nearlab("predict", "model=run/model.nearlab", "data.path=new.csv", f"out={out}")
    written = (
        pd.read_parquet(out)
        if "parquet" in out
        else pd.read_csv(out, sep="\t" if "tsv" in out else ",", na_filter=False)
    )
    assert written["Bird Id"].tolist() == new["Bird Id"].tolist()
    assert written.prediction.tolist() == model.predict(new).tolist()
    np.testing.assert_allclose(written[[f"probability_{label}" for label in model.classes_]], model.predict_proba(new))


def test_predict_loses_nothing(nearlab, birds, model):
    before = Path("birds.csv").read_bytes()
    Path("link.csv").symlink_to("birds.csv")
    for out in ("./birds.csv", "link.csv", "run/model.nearlab"):
        assert "also an input" in nearlab("predict", "model=run", "data.path=birds.csv", f"out={out}", status=2).err
    birds.drop(columns="mass").to_csv("short.csv")
    assert "no column 'mass'" in nearlab("predict", "model=run", "data.path=short.csv", status=2).err
    assert (
        "not known as nearlab's predictions"
        in nearlab("predict", "model=run", "data.path=short.csv", "out=birds.csv", status=2).err
    )
    assert Path("birds.csv").read_bytes() == before
    for _ in range(2):
        nearlab("predict", "model=run", "data.path=birds.csv")
    assert Path("predictions.csv").read_text() == Path("predictions-2.csv").read_text()


def test_a_model_remembers_how_its_file_was_read(nearlab):
    pd.DataFrame({"x": [0, 5, 5, 9, -999] * 8, "c": 1, "y": list("lmmhm") * 8}).to_csv("t.csv", index=False)
    nearlab("data.path=t.csv", "data.target=y", "data.missing=-999", "data.categorical=c", "k=1", "out=run")
    Path("new.csv").write_text("x,c\n-999,1.0\n")
    out = nearlab("explain", "model=run", "data.path=new.csv").out
    assert "Prediction: m" in out and "Imputed: x = 5" in out and "unseen" not in out


def test_explain_names_rows_of_the_users_file(nearlab, birds, model):
    out = nearlab("explain", "model=run", "data.path=birds.csv", "row=22").out
    neighbors = model.explain(birds.iloc[[22]]).neighbors
    assert neighbors.row[0] == 22 and neighbors.label.tolist() == birds.species[neighbors.row].tolist()
    assert "Imputed: width (cm)" in out and "Tally:" in out
    assert Path("explanation.png").read_bytes().startswith(b"\x89PNG")
    assert "rows 0 to 119" in nearlab("explain", "model=run", "data.path=birds.csv", "row=120", status=2).err


@pytest.mark.parametrize("metric", ["manhattan", "mahalanobis", "cosine"])
@pytest.mark.parametrize("dims", [1, 2, 5])
@pytest.mark.parametrize("kind", [library.KNNClassifier, library.KNNRegressor])
def test_pictures_show_the_neighbours(kind, dims, metric):
    X = np.random.default_rng(0).normal(size=(60, dims)) * 7 + 3
    explanation = kind(4, metric=metric, scaling="standard").fit(X, np.arange(60) % 10).explain(X[:1] + 0.1)
    axes = library.plot_explanation(explanation).axes[1]
    assert [int(text.get_text()) for text in axes.texts] == explanation.neighbors.row.tolist()[:15]
    assert len(axes.images) == (dims == 2)
    if dims == 2:
        np.testing.assert_allclose([text.xy for text in axes.texts], X[explanation.neighbors.row])


VECTORS = np.random.default_rng(0).integers(0, 256, (3000, 8)).astype(np.float32)


def write_vectors(name):
    if name.endswith("vecs"):
        body = VECTORS.astype("u1" if name.endswith("bvecs") else "<f4").view("u1")
        np.hstack([np.full((len(body), 1), 8, "<i4").view("u1"), body]).tofile(name)
    elif name.endswith("parquet"):
        (
            pd.DataFrame({"v": list(VECTORS), "id": 1}) if "list" in name else pd.DataFrame(VECTORS).add_prefix("c")
        ).to_parquet(name)
    else:
        (np.save if name.endswith("npy") else np.savez)(name, VECTORS)


@pytest.mark.parametrize("name", ["v.npy", "v.npz", "v.fvecs", "v.bvecs", "list.parquet", "columns.parquet"])
def test_recall_reads_vectors(nearlab, name):
    write_vectors(name)
    np.save("q.npy", VECTORS[:40] + 9)
    nearlab(
        "recall",
        f"data.path={name}",
        "data.test=q.npy",
        "backend=annoy",
        "backend.effort=12",
        "backend.n_trees=1",
        "out=run",
    )
    found = library.AnnoyIndex(n_trees=1, effort=12).fit(VECTORS).search(VECTORS[:40] + 9, 10)[0]
    kth = np.sort(np.linalg.norm(VECTORS[:40, None] + 9.0 - VECTORS.astype(float), axis=2))[:, 9:10]
    assert pd.read_csv("run/results.csv").recall.tolist() == pytest.approx([1, (found <= kth + 1e-9).mean()])


def test_a_hopeless_curve_is_cut_short_unless_its_targets_were_asked_for(nearlab, monkeypatch):
    monkeypatch.setattr("nearlab.runs.work._HOPELESS", 0)
    monkeypatch.setattr("nearlab.runs.work._WORTH_SAVING", 0)
    np.save("v.npy", VECTORS)
    arguments = "recall", "data.path=v.npy", "backend=faiss", "out=run"
    for _ in range(2):  # the second resumes
        assert "backend.target_recall=0.7,0.8,0.9,0.95,0.98,0.99,0.999" in nearlab(*arguments).out
        assert pd.read_csv("run/results.csv")["backend.target_recall"].dropna().tolist() == [0.5]
    assert "Cut short" not in nearlab(*arguments, "backend.target_recall=0.5,0.9").out
    assert pd.read_csv("run/results.csv")["backend.target_recall"].dropna().tolist() == [0.5, 0.9]


def test_recall_traces_curves_in_the_files_own_metric(nearlab):
    with h5py.File("a.hdf5", "w") as file:
        file["train"], file["test"], file.attrs["distance"] = VECTORS[:2500], VECTORS[2500:], "angular"
    out = nearlab("recall", "data.path=a.hdf5", "out=run").out
    rows = pd.read_csv("run/results.csv")
    assert set(rows.metric) == {"cosine"} and set(rows.backend) == {"exact", "partition", "faiss", "annoy"}
    assert "500 more" in out
    assert (rows.recall >= rows["backend.target_recall"].fillna(1) - 0.005).all()
    real = rows[rows["index"] != "exact"]
    for row in real.itertuples():
        assert row.pareto == (not ((real.recall >= row.recall) & (real.qps > row.qps)).any())
    assert json.loads(Path("run/best.json").read_text())["recall"] >= 0.95 and not Path("run/model.nearlab").exists()


def test_normalized_vectors_are_compared_by_cosine(nearlab):
    with h5py.File("a.hdf5", "w") as file:
        file["train"], file["test"], file.attrs["distance"] = VECTORS[:200], VECTORS[200:220], "normalized"
    nearlab("recall", "data.path=a.hdf5", "backend=exact", "out=run")
    assert set(pd.read_csv("run/results.csv").metric) == {"cosine"}
