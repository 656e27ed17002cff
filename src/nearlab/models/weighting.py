"""How much each place among the neighbours counts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from nearlab.errors import InputError, check_choice, check_number, suggest
from nearlab.search import Metric, UnsupportedError
from nearlab.typing import Array

WEIGHTINGS = ("uniform", "distance", "gaussian")
TIES = ("share", "first")
_UNIFORM = np.empty((0, 0))


@dataclass(frozen=True)
class Rule:
    """How neighbours vote. Changing it needs no new search."""

    weights: str | Callable[[Array], Array] = "uniform"
    ties: str = "share"
    class_weight: str | Mapping[Any, float] | None = None
    epsilon: float = 0.0
    sigma: float | None = None
    threshold: float | None = None  # the probability from which the second of two classes is predicted

    def __post_init__(self) -> None:
        if not callable(self.weights):
            check_choice("weights", self.weights, WEIGHTINGS)
        check_choice("ties", self.ties, TIES)
        check_number("epsilon", self.epsilon, 0, 1e300)
        if self.sigma is not None:
            check_number("sigma", self.sigma, 0, strict=True)
        if self.sigma is not None and self.weights != "gaussian":
            raise InputError("sigma applies only to weights=gaussian.")
        if self.threshold is not None:
            check_number("threshold", self.threshold, 0, 1)
        if self.epsilon and self.weights != "distance":
            raise InputError("epsilon applies only to weights=distance.")
        if isinstance(self.class_weight, Mapping):
            for label, weight in self.class_weight.items():
                check_number(f"class_weight[{label!r}]", weight, 0, 1e100)
        elif self.class_weight is not None:
            check_choice("class_weight", self.class_weight, ("none", "balanced"))

    def check_metric(self, metric: Metric) -> None:
        if metric.is_signed and self.weights in ("distance", "gaussian"):
            raise UnsupportedError(
                f"weights={self.weights} needs distances above zero, which {metric.name} does not give. "
                "Use weights=uniform."
            )

    @property
    def varies_with_k(self) -> bool:
        return callable(self.weights) or (self.weights == "gaussian" and self.sigma is None)

    def place_weights(self, distances: Array) -> Array:
        """For (queries, k) ascending distances. Empty means uniform."""
        if callable(self.weights):
            return _checked(self.weights, distances)
        if self.weights == "uniform":
            return _UNIFORM
        nearest = distances[:, :1]
        if self.weights == "distance":
            weights = 1 / np.maximum(distances + self.epsilon, 1e-290)
            if self.epsilon == 0 and not nearest.all():
                matched = nearest[:, 0] == 0
                weights[matched] = distances[matched] == 0
            return weights
        sigma = np.maximum(distances[:, -1:] if self.sigma is None else self.sigma, 1e-300)
        with np.errstate(over="ignore", invalid="ignore"):
            # The nearest row's own exponent is capped, so that the weights cannot all underflow.
            beyond = np.nan_to_num((distances - nearest) / sigma * ((distances + nearest) / sigma), posinf=np.inf)
            return np.exp(-0.5 * (beyond + np.minimum((nearest / sigma) ** 2, 200)))

    def class_factors(self, classes: Array, sizes: Array) -> Array:
        if self.class_weight == "balanced":
            return sizes.sum() / (np.count_nonzero(sizes) * np.maximum(sizes, 1))
        if not isinstance(self.class_weight, Mapping):
            return np.ones(len(classes))
        labels = classes.tolist()
        if not set(labels) <= set(self.class_weight) and (unknown := set(self.class_weight) - set(labels)):
            label = unknown.pop()
            raise InputError(f"class_weight names {label!r}, which is not a class. {suggest(label, labels)}")
        return np.array([self.class_weight.get(label, 1.0) for label in labels], np.float64)


def check_two_classes(classes: tuple[Array, ...] | None) -> None:
    if not classes or len(classes) > 1 or len(classes[0]) != 2:
        held = (
            "is a quantity" if not classes else "has several outputs" if len(classes) > 1 else f"has {len(classes[0])}"
        )
        raise InputError(f"threshold needs two classes, but the target {held}.")


def _checked(function: Callable[[Array], Array], distances: Array) -> Array:
    with np.errstate(divide="ignore"):
        weights = np.array(function(distances.copy()), np.float64, order="C")
    if weights.shape != distances.shape or not (weights >= 0).all():
        raise InputError(f"The weights function must return {distances.shape} numbers, none negative or NaN.")
    infinite = np.isinf(weights).any(axis=1)
    weights[infinite] = np.isinf(weights[infinite])
    if (silent := ~weights.any(axis=1)).any():
        nearest = distances[silent][0, 0]
        raise InputError(
            f"The weights function gives every neighbour weight zero, for a query whose nearest is at {nearest:g}."
        )
    return weights
