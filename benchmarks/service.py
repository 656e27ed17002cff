"""`PartitionIndex` on glosses while it is filtered, changed, saved and loaded."""

import tempfile
from functools import cache, partial
from pathlib import Path

import faiss
import numpy as np

import nearlab
from benchmarks import datasets, peers
from benchmarks.harness import Cases, Row, against_fastest, case, timed
from nearlab import EffortRange, PartitionIndex
from nearlab.search.tuning import least_effort

K, TARGET = 10, 0.95
FACTORIES = ("HNSW32,Flat", "IVF1024,Flat", "IVF512,PQ192x4fs,RFlat")


@cache
def rows_and_index(folder: Path) -> tuple[np.ndarray, np.ndarray, PartitionIndex]:
    X, queries = datasets.split(folder, "glosses")
    return X, queries, PartitionIndex().fit(X)


@cache
def faiss_index(folder: Path, factory: str) -> faiss.Index:
    X = rows_and_index(folder)[0]
    index = faiss.index_factory(X.shape[1], factory)
    index.train(X[:40_000])
    index.add(X)
    return index


def faiss_search(index: faiss.Index, queries: np.ndarray, effort: int, selector: object = None) -> np.ndarray:
    if isinstance(index, faiss.IndexHNSW):
        return index.search(queries, K, params=faiss.SearchParametersHNSW(efSearch=effort, sel=selector))[1]
    inner = faiss.SearchParametersIVF(nprobe=effort, sel=selector)
    is_refined = isinstance(index, faiss.IndexRefine)
    parameters = faiss.IndexRefineSearchParameters(k_factor=4, base_index_params=inner) if is_refined else inner
    return index.search(queries, K, params=parameters)[1]


def measure_filter(folder: Path, share: float | None, name: str) -> Row:
    """Without a share, the commonest class is allowed."""
    X, queries, index = rows_and_index(folder)
    labels = datasets.labelled(folder, "glosses")[1][: len(X)]
    classes, sizes = np.unique(labels, return_counts=True)
    mask = np.random.default_rng(0).random(len(X)) < share if share else labels == classes[sizes.argmax()]
    allow, bitmap, sample = np.flatnonzero(mask), np.packbits(mask, bitorder="little"), queries[:500]
    selector, recall = faiss.IDSelectorBitmap(bitmap), peers.recall_of(X[allow], sample, K)
    timers = {
        "nearlab": lambda: timed(lambda: index.search(queries, K, allow)),
        "FAISS on the subset": lambda: timed(lambda: faiss.knn(queries, X[allow], K)),
    }
    patience = 2 * timed(lambda: faiss.knn(sample, X[allow], K))
    for factory in FACTORIES:
        search = partial(faiss_search, faiss_index(folder, factory), selector=selector)

        def shortfall(effort: int, search=search) -> float:
            return peers.shortfall(
                recall(np.where((ids := search(sample, effort)) < 0, -1, allow.searchsorted(ids))), TARGET
            )

        effort = least_effort(shortfall, EffortRange(1, 32, 512, 1.1))
        if effort and timed(partial(search, sample, effort)) < patience:
            timers[f"FAISS {factory}"] = partial(timed, partial(search, queries, effort))
    reached = index.recall(queries, K, allow)
    assert reached >= TARGET, f"{name}: recall {reached}"
    return against_fastest(name, timers, 2, f"{len(allow):,} rows; recall {reached:.3f}")


def measure_adding(folder: Path, batch: int, first: int, last: int | None, must: float, care: int, name: str) -> Row:
    """From 35,000 rows to all is one whole cycle of growth, with the new build at its end."""
    import hnswlib

    X, queries, _ = rows_and_index(folder)
    X, graph, index = X[:last], hnswlib.Index("l2", X.shape[1]), PartitionIndex().fit(X[:first], ids=np.arange(first))
    graph.init_index(len(X), M=16, ef_construction=care)
    graph.add_items(X[:first])
    parts = [
        (X[start : start + batch], np.arange(start, min(start + batch, len(X))))
        for start in range(first, len(X), batch)
    ]
    ours, theirs = (timed(lambda add=add: [add(*part) for part in parts]) for add in (index.add, graph.add_items))
    note = f"from {first:,} to {len(X):,} rows; recall then {index.recall(queries, K):.3f}"
    return Row(name, ours / len(parts), f"hnswlib, ef_construction={care}", theirs / len(parts), must, note)


