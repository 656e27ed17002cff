import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from oracle import all_distances
from sklearn import neighbors, preprocessing
from sklearn.decomposition import PCA
from sklearn.feature_selection import SelectKBest
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from nearlab import (
    ExactIndex,
    InputError,
    KNNClassifier,
    KNNClassifierCV,
    KNNRegressor,
    KNNRegressorCV,
    KNNTransformer,
    load,
)

SCALERS = {
    "none": "passthrough",
    "standard": preprocessing.StandardScaler(),
    "minmax": preprocessing.MinMaxScaler(),
    "robust": preprocessing.RobustScaler(),
}
rng = np.random.default_rng(0)
X, QUERIES = rng.normal(size=(2, 200, 5)) * [1, 2, 30, 0.1, 1]
LABELS, VALUES = rng.integers(0, 4, 200), rng.normal(size=(200, 2))


@parametrize_with_checks(
    [
        KNNClassifier(),
        KNNClassifier(weights="distance", scaling="standard", backend="faiss"),
        KNNRegressor(),
        KNNRegressor(weights="gaussian", backend="annoy"),
        KNNClassifierCV(),
        KNNRegressorCV(),
        KNNTransformer(),
    ],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{kind}_data": "weights multiply votes" for kind in ("dense", "sparse")
    },
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize("scaling", SCALERS)
@pytest.mark.parametrize("weights", ["uniform", "distance", lambda d: 1 / (1 + d * np.arange(d.shape[1]))])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "cosine", "chebyshev", "minkowski"])
def test_agrees_with_scikit_learn(scaling, weights, metric):
    settings = {"n_neighbors": 7, "weights": weights, "metric": metric, "p": 3 if metric == "minkowski" else 2}
    theirs = make_pipeline(SCALERS[scaling], neighbors.KNeighborsClassifier(**settings)).fit(X, LABELS)
    ours = KNNClassifier(scaling=scaling, **settings).fit(X, LABELS)
    np.testing.assert_allclose(ours.predict_proba(QUERIES), theirs.predict_proba(QUERIES), atol=1e-9)
    theirs = make_pipeline(SCALERS[scaling], neighbors.KNeighborsRegressor(**settings)).fit(X, VALUES)
    ours = KNNRegressor(scaling=scaling, **settings).fit(X, VALUES)
    np.testing.assert_allclose(ours.predict(QUERIES), theirs.predict(QUERIES), atol=1e-9)


@pytest.mark.parametrize(("reduce", "step"), [("pca", PCA(3)), ("select", SelectKBest(k=3))])
def test_reduction_agrees_with_scikit_learn(reduce, step):
    theirs = make_pipeline(SCALERS["standard"], step, neighbors.KNeighborsClassifier()).fit(X, LABELS)
    ours = KNNClassifier(scaling="standard", reduce=reduce, reduce_dims=3).fit(X, LABELS)
    np.testing.assert_allclose(ours.predict_proba(QUERIES), theirs.predict_proba(QUERIES))


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
def test_graphs_agree_with_scikit_learn(mode):
    theirs, ours = neighbors.KNeighborsTransformer(mode=mode).fit(X), KNNTransformer(mode=mode).fit(X)
    np.testing.assert_allclose(ours.transform(QUERIES).toarray(), theirs.transform(QUERIES).toarray())
    np.testing.assert_allclose(ours.kneighbors_graph(mode=mode).toarray(), theirs.kneighbors_graph(mode=mode).toarray())


def row_votes(distances, k, weights, ties):
    """Each row's vote for one query, straight from the definition."""
    kth = np.sort(distances)[k - 1]
    at_edge = np.isclose(distances, kth, rtol=1e-12, atol=0)
    inside = (distances < kth) & ~at_edge
    left = k - inside.sum()
    places = inside + at_edge * (left / at_edge.sum() if ties == "share" else np.cumsum(at_edge) <= left)
    if weights == "distance":
        return places * (distances == 0 if distances.min() == 0 else 1 / distances)
    return places * (np.exp(-0.5 * (distances / kth) ** 2) if weights == "gaussian" and kth else 1)


tied_problems = st.tuples(
    st.integers(0, 2**32),
    st.integers(8, 500),
    st.integers(1, 9),
    st.integers(1, 40),
    st.sampled_from(["uniform", "distance", "gaussian"]),
    st.sampled_from(["euclidean", "chebyshev"]),
)


