"""What a sample says of the principal axes, and of how many rows sketches on them would let through."""

import numpy as np

from nearlab.search.principal import leading_axes
from nearlab.search.space import Space
from nearlab.search.threads import serial_blas
from nearlab.typing import Array

_PROBES, _MOST_MET, _WIDTH_STEP = 48, 2000, 32
_BLUR, _NEAR = 1.03, 2.3  # in k-th distances: how far rounding lets rows through, and how far cells are visited


def _squares(vectors: Array) -> Array:
    return np.einsum("ij,ij->i", vectors, vectors)


class Survey:
    @serial_blas()
    def __init__(self, space: Space) -> None:
        self._costs, size = space.costs, space.costs.survey_points + _PROBES
        rows = np.random.default_rng(0).choice(len(space), min(size, len(space)), replace=False)
        vectors = space.as_float32(space.points[rows], False)
        probes, sample = np.split(vectors.clip(-100, 100, out=vectors), [_PROBES])  # outliers must not take every digit
        self.axes, sample = leading_axes(sample, space.costs.widest_sketch), sample[:_MOST_MET]
        self._widths = np.arange(_WIDTH_STEP, self.axes.shape[1] + 1, _WIDTH_STEP)
        lost = [_squares(probes), _squares(sample)]
        kept, projected, self._bounds = lost[0][:, None] + lost[1], (probes @ self.axes, sample @ self.axes), []
        self._true = kept - 2 * probes @ sample.T
        for width in self._widths:  # all distances are squared
            own, others = parts = [each[:, width - _WIDTH_STEP : width] for each in projected]
            lost = [np.maximum(before - _squares(part), 0) for before, part in zip(lost, parts, strict=True)]
            kept = kept - 2 * own @ others.T
            self._bounds.append(kept - 2 * np.sqrt(lost[0])[:, None] * np.sqrt(lost[1]))

    def best_width(self, k: int) -> tuple[int, float]:
        """And the seconds that a query then takes."""
        n_points, n_met = self._costs.n_points, self._true.shape[1]
        rank = min(k * n_met // n_points, n_met - 1)
        kth = np.partition(self._true, rank, axis=1)[:, rank : rank + 1]
        met = float(np.mean(self._true <= kth * _NEAR**2)) * n_points
        # The sample's nearest row is farther than the true k-th. The rows that pass grow as about this power of k.
        fewer = (k * n_met / n_points / (rank + 1)) ** 0.8
        finished = (np.mean(bounds <= kth * _BLUR**2) for bounds in self._bounds)
        seconds = [
            self._costs.sieve_query(k, width, n_points * share * fewer ** (1 - share**0.5), met)
            for width, share in zip(self._widths, finished, strict=True)
        ]
        return int(self._widths[np.argmin(seconds)]), min(seconds)
