"""Files of sparse rows, whose columns have numbers and no names, and matching other files to them."""

from typing import Any

from nearlab.errors import InputError, SettingError
from nearlab.search import SparseMatrix, is_sparse
from nearlab.tables.settings import DataSettings
from nearlab.tables.sources import Origin, Source
from nearlab.typing import Array


def widened(rows: Any, n_columns: int) -> Array:
    """Sparse rows with at least that many columns."""
    return SparseMatrix(rows.starts, rows.columns, rows.values, max(n_columns, rows.shape[1]))


def check_sparse_keys(data: DataSettings, source: Source) -> None:
    given = {"features": data.features, "drop": data.drop, "categorical": data.categorical}
    for setting, value in (given | {"missing": data.spelling.missing}).items():
        if value and is_sparse(source.matrix):
            reason = f"{source.name!r} holds sparse rows, which are taken as they are"
            raise SettingError(f"{setting} does not apply: {reason}.", "leave it out")


def like_sparse(source: Source, n_columns: int, origin: Origin | None) -> Array:
    """New rows for sparse training rows. Those of a LIBSVM file, which has no width, may come out wider."""
    if source.matrix is None:
        cause = f"{source.name!r} is a table, but the training rows were sparse, and their columns have no names."
        raise InputError(cause, "give a LIBSVM file, or an array of as many columns")
    rows = SparseMatrix.of(source.matrix, repr(source.name))
    if source.is_libsvm:
        return widened(rows, n_columns)
    if rows.shape[1] != n_columns:
        counted = ": one for each index from 0" * bool(origin and origin.kind == "libsvm")
        raise InputError(f"{source.name!r} has {rows.shape[1]:,} columns, but {n_columns:,} are needed{counted}.")
    return rows


def like_dense(source: Source, n_columns: int) -> Source:
    """Sparse rows get their zeros, if they are no wider than a dense training file was."""
    if not isinstance(rows := source.matrix, SparseMatrix):
        return source
    if rows.shape[1] > n_columns:
        raise InputError(f"{source.name!r} has {rows.shape[1]:,} columns, but training had only {n_columns:,}.")
    return source._replace(matrix=rows.as_scipy().toarray())


def check_numbering(source: Source, origin: Origin | None) -> None:
    """LIBSVM files count from 1, but scikit-learn writes them from 0, and only an index 0 would show it."""
    rows = source.matrix
    is_open = source.is_libsvm and isinstance(rows, SparseMatrix) and rows.columns.all()
    if is_open and not (origin and origin.kind == "libsvm"):
        raise InputError(
            f"The indexes of {source.name!r} could count from 0 or 1, and the fitted rows do not show which.",
            "save the rows with scipy.sparse.save_npz",
        )
