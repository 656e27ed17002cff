"""Several runs in one table, and more K on a finished run."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from nearlab.runs import comparison, work


@pytest.mark.parametrize("score", ["accuracy", "log_loss"])
def test_settings_are_ranked_across_data_sets_and_seeds(nearlab, score):
    out = nearlab(
        "data=iris,wine", "seed=0,1", "k=1,9", "weights=uniform", "scaling=none,standard", f"score={score}", "out=all"
    ).out
    rows, ranking = pd.read_csv("all/results.csv"), pd.read_csv("all/ranking.csv").set_index("scaling")
    gaps = {}
    for data in ("iris", "wine"):
        for seed in (0, 1):
            own = pd.read_csv(f"all/data-{data}_seed-{seed}/results.csv")
            assert rows.query("data == @data and seed == @seed").score.tolist() == own.score.tolist()
            best = own.groupby("scaling").score.agg("min" if score == "log_loss" else "max")
            gaps[data, seed] = best / best.min() - 1 if score == "log_loss" else best.max() - best
    gaps = pd.DataFrame(gaps)
    assert ranking.mean_gap.to_dict() == pytest.approx(gaps.mean(axis=1).to_dict())
    assert ranking.mean_rank.to_dict() == pytest.approx(gaps.round(12).rank().mean(axis=1).to_dict())
    assert f"Best across 4 runs: scaling {ranking.index[0]}" in out and (rows.runs == 4).all()
    assert rows.mean_gap[0] == pytest.approx(rows.query("scaling == 'none' and k == 1").gap.mean())
    assert 'href="data-wine_seed-1/report.html"' in Path("all/report.html").read_text(encoding="utf-8")


def test_classes_and_quantities_compare_and_a_comparison_grows(nearlab):
    nearlab("data=iris,diabetes", "k=3", "out=all")
    Path("all/ranking.csv").write_text("my notes")
    assert "already done" in nearlab("data=iris,diabetes,wine", "k=3", "out=all").out
    assert set(pd.read_csv("all/results.csv").score_name) == {"accuracy", "r2"}
    assert pd.read_csv("all/ranking.csv").runs.max() == 3 and Path("all/ranking.edited.csv").read_text() == "my notes"
    assert "holds several runs" in nearlab("data=iris", "out=all", status=2).err
    assert "holds one run" in nearlab("seed=0,1", "data=iris", "out=all/data-iris", status=2).err


def test_a_setting_that_only_some_runs_have_displaces_no_other():
    gaps, runs = pd.Series([0.1, 0.2, 0.0, 0.1, 0.1]), pd.Series(list("aaabb"))
    assert comparison._ranks(gaps, runs, pd.Series([0, 1, 2, 0, 1])).tolist() == [1, 2, 1, 1.5, 1.5]


def test_runs_in_nested_folders_keep_their_names_and_links(nearlab):
    nearlab("data=iris", "k=3", "seed=0,1", "out=all", "hydra.sweep.subdir=${seed}/run")
    assert sorted(set(pd.read_csv("all/results.csv")["run"])) == ["0/run", "1/run"]
    assert 'href="1/run/report.html"' in Path("all/report.html").read_text()


@pytest.mark.figures
def test_recall_runs_compare_by_speed(nearlab):
    np.save("v.npy", np.random.default_rng(0).normal(size=(1500, 4)))
    nearlab("recall", "data.path=v.npy", "seed=0,1", "backend=faiss", "backend.target_recall=0.8", "out=all")
    ranking = pd.read_csv("all/ranking.csv")
    assert set(ranking.backend) == {"exact", "faiss"} and ranking.wins.sum() == 2


@pytest.mark.parametrize(
    "arguments",
    [
        [],
        ["cv=loo", "ties=share,first"],
        ["metric=mahalanobis", "data.weight=w"],
        ["backend=faiss", "backend.index=ivf"],
    ],
    ids=str,
)
def test_more_k_vote_on_the_stored_neighbours(nearlab, monkeypatch, arguments):
    rng = np.random.default_rng(0)
    X = rng.integers(0, 6, (900, 4))[rng.integers(0, 900, 1500)]  # with ties and twins
    np.savez("d.npz", X=X, y=X[:, 0] + rng.integers(0, 3, 1500) > 3, w=rng.integers(0, 3, 1500))
    common, more = ["data.path=d.npz", "scaling=standard", *arguments], ["k=2,7,12", "weights=gaussian,distance"]
    nearlab(*common, *more, "out=fresh")
    nearlab(*common, "k=3,12", "weights=uniform", "out=run")
    searched, search = [], work._search
    monkeypatch.setattr(work, "_search", lambda *given: searched.append(len(given[1])) or search(*given))
    assert "already searched" in nearlab(*common, *more, "out=run").out
    assert 6 not in searched and 12 not in searched
    columns = ["k", "score", "score_se", "log_loss", "recall", "agreement", "depth"]
    pd.testing.assert_frame_equal(*(pd.read_csv(f"{run}/results.csv")[columns] for run in ("run", "fresh")))
    assert len({json.loads(Path(run, "best.json").read_text())["score_corrected"] for run in ("run", "fresh")}) == 1


def test_neighbours_that_are_too_few_or_damaged_are_searched_again(nearlab):
    nearlab("data=wine", "k=9", "out=run")
    assert "already" not in nearlab("data=wine", "k=3,10", "out=run").out
    nearlab("data=wine", "k=4", "out=run")
    assert set(pd.read_csv("run/results.csv").depth) == {10}  # which its timings are of
    for path in Path("run/neighbors").iterdir():
        path.write_bytes(path.read_bytes()[:-40] + b"x" * 40)
    assert "already" not in nearlab("data=wine", "k=5", "out=run").out
