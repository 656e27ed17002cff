"""Sparse files, text, bits and places, from the command line."""

import json
import pickle
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.datasets import dump_svmlight_file
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import r2_score
from sklearn.metrics.pairwise import haversine_distances
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

from nearlab import KNNRegressor
from nearlab.runs.problem import read_problem
from nearlab.runs.settings import Settings
from nearlab.tables import DataSettings, NewRows, read_labelled

rng = np.random.default_rng(0)
SMALL = rng.random((100, 30)) * (rng.random((100, 30)) < 0.4)
SMALL[:80, -3:] = 0  # only new rows have the last columns
Y = SMALL[:, :5].sum(axis=1) + rng.normal(0, 0.1, 100)
WORDS = [f"w{number}" for number in range(200)]
TEXTS = [", ".join([*rng.choice(WORDS[:8], 5), *rng.choice(WORDS, rng.integers(2, 9))]) for _ in range(100)]
FOLDS = KFold(5, shuffle=True, random_state=0)
ONE = "k=4", "weights=distance", "out=run"


def wide(rows):
    rows = sparse.csr_matrix(rows)
    return sparse.csr_matrix((rows.data, rows.indices * 100_000, rows.indptr), (rows.shape[0], 3_000_000))


def best():
    return json.loads(Path("run/best.json").read_text())


def oracle(metric):
    return KNeighborsRegressor(4, weights="distance", metric=metric, algorithm="brute")


@pytest.mark.baselines
@pytest.mark.figures
def test_libsvm_rows_stay_sparse_and_new_files_have_their_own_width(nearlab):
    dump_svmlight_file(wide(SMALL[:80]), Y[:80], "train.svm", zero_based=False)
    dump_svmlight_file(wide(SMALL[80:]), Y[80:], "more.svm", zero_based=False)
    dump_svmlight_file(wide(fewer := SMALL[80:] * (np.arange(30) < 20)), Y[80:], "fewer.svm", zero_based=False)
    said = nearlab("data.path=train.svm", "data.test=more.svm", "metric=euclidean", "scaling=none,standard", *ONE).out
    assert "Left out: scaling=standard needs dense columns" in said and "a linear model" in said
    model = oracle("euclidean").fit(SMALL[:80], Y[:80])
    assert best()["score"] == pytest.approx(cross_val_score(model, SMALL[:80], Y[:80], cv=FOLDS).mean())
    assert best()["score_test"] == pytest.approx(r2_score(Y[80:], model.predict(SMALL[80:])))
    for name, rows in (("more", SMALL[80:]), ("fewer", fewer)):
        nearlab("predict", "model=run", f"data.path={name}.svm", f"out={name}.csv")
        np.testing.assert_allclose(pd.read_csv(f"{name}.csv")["prediction"], model.predict(rows))
    assert "near in index_" in nearlab("explain", "model=run", "data.path=more.svm").out


def test_scipys_files_take_labels_inside_or_beside(nearlab):
    sparse.save_npz("X.npz", wide(SMALL).tocoo())
    np.save("y.npy", Y)
    np.savez("both.npz", **np.load("X.npz"), y=Y)
    np.testing.assert_array_equal(read_labelled(DataSettings(path="both.npz")).rows.targets[:, 0], Y)
    nearlab("data.path=X.npz", "data.target=y.npy", *ONE)
    table = pd.read_csv("run/results.csv").set_index("metric")
    assert table["scaling"].to_dict() == {"cosine": "none", "euclidean": "none"}
    assert table["score"]["cosine"] == pytest.approx(cross_val_score(oracle("cosine"), SMALL, Y, cv=FOLDS).mean())
    assert "10 of them already searched" in nearlab("data.path=both.npz", "k=3", "out=run").out
    problem = read_problem(Settings("sweep", DataSettings(path="both.npz")))
    assert pickle.loads(pickle.dumps(problem)).hashes == problem.hashes

    sparse.save_npz("narrow.npz", sparse.csr_array(SMALL))
    dump_svmlight_file(wide(SMALL), Y, "new.svm", zero_based=False)
    Path("t.csv").write_text("a,b\n1,2\n")
    for name, message in [("narrow.npz", "3,000,000 are needed"), ("new.svm", "from 0 or 1"), ("t.csv", "is a table")]:
        assert message in nearlab("predict", "model=run", f"data.path={name}", status=2).err
    for key, message in [
        ("data.target=-1", "cannot be a column"),
        ("data.drop=x1", "data.drop does not apply"),
        ("data.text=x1", "data.text does not apply"),
        ("backend=partition", "PartitionIndex cannot search sparse rows"),
    ]:
        assert message in nearlab("data.path=both.npz", key, status=2).err


