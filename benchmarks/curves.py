"""Recall against speed, measured directly, with no run folder in between."""

import re
from functools import partial
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter

from benchmarks import datasets
from benchmarks.harness import in_batches, timed
from benchmarks.partition import Contest, contest

K = 10
TARGETS = (0.8, 0.9, 0.95, 0.98, 0.99)
EFFORTS = {"SymphonyQG 8 bits": (10, 14, 20, 30, 48, 90), "ScaNN": (4, 8, 16, 32, 80), "FAISS HNSW": (10, 20, 40, 90)}


class Point(NamedTuple):
    recall: float
    batch: float  # queries a second
    single: float


def trace(entry: Contest) -> dict[str, list[Point]]:
    queries, recall = entry.queries["like"], entry.recall("like", K, None)

    def point(search: partial, found: object) -> Point:
        batch = min(timed(partial(search, queries)) for _ in range(2))
        single = min(in_batches(search, queries[:1000], 1) for _ in range(2))
        return Point(recall(found), len(queries) / batch, 1000 / single)

    curves: dict[str, list[Point]] = {"nearlab": []}
    for target in TARGETS:
        search = partial(entry.index.set_params(target_recall=target).search, k=K)
        curves["nearlab"].append(point(search, search(queries)[1]))
    for name in (name for name in EFFORTS if name in entry.searches):
        searches = (partial(entry.searches[name], k=K, effort=effort) for effort in EFFORTS[name])
        curves[name] = [point(search, search(queries)) for search in searches]
    return curves


def draw(by_data: dict[str, dict[str, list[Point]]], path: Path) -> None:
    figure = Figure(figsize=(9, 3.1 * len(by_data)), layout="constrained")
    grid = figure.subplots(len(by_data), 2, sharex=True, squeeze=False)
    for panels, (data, curves) in zip(grid, by_data.items(), strict=True):
        for axes, (use, label) in zip(panels, [("batch", "10,000 at once"), ("single", "one at a time")], strict=True):
            for name, points in curves.items():
                speeds, width = [getattr(point, use) for point in points], 2.5 if name == "nearlab" else 1.2
                axes.semilogy([point.recall for point in points], speeds, "o-", label=name, lw=width, ms=4)
            axes.set(title=f"{data}, {label}", xlim=(0.85, 1))
            axes.yaxis.set_major_formatter(EngFormatter(sep=""))
            axes.yaxis.set_minor_formatter(NullFormatter())
            low, high = axes.get_ylim()
            axes.set_yticks([tick for n in range(2, 7) for m in (1, 2, 5) if low <= (tick := m * 10**n) <= high])
            axes.grid(alpha=0.3)
        panels[0].set_ylabel("queries a second")
    figure.supxlabel(f"recall at k={K}", fontsize="medium")
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(path, dpi=100)


def main(folder: Path, only: str, path: Path) -> None:
    names = [*datasets.available(folder, "glosses", "fashion", "tokens", "shifted"), "patches"]
    by_data = {data: trace(contest(folder, data)) for data in names if re.search(only, data)}
    for data, curves in by_data.items():
        for name, points in curves.items():
            print(data, name, *(f"{point.recall:.3f}: {point.batch:,.0f}/s" for point in points), sep=" | ")
    draw(by_data, path)