@given(tied_problems, st.sampled_from(["share", "first"]))
def test_votes_follow_the_definition(problem, ties):
    seed, n, d, k, weights, metric = problem
    rng = np.random.default_rng(seed)
    rows, queries, y = rng.integers(0, 3, (n, d)), rng.integers(0, 4, (15, d)), rng.integers(0, 3, n)
    y[:3], given_weights = range(3), rng.integers(0, 3, n) + (np.arange(n) < 3)
    kept = given_weights > 0
    k = min(k, kept.sum())
    distances = all_distances(rows[kept], queries, metric)
    votes = np.array([row_votes(row, k, weights, ties) for row in distances]) * given_weights[kept]
    settings = {"n_neighbors": k, "weights": weights, "metric": metric, "ties": ties}

    regressor = KNNRegressor(**settings).fit(rows, y, given_weights)
    np.testing.assert_allclose(regressor.predict(queries), votes @ y[kept] / votes.sum(axis=1), atol=1e-12)
    classifier = KNNClassifier(**settings, class_weight={1: 2.5}).fit(rows, y, given_weights)
    tallies = votes @ np.eye(3)[y[kept]] * [1, 2.5, 1]
    probabilities = classifier.predict_proba(queries)
    np.testing.assert_allclose(probabilities, tallies / tallies.sum(axis=1, keepdims=True), atol=1e-12)
    assert np.array_equal(probabilities.argmax(axis=1), classifier.predict(queries))
    assert sum(classifier.explain(queries[:1]).tally.values()) == pytest.approx(tallies[0].sum())


@given(tied_problems, st.sampled_from(list(SCALERS)))
def test_row_order_never_changes_a_prediction(problem, scaling):
    seed, n, d, k, weights, metric = problem
    rng = np.random.default_rng(seed)
    rows, queries, y = rng.integers(0, 3, (n, d)) * 0.1, rng.integers(0, 3, (40, d)) * 0.1, rng.integers(0, 3, n)
    model = KNNClassifier(min(k, n), weights=weights, metric=metric, scaling=scaling)
    predictions = [model.fit(rows[order], y[order]).predict(queries) for order in (np.argsort(y), rng.permutation(n))]
    np.testing.assert_array_equal(*predictions)


@pytest.mark.parametrize(
    ("rows", "labels", "winner"),
    [([1, 2, 9, 9], "baaa", "b"), ([1, -1, 9], "abb", "b"), ([1, -1], "ba", "a")],
    ids=["nearest", "larger", "first"],
)
def test_tied_votes(rows, labels, winner):
    model = KNNClassifier(2).fit(np.array(rows)[:, None], list(labels))
    assert model.predict([[0]]) == [winner] == model.classes_[model.predict_proba([[0]]).argmax(axis=1)]


def test_gaussian_weights_survive_underflow():
    model = KNNRegressor(2, weights="gaussian", sigma=1e-3).fit([[0], [1]], [10, 20])
    assert model.predict([[-1e6], [0.5], [1e9]]) == pytest.approx([10, 15, 20])


def test_epsilon_lets_other_rows_vote_beside_an_exact_match():
    assert KNNRegressor(2, weights="distance", epsilon=1).fit([[0], [1]], [0, 3]).predict([[0]]) == [1]


def test_balanced_classes_and_zero_weights():
    rows, y = [[0], [1], [2], [3]], ["a", "a", "a", "b"]
    assert KNNClassifier(3, class_weight="balanced").fit(rows, y).predict([[3]]) == ["b"]
    assert KNNClassifier(1).fit(rows, y, [1, 1, 0, 1]).kneighbors([[2.1]])[1] == [[3]]
    assert KNNClassifier(1, class_weight={"b": 0}).fit(rows, y).predict([[3]]) == ["a"]


def test_a_row_is_not_its_own_neighbour_among_duplicates():
    rows = KNNClassifier(2).fit(np.zeros((5, 1)), range(5)).kneighbors(return_distance=False)
    assert rows.tolist() == [[1, 2], [0, 2], [0, 1], [0, 1], [0, 1]]


def test_pandas_labels_keep_their_types():
    y = pd.DataFrame({"n": pd.array([2**53, 2**53 + 1], "Int64"), "word": ["a", "b"]})
    assert KNNClassifier(1).fit([[0], [1]], y).predict([[1]]).tolist() == [[2**53 + 1, "b"]]


@pytest.mark.filterwarnings("ignore:Left out")
def test_an_array_is_matched_to_a_table_by_position():
    table = pd.DataFrame(np.column_stack([X, np.full(200, np.nan), np.arange(200) % 24]), columns=range(7, 0, -1))
    model = KNNClassifier().fit(table, LABELS)
    np.testing.assert_array_equal(model.predict(table.to_numpy()), model.predict(table))
    assert model.dataset_.matrix.shape[1] == 6


@pytest.mark.parametrize(
    ("own", "index"),
    [({}, ExactIndex("manhattan")), ({"p": 1}, ExactIndex()), ({"metric": "l1"}, ExactIndex(p=1))],
)
def test_the_metric_may_be_set_on_the_model_or_on_its_index(own, index):
    assert KNNClassifier(1, backend=index, **own).fit([[1, 1]], [0]).kneighbors([[3, 3]])[0] == [[4]]
    assert not hasattr(index, "space_")


@pytest.mark.parametrize(
    "settings",
    [
        {"p": 1},
        {"p": 3},
        {"metric": "cityblock", "weights": None},
        {"metric": "l2", "algorithm": "ball_tree", "leaf_size": 1},
        {"algorithm": "kd_tree", "leaf_size": 500},
        {"p": 1, "metric_params": {"w": np.arange(5.0)}, "algorithm": "brute"},
        {"metric": "mahalanobis", "metric_params": {"V": np.eye(5) + 0.5}, "algorithm": "ball_tree"},
    ],
    ids=str,
)
def test_scikit_learns_spellings(settings, tmp_path):
    theirs = neighbors.KNeighborsRegressor(**settings).fit(X, VALUES)
    KNNRegressor(**settings).fit(X, VALUES).save(tmp_path / "model")
    for queries in (QUERIES, None):
        np.testing.assert_allclose(load(tmp_path / "model").predict(queries), theirs.predict(queries))


