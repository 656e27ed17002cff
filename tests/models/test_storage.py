import json
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import nearlab
from nearlab import AnnoyIndex, FaissIndex, InputError, KNNClassifier, KNNRegressor

pytestmark = pytest.mark.filterwarnings("ignore:Left out of the features")


def test_a_table_is_preprocessed_as_a_pipeline_would(birds):
    X, y = birds.drop(columns=["species", "Bird ID"]), birds.species
    numeric = X.assign(seen=X.seen.astype("int64"), ringed=X.ringed * 1)
    steps = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy="median"), StandardScaler()), ["width (cm)", "mass", "seen"]),
        (OneHotEncoder(handle_unknown="ignore"), ["island"]),
        remainder="passthrough",
    )
    theirs = make_pipeline(steps, KNeighborsClassifier(weights="distance")).fit(numeric[:80], y[:80])
    with pytest.warns(UserWarning, match="'Bird ID' .identifier"):
        ours = KNNClassifier(weights="distance", scaling="standard").fit(birds.drop(columns="species")[:80], y[:80])
    numeric.loc[90, "island"] = X.loc[90, "island"] = "never seen"
    shuffled = X[80:].iloc[:, ::-1].rename(columns=str.upper)
    np.testing.assert_allclose(ours.predict_proba(shuffled), theirs.predict_proba(numeric[80:]))
    assert ours.explain(X.loc[[90]]).imputed.keys() == {"width (cm)", "island"}


@pytest.mark.parametrize(
    "backend", ["exact", "faiss", "annoy", FaissIndex("cosine", index="hnsw"), AnnoyIndex(n_trees=3, effort=9)]
)
def test_a_loaded_model_predicts_the_same(tmp_path, backend):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2800, 24)), rng.integers(0, 3, 2800)
    model = KNNClassifier(backend=backend, scaling="robust", class_weight={1: 2}, weights="distance", depth=9)
    model.fit(X[:2500], y[:2500], rng.integers(0, 9, 2500)).save(tmp_path / "m")
    loaded = nearlab.load(tmp_path / "m")
    np.testing.assert_array_equal(loaded.predict_proba(X[2500:]), model.predict_proba(X[2500:]))
    assert loaded.index_.settings(9) == model.index_.settings(9) and repr(loaded) == repr(model)


def test_tables_and_several_outputs_are_saved(tmp_path, birds):
    X, y = birds.drop(columns="mass"), np.column_stack([birds.mass, -birds.mass])
    model = KNNRegressor(reduce="pca", reduce_dims=3, scaling="minmax").fit(X, y)
    model.save(tmp_path / "m")
    np.testing.assert_array_equal(nearlab.load(tmp_path / "m").predict(X), model.predict(X))


def rewritten(path, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["model.json"])
    change(manifest)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in (members | {"model.json": json.dumps(manifest)}).items():
            archive.writestr(name, data)
    return path


def test_damage_is_refused_or_harmless(tmp_path):
    X = np.random.default_rng(0).normal(size=(40, 3))
    model = KNNRegressor(backend="annoy").fit(X, X[:, 0])
    model.save(tmp_path / "m")
    whole, refused = (tmp_path / "m").read_bytes(), 0
    for position in range(0, len(whole), 97):
        for damaged in (whole[:position], whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :]):
            (tmp_path / "bad").write_bytes(damaged)
            try:
                np.testing.assert_array_equal(nearlab.load(tmp_path / "bad").predict(X), model.predict(X))
            except InputError:
                refused += 1
    assert refused > 1.9 * len(whole) / 97
    older_library = rewritten(tmp_path / "m", lambda manifest: manifest["index"].update(made_with="0.1"))
    np.testing.assert_array_equal(nearlab.load(older_library).predict(X), model.predict(X))
    with pytest.raises(InputError, match="newer nearlab"):
        nearlab.load(rewritten(tmp_path / "m", lambda manifest: manifest.update(format=99)))


def test_a_failed_save_leaves_the_old_file(tmp_path):
    (tmp_path / "m").write_text("old")
    with pytest.raises(InputError, match="holds no code"):
        KNNRegressor(1, weights=np.exp).fit([[0]], [0]).save(tmp_path / "m")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_format_1_still_opens():
    model = nearlab.load(Path(__file__).parents[1] / "format_1/model.nearlab")
    assert model.predict(pd.DataFrame({"study": [5, 2], "sleep": [7, 8]})).tolist() == ["Pass", "Fail"]


@pytest.mark.parametrize("backend", ["exact", FaissIndex("manhattan", index="flat"), AnnoyIndex(effort=500)])
def test_a_format_1_model_opens_with_values_that_had_no_effect(tmp_path, backend):
    X = np.random.default_rng(0).normal(size=(60, 3))
    model = KNNRegressor(backend=backend).fit(X, X[:, 0])
    model.save(tmp_path / "m")

    def as_format_1(manifest):
        manifest.update(format=1, index={})
        manifest["parameters"].update(metric="euclidean", p=3, sigma=2.0, epsilon=1.0, reduce_dims=2)
        if backend != "exact":
            manifest["parameters"]["backend"]["parameters"].update(effort=500, target_recall=0.5)

    np.testing.assert_array_equal(nearlab.load(rewritten(tmp_path / "m", as_format_1)).predict(X), model.predict(X))
