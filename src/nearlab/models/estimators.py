"""The classifier and the regressor."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Self

from sklearn.base import ClassifierMixin, RegressorMixin

from nearlab.errors import InputError
from nearlab.files import file_to_save
from nearlab.models import storage
from nearlab.models.attribution import column_weights
from nearlab.models.base import check_fitted, store_parameters
from nearlab.models.explanation import Explanation, explain
from nearlab.models.predictor import Predictor
from nearlab.models.trust import Trusted, check_trust
from nearlab.models.unseen import half_widths
from nearlab.search import NeighborIndex, is_index_file
from nearlab.typing import Array


class KNNModel(Predictor):
    """What the classifier and the regressor share; `KNNClassifier` describes the parameters."""

    def __init__(
        self,
        n_neighbors: int | str = 5,
        *,
        weights: str | Callable[[Array], Array] | None = "uniform",
        metric: str = "minkowski",
        p: float = 2,
        scaling: str = "none",
        backend: str | NeighborIndex = "exact",
        ties: str = "share",
        epsilon: float = 0.0,
        sigma: float | None = None,
        reduce: str = "none",
        reduce_dims: int | None = None,
        features: Sequence[str] | None = None,
        text: Sequence[str] | None = None,
        depth: int | None = None,
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int | None = None,
        random_state: int = 0,
        n_jobs: int | None = -1,
    ) -> None:
        store_parameters(self, locals())

    def explain(self, X: Any) -> Explanation:
        """The neighbours, weights and tally behind the prediction for one row."""
        return explain(self, self.encode(X))

    @property
    def column_weights_(self) -> dict[str, float]:
        """Each column's share of the distance between random training rows, largest first."""
        check_fitted(self, "retriever_")
        return column_weights(self)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model to one file, which `nearlab.load` reads without pickle."""
        self._check_ready()
        storage.save(self, file_to_save(path))


class KNNClassifier(ClassifierMixin, KNNModel):
    """Predicts the class that the K nearest training rows vote for.

    Parameters
    ----------
    n_neighbors : K, or "sqrt" for the odd number nearest √N.
    weights : "uniform", "distance" (1/(d + epsilon)), "gaussian" (exp(−d²/2σ²)), or a function of
        the (n_queries, K) distances.
    metric, p, metric_params : as in `NeighborIndex`. They apply to the encoded, scaled columns.
    algorithm, leaf_size : as in `ExactIndex`.
    scaling : "none", "standard", "minmax", "robust" or "quantile", for numeric columns; or "relevance" or "learned",
        which are learned from the target. `random_state` seeds the last three.
    backend : "exact", "partition", "faiss", "annoy" or a `NeighborIndex`, which may also set the parameters above.
    ties : "share" splits the last places among all rows at the K-th distance; "first" takes the lower rows.
    class_weight : None, "balanced" or a mapping from label to weight.
    threshold : for two classes, the probability from which the second is predicted. "auto" tunes it for balanced
        accuracy, on each row's prediction from the others.
    epsilon : at 0, exact matches alone vote under distance weights.
    sigma : by default, each query's K-th distance.
    reduce, reduce_dims : "none", "pca" or "select", and the columns to keep (by default, half).
    features : a DataFrame's columns to use; "*" stands for all but row numbers, identifiers and free text.
    text : a DataFrame's columns whose words are the features, as TF-IDF. The default metric is then cosine.
    depth : search for this many neighbours and use the first K, as an approximate sweep did.
    n_jobs : threads; -1 is every core that outer limits allow.
    """

    def __init__(
        self,
        n_neighbors: int | str = 5,
        *,
        weights: str | Callable[[Array], Array] | None = "uniform",
        metric: str = "minkowski",
        p: float = 2,
        scaling: str = "none",
        backend: str | NeighborIndex = "exact",
        ties: str = "share",
        class_weight: str | Mapping[Any, float] | None = None,
        threshold: float | str | None = None,
        epsilon: float = 0.0,
        sigma: float | None = None,
        reduce: str = "none",
        reduce_dims: int | None = None,
        features: Sequence[str] | None = None,
        text: Sequence[str] | None = None,
        depth: int | None = None,
        metric_params: dict[str, Any] | None = None,
        algorithm: str = "auto",
        leaf_size: int | None = None,
        random_state: int = 0,
        n_jobs: int | None = -1,
    ) -> None:
        store_parameters(self, locals())

    def partial_fit(self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None) -> Self:
        """Add rows, whose labels may be new. `classes` adds labels to `classes_` before any row has them."""
        return self._add_rows(X, y, sample_weight, classes)

    @property
    def threshold_(self) -> float | None:
        check_fitted(self, "retriever_")
        return self.rule.threshold

    def predict_proba(self, X: Any) -> Any:
        """(n_queries, n_classes) in the order of `classes_`, or a list of those for several outputs."""
        votes = self._vote_on(X, shares=True)
        outputs = [output.dense(len(labels)) for output, labels in zip(votes, self.dataset_.classes or (), strict=True)]
        return outputs[0] if len(outputs) == 1 else outputs

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags


class KNNRegressor(RegressorMixin, KNNModel):
    """Predicts the weighted mean of the K nearest training rows.

    The parameters are those of `KNNClassifier`, less `class_weight` and `threshold`.
    """

    def partial_fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Add rows."""
        return self._add_rows(X, y, sample_weight, None)

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Array, Array]:
        """(low, high), which hold the true value for that share of rows like the training rows."""
        predicted = self.predict(X)
        widths = half_widths(self.lesson(), coverage)
        return predicted - widths, predicted + widths


def load(path: str | PathLike[str], trust: Trusted | Iterable[Trusted] | None = None, check_rows: bool = False) -> Any:
    """Read a model or an index that `save` or a command wrote, or the one in a run's folder.

    One on a user's backend needs that class, or its import path, in `trust`. Nothing else is imported.
    A large index's rows are checked for damage as they are used, or all at once with `check_rows`.
    """
    path, trusted = Path(path), check_trust(trust)
    path = next((file for name in ("model", "index") if (file := path / f"{name}.nearlab").is_file()), path)
    if not path.is_file():
        raise InputError(f"There is no model or index file at {str(path)!r}.")
    if is_index_file(path):
        return storage.load_index(path, trusted, check_rows)
    return storage.load(path, [KNNClassifier, KNNRegressor], trusted)
