"""Which scalings, reductions and metrics suit which rows. An estimator refuses the others, and a sweep skips them."""

import numpy as np

from nearlab.errors import InputError, Remedy
from nearlab.models.dataset import Dataset
from nearlab.models.preprocessing import Recipe
from nearlab.search import Metric, UnsupportedError, is_sparse
from nearlab.tables import DATE, NUMBER


def _check_places(dataset: Dataset, metric: Metric) -> None:
    roles = dataset.schema.roles if dataset.schema else ()
    if set(roles) - {NUMBER} or is_sparse(dataset.matrix) or dataset.matrix.shape[1] != 2:
        raise UnsupportedError(
            f"metric={metric.name} needs just two columns, latitude and longitude, which data.features "
            "(in Python, features) can pick."
        )
    assert metric.transform is not None
    places = np.nan_to_num(dataset.matrix[:, :: -1 if dataset.has_longitude_first else 1].astype(np.float64))
    try:  # before any fold has renumbered the rows
        metric.transform(places)
    except InputError as error:
        raise UnsupportedError(error.cause) from None


def _check_columns(dataset: Dataset, metric: Metric) -> None:
    columns = dataset.schema.used if dataset.schema else ()
    if metric.is_geographic:
        _check_places(dataset, metric)
    if metric.name == "hamming" and dataset.is_text:
        raise UnsupportedError("metric=hamming looks for equal values, which TF-IDF hardly has.", "use jaccard")
    if metric.name == "jaccard" and (date := next((own.name for own in columns if own.role == DATE), None)):
        cause = f"metric=jaccard takes each column as present or absent, and {date!r} is a date."
        raise UnsupportedError(cause, Remedy("features", None, "to the other columns"))


def check_suits(dataset: Dataset, recipe: Recipe, metric: Metric) -> None:
    _check_columns(dataset, metric)
    for key, value in (("scaling", recipe.scaling), ("reduce", recipe.reduce)):
        if value != "none" and is_sparse(dataset.matrix):
            rows = "the sparse rows of text" if dataset.is_text else "sparse rows"
            raise UnsupportedError(f"{key}={value} needs dense columns, not {rows}.", f"use {key}=none")
        if value != "none" and metric.takes_raw_values:
            cause = f"{key}={value} would change the values that metric={metric.name} compares."
            raise UnsupportedError(cause, f"use {key}=none")
