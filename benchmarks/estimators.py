"""Cross-validation, prediction and start-up."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler

from benchmarks import datasets, exact, script
from benchmarks.harness import Cases, Row, against_fastest, case, timed
from nearlab import KNNClassifier, KNNClassifierCV, KNNTransformer

FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)
GRID = {"n_neighbors": range(1, 51), "weights": ["uniform", "distance"]}
# Fashion-MNIST, standardised: accuracy by Euclidean and Manhattan distance, computed independently.
FASHION_ACCURACY = {
    (1, "uniform"): (0.8413, 0.8518),
    (5, "uniform"): (0.8528, 0.8621),
    (5, "distance"): (0.8535, 0.8625),
    (9, "uniform"): (0.8507, 0.8593),
    (9, "distance"): (0.8513, 0.8593),
}


def measure_cv(folder: Path, grid_search: bool, name: str) -> Row:
    X, y = datasets.labelled(folder, "letter")
    X, y = StandardScaler().fit_transform(X), np.unique(y, return_inverse=True)[1]
    ours = KNNClassifierCV(**GRID, metric="euclidean", scaling="none", cv=FOLDS).fit(X, y)
    assert abs(ours.best_score_ - script.accuracies(X, y).max()) < 0.003  # the two treat ties differently
    timers = {"nearlab": partial(timed, lambda: ours.fit(X, y))}
    if grid_search:
        theirs = timed(lambda: GridSearchCV(KNeighborsClassifier(), GRID, cv=FOLDS, n_jobs=-1).fit(X, y))
        return against_fastest(name, timers | {"GridSearchCV": lambda: theirs}, 50)
    return against_fastest(name, timers | {"script": partial(timed, lambda: script.accuracies(X, y))}, 1.5, rounds=5)


def measure_all_pairs(folder: Path, data: str, leaves_out: bool, name: str) -> Row:
    """The peers only search, where nearlab also makes the graph or votes."""
    X, y = (each[:-10_000] for each in datasets.labelled(folder, data))

    def ours() -> object:
        return KNNClassifier(10).fit(X, y).predict(None) if leaves_out else KNNTransformer(10).fit_transform(X)

    timers = {
        peer: exact.timer(partial(fit, X, 2), X, len(X), 11, exact.LONGEST_PEER * (4 if peer == "FAISS" else 1))
        for peer, fit in exact.peers(X.shape[1], 2).items()
    }
    return against_fastest(name, {"nearlab": partial(timed, ours), **timers}, 12, rounds=2)


def process(*arguments: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, *arguments]
        return timed(lambda: subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL))


def measure_process(folder: Path, name: str) -> Row:
    path = str((folder / "fashion.npz").resolve())
    ours = partial(
        process,
        "-m",
        "nearlab",
        f"data.path={path}",
        "k=range(1,51)",
        "metric=euclidean",
        "scaling=none",
        "baselines=false",
    )
    return Row(name, min(ours(), ours()), "script", process(script.__file__, path), 8)


def measure_start(arguments: list[str], limit: float, name: str) -> Row:
    return Row(name, sorted(process("-m", "nearlab", *arguments) for _ in range(3))[1], "the limit,", limit, 1)


def measure_default_run(name: str) -> Row:
    X, y = make_classification(5000, 30, n_informative=8, random_state=0)
    table = pd.DataFrame(X).add_prefix("x").assign(y=np.array(["no", "yes"])[y])
    for column in table.columns[:6]:
        table[column] = pd.qcut(table[column], 5, list("abcde"))
    with tempfile.TemporaryDirectory() as folder:
        table.to_csv(path := f"{folder}/table.csv", index=False)
        return measure_start([f"data.path={path}", "data.target=y"], 15, name)


def measure_prediction(folder: Path, data: str, method: str, n_rows: int, name: str) -> Row:
    X, y = datasets.labelled(folder, data)
    timers = {}
    models = {"nearlab": KNNClassifier(), "scikit-learn": KNeighborsClassifier(algorithm="brute")}
    models |= {"scikit-learn tree": KNeighborsClassifier(algorithm="kd_tree")} if X.shape[1] < 64 else {}
    for label, model in models.items():
        timers[label] = partial(timed, partial(getattr(model.fit(X[:-10_000], y[:-10_000]), method), X[-n_rows:]))
    return against_fastest(name, timers, 2, rounds=2)


MEMORY_PROBE = """
import re, sys, numpy as np
from nearlab import ExactIndex
def status(name):
    return int(re.search(name + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024
X = np.load(sys.argv[1])["X"]
ExactIndex().fit(X[:500]).search(X[:9], 10)
open("/proc/self/clear_refs", "w").write("5")
before = status("VmRSS")
ExactIndex().fit(X[:-10_000]).search(X[-10_000:], 10)
print((status("VmHWM") - before) / 1e6, X[:-10_000].nbytes / 1e6)
"""


def checks(folder: Path | None) -> None:
    """Figures that are not speeds."""
    for name in datasets.available(folder, "fashion", "glosses") if sys.platform == "linux" else ():
        output = subprocess.check_output([sys.executable, "-c", MEMORY_PROBE, str(folder / f"{name}.npz")])
        added, size = map(float, output.split())
        print(f"{name}: fit and search add {added:.0f} MB to an input of {size:.0f} MB (limit {1.5 * size + 100:.0f})")
    for name in datasets.available(folder, "fashion"):
        X, y = datasets.labelled(folder, name)
        for column, metric in enumerate(["euclidean", "manhattan"]):
            model = KNNClassifier(metric=metric, scaling="standard").fit(X[:60_000], y[:60_000])
            for (k, weights), expected in FASHION_ACCURACY.items():
                score = model.set_params(n_neighbors=k, weights=weights).score(X[60_000:], y[60_000:])
                verdict = "matches" if round(abs(score - expected[column]), 6) <= 0.0005 else "DIFFERS from"
                print(f"Fashion-MNIST, {metric}, K={k}, {weights}: {score:.4f} {verdict} {expected[column]}")


def cases(folder: Path | None, quick: bool, portable: bool) -> Cases:
    if portable:
        return
    for data in datasets.available(folder, "letter", *["fashion"] * (not quick)):
        for method in ("predict", "predict_proba"):
            for n_rows in (1, 100, 10_000):
                yield case(f"{method}: {data}, batch {n_rows:,}", measure_prediction, folder, data, method, n_rows)
        if data == "fashion":
            yield case("cross-validation: fashion, whole process", measure_process, folder)
            path = (folder / "fashion.npz").resolve()
            yield case("the default command: fashion", measure_start, [f"data.path={path}"], 60)
            continue
        yield case("cross-validation: letter", measure_cv, folder, False)
        if not quick:
            yield case("cross-validation: letter, against GridSearchCV", measure_cv, folder, True)
    for data in () if quick else datasets.available(folder, "fashion", "glosses"):
        yield case(f"neighbour graph: {data}", measure_all_pairs, folder, data, False)
        yield case(f"leave-one-out: {data}", measure_all_pairs, folder, data, True)
    if not quick:
        yield case("start-up: --help", measure_start, ["--help"], 0.7)
        yield case("start-up: the quick start", measure_start, [], 5)
        yield case("the default command: 5,000 rows × 30 columns", measure_default_run)
