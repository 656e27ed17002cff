"""The default run against scikit-learn's default forest, boosted trees and linear model, on rows that none has seen."""

import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn import ensemble, linear_model
from sklearn.metrics import get_scorer
from sklearn.model_selection import KFold, StratifiedKFold
from sklearn.preprocessing import StandardScaler

from nearlab import KNNClassifierCV, KNNRegressorCV

TUNED_ON = ("ames", "attrition", "concrete", "credit_data", "lending_club", "mlc_churn", "wa_churn", "letter")
TUNED_ON += ("cells", "hpc_data", "Sacramento", "stackoverflow", "DNA", "Satellite", "Vehicle")
OTHERS = ("biomass", "car_prices", "two_class_dat", "PimaIndiansDiabetes", "Soybean", "Vowel")
TARGETS = {"letter": "lettr", "Soybean": "Class"}  # elsewhere, the last column
FOLDS, ENOUGH_TESTED = 4, 2400


def others(classifies: bool) -> dict[str, object]:
    kinds = (ensemble.RandomForestClassifier, ensemble.HistGradientBoostingClassifier, linear_model.LogisticRegression)
    if not classifies:
        kinds = (ensemble.RandomForestRegressor, ensemble.HistGradientBoostingRegressor, linear_model.Ridge)
    forest, trees, linear = kinds
    return {"Forest": forest(n_jobs=-1, random_state=0), "Boosted": trees(random_state=0), "Linear": linear()}


def scores_on(table: pd.DataFrame, target: str) -> tuple[str, pd.Series, list[str]]:
    """The score's name, each model's mean, and the scalings that won."""
    y, X = table[target], table.drop(columns=target)
    classifies = y.dtype.kind not in "fi"
    name = "r2" if not classifies else "roc_auc" if y.nunique() == 2 else "accuracy"
    score, encoded, found, scalings = get_scorer(name), pd.get_dummies(X, dtype=float), [], []
    splitter = StratifiedKFold if classifies else KFold
    splits = list(splitter(FOLDS, shuffle=True, random_state=1).split(X, y))
    for train, test in splits[: -(-ENOUGH_TESTED * FOLDS // len(X))]:
        # The command's folds. Where one of several classes is rare it would choose by another score than is judged.
        settings = {"cv": splitter(5, shuffle=True, random_state=0), "scoring": name if name == "accuracy" else None}
        ours = (KNNClassifierCV if classifies else KNNRegressorCV)(**settings).fit(X.iloc[train], y.iloc[train])
        filled = encoded.fillna(encoded.iloc[train].median())
        rows = StandardScaler().fit(filled.iloc[train]).transform(filled)
        theirs = {label: model.fit(rows[train], y.iloc[train]) for label, model in others(classifies).items()}
        scores = {label: score(model, rows[test], y.iloc[test]) for label, model in theirs.items()}
        found.append({"nearlab": score(ours, X.iloc[test], y.iloc[test])} | scores)
        scalings.append(ours.best_estimator_.scaling)
    return name, pd.DataFrame(found).mean(), list(dict.fromkeys(scalings))


def main(folder: Path, only: str) -> None:
    warnings.simplefilter("ignore")
    lines = {}
    for name in (*TUNED_ON, *OTHERS):
        if re.search(only, name) and (path := folder / f"{name}.csv").exists():
            table = pd.read_csv(path, keep_default_na=False, na_values=["", "NA"])
            score, means, scalings = scores_on(table, TARGETS.get(name, table.columns[-1]))
            gap, label = means.iloc[1:].max() - means["nearlab"], name + "*" * (name in OTHERS)
            cells = [label, score, f"{gap:+.3f}", *(f"{mean:.3f}" for mean in means), ", ".join(scalings)]
            lines[f"| {' | '.join(cells)} |"] = gap
    print("| Table | Score | Gap | nearlab | Forest | Boosted | Linear | Scaling chosen |")
    print("|---|---|--:|--:|--:|--:|--:|---|")
    print(*sorted(lines, key=lines.__getitem__, reverse=True), sep="\n")
    print(f"\nMean gap: {np.mean(list(lines.values())):+.4f}")
