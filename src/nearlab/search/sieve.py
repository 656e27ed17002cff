"""The stage of exact search that skips whole cells of rows, and meets the others as short sketches."""

import numpy as np
from scipy.spatial.distance import cdist

from nearlab.search import costs
from nearlab.search.answers import new_answer, part_of
from nearlab.search.arrays import aligned, as_rows, padded
from nearlab.search.kernels import tile
from nearlab.search.kernels.codes import GROUP, Panels
from nearlab.search.kernels.lanes import WIDTH
from nearlab.search.kernels.reduce import Reducer
from nearlab.search.kernels.selection import Answer, pool_capacity
from nearlab.search.kernels.sieve import FINISHED, MEASURED, MET, PAIRS, Batch, Workspace, sift
from nearlab.search.kernels.sketches import TILE_ROUNDING, Cells, Coded, Sketcher, code_points, fill_panels
from nearlab.search.kmeans import k_means, like_with_like
from nearlab.search.principal import turned
from nearlab.search.reduction import euclidean_coding, make_reducer, new_tile, plain_space, reduced
from nearlab.search.scan import Scan, encoded_panels, slots_for
from nearlab.search.space import Space
from nearlab.search.sparse_matrix import spans
from nearlab.search.threads import in_pieces, serial_blas
from nearlab.typing import Array

_TOP_CODE = 127.0 if tile.CODE_BYTES == 1 else 32767.0
_SAMPLE_PER_CELL, _ROUNDS, _NEAR_CELLS = 24, 2, 6
_QUERY_BYTES = 2**26  # of the codes of queries that are put in order together


def _contracting_reducer(space: Space, axes: Array) -> Reducer:
    """Rounding leaves the axes a little off orthonormal, so they are shrunk until they lengthen nothing."""
    reducer = make_reducer(space, np.column_stack([axes, np.zeros(len(axes), np.float32)]), _TOP_CODE)
    words, steps = reducer.axes.words.transpose(0, 2, 1).copy(), reducer.axes.terms[:, tile.STEP]
    codes = words.view(np.uint8) - 128.0 if tile.CODE_BYTES == 1 else words.view(np.int16).astype(np.float64)
    matrix = 2 * (codes * steps[..., None]).reshape(-1, codes.shape[2])[: reducer.dims]
    with serial_blas():
        steps /= np.sqrt(np.linalg.eigvalsh(matrix @ matrix.T)[-1]) * (1 + 1e-6)
    return reducer


def _nearest_centres(centres: Array, rows: Array) -> Array:
    Scan(plain_space(centres, 2), tile.CODE_BYTES, False, 1).search(rows, answer := new_answer(len(rows), 1, 1), 1)
    return answer.ids[:, 0]


def sketch_panels(coded: Coded, members: Array, threads: int) -> Panels:
    n_panels, n_words = len(members), coded.sketches.shape[1]
    words, terms = aligned((n_panels, n_words, tile.PANEL), np.int32), aligned((n_panels, 3, tile.PANEL), np.float32)
    panels = Panels(words, terms, np.empty((0, 0)), np.empty(0, np.int64))

    def fill(start: int, stop: int) -> None:
        fill_panels(coded, members, panels, start, stop, np.empty((GROUP, padded(n_words)), np.int32))

    in_pieces(fill, n_panels, words.size * 1e-9, threads)
    return panels