def test_recall_saves_an_exact_index_of_sparse_rows(nearlab):
    dump_svmlight_file(wide(SMALL[:80]), Y[:80], "rows.svm")
    dump_svmlight_file(wide(SMALL[80:]), Y[80:], "queries.svm")
    said = nearlab("recall", "data.path=rows.svm", "data.test=queries.svm", "out=run").out
    assert "Left out: backend=faiss" in said and "Only exact search ran" in said
    nearlab("search", "index=run", "data.path=queries.svm", "k=3")
    found, expected = pd.read_csv("neighbors.csv"), cdist(SMALL[80:], SMALL[:80], "cosine")
    np.testing.assert_allclose(found["distance"], np.sort(expected)[:, :3].ravel())
    np.testing.assert_array_equal(found["id"], np.argsort(expected)[:, :3].ravel())
    dump_svmlight_file(wide(SMALL[80:]), Y[80:], "open.svm", zero_based=False)
    assert "from 0 or 1" in nearlab("search", "index=run", "data.path=open.svm", status=2).err


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
def test_ann_benchmarks_bits_and_sets_run(nearlab, metric):
    bits = SMALL > 0
    with h5py.File("set.hdf5", "w") as file:
        file.attrs.update(distance=metric, dimension=30, type="dense" if metric == "hamming" else "sparse")
        for name, rows in (("train", bits[:80]), ("test", bits[80:])):
            file[name] = rows if metric == "hamming" else np.nonzero(rows)[1]
            if metric == "jaccard":
                file[f"size_{name}"] = rows.sum(axis=1)
    assert metric in nearlab("recall", "data.path=set.hdf5", "backend=annoy", status=2).err
    nearlab("recall", "data.path=set.hdf5", "out=run")
    np.save("queries.npy", bits[80:])
    nearlab("search", "index=run", "data.path=queries.npy", "k=3")
    expected = np.sort(cdist(bits[80:], bits[:80], metric))[:, :3]
    np.testing.assert_allclose(pd.read_csv("neighbors.csv")["distance"], expected.ravel())


@pytest.mark.parametrize(("others", "keys"), [({"id": range(80)}, []), ({"leak": Y[:80]}, ["data.text=review"])])
def test_text_is_tf_idf_fitted_in_each_fold(nearlab, others, keys):
    pd.DataFrame({"review": TEXTS[:80], **others, "y": Y[:80]}).to_csv("t.csv", index=False)
    pd.DataFrame({"review": TEXTS[80:], "y": Y[80:]}).to_csv("new.csv", index=False)
    said = nearlab("data.path=t.csv", "data.target=y", "data.test=new.csv", *keys, *ONE).out
    assert "text: review" in said and f": {next(iter(others))}" in said
    model = make_pipeline(TfidfVectorizer(), oracle("cosine")).fit(TEXTS[:80], Y[:80])
    assert best()["score"] == pytest.approx(cross_val_score(model, TEXTS[:80], Y[:80], cv=FOLDS).mean())
    assert best()["score_test"] == pytest.approx(model.score(TEXTS[80:], Y[80:]))
    assert "text=['review']" in json.loads(Path("run/summary.json").read_text())["python"]
    nearlab("predict", "model=run", "data.path=new.csv")
    np.testing.assert_allclose(pd.read_csv("predictions.csv")["prediction"], model.predict(TEXTS[80:]))


@pytest.mark.parametrize(
    "content",
    [
        "review\n" + "\n".join(TEXTS[80:]),
        "\n".join(TEXTS[80:]),
        "# " + "\n".join(TEXTS[80:]),
        "review,y\n" + "".join(f'"{text}",\n' for text in TEXTS[80:]),
        "y\tReview\n" + "".join(f"1.5\t{text}\n" for text in TEXTS[80:]),
    ],
    ids=["unquoted", "no header", "like a comment", "no labels yet", "tabs"],
)
def test_new_text_is_read_whole(content):
    model = KNNRegressor().fit(pd.DataFrame({"review": TEXTS[:80]}), Y[:80])
    Path("new.txt").write_text(content)
    rows = NewRows(model.dataset_, DataSettings(path="new.txt"))
    (counts,) = (rows.match.encode(piece).as_scipy() for piece in rows.pieces(100))
    assert (counts != model.encode(TEXTS[80:]).as_scipy()).nnz == 0


