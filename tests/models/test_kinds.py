"""Sparse rows, text, bits and places under the estimators, against scikit-learn and SciPy."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics.pairwise import cosine_distances, haversine_distances
from sklearn.model_selection import KFold, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

from nearlab import InputError, KNNClassifier, KNNClassifierCV, KNNRegressor, KNNRegressorCV, KNNTransformer, load
from nearlab.models import make_scene

rng = np.random.default_rng(0)
ROWS = sparse.csr_array(sparse.random(150, 40, density=0.3, random_state=rng))
X, QUERIES, Y = ROWS[:120], ROWS[120:], rng.normal(size=120)
WORDS = [f"w{number}" for number in range(400)]
TEXTS = [" ".join(["The", *rng.choice(WORDS[:12], 6), *rng.choice(WORDS, rng.integers(2, 9))]) for _ in range(150)]
PLACES = pd.DataFrame({"Longitude": rng.uniform(-180, 180, 120), "lat": rng.uniform(-80, 80, 120)})


def assert_nearest(model, queries, distances):
    np.testing.assert_allclose(model.kneighbors(queries)[0], np.sort(distances, axis=1)[:, :5], atol=1e-7)


def copies(model, folder):
    model.save(folder / "m.nearlab")
    return model, load(folder / "m.nearlab"), pickle.loads(pickle.dumps(model))


@pytest.mark.parametrize("metric", ["euclidean", "cosine", "cityblock", "hamming", "jaccard"])
def test_sparse_rows_have_scipys_distances_and_their_dense_predictions(metric, tmp_path):
    as_read = bool if metric == "jaccard" else float  # SciPy before 1.15 compares the values too
    expected = cdist(QUERIES.toarray().astype(as_read), X.toarray().astype(as_read), metric)
    dense = KNNRegressor(metric=metric).fit(X.toarray(), Y)
    for model in copies(KNNRegressor(metric=metric).fit(X.tocoo(), Y), tmp_path):
        assert_nearest(model, QUERIES.tocsc(), expected)
        assert_nearest(model, QUERIES.toarray(), expected)
        np.testing.assert_allclose(model.predict(QUERIES), dense.predict(QUERIES))


def test_a_billion_columns_cost_nothing():
    def spread(rows):
        return sparse.csr_array((rows.data, rows.indices * 25_000_000, rows.indptr), (rows.shape[0], 10**9))

    def use(rows, queries):
        regressor = KNNRegressorCV(n_neighbors=[3, 5], cv=2).fit(rows, Y)
        classifier = KNNClassifier(threshold="auto").fit(rows, Y > 0)
        scene = make_scene(explanation := regressor.explain(queries[:1]))
        return [
            *regressor.predict_interval(queries),
            classifier.predict_proba(queries),
            list(regressor.column_weights_.values()),
            explanation.columns["share"],
            np.abs(scene.query),
            KNNTransformer().fit_transform(rows).toarray(),
        ]

    narrow = use(X, QUERIES)
    tracemalloc.start()
    wide, (_, peak) = use(spread(X), spread(QUERIES)), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 50e6
    for ours, expected in zip(wide, narrow, strict=True):
        np.testing.assert_allclose(ours, expected, atol=1e-9)


def test_sparse_batches_add_up():
    rows, y = (
        sparse.random(1300, 5000, density=0.01, random_state=np.random.default_rng(1), format="csr"),
        np.arange(1300.0),
    )
    weights, grown = np.arange(1300) % 7, KNNRegressor()
    for part in (slice(3), slice(3, 1200), slice(1200, None)):
        grown.partial_fit(rows[part], y[part], sample_weight=weights[part])
    np.testing.assert_allclose(grown.predict(rows[-30:]), KNNRegressor().fit(rows, y, weights).predict(rows[-30:]))


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        (X, {"scaling": "standard"}, "scaling=standard needs dense columns"),
        (X, {"reduce": "pca"}, "reduce=pca needs dense columns"),
        (X, {"backend": "partition"}, "PartitionIndex cannot search sparse rows"),
        (X, {"metric": "chebyshev"}, "metric=chebyshev"),
        (TEXTS[:120], {"scaling": "learned"}, "scaling=learned .* text"),
        (TEXTS[:120], {"metric": "hamming"}, "use jaccard|Use jaccard"),
        (["a ?"] * 120, {}, "no words"),
        (pd.DataFrame({"a": TEXTS[:120], "b": Y}), {"text": "a", "features": ["b"]}, "Leave out features"),
        (X.toarray() > 0, {"metric": "jaccard", "scaling": "minmax"}, "scaling=minmax .* metric=jaccard"),
        (PLACES, {"metric": "geo", "reduce": "pca"}, "reduce=pca .* metric=geo"),
        (PLACES.assign(height=1.5), {"metric": "geo"}, "two columns"),
        (PLACES, {"metric": "haversine"}, "metric=geo"),
    ],
)
def test_what_cannot_work_is_refused_by_name(rows, settings, message):
    with pytest.raises(InputError, match=message):
        KNNRegressor(**settings).fit(rows, Y)


def test_text_is_scikit_learns_tf_idf(tmp_path):
    training, new = [*TEXTS[:118], None, ""], [*TEXTS[120:], "nothing known", "W3, w3; w5!", None]
    vectorizer = TfidfVectorizer().fit(known := [text or "" for text in training])
    expected = cosine_distances(vectorizer.transform([text or "" for text in new]), vectorizer.transform(known))
    for given in (training, pd.DataFrame({"review": training})):
        for model in copies(KNNRegressor().fit(given, Y), tmp_path):
            assert_nearest(model, new, expected)
    assert_nearest(model, pd.DataFrame({"other": 1, "Review": new}), expected)
    assert model.predict(["nothing known"]) == pytest.approx(Y.mean())


def test_each_fold_learns_its_own_words_and_weights():
    halves = pd.DataFrame([text.split(" ", 3)[2:] for text in TEXTS[:120]], columns=["title", "body"]).assign(leak=Y)
    pipeline = make_pipeline(TfidfVectorizer(), KNeighborsRegressor(7, weights="distance", metric="cosine"))
    expected = cross_val_score(pipeline, halves.title + " " + halves.body, Y, cv=KFold(3))
    tuned = KNNRegressorCV(n_neighbors=7, weights="distance", text=["title", "body"], cv=KFold(3)).fit(halves, Y)
    assert [tuned.cv_results_[f"split{fold}_test_score"][0] for fold in range(3)] == pytest.approx(expected)


def test_free_text_is_words_only_where_it_is_the_only_feature():
    table = pd.DataFrame({"review": TEXTS[:120], "stars": Y})
    assert KNNClassifierCV(n_neighbors=3, features=["review"]).fit(table, Y > 0).best_estimator_.dataset_.is_text
    with pytest.warns(UserWarning, match=r"text=\['review'\]"):
        assert not KNNClassifier().fit(table, Y > 0).dataset_.is_text
    assert not KNNClassifier().fit(table[["review"]].astype("category"), Y > 0).dataset_.is_text


def test_later_text_brings_its_words():
    grown = KNNRegressor().partial_fit(TEXTS[:10], Y[:10]).partial_fit(TEXTS[10:120], Y[10:])
    np.testing.assert_allclose(grown.predict(TEXTS[120:]), KNNRegressor().fit(TEXTS[:120], Y).predict(TEXTS[120:]))


def test_explanations_name_words_and_sparse_columns():
    model = KNNClassifier(1).fit(["red apple pie", "blue whale song", "green tea"], ["food", "animal", "drink"])
    assert model.explain(["apple pie song"]).reasons() == ["Row 0: shares apple, pie; lacks song; adds red"]
    assert KNNClassifier(1).fit(["résumé", "re sume"], [0, 1]).predict(["re\u0301sume\u0301"]) == [0]
    assert "no word" in str(model.explain(["zebra"]))
    model = KNNClassifier(1, metric="manhattan").fit(sparse.csr_array([[1, 0, 3, 0], [0, 9, 0, 0]]), [0, 1])
    explanation = model.explain(sparse.csr_array([[1, 0, 0, 1]]))
    assert explanation.reasons() == ["Row 0: near in x0 (1); far in x2 (3 against 0), x3 (0 against 1)"]
    assert explanation.columns["share"].tolist() == [0, 0.75, 0.25]
    assert model.explain(sparse.csr_array([[1, 0, 30, 0]])).reasons()[0].endswith("far in x2 (3 against 30)")


@pytest.mark.parametrize("metric", ["hamming", "jaccard"])
def test_yes_and_no_are_bits(metric):
    bits = X.toarray()[:, :9] > 0
    bits[:, 0] = np.arange(120) % 2
    table = pd.DataFrame(bits.astype(int)).add_prefix("b").assign(b0=np.where(bits[:, 0], "yes", "no"))
    model = KNNRegressorCV(n_neighbors=5, metric=metric, weights="uniform").fit(table, Y)
    assert len(model.cv_results_["params"]) == 1
    assert_nearest(model, table, cdist(bits, bits, metric))
    assert_nearest(model, table[:2].assign(b0=None), cdist(bits[:2] & (np.arange(9) > 0), bits, metric))


def test_each_differing_bit_counts_once_and_jaccard_ignores_what_both_lack():
    rows, query = np.array([[9, 1, 0, 0], [0, 0, 5, 5], [0, 0, 5, 0]]), [[2, 0, 0, 0]]
    hamming, jaccard = (
        KNNClassifier(1, metric=metric, ties="first").fit(rows, [0, 1, 1]).explain(query).columns
        for metric in ("hamming", "jaccard")
    )
    assert hamming[hamming.effect == "far"][["column", "share"]].values.tolist() == [["x0", 0.5], ["x1", 0.5]]
    assert jaccard[["column", "effect", "share"]].values.tolist() == [["x0", "near", 0], ["x1", "far", 1]]


def test_longitude_may_come_first(tmp_path):
    radians = np.radians(PLACES[["lat", "Longitude"]])
    expected = haversine_distances(radians) * 6371.0088
    grown = KNNRegressor(metric="geo").partial_fit(PLACES[:50], Y[:50]).partial_fit(PLACES[50:], Y[50:])
    tuned = KNNRegressorCV(n_neighbors=5, metric="geo", weights="uniform", cv=KFold(3)).fit(PLACES, Y)
    for model in (*copies(grown, tmp_path), tuned):
        np.testing.assert_allclose(model.kneighbors(PLACES.iloc[:, ::-1])[0], np.sort(expected)[:, :5], atol=1e-6)
    oracle = cross_val_score(KNeighborsRegressor(metric="haversine"), radians, Y, cv=KFold(3))
    assert tuned.best_score_ == pytest.approx(oracle.mean())


def test_places_are_explained_on_the_sphere():
    places = pd.DataFrame({"lon": [179.9, 0.0, 90.0], "lat": [80.0, -89.0, 0.0]})
    explanation = KNNClassifier(1, metric="geo").fit(places, [0, 1, 1]).explain(places[:1].assign(lon=-179.9, lat=89))
    assert explanation.columns.set_index("column")["share"]["lat"] > 0.999
    scene = make_scene(explanation)
    assert scene.names == ("lon", "lat") and scene.query.tolist() == [-179.9, 89] and scene.field.y.max() == 90


def test_vowel_signs_belong_to_their_words():
    model = KNNClassifier(1).fit(["मुझे खाना पसंद है", "ट्रेन देर से आई"], [0, 1])
    assert set(model.dataset_.schema.vocabulary) == {"मुझे", "खाना", "पसंद", "है", "ट्रेन", "देर", "से", "आई"}


def test_numbers_in_strings_are_no_text():
    with pytest.raises(InputError, match="2D array"):
        KNNClassifier(1).fit(["10.5", "20.5", "30.1"], [0, 1, 2])


def test_a_missing_longitude_stays_near_the_date_line():
    places = pd.DataFrame({"lat": [0.0, 1, 2, 3, 4], "lon": [179, -179, 178, -178, np.nan]})
    assert KNNRegressor(1, metric="geo").fit(places, range(5)).kneighbors()[0].max() < 400
