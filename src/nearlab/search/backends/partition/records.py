"""What the search kernels are given."""

from typing import NamedTuple

from nearlab.search.kernels.codes import Coding, Panels
from nearlab.search.kernels.distance import Geometry
from nearlab.typing import Array

BUCKETS = 64  # of centres; the number of centres is padded to a multiple of it
NEAREST, SPREAD, MARGIN, ERROR, LOST, BLUR, SKIPPED = range(7)  # figures of a query
BY_ROW_CODES, BY_QUERY_CODES, BY_LOSS, FIXED = range(4)  # terms of a partition's noise


class Partitions(NamedTuple):
    geometry: Geometry  # of the reduced vectors
    coding: Coding  # of the centres, and of the queries that meet them
    row_coding: Coding  # of the queries that meet the rows
    centres: Panels
    rows: Panels
    members: Array  # (panels, PANEL, 2) int32: each row's point, and the other partition that has it, or else its own
    starts: Array  # partition i has the panels from starts[i] to starts[i + 1]
    sizes: Array  # (partitions,) rows
    spreads: Array  # (partitions,) the mean distance of its own rows from its centre
    noise: Array  # (partitions, 4) an estimate's variance for each unit of ‖q − c‖², of ERROR and of LOST, and the rest


class Effort(NamedTuple):
    depth: int  # the k that steers the search
    first: int  # partitions of the first round
    reach: float
    deviations: float  # in the margin
    fewest_rows: int  # in the first round
    usual_rows: int
    most_rows: int  # a query that wants more is given up
    most_skipped: float = 0.0  # so is one with more rows than this that are not allowed, for each of its candidates


class Slots(NamedTuple):
    """The queries in progress."""

    words: Array  # (slots, padded words + 4) int32: the codes, and last the terms of a tile
    # (slots, 7) the distance to the nearest centre, and its spread; the deviations in a margin; the squares of the
    # rounding error and of the length that the axes lose; how far coding has moved the query; and the rows
    # within its limit that are not allowed
    figures: Array
    to_centres: Array  # (slots, padded partitions) float32
    wanted: Array  # (slots, padded partitions / 64) int64: a bit for each partition of this round,
    visited: Array  # and for each of the round before
    anyones: Array  # the bits of all listed slots
    listed: Array  # the partitions that have visitors, in order, and then the number of partitions
    ends: Array  # (partitions,) of each one's visitors; zero between rounds
    visitors: Array  # int32 slots
    reduced: Array  # float32 vectors of one tile
    as_bytes: Array  # the same memory, read-only
    lost: Array  # (HEIGHT,)
    margins: Array  # (HEIGHT,) of the tile's visits
    minima: Array  # (BUCKETS + WIDTH,)
    scratch: Array
