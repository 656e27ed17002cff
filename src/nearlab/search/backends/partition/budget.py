"""Keeping an index within `memory_mb`."""

from typing import NamedTuple

from nearlab.search import costs
from nearlab.search.backends.partition.axes import AXES_STEP, MOST_DIMS
from nearlab.search.backends.partition.clustering import FEWEST_MEMBERS, most_centres
from nearlab.search.kernels import tile
from nearlab.search.space import Space

_AT_WORK = 1 / 8  # of the limit, for the queries in progress and for exact search
_BYTES_BESIDE_CODES = 20  # of an entry: three terms, its point and its other partition


class Budget(NamedTuple):
    space: Space
    total: float  # bytes; infinite without a limit

    @property
    def keeps_exact_codes(self) -> bool:
        return self._exact_codes <= self.total / 2

    @property
    def _exact_codes(self) -> int:
        return costs.code_bytes(len(self.space), self.space.geometry.dims)

    @property
    def at_work(self) -> float:
        return _AT_WORK * self.total

    @property
    def for_structure(self) -> float:
        lengths = self.space.geometry.lengths.nbytes
        return self.total * (1 - _AT_WORK) - self._exact_codes * self.keeps_exact_codes - lengths

    def structure_bytes(self, dims: int, copies_all: bool) -> float:
        """At most, as if every partition's last panel held one row."""
        n_points, norm = len(self.space), self.space.tile_norm
        n_centres = min(most_centres(n_points), n_points * (1 + copies_all) // FEWEST_MEMBERS + 1)
        entries = n_points * (1 + copies_all) + (tile.PANEL - 1) * n_centres
        code_size = {tile.EUCLIDEAN: 0.5, tile.MINKOWSKI: 2}.get(norm, 1)
        vectors = n_centres + 2 * tile.PANEL + (self.space.geometry.dims if norm == tile.EUCLIDEAN else 0)
        return entries * (code_size * dims + _BYTES_BESIDE_CODES) + vectors * (6 * dims + 128)  # as floats and as codes

    def fits(self, dims: int, copies_all: bool) -> bool:
        return self.structure_bytes(dims, copies_all) <= self.for_structure

    @property
    def most_dims(self) -> int:
        """0 if no structure fits."""
        is_reduced = self.space.tile_norm == tile.EUCLIDEAN
        options = range(AXES_STEP, MOST_DIMS + 1, AXES_STEP) if is_reduced else [self.space.geometry.dims]
        return max((dims for dims in options if self.fits(dims, False)), default=0)