def measure_replaced(folder: Path, share: float, name: str) -> Row:
    """Of 70,000 rows, by 1,000 at a time."""
    X, queries, _ = rows_and_index(folder)
    index, end = PartitionIndex().fit(X[:70_000]), round(70_000 * share)
    for start in range(0, end, 1000):
        index.remove(range(start, start + 1000)).add(X[70_000 + start :][:1000])
    fresh = PartitionIndex().fit(X[index.ids_])
    timers = {
        label: partial(timed, partial(each.search, queries, K))
        for label, each in [("nearlab", index), ("a fresh build", fresh)]
    }
    return against_fastest(
        name, timers, 0.7, f"recall {index.recall(queries, K):.3f}, and {fresh.recall(queries, K):.3f}"
    )


def measure_loading(folder: Path, flags: int, must: float, name: str) -> Row:
    _, queries, index = rows_and_index(folder)
    with tempfile.TemporaryDirectory() as place:
        index.save(ours := Path(place, "index.nearlab"))
        timers = {"nearlab": partial(timed, lambda: nearlab.load(ours).search(queries[:1], K))}
        for factory in FACTORIES:
            faiss.write_index(faiss_index(folder, factory), path := str(Path(place, factory)))
            timers[f"FAISS {factory}"] = partial(
                timed, lambda path=path: faiss_search(faiss.read_index(path, flags), queries[:1], 48)
            )
        return against_fastest(name, timers, must, "files in the page cache")


def measure_radius(folder: Path, share: float, name: str) -> Row:
    """The radius holds ten rows or more for this share of the queries."""
    X, queries, index = rows_and_index(folder)
    radius, flat = float(np.quantile(index.search(queries, K)[0][:, -1], share)), faiss.IndexFlatL2(X.shape[1])
    flat.add(X)
    timers = {
        "nearlab": partial(timed, lambda: index.search_radius(queries, radius)),
        "FAISS flat": partial(timed, lambda: flat.range_search(queries, radius**2)),
    }
    found = sum(map(len, index.search_radius(queries, radius)[1])) / len(queries)
    return against_fastest(name, timers, 3, f"{found:.0f} rows a query")


def measure_memory(folder: Path, memory_mb: float, name: str) -> Row:
    X, queries, index = rows_and_index(folder)
    small = PartitionIndex(memory_mb=memory_mb).fit(X)
    timers = {
        label: partial(timed, partial(each.search, queries, K))
        for label, each in [("nearlab", small), ("no limit", index)]
    }
    return against_fastest(
        name, timers, 0, f"{small.structure_bytes() / 1e6:.1f} MB; recall {small.recall(queries, K):.3f}"
    )


def cases(folder: Path | None, quick: bool, portable: bool) -> Cases:
    if quick or portable or not datasets.available(folder, "glosses"):
        return
    for label, share in [("50%", 0.5), ("5%", 0.05), ("0.1%", 0.001), ("one class", None)]:
        yield case(f"filter: {label}", measure_filter, folder, share)
    yield case("add: 1,000 at a time", measure_adding, folder, 1000, 35_000, None, 2, 100)
    yield case("add: 1,000 at a time, against its defaults", measure_adding, folder, 1000, 35_000, None, 2, 200)
    yield case("add: one at a time", measure_adding, folder, 1, 50_000, 60_000, 1, 100)
    yield case("search after replacing half", measure_replaced, folder, 0.5)
    yield case("search after replacing a quarter, just before a new build", measure_replaced, folder, 17 / 70)
    yield case("load and one query", measure_loading, folder, 0, 2)
    yield case("load and one query, FAISS mapping too", measure_loading, folder, faiss.IO_FLAG_MMAP_IFC, 0)
    yield case("search_radius, narrow", measure_radius, folder, 0.2)
    yield case("search_radius, wide", measure_radius, folder, 0.5)
    yield case("memory_mb=25", measure_memory, folder, 25)
