"""From the chosen configuration to a model."""

from collections.abc import Sequence
from typing import Any

from nearlab.evaluation.engine import Ranking, out_of_fold_errors
from nearlab.evaluation.folds import Fold
from nearlab.models import INDEX_PARAMETERS, Dataset, KNNClassifier, KNNModel, KNNRegressor
from nearlab.search import BACKENDS, NeighborIndex


def model_for(ranking: Ranking, row: int, classifies: bool, features: Any, text: Any) -> KNNModel:
    """Unfitted. Its backend is a plain name wherever that says enough."""
    search, rule = ranking.searches[row], ranking.rule(row)
    setup, (recipe, metric, p) = search.setup, search.setup.space
    changed = setup.index(search.parameters).changed_parameters()
    own = {name: value for name, value in changed.items() if name not in INDEX_PARAMETERS}
    shared = {name: value for name, value in changed.items() if name in INDEX_PARAMETERS}
    name = next((name for name, kind in BACKENDS.items() if kind is setup.kind), None)
    backend: str | NeighborIndex = name if name and not own else setup.kind(**own)
    shared |= {"metric": metric, "p": p or 2}
    if classifies:
        shared["class_weight"] = None if rule.class_weight == "none" else rule.class_weight
        shared["threshold"] = rule.threshold
    return (KNNClassifier if classifies else KNNRegressor)(
        int(ranking.ks[row]),
        weights=rule.weights,
        ties=rule.ties,
        epsilon=rule.epsilon,
        sigma=rule.sigma,
        scaling=recipe.scaling,
        random_state=recipe.seed,
        reduce=recipe.reduce,
        reduce_dims=recipe.dims,
        backend=backend,
        features=features,
        text=text,
        depth=None if setup.is_exact else search.ks[-1],
        **shared,
    )


def fit_winner(model: KNNModel, ranking: Ranking, row: int, dataset: Dataset, folds: Sequence[Fold]) -> KNNModel:
    """A regressor's intervals come from the folds that chose it, which keep groups and time apart."""
    model.fit_dataset(dataset)
    if not dataset.classes:
        model.keep_lesson(
            out_of_fold_errors(ranking.searches[row], ranking.rule(row), int(ranking.ks[row]), dataset, folds)
        )
    return model