def test_text_beside_other_columns_is_offered_and_contradictions_are_refused(nearlab):
    pd.DataFrame({"review": TEXTS, "x": SMALL[:, 0], "y": Y}).to_csv("t.csv", index=False)
    table = "data.path=t.csv", "data.target=y", "dry_run=true"
    assert "data.text=review" in nearlab(*table).out
    assert "text: review" in nearlab(*table, "data.features=review").out
    for key in ("data.features=x", "data.categorical=x", "data.drop=review", "data.text=y", "scaling=standard"):
        nearlab(*table, "data.text=review", key, status=2)


def test_places_with_longitude_first(nearlab):
    places = pd.DataFrame({"lng": rng.uniform(-180, 180, 100), "lat": rng.uniform(-60, 60, 100)})
    places.assign(y=Y).to_csv("t.csv", index=False)
    radians, table = np.radians(places[["lat", "lng"]]), ("data.path=t.csv", "data.target=y")
    said = nearlab(*table, "metric=geo,haversine", *ONE).out
    assert "For degrees, use metric=geo" in said and len(pd.read_csv("run/results.csv")) == 1
    assert best()["score"] == pytest.approx(cross_val_score(oracle("haversine"), radians, Y, cv=FOLDS).mean())
    nearlab("recall", *table, "metric=geo", "backend=exact", "out=index")
    places.loc[0, "lng"] = -200
    places.to_csv("queries.csv", index=False)
    nearlab("search", "index=index", "data.path=queries.csv", "k=2")
    expected = np.sort(haversine_distances(np.radians(places[["lat", "lng"]]), radians))[:, :2] * 6371.0088
    np.testing.assert_allclose(pd.read_csv("neighbors.csv")["distance"], expected.ravel(), atol=1e-6)


def test_neighbours_are_not_kept_where_queries_tie_with_every_row(nearlab, monkeypatch):
    monkeypatch.setattr("nearlab.runs.work._ALWAYS_KEPT", 0)
    pd.DataFrame({"review": WORDS[:100], "y": Y}).to_csv("t.csv", index=False)
    nearlab("data.path=t.csv", "data.target=y", "data.text=review", "baselines=false", *ONE)
    guesses = [r2_score(Y[test], np.full(20, Y[train].mean())) for train, test in FOLDS.split(Y)]
    assert best()["score"] == pytest.approx(np.mean(guesses)) and not list(Path("run").glob("neighbors/*"))


def test_the_order_of_the_features_names_the_latitude_where_their_names_do_not(nearlab):
    places = pd.DataFrame({"a": rng.uniform(-80, 80, 100), "b": rng.uniform(-80, 80, 100)})
    places.assign(y=Y).to_csv("t.csv", index=False)
    radians, table = np.radians(places[["b", "a"]]), ("data.path=t.csv", "data.target=y", "metric=geo")
    assert "b is taken as the latitude" in nearlab(*table, "data.features=b,a", *ONE).out
    nearlab(*table, "data.features=a,b", *ONE, status=2)
    nearlab("predict", "model=run", "data.path=t.csv", "out=p.csv")
    nearlab("recall", *table, "data.features=b,a", "backend=exact", "out=index")
    nearlab("search", "index=index", "data.path=t.csv", "k=2")
    assert best()["score"] == pytest.approx(cross_val_score(oracle("haversine"), radians, Y, cv=FOLDS).mean())
    expected = np.sort(haversine_distances(radians))[:, :2] * 6371.0088
    np.testing.assert_allclose(pd.read_csv("neighbors.csv")["distance"], expected.ravel(), atol=1e-6)


def test_a_sweep_by_hamming_takes_one_value_that_is_no_bit(nearlab):
    rows = rng.integers(2, size=(100, 12))
    rows[7, 3] = 2
    np.savez("t.npz", X=rows, y=Y)
    nearlab("data.path=t.npz", "metric=hamming", *ONE)
    assert "already searched" in nearlab("data.path=t.npz", "metric=hamming", "k=3", "out=run").out
