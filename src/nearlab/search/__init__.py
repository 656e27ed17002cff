"""Nearest-neighbour indexes: one contract, several backends."""

from nearlab.search.arrays import LARGEST_VALUE, check_matrix, row_blocks, usual_width
from nearlab.search.backends.exact import ExactIndex
from nearlab.search.backends.faiss.index import has_effort
from nearlab.search.duplicates import Duplicates, find_duplicates, row_hashes
from nearlab.search.found_points import FoundPoints, keeping, replay
from nearlab.search.growing import Growing
from nearlab.search.index import Neighborhoods, NeighborIndex, without_own
from nearlab.search.index_file import is_index_file, read_index_file
from nearlab.search.kernels.jit import inlined, kernel
from nearlab.search.kernels.selection import tied_with
from nearlab.search.metrics import METRICS, Metric, find_metric, resolve_metric, usual_name
from nearlab.search.parameters import DEFAULT_RECALL, UnsupportedError
from nearlab.search.persistence import OtherRowsError
from nearlab.search.places import has_longitude_first
from nearlab.search.projection import Projection
from nearlab.search.recall import query_recall
from nearlab.search.registry import BACKENDS, backend_name, new_index
from nearlab.search.rounding import differ_by_rounding
from nearlab.search.space import distances_to
from nearlab.search.sparse_matrix import SparseMatrix, is_sparse, rows_as_arrays, rows_from_arrays
from nearlab.search.subclassing import class_path
from nearlab.search.threads import in_pieces, serial_blas, thread_count, thread_limit

__all__ = [
    "BACKENDS",
    "DEFAULT_RECALL",
    "LARGEST_VALUE",
    "METRICS",
    "Duplicates",
    "ExactIndex",
    "FoundPoints",
    "Growing",
    "Metric",
    "NeighborIndex",
    "Neighborhoods",
    "OtherRowsError",
    "Projection",
    "SparseMatrix",
    "UnsupportedError",
    "backend_name",
    "check_matrix",
    "class_path",
    "differ_by_rounding",
    "distances_to",
    "find_duplicates",
    "find_metric",
    "has_effort",
    "has_longitude_first",
    "in_pieces",
    "inlined",
    "is_index_file",
    "is_sparse",
    "keeping",
    "kernel",
    "new_index",
    "query_recall",
    "read_index_file",
    "replay",
    "resolve_metric",
    "row_blocks",
    "row_hashes",
    "rows_as_arrays",
    "rows_from_arrays",
    "serial_blas",
    "thread_count",
    "thread_limit",
    "tied_with",
    "usual_name",
    "usual_width",
    "without_own",
]