class Sieve:
    def __init__(self, space: Space, axes: Array, width: int, threads: int) -> None:
        """Sketches have `width` codes, on one fewer of the principal `axes`."""
        self.space, self.width, self._n_cells = space, width, space.costs.cells
        reducer = _contracting_reducer(space, turned(axes, width - 1, 0))
        chosen = np.random.default_rng(0).integers(len(space), size=_SAMPLE_PER_CELL * self._n_cells)
        sample, lost = reduced(space, reducer, space.points, False, threads, chosen)
        sample[:, -1] = np.sqrt(lost) - (usual_lost := float(np.sqrt(np.median(lost))))
        centres = like_with_like(k_means(sample, self._n_cells, _ROUNDS, _nearest_centres))
        of_centres, coding = plain_space(centres, 2), euclidean_coding(np.zeros(padded(width)), 1.0, _TOP_CODE)
        panels = encoded_panels(of_centres, coding, 1)
        panels.terms[-1, tile.SIZE, (self._n_cells - 1) % tile.PANEL + 1 :] = np.inf
        self.sketcher, self._padded = (
            Sketcher(reducer, usual_lost, of_centres.geometry, coding, panels),
            panels.excess.size,
        )
        self.coded, margins = self._code(space.points, False, threads)
        self.cells = self._lay_out(centres, margins, threads)
        self.share_met = 0.0  # of the rows, by the last queries

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (*self.coded, *self.cells.panels, *self.cells[1:]))

    def _code(self, values: Array, is_query: bool, threads: int) -> tuple[Coded, Array]:
        """Also, for rows, each cell's margins."""
        space, n, rows = self.space, len(values), as_rows(values)
        n_words, sketch_words = (
            -(-space.geometry.dims * tile.CODE_BYTES // (4 * WIDTH)) * WIDTH,
            self.width * tile.CODE_BYTES // 4,
        )
        sketches = aligned((n + 1, sketch_words), np.int32)[:n]  # they are read in whole steps
        terms, sketch_terms = aligned((2, n, 4), np.float32)
        coded = Coded(aligned((n, n_words), np.int32), terms, sketches, sketch_terms, np.empty(n, np.int32))

        def work(start: int, stop: int) -> Array:
            margins = np.full((self._n_cells, 0 if is_query else self._padded), np.inf)
            vectors, to_centres = (np.empty((tile.HEIGHT, size), np.float32) for size in (self.width, self._padded))
            scratch = (
                vectors.ravel(),
                as_rows(vectors),
                to_centres,
                np.empty(tile.HEIGHT, np.int64),
                np.empty(tile.HEIGHT),
                space.scratch(),
            )
            code_points(
                space.geometry,
                self.sketcher,
                rows,
                is_query,
                start,
                stop,
                coded,
                margins,
                new_tile(space.geometry.dims),
                *scratch,
            )
            return margins

        pieces = in_pieces(work, n, n * space.costs.sketch(self.width), threads, least=8 * self._n_cells)
        return coded, np.minimum.reduce(pieces)

    def _lay_out(self, centres: Array, margins: Array, threads: int) -> Cells:
        homes, n_cells, own = self.coded.homes, self._n_cells, self.sketcher.centres.terms
        sizes = np.bincount(homes, minlength=n_cells)
        starts = np.append(0, np.cumsum(-(-sizes // tile.PANEL)))
        members = np.full((starts[-1], tile.PANEL), -1, np.int32)
        members.reshape(-1)[spans(starts[:-1] * tile.PANEL, sizes)] = np.argsort(homes.astype(np.int16), kind="stable")
        panels = sketch_panels(self.coded, members, threads)
        errors, table = np.zeros(padded(n_cells)), np.zeros((2, n_cells, padded(n_cells)))
        np.maximum.at(errors, homes, self.coded.sketch_terms[:, tile.REACH].astype(np.float64))
        lengths, blur = (own[:, term].ravel()[:n_cells].astype(np.float64) for term in (tile.SIZE, tile.REACH))
        rounding = TILE_ROUNDING * (lengths[:, None] + lengths)
        table[0, :, :n_cells] = np.where(sizes, margins[:, :n_cells].T, 0) - rounding
        table[1, :, :n_cells] = 0.5 / (cdist(centres, centres) + blur[:, None] + blur)
        self.coded = self.coded._replace(sketches=self.coded.sketches[:0].copy())  # the panels have them
        return Cells(panels, members, starts, table[0], table[1], errors[:n_cells])

    def workspace(self, slots: int) -> Workspace:
        cells, counts = padded(self._padded), np.zeros(3, np.int64)
        return Workspace(
            new_tile(self.width, slots + tile.HEIGHT),
            np.empty((tile.HEIGHT, self._padded), np.float32),
            np.empty((slots, cells)),
            np.empty((self._n_cells, slots), np.uint8),
            np.empty(slots, np.int64),
            np.empty((PAIRS + (tile.HEIGHT + 1) * tile.PANEL, 2), np.int32),
            np.empty(slots, np.int64),
            np.empty(cells),
            counts,
        )

    def search(self, queries: Array, answer: Answer, threads: int) -> float:
        """Queries that it does not suit are given up. Returns the seconds that a query has cost, by the rows' count."""
        step, counts = max(_QUERY_BYTES // self.coded.words[0].nbytes, 1), np.zeros(3)
        for start in range(0, len(queries), step):
            own = queries[start : start + step]
            coded, part = self._code(own, True, threads)[0], part_of(answer, start, start + len(own))
            counts += self._search(own, coded, part, threads, np.empty(0)) / len(queries)
        self.share_met = counts[MET] / len(self.space)
        return self.space.costs.sieve_query(answer.k, self.width, *counts[[FINISHED, MET, MEASURED]])

    def scout(self, queries: Array, answer: Answer, threads: int) -> tuple[Coded, Array]:
        """The queries' codes, and a limit on each one's k-th distance, in their unit."""
        coded, limits = self._code(queries, True, threads)[0], np.empty(len(queries))
        self._search(queries, coded, answer, threads, limits)
        return coded, limits

    def _search(self, queries: Array, coded: Coded, answer: Answer, threads: int, scouted: Array) -> Array:
        space, capacity = self.space, pool_capacity(answer.ids.shape[1])
        is_limited = len(answer.limits) and np.isfinite(answer.limits).all()
        batch = Batch(
            as_rows(queries),
            coded,
            0 if is_limited else _NEAR_CELLS + 8 * answer.k * self._n_cells // len(space),
            len(space) // costs.ROWS_SCANNED_PER_VERIFIED + capacity // 2,
            len(space) // costs.ROWS_SCANNED_PER_FINISHED + capacity,
            np.zeros(1, np.uint8),
            scouted,
        )
        fitted = space.geometry, space.rows, self.sketcher, self.cells, self.coded, batch
        order, most = np.argsort(coded.homes, kind="stable"), slots_for(answer, self.coded.words.shape[1])

        def work(start: int, end: int) -> Array:
            slots = -(-(end - start) // -(-(end - start) // most))
            workspace = self.workspace(slots)
            sift(*fitted, order[start:end], workspace, space.new_pool(slots, capacity), answer)
            return workspace.counts

        seconds = space.costs.scan(answer.k, tile.CODE_BYTES) / 2
        return np.sum(in_pieces(work, len(queries), len(queries) * seconds, threads, most, batch.stop), axis=0)
