"""What a backend is given, and what becomes of the candidates that it proposes."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from nearlab.errors import InputError
from nearlab.search import costs
from nearlab.search.answers import is_filled, part_of
from nearlab.search.kernels.selection import Answer
from nearlab.search.projection import Projection
from nearlab.search.space import Space
from nearlab.search.threads import in_pieces
from nearlab.typing import Array

# (k, most probes) to those probes, in the space's coordinates, and their true distances and points; maybe fewer
KnownAnswers = Callable[[int, int], tuple[Array, Array, Array]]

SPARE_PLACES = 2  # proposed beyond k, since float32 may misorder the last and a tie must show
_QUERY_BLOCK = 500  # fixed, so that a library sees the same batches at any thread count
_BUILD_BLOCK_CELLS, _CACHED_CELLS = 2**22, 2**17


class Vectors:
    """The points to index, converted to float32 on demand, so that no second copy of them all need exist."""

    def __init__(
        self, space: Space, points: Array | None, probed: Array, threads: int, known_answers: KnownAnswers | None
    ) -> None:
        """`points` are those of the space that the backend gets; None is all."""
        self.space, self.points, self.threads, self.dims = space, points, threads, space.geometry.dims
        self.probed = probed  # positions that will tune the effort: a backend should learn nothing from them
        self.known_answers = known_answers  # None for vectors that are added later

    def __len__(self) -> int:
        return len(self.space if self.points is None else self.points)

    def __getitem__(self, positions: slice | Array) -> Array:
        return self._converted(positions, None)

    def _converted(self, positions: slice | Array, projection: Projection | None) -> Array:
        values = self.space.points[positions if self.points is None else self.points[positions]]
        out = np.empty((len(values), projection.n_outputs if projection else self.dims), np.float32)
        step = max(32, _CACHED_CELLS // self.dims)

        def convert(start: int, stop: int) -> None:
            for base in range(start, stop, step):
                rows = slice(base, min(base + step, stop))
                vectors = self.space.as_float32(values[rows], is_query=False)
                out[rows] = projection(vectors, 1) if projection else vectors

        cell = costs.FLOAT32_CELL + (projection.n_outputs * costs.PROJECT_TERM if projection else 0)
        in_pieces(convert, len(values), values.size * cell, self.threads)
        return out

    def blocks(self, positions: Array | None = None, projection: Projection | None = None) -> Iterator[Array]:
        """A `projection` is applied to a few vectors at a time, while they are in the cache."""
        step = max(1, _BUILD_BLOCK_CELLS // self.space.points.shape[1])
        for start in range(0, len(self if positions is None else positions), step):
            block = slice(start, start + step)
            yield self._converted(block if positions is None else positions[block], projection)


def candidates_wanted(k: int, width: int, n_points: int) -> int:
    return min(max(k + SPARE_PLACES, width), n_points)


def check_proposed(proposed: Any, n_queries: int) -> Array:
    try:
        positions = np.asarray(proposed)
    except ValueError:
        raise InputError("propose must return equally many positions for each query. Pad with -1.") from None
    if positions.ndim != 2 or len(positions) != n_queries or positions.dtype.kind not in "iu":
        given = f"{positions.dtype} of shape {positions.shape}"
        raise InputError(f"propose must return a row of integer positions for each query, not {given}.")
    return np.array(positions, np.int64, order="C")


def measure_giants(space: Space, queries: Array, answer: Answer) -> None:
    """Add the points that no structure can be trusted to propose. A short answer stays short."""
    short, giants = answer.counts < answer.k, space.giants
    giants = giants[answer.allowed[giants]] if len(answer.allowed) else giants
    found = np.where(is_filled(answer), answer.ids, -1)
    space.rerank(queries, np.hstack([found, np.tile(giants, (len(queries), 1))]), answer)
    answer.counts[short] = 0


def verify_proposals(
    space: Space, queries: Array, propose: Callable[[Array, slice], Array], answer: Answer, threads: int
) -> None:
    """Fill `answer` from `propose(some queries, their positions)`, block by block, on all threads."""
    if len(queries) <= 4:
        space.rerank(queries, propose(queries, slice(None)), answer)
        return
    step = max(4, min(-(-len(queries) // 4), _QUERY_BLOCK, 50_000 // answer.ids.shape[1]))

    def work(start: int, stop: int) -> None:
        for base in range(start * step, min(stop * step, len(queries)), step):
            block = queries[base : base + step]
            space.rerank(block, propose(block, slice(base, base + step)), part_of(answer, base, base + len(block)))

    in_pieces(work, -(-len(queries) // step), len(queries) * step * costs.PROPOSAL, threads)