def test_without_queries_each_row_is_predicted_from_the_others():
    rows, weights = X[:40].round()[:, :2], np.arange(40) % 3
    expected = [
        KNNClassifier().fit(rows[rest], LABELS[:40][rest], weights[rest]).predict_proba(rows[~rest])[0]
        for rest in ~np.eye(40, dtype=bool)
    ]
    np.testing.assert_allclose(KNNClassifier().fit(rows, LABELS[:40], weights).predict_proba(None), expected)


def test_a_change_after_fitting_takes_effect_or_asks_for_a_new_fit():
    model = KNNClassifier().fit(X, LABELS).set_params(n_neighbors=9, class_weight="balanced", n_jobs=1)
    expected = KNNClassifier(9, class_weight="balanced").fit(X, LABELS)
    np.testing.assert_array_equal(model.predict_proba(QUERIES), expected.predict_proba(QUERIES))
    with pytest.raises(InputError, match="metric has changed"):
        model.set_params(metric="cosine").predict(QUERIES)
    assert len(model.fit(X, LABELS).predict(QUERIES)) == 200


CONSTANTS = {
    "sums": np.where(LABELS > 1, 0.1 + 0.2, 0.3),
    "shares": rng.dirichlet(np.ones(40), 200).sum(axis=1),
    "single precision": rng.dirichlet(np.ones(6), 200).astype(np.float32).sum(axis=1),
    "large terms": (X[:, 0] * 1e3 + 0.3) - X[:, 0] * 1e3,
    "differences": (X[:, 0] + 0.1) - X[:, 0] - 0.1,
}


@pytest.mark.parametrize("constant", CONSTANTS.values(), ids=CONSTANTS)
@pytest.mark.parametrize(
    "settings",
    [
        *({"scaling": name} for name in SCALERS),
        {"metric": "mahalanobis"},
        {"scaling": "standard", "reduce": "select", "reduce_dims": 5},
    ],
    ids=str,
)
def test_rounding_noise_is_not_a_feature(constant, settings):
    noisy = KNNClassifier(**settings).fit(np.column_stack([X, constant]), LABELS)
    np.testing.assert_array_equal(noisy.kneighbors()[1], KNNClassifier(**settings).fit(X, LABELS).kneighbors()[1])


@pytest.mark.parametrize("column", [X[:, 0] * 1e-20, 2.0**50 + LABELS, 51.5 + X[:, 0] * 1e-9])
def test_a_small_but_real_spread_is_scaled(column):
    distances = KNNClassifier(200, scaling="minmax").fit(column[:, None], LABELS).kneighbors([[column.min()]])[0]
    assert distances.max() == pytest.approx(1)


def test_principal_axes_survive_a_huge_value():
    rows = np.vstack([X[1:], np.full(5, 1e10)])
    theirs = make_pipeline(PCA(3, svd_solver="full"), neighbors.KNeighborsRegressor()).fit(rows, VALUES)
    ours = KNNRegressor(reduce="pca", reduce_dims=3).fit(rows, VALUES)
    np.testing.assert_allclose(ours.predict(QUERIES), theirs.predict(QUERIES))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"weights": "distnace"}, "Did you mean 'distance'"),
        ({"scaling": "standart"}, "Did you mean 'standard'"),
        ({"backend": "fais"}, "Did you mean 'faiss'"),
        ({"n_neighbors": 201}, "n_samples=200"),
        ({"n_neighbors": 0}, "at least 1"),
        ({"class_weight": {9: 1}}, "not a class"),
        ({"weights": np.zeros_like}, "every neighbour weight zero"),
        ({"sigma": 2}, "sigma applies only"),
        ({"epsilon": 2}, "epsilon applies only"),
        ({"metric": "cosine", "p": 1}, "p=1 applies only"),
        ({"reduce_dims": 2}, "needs reduce=pca"),
        ({"reduce": "pca", "reduce_dims": 6}, "more than the 5 encoded columns"),
        ({"backend": "annoy", "algorithm": "kd_tree"}, "no parameter algorithm"),
        ({"metric": "cosine", "backend": ExactIndex("manhattan")}, "metric is set both"),
        ({"weights": lambda d: -d}, "none negative"),
    ],
)
def test_bad_settings_name_their_cause(settings, message):
    with pytest.raises(InputError, match=message):
        KNNClassifier(**settings).fit(X, LABELS).predict(QUERIES)


def test_names_that_cannot_be_matched_are_pointed_out():
    model = KNNRegressor(1).fit(np.eye(2), [0, 1])
    with pytest.warns(UserWarning, match="taken in order"):
        assert model.predict(pd.DataFrame({"b": [0.0], "a": [1.0]})).tolist() == [1]
