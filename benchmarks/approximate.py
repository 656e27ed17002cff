"""`FaissIndex` and `AnnoyIndex` with their defaults, against peers tuned by grid search on the very queries."""

import itertools
from functools import lru_cache, partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks import datasets
from benchmarks.harness import Cases, Row, against_fastest, case, race_in_batches, timed
from benchmarks.peers import Search, faiss_hnsw, hnswlib, plain_annoy, recall_of, shortfall
from nearlab import AnnoyIndex, EffortRange, FaissIndex
from nearlab.search.tuning import least_effort

N_QUERIES = 2_000


@lru_cache(maxsize=1)
def built(folder: Path, name: str) -> tuple[np.ndarray, np.ndarray, dict[str, Search], dict[str, float]]:
    X, queries = datasets.split(folder, name)
    makers = {"FAISS HNSW": faiss_hnsw} | ({"hnswlib": hnswlib} if find_spec("hnswlib") else {})
    searches, seconds = {}, {}
    for (label, make), links in itertools.product(makers.items(), (16, 32)):
        peer = f"{label} M={links}"
        seconds[peer] = timed(lambda peer=peer, make=make, links=links: searches.update({peer: make(X, links)}))
    return X, queries[:N_QUERIES], searches, seconds


def measure_faiss(folder: Path, data: str, k: int, target: float, single: bool, must: float, name: str) -> Row:
    X, queries, peers, _ = built(folder, data)
    recall, index = recall_of(X, queries, k), FaissIndex(target_recall=target).fit(X)
    reached = recall(index.search(queries, k)[1])
    assert reached >= target, f"{name}: recall {reached}"
    searches = {"nearlab": partial(index.search, k=k)}
    for peer, search in peers.items():
        effort = least_effort(
            lambda e, search=search: shortfall(recall(search(queries, k, e)), target), EffortRange(k, 2 * k, 4096, 1.04)
        )
        if effort is None:
            continue
        searches[peer] = partial(search, k=k, effort=effort)
    settings = index.settings(k)
    note = f"recall {reached:.3f}, {settings['index']}, effort {settings['effort']}"
    queries, batch = (queries[:500], 1) if single else (queries, len(queries))
    return race_in_batches(name, searches, queries, batch, must, note, 5)


def measure_build(folder: Path, data: str, name: str) -> Row:
    X, _, _, seconds = built(folder, data)
    peer = min(seconds, key=seconds.__getitem__)
    ours = sorted(timed(lambda: FaissIndex().fit(X).prepare(10)) for _ in range(3))[1]
    return Row(name, ours, peer, seconds[peer], 1)


def measure_annoy(folder: Path, data: str, name: str) -> Row:
    X, queries = datasets.split(folder, data)
    queries = queries[:1000]
    recall, index, loop = recall_of(X, queries, 10), AnnoyIndex().fit(X), plain_annoy(X)
    reached = recall(index.search(queries, 10)[1])
    assert reached >= 0.95, f"{name}: recall {reached}"
    effort = least_effort(
        lambda effort: shortfall(recall(loop(queries, 10, effort)), reached), EffortRange(100, 2000, len(X) * 4)
    )
    timers = {"nearlab": lambda: timed(lambda: index.search(queries, 10))}
    timers["Annoy loop"] = lambda: timed(lambda: loop(queries, 10, effort))
    return against_fastest(name, timers, 1.5, f"both at recall {reached:.3f}")


def cases(folder: Path | None, quick: bool, portable: bool) -> Cases:
    for data in datasets.available(folder, "fashion", "glosses") if not (quick or portable) else ():
        for k, target in [(10, 0.95), (10, 0.9), (10, 0.99), (100, 0.95)]:
            must = 1.5 if (k, target) == (10, 0.95) else 0.9
            label = f"FaissIndex: {data}, k={k}, recall {target}, batch {N_QUERIES:,}"
            yield case(label, measure_faiss, folder, data, k, target, False, must)
        yield case(f"FaissIndex: {data}, k=10, recall 0.95, batch 1", measure_faiss, folder, data, 10, 0.95, True, 0.7)
        yield case(f"FaissIndex: {data}, build and tune", measure_build, folder, data)
        yield case(f"AnnoyIndex: {data}, k=10, batch 1,000", measure_annoy, folder, data)
