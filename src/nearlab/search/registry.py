"""Backends by name."""

from typing import Any

from sklearn.base import clone

from nearlab.errors import check_choice
from nearlab.search.annoy_index import AnnoyIndex
from nearlab.search.exact import ExactIndex
from nearlab.search.faiss_index import FaissIndex
from nearlab.search.index import NeighborIndex

BACKENDS: dict[str, type[NeighborIndex]] = {
    "exact": ExactIndex,
    "faiss": FaissIndex,
    "annoy": AnnoyIndex,
}
REFERENCE = "exact"  # the backend that recall is measured against


def new_index(backend: str | NeighborIndex, **parameters: Any) -> NeighborIndex:
    """An unfitted index. An instance is copied and keeps its own parameters."""
    if isinstance(backend, NeighborIndex):
        return clone(backend)
    return BACKENDS[check_choice("backend", backend, BACKENDS)](**parameters)


def backend_name(index: NeighborIndex) -> str | None:
    return next((name for name, kind in BACKENDS.items() if type(index) is kind), None)
