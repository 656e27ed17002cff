"""Building and querying FAISS indexes, with the library's traps handled in one place."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from nearlab.errors import InputError
from nearlab.typing import Array

# With other norms, FAISS's coded indexes rank by the wrong metric or abort the process.
ANY_NORM = re.compile(r"Flat|IVF\d+,Flat|HNSW\d+(,Flat)?")
_ADDS_ONCE = re.compile(r"(?<!_)(NSG|NNDescent)")  # after an underscore, it holds only an IVF's centres
_REPEATABLE_HNSW = (1, 15, 1)  # before this FAISS, threads race to link a graph, so a seed does not repeat it


@cache
def library() -> Any:
    import faiss  # late: it brings its own OpenMP runtime

    return faiss


@contextmanager
def openmp_threads(threads: int) -> Iterator[None]:
    """The setting belongs to the calling thread. Only one is safe there, since a fork may have left it a dead pool."""
    faiss = library()
    previous = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(threads)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(previous)


@contextmanager
def _fresh_thread(threads: int) -> Iterator[Callable[..., None]]:
    """Yield a way to call FAISS in parallel, on a thread that has never used OpenMP.

    A pool of OpenMP belongs to the thread that started it, and after a fork that thread waits for it forever.
    """
    faiss = library()
    with ThreadPoolExecutor(1, "nearlab-faiss", faiss.omp_set_num_threads, (threads,)) as thread:

        def call(function: Callable[..., None], *arguments: Any) -> None:
            future = thread.submit(function, *arguments)
            try:
                wait([future])
            except BaseException:  # FAISS sees Ctrl-C only on the main thread, so pass it on as a timeout
                with faiss.TimeoutGuard(1e-9):
                    wait([future])
                raise
            future.result()

        yield call


def parts(index: Any) -> list[Any]:
    """An index and those nested in it, outermost first."""
    nested = (getattr(index, name, None) for name in ("index", "base_index", "quantizer", "storage"))
    faiss = library()
    return [
        index,
        *(p for inner in nested if isinstance(inner, faiss.Index) for p in parts(faiss.downcast_index(inner))),
    ]


def _reason(error: RuntimeError) -> str:
    return " ".join(re.sub(r"(?s)^Error in .*? at \S+:\d+: (Error: '.*?' failed: )?", "", str(error)).split())


def create(factory: str, dims: int, p: float, seed: int, quick_training: bool = False) -> Any:
    faiss = library()
    metric = {1.0: faiss.METRIC_L1, 2.0: faiss.METRIC_L2, math.inf: faiss.METRIC_Linf}.get(p, faiss.METRIC_Lp)
    try:
        with openmp_threads(1):
            index = faiss.index_factory(dims, factory, metric)
    except RuntimeError as error:
        raise InputError(f"FAISS cannot make the index {factory!r} in {dims} dimensions: {_reason(error)}") from None
    for part in parts(index):
        part.metric_arg = p  # it does not reach inner indexes by itself
        if hasattr(part, "hnsw"):
            part.hnsw.rng = faiss.RandomGenerator(seed)
        for owner in (part, getattr(part, "pq", None)):
            if owner is not None and hasattr(owner, "cp"):
                owner.cp.seed, owner.cp.min_points_per_centroid = seed % 2**31, 1
                if quick_training:
                    owner.cp.niter, owner.cp.max_points_per_centroid = 10, 128
    return index


def _train(index: Any, sample: Array, p: float) -> None:
    faiss = library()
    if p != 2 and isinstance(index, faiss.IndexIVF):  # means are Euclidean anyway, and that has BLAS
        clustering, centroids = faiss.Clustering(index.d, index.nlist, index.cp), faiss.IndexFlatL2(index.d)
        clustering.train(sample, centroids)
        index.quantizer.add(centroids.reconstruct_n())
    index.train(sample)


def fill(index: Any, factory: str, sample: Array, blocks: Iterable[Array], p: float, threads: int) -> None:
    if "HNSW" in factory and tuple(map(int, re.findall(r"\d+", library().__version__))) < _REPEATABLE_HNSW:
        threads = 1
    if _ADDS_ONCE.search(factory):
        blocks = [np.concatenate(list(blocks))]
    try:
        with _fresh_thread(threads) as call:
            call(_train, index, sample, p)
            for block in blocks:
                call(index.add, block)
    except RuntimeError as error:
        raise InputError(f"FAISS cannot build the index {factory!r} on these rows: {_reason(error)}") from None


def deserialize(data: Array) -> Any:
    with openmp_threads(1):  # reading an IVF-PQ index computes its tables
        return library().deserialize_index(np.array(data))


def knob(index: Any) -> Any:
    """The outermost part whose search has an effort to set, if any."""
    faiss = library()
    return next((part for part in parts(index) if isinstance(part, faiss.IndexIVF | faiss.IndexHNSW)), None)


def unrefined(index: Any) -> Any:
    """A refining stage only reorders the candidates, which are all verified anyway."""
    faiss = library()
    return faiss.downcast_index(index.base_index) if isinstance(index, faiss.IndexRefine) else index


def search_parameters(index: Any, effort: int, k: int) -> Any:
    """Complete parameters for one call: setting them on the index would race, and omitted ones are reset."""
    faiss = library()
    if isinstance(index, faiss.IndexPreTransform):
        return search_parameters(faiss.downcast_index(index.index), effort, k)
    if isinstance(index, faiss.IndexIVF):
        probes = min(effort, index.nlist)
        inner = search_parameters(faiss.downcast_index(index.quantizer), 2 * probes + 16, probes)
        return faiss.SearchParametersIVF(nprobe=probes, **({"quantizer_params": inner} if inner else {}))
    if isinstance(index, faiss.IndexHNSW):
        return faiss.SearchParametersHNSW(efSearch=min(max(effort, k), max(index.ntotal, k)))
    return None


def search(index: Any, vectors: Array, k: int, parameters: Any) -> Array:
    """On the calling thread alone. It skips the Python wrapper's checks, which cost a tenth of one query."""
    faiss = library()
    distances, ids = np.empty((len(vectors), k), np.float32), np.empty((len(vectors), k), np.int64)
    previous = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        index.search_c(
            len(vectors), faiss.swig_ptr(vectors), k, faiss.swig_ptr(distances), faiss.swig_ptr(ids), parameters
        )
    finally:
        faiss.omp_set_num_threads(previous)
    return ids


def without_links_to(index: Any, hidden: Array) -> Any:
    """A copy of a graph index in which no search can reach the hidden points."""
    faiss = library()
    with openmp_threads(1):
        copy = faiss.clone_index(index)
    graph = knob(copy).hnsw
    links = faiss.vector_to_array(graph.neighbors)
    links[np.isin(links, hidden, kind="table")] = graph.entry_point
    faiss.copy_array_to_vector(links, graph.neighbors)
    return copy


def size(index: Any) -> int:
    """The bytes of the serialised index, counted without holding them."""
    sizes = []

    def count(data: bytes) -> int:
        sizes.append(len(data))
        return len(data)

    faiss = library()
    faiss.write_index(index, faiss.PyCallbackIOWriter(count))
    return sum(sizes)
