import numpy as np
import pandas as pd
import pytest

from nearlab.evaluation.grid import Axes
from nearlab.evaluation.selection import bootstrap_corrected
from nearlab.runs.run import Run
from nearlab.runs.settings import Settings
from nearlab.runs.verdicts import verdicts
from nearlab.tables.settings import DataSettings


def test_on_random_labels_the_corrected_score_averages_chance(tmp_path):
    scores = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        np.savez(tmp_path / "d.npz", X=rng.normal(size=(150, 4)), y=rng.integers(0, 2, 150))
        axes = Axes(k=tuple(range(1, 30)), metric=("euclidean", "cosine"), scaling=("none",))
        settings = Settings("sweep", DataSettings(path=str(tmp_path / "d.npz")), axes, baselines=False)
        run = Run.prepare(settings, tmp_path / str(seed))
        with run.folder.claimed("sweep", run.problem.hashes):
            run.execute()
        scores.append([run.folder.read_json("best.json")[name] for name in ("score", "score_corrected")])
    naive, corrected = np.mean(scores, axis=0)
    assert naive > 0.55 and corrected == pytest.approx(0.5, abs=0.02)


def test_the_bootstrap_removes_the_luck_of_independent_configurations():
    rng, corrected = np.random.default_rng(0), []
    for _ in range(30):
        right = rng.random((100, 200)) < 0.5
        merits, same = right.mean(axis=1), np.zeros(100)
        corrected.append(bootstrap_corrected(merits, same, (right - merits[:, None]) / 200, same, same, "best"))
    assert np.mean(corrected) == pytest.approx(0.5, abs=0.015)


def test_verdicts_weigh_batches_and_single_queries_apart():
    rows = pd.DataFrame(
        {
            "backend": ["exact", "faiss"],
            "index": ["", "IVF"],
            "recall": [1, 0.96],
            "build_s": [1, 4],
            "qps": [1000, 4000],
            "latency_p50_ms": [1, 2],
        }
    )
    found = verdicts(rows.iloc[0], rows.iloc[1:])
    assert (found.batch.backend, found.batch.speedup, found.batch.pays_off_after) == (
        "faiss",
        4,
        4000,
    )
    assert found.single.exact and found.single.backend == "exact"
