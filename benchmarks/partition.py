"""`PartitionIndex` with its defaults, against peers at the least effort for the same recall on the very queries."""

import math
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np

from benchmarks import datasets, peers
from benchmarks.harness import Cases, Row, case, race_in_batches, timed
from nearlab import EffortRange, PartitionIndex
from nearlab.search.tuning import least_effort

PEERS = {  # by the package that each needs
    "SymphonyQG 8 bits": ("rabitqlib", partial(peers.symphony, bits=8, degree=32)),
    "SymphonyQG 32 bits": ("rabitqlib", partial(peers.symphony, bits=32, degree=32)),
    "SymphonyQG 8 bits, degree 64": ("rabitqlib", partial(peers.symphony, bits=8, degree=64)),
    "ScaNN": ("scann", partial(peers.scann, reordered=4)),
    "FAISS HNSW": ("faiss", partial(peers.faiss_hnsw, links=32)),
}
HOPELESS = 1.5  # times the best peer's time, on a sample of the queries: no further effort is spent on it
SAMPLE = 1000


class Contest:
    """One data set, with every index built once."""

    def __init__(self, folder: Path, data: str) -> None:
        self.X, queries = datasets.split(folder, data)
        self.queries = {"like": queries}
        if data == "glosses" and datasets.available(folder, "questions"):
            self.queries["questions"] = np.load(folder / datasets.FILES["questions"])
        PartitionIndex(effort=100).fit(self.X[:3000]).search(queries[:9])  # loads the kernels
        self.index, self.searches = PartitionIndex(), dict[str, peers.Search]()
        self.seconds = {"nearlab": min(timed(lambda: self.index.fit(self.X)) for _ in range(2))}  # one may compile
        for name, (package, make) in list(PEERS.items())[: 1 if data == "shifted" else None]:
            if find_spec(package):
                self.seconds[name] = timed(lambda name=name, make=make: self.searches.update({name: make(self.X)}))
        self.recall = cache(lambda kind, k, n: peers.recall_of(self.X, self.queries[kind][:n], k))
        self.rivals = cache(self._rivals)

    def _least(self, name: str, kind: str, k: int, n: int | None, target: float, efforts: EffortRange, limit=math.inf):
        """The least effort and its time. A peer is dropped once it takes `limit` seconds and still falls short."""
        search, queries, recall, seconds = self.searches[name], self.queries[kind][:n], self.recall(kind, k, n), {}

        def shortfall(effort: int) -> float:
            start, found = time.perf_counter(), search(queries, k, effort)
            seconds[effort] = time.perf_counter() - start
            if (short := peers.shortfall(recall(found), target)) and seconds[effort] > limit:
                raise TimeoutError
            return short

        with suppress(TimeoutError):
            effort = least_effort(shortfall, efforts)
            return effort, seconds.get(effort)
        return None, None

    def _rivals(self, kind: str, k: int, target: float) -> dict[str, Callable[[np.ndarray], object]]:
        """The peers that come near the best, each at its least effort."""
        rough, seconds = {}, {}
        for name in self.searches:
            efforts = EffortRange(1 if name == "ScaNN" else k, 2 * k, 4096, 1.15)
            limit = 2 * HOPELESS * min(seconds.values(), default=math.inf)
            effort, taken = self._least(name, kind, k, SAMPLE, target, efforts, limit)
            if effort:
                rough[name], seconds[name] = EffortRange(efforts.least, effort, 8192, 1.03, 1.1), taken
        print(
            f"  {kind}, k={k}, {target:.3f}:", {n: f"{SAMPLE / s:,.0f}/s" for n, s in seconds.items()}, file=sys.stderr
        )
        near = [name for name in rough if seconds[name] < HOPELESS * min(seconds.values())]
        efforts = {name: self._least(name, kind, k, None, target, rough[name])[0] for name in near}
        return {name: partial(self.searches[name], k=k, effort=effort) for name, effort in efforts.items() if effort}


@lru_cache(maxsize=1)
def _holder(folder: Path, data: str) -> list[Contest]:
    return []


def contest(folder: Path, data: str) -> Contest:
    """The last one is dropped before the next is built."""
    if not (holder := _holder(folder, data)):
        holder.append(Contest(folder, data))
    return holder[0]


def measure(folder: Path, data: str, kind: str, k: int, target: float, batch: int, must: float, name: str) -> Row:
    entry = contest(folder, data)
    index, queries = entry.index.set_params(target_recall=target), entry.queries[kind]
    reached = entry.recall(kind, k, None)(index.search(queries, k)[1])
    assert reached >= target - 0.02 * (kind != "like"), f"{name}: recall {reached}"
    asked = target if index.settings(k)["index"] == "exact" else reached  # no peer matches a recall of 1
    searches = {"nearlab": partial(index.search, k=k)} | entry.rivals(kind, k, asked)
    note = f"both at recall {reached:.3f}" if asked == reached else "exact search, against the peer at the target"
    queries = queries[: 2000 if batch == 1 else None]
    return race_in_batches(name, searches, queries, batch, must, note)


def measure_build(folder: Path, data: str, name: str) -> Row:
    entry = contest(folder, data)
    others = {peer: seconds for peer, seconds in entry.seconds.items() if peer != "nearlab"}
    quickest, first = min(others, key=others.__getitem__), next(iter(others))
    size = entry.index.structure_bytes() / entry.X.nbytes
    note = f"{first} {others[first]:.3g} s; {entry.index.describe_structure()['index']}, {size:.2f} of float32 rows"
    return Row(name, entry.seconds["nearlab"], quickest, others[quickest], 2, note)


def cases(folder: Path | None, quick: bool, portable: bool) -> Cases:
    if folder is None or quick:
        return
    for data in [*datasets.available(folder, "fashion", "glosses", "tokens"), "patches"]:
        shapes = [(10, 0.95, 10_000, 2), (10, 0.95, 100, 1), (10, 0.95, 1, 0.7)]
        shapes += [(100, 0.95, 10_000, 1.5), (10, 0.9, 10_000, 1.5), (10, 0.99, 10_000, 1.5)]
        for k, target, batch, must in [(10, 0.95, 10_000, 1)] if portable else shapes:
            label = f"{data}, k={k}, recall {target}, batch {batch:,}"
            yield case(label, measure, folder, data, "like", k, target, batch, must)
        if not portable:
            yield case(f"{data}, build and tune", measure_build, folder, data)
        if not portable and data == "glosses" and datasets.available(folder, "questions"):
            yield case("glosses, questions, k=10", measure, folder, data, "questions", 10, 0.95, 10_000, 1)
    for data in datasets.available(folder, "shifted") if not portable else ():
        yield case(f"{data}, k=10, recall 0.95, batch 10,000", measure, folder, data, "like", 10, 0.95, 10_000, 1)
        yield case(f"{data}, build and tune", measure_build, folder, data)
