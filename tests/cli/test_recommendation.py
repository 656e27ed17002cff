"""What a default run recommends, judged on rows that it never saw."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score, r2_score
from sklearn.model_selection import TimeSeriesSplit, cross_val_score
from sklearn.neighbors import KNeighborsRegressor

import nearlab as library
from nearlab.evaluation.chronology import find_timeline


def sweep(nearlab, table, *arguments):
    table.to_csv("t.csv", index=False)
    out = nearlab("data.path=t.csv", "data.target=y", "out=run", *arguments).out
    return out, json.loads(Path("run/best.json").read_text()), json.loads(Path("run/summary.json").read_text())


def classes_of(shares, n, seed):
    rng = np.random.default_rng(seed)
    y = rng.choice(len(shares), n, p=shares)
    signal = rng.normal(size=(n, 3)) + 1.3 * np.eye(3)[y] * (y[:, None] > 0)
    return pd.DataFrame(signal, columns=list("abc")).assign(noise=rng.normal(size=n) * 1e4, y=np.array(list("PQR"))[y])


@pytest.mark.parametrize(
    ("shares", "arguments", "score", "class_weights"),
    [
        ([0.95, 0.05], [], "roc_auc", {"balanced"}),
        ([0.9, 0.06, 0.04], [], "balanced_accuracy", {"none", "balanced"}),
        ([0.95, 0.05], ["class_weight=none,balanced"], "balanced_accuracy", {"none", "balanced"}),
        ([0.6, 0.4], [], "accuracy", {"none"}),
    ],
)
def test_the_score_follows_the_balance_of_the_classes(nearlab, shares, arguments, score, class_weights):
    out, _, summary = sweep(nearlab, classes_of(shares, 700, 0), *arguments)
    rows, new = pd.read_csv("run/results.csv"), classes_of(shares, 4000, 1)
    assert summary["score"] == score and set(rows.get("class_weight", ["none"])) == class_weights
    assert "Chosen by" in out and "% of the rows" in out
    found = balanced_accuracy_score(new.y, library.load("run/model.nearlab").predict(new))
    assert found > 1 / len(shares) + 0.12


def days(n=360, drift=1.0, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    walk = drift * np.cumsum(rng.normal(size=n))
    return pd.DataFrame(
        {"day": pd.date_range("2020-01-01", periods=n), "x": x, "y": x + walk + 0.2 * rng.normal(size=n)}
    )


@pytest.mark.parametrize("step", [1, -1], ids=["oldest first", "newest first"])
@pytest.mark.parametrize("arguments", [[], ["cv=time"]])
def test_rows_in_date_order_are_validated_in_time_order(nearlab, step, arguments):
    table = days().assign(level=lambda rows: np.arange(len(rows)) ** 1.1)
    out, best, _ = sweep(nearlab, table[::step], "k=3", "weights=uniform", "scaling=none", "data.drop=day", *arguments)
    expected = cross_val_score(KNeighborsRegressor(3), table[["x", "level"]], table.y, cv=TimeSeriesSplit()).mean()
    assert best["score"] == pytest.approx(expected) and "in time order" in out and "do not rely" in out


def test_periods_written_as_text_order_the_rows(nearlab):
    table = days().drop(columns="day")
    table["quarter"] = [f"{1870 + row // 4}Q{row % 4 + 1}" for row in range(len(table))]
    assert sweep(nearlab, table, "k=3")[2]["data"]["cv"]["name"] == "time"


def test_shuffled_folds_stay_where_time_makes_no_difference_or_they_are_asked_for(nearlab):
    table = days(700, drift=0)
    out, best, summary = sweep(nearlab, table[:600], "k=9")
    assert summary["data"]["cv"]["name"] == "kfold" and "as well as any" in out
    assert "left out, time that makes no difference: day" in out
    assert r2_score(table.y[600:], library.load("run/model.nearlab").predict(table[600:])) > best["score"] - 0.04
    days().to_csv("walk.csv", index=False)
    assert "5-fold cross" in nearlab("data.path=walk.csv", "data.target=y", "cv=kfold", "dry_run=true").out
    assert "cannot be repeated" in nearlab("data.path=walk.csv", "data.target=y", "cv.repeats=2", status=2).err


SPELLED_TIMES = {
    "day": lambda t: t,
    "dt": lambda t: t.dt.strftime("%Y%m%d"),
    "created_at": lambda t: (t - pd.Timestamp(0)).dt.total_seconds().astype(int),
    "year": lambda t: t.dt.year,
}


@pytest.mark.parametrize("name", SPELLED_TIMES)
def test_time_is_recognised_however_it_is_written(nearlab, name):
    table = days(500)
    table.drop(columns="day").assign(**{name: SPELLED_TIMES[name](table.day)}).to_csv("t.csv", index=False)
    assert f"in the order of {name!r}, so each" in nearlab("data.path=t.csv", "data.target=y", "dry_run=true").out


def test_a_panel_is_validated_by_its_dates_and_a_duration_is_no_date(nearlab):
    panel = pd.concat([days(120, seed=shop).assign(shop=f"s{shop}") for shop in range(3)])
    by_date = sweep(nearlab, panel.sort_values("day", kind="stable"), "k=3")[1]["score"]
    Path("run").rename("first")
    assert sweep(nearlab, panel, "k=3")[1]["score"] == pytest.approx(by_date)
    days().assign(day=lambda rows: rows.y.round(2)).sort_values("day").add_suffix("_time").to_csv("t.csv", index=False)
    Path("t.csv").write_text(Path("t.csv").read_text().replace("day_time", "cook_time"))
    assert "5-fold cross" in nearlab("data.path=t.csv", "data.target=y_time", "dry_run=true").out


def test_a_held_out_file_of_one_class_is_still_reported(nearlab):
    classes_of([0.9, 0.1], 200, 1).query("y == 'P'").to_csv("new.csv", index=False)
    out, best, _ = sweep(nearlab, classes_of([0.9, 0.1], 400, 0), "k=5", "data.test=new.csv", "cv=holdout")
    assert "ROC AUC is undefined" in out and 0.5 < best["accuracy_test"] < 1


def test_the_cv_estimators_notice_time_too():
    found = [
        library.KNNRegressorCV(5).fit(table[["day", "x"]], table.y).time_column_
        for drift in (0, 0.3)
        for table in (days(drift=drift, seed=seed) for seed in range(12))
    ]
    assert found[:12].count(None) >= 10 and found[12:] == ["day"] * 12
    indexed = days().set_index("day")
    assert library.KNNRegressorCV(5).fit(indexed[["x"]], indexed.y).time_column_ == "the index"


def test_what_counts_as_time_order():
    times, rng = np.arange(300.0), np.random.default_rng(0)
    late = np.where(np.arange(300) % 60 == 30, times - 9, times)
    for ordered in (times, times // 50, late, np.where(times % 9, times, np.nan)):
        for step in (1, -1):
            order = find_timeline([("t", ordered[::step])]).order
            assert (np.diff(pd.Series(ordered[::step][order]).dropna()) >= 0).all()
    for unordered in (rng.permutation(times), times % 24, times * 0):
        assert find_timeline([("t", unordered)]) is None


def test_a_held_out_score_stands_beside_that_files_baseline(nearlab):
    new = classes_of([0.3, 0.7], 200, 1)
    new.to_csv("new.csv", index=False)
    out, best, _ = sweep(nearlab, classes_of([0.7, 0.3], 300, 0), "k=5", "data.test=new.csv")
    assert best["baseline_test"] == pytest.approx((new.y == "P").mean()) and f"{best['baseline_test']:g}" in out


def test_the_grid_stops_on_a_plateau(nearlab):
    table = classes_of([0.5, 0.5], 600, 0).drop(columns="noise")
    sweep(nearlab, table.assign(a=table.a + 40 * (table.y == "P")))
    assert pd.read_csv("run/results.csv").k.max() == 50


@pytest.mark.parametrize(
    ("columns", "arguments", "n_spaces", "said"),
    [
        (["kind"], [], 1, None),
        (["a"], ["metric=euclidean,manhattan"], 1, "metric=manhattan, which here finds the same"),
        (["a", "b", "kind"], ["metric=mahalanobis"], 1, None),
        (["a", "b"], ["metric=l1,manhattan,minkowski", "p=1,3", "scaling=none"], 2, "metric=minkowski p=1"),
        (["a", "b"], ["reduce=none,select", "reduce.dims=1,2,3", "scaling=robust"], 2, "more than the 2 encoded"),
        (["a"], ["weights=gaussian", "sigma=1"], 2, None),
        (["a", "b"], ["p=1"], 2, None),
    ],
)
def test_the_same_rows_are_never_searched_under_two_names(nearlab, columns, arguments, n_spaces, said):
    table = classes_of([0.5, 0.5], 100, 0).assign(kind=list("uvwx") * 25)
    out = sweep(nearlab, table[[*columns, "y"]], "k=3", *arguments)[0]
    assert len(list(Path("run/units").iterdir())) == 5 * n_spaces
    assert said in out if said else "Left out" not in out


def test_recall_tunes_on_some_of_the_queries_and_says_when_it_misses(nearlab):
    rng = np.random.default_rng(0)
    np.save("rows.npy", 4 * rng.normal(size=(20, 16))[rng.integers(0, 20, 5000)] + rng.normal(size=(5000, 16)))
    np.save("many.npy", rng.normal(size=(900, 16)))
    np.save("few.npy", rng.normal(size=(150, 16)))
    common = "recall", "data.path=rows.npy", "backend=faiss", "backend.index=ivf", "backend.target_recall=0.9"
    out = nearlab(*common, "data.test=many.npy", "out=many").out
    assert "450 tune" in out and "under its target" not in out and pd.read_csv("many/results.csv").recall.min() >= 0.9
    out = nearlab(*common, "data.test=few.npy", "out=few").out
    assert f"under its target: faiss reached {pd.read_csv('few/results.csv').recall.min():.4f} for 0.9" in out
