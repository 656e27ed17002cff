"""Every row's neighbours among the others, meeting each pair once.

Each row has a limit on its k-th distance. A pair matters only if it lies within the larger of its two limits.
So with the rows in the order of their limits, each need meet only those before it, under its own limit.
"""

from typing import NamedTuple

import numpy as np

from nearlab.search.kernels.codes import Panels
from nearlab.search.kernels.jit import kernel
from nearlab.search.kernels.sieve import PAIRS, Workspace, list_pairs, square_and_error
from nearlab.search.kernels.sketches import Coded, compare_lines, load_line
from nearlab.search.kernels.tile import HEIGHT, PANEL, REACH
from nearlab.typing import Array


class Ranked(NamedTuple):
    panels: Panels  # of sketches
    members: Array  # (panels, PANEL) the rows by ascending limit
    ranks: Array  # of each row
    limits: Array  # of each row, in the codes' unit
    room: Array  # for each row's candidates; one more is listed, which shows that it has too many
    everyone: Array  # empty, which as a filter allows all


@kernel
def find_pairs(coded: Coded, ranked: Ranked, block: Array, work: Workspace, found: Array) -> int:
    """For a block of ranked rows, write each (row, candidate), either way round. Returns how many, or −1."""
    n_found = n_pairs = 0
    for line in range(len(block)):
        load_line(coded, block[line], work.tile, line)
        work.tile.terms[line, REACH] = (ranked.limits[block[line]] + coded.sketch_terms[block[line], REACH]) * (
            1.0 + 1e-6
        )
    n_panels = ranked.ranks[block[-1]] // PANEL + 1
    for panel in range(n_panels):
        for top in range(0, len(block), HEIGHT):
            hits = compare_lines(
                work.tile, top, min(len(block) - top, HEIGHT), coded.sketches.shape[1], ranked.panels, panel
            )
            n_pairs = list_pairs(hits, ranked.members[panel], block[top:], coded, work, n_pairs, ranked.everyone)
            if n_pairs < PAIRS and not (panel + 1 == n_panels and top + HEIGHT >= len(block)):
                continue
            if n_found + 2 * n_pairs > len(found):
                return -1
            for pair in range(n_pairs):
                row, other = np.uint64(work.pairs[pair, 0]), np.uint64(work.pairs[pair, 1])
                square, error = square_and_error(coded, row, coded, other)
                if square <= (ranked.limits[row] + error) ** 2 and ranked.ranks[other] <= ranked.ranks[row]:
                    found[n_found, 0], found[n_found, 1] = row, other
                    n_found += ranked.room[row] >= 0
                    ranked.room[row] -= 1
                    found[n_found, 0], found[n_found, 1] = other, row
                    n_found += other != row and square <= (ranked.limits[other] + error) ** 2
            n_pairs = 0
    return n_found
