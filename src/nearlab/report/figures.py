"""The figures of a run."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib
import numpy as np
import pandas as pd
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from nearlab.report.record import Record, number
from nearlab.report.record import label as label_of
from nearlab.runs import Comparison, pareto_front

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7f3c8d", "#8c6d31"]
_STYLE = {
    "text.parse_math": False,
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.formatter.useoffset": False,
    "axes.axisbelow": True,
    "grid.color": "#e6e6e6",
    "legend.frameon": False,
    "legend.fontsize": 9,
}
_WIDTH = 9.0
_CURVES, _SETTINGS = 6, 20


@contextmanager
def styled() -> Iterator[None]:
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings(action="ignore", category=UserWarning):  # type: ignore[arg-type]
        yield


def as_png(figure: Figure) -> bytes:
    """`savefig` would go through the whole figure once more beforehand."""
    figure.set_dpi(120)
    FigureCanvasAgg(figure).print_png(buffer := io.BytesIO(), pil_kwargs={"compress_level": 3})
    return buffer.getvalue()


def short(label: Any, most: int = 24) -> str:
    """Long names often begin alike, so their ends stay too."""
    text, n_last = " ".join(str(label).split()), (most - 1) // 2
    return text if len(text) <= most else f"{text[: most - 1 - n_last]}…{text[-n_last:]}"


def add_legend(figure: Figure, most_columns: int, *keys_and_labels: Any) -> None:
    """Under the panels, in as many columns as fit."""
    for columns in range(most_columns, 0, -1):
        legend = figure.legend(*keys_and_labels, loc="outside lower center", ncols=columns)
        if columns == 1 or legend.get_window_extent().width < 0.96 * figure.bbox.width:
            return
        legend.remove()


def _canvas(height: float) -> Figure:
    return Figure((_WIDTH, height), layout="constrained")


def _logarithmic(axis: Any, wide: bool) -> None:
    axis.set_major_locator(LogLocator(subs=(1,) if wide else (1, 2, 5)))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:,.10g}"))
    axis.set_minor_formatter(NullFormatter())


def score_by_k(record: Record) -> Figure:
    figure, table, best = _canvas(4.4), record.table, record.best
    axes = figure.subplots()
    keys = [key for key in record.varied if not key.startswith("backend")]  # backends only repeat a curve
    same_backend = record.like_best([key for key in record.varied if key.startswith("backend")])
    leaders = record.leaders[same_backend[record.leaders.index]].head(_CURVES)
    for position, (_, leader) in enumerate(leaders.iterrows()):
        rows = table[
            same_backend & ((table[keys] == leader[keys]) | (table[keys].isna() & leader[keys].isna())).all(axis=1)
        ]
        rows, colour = rows.sort_values("k"), COLOURS[position]
        k, score, error = rows["k"], rows["score"], rows["score_se"].fillna(0)
        label = label_of(leader, keys) or record.score_name
        if len(rows) < 8:
            axes.errorbar(k, score, error, color=colour, marker="o", capsize=3, label=label, zorder=9 - position)
        else:
            axes.plot(k, score, color=colour, linewidth=1.2 if position else 2.4, label=label, zorder=9 - position)
            axes.fill_between(
                k, score - error, score + error, color=colour, alpha=0.07 if position else 0.2, linewidth=0
            )
    axes.plot(best["k"], best["score"], "*", color="black", markersize=14, label=f"chosen: K = {best['k']}", zorder=10)
    if table["k"].max() > 60 * table["k"].min():
        axes.set_xscale("log")
        _logarithmic(axes.xaxis, wide=False)
    else:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set(xlabel="K", ylabel=record.score_name)
    axes.grid()
    add_legend(figure, 3)
    return figure


def effects(record: Record) -> Figure | None:
    """The best score that each value of each key allows."""
    keys = [key for key in record.varied if not key.startswith("backend.") and key != "threshold"]
    if not keys:
        return None
    groups = [record.ranked.dropna(subset=key).drop_duplicates(key).head(12) for key in keys]
    figure, labels = _canvas(1.0 + 0.3 * sum(map(len, groups))), list[str]()
    axes = figure.subplots()
    for position, (key, rows) in enumerate(zip(keys, groups, strict=True)):
        places = np.arange(len(labels), len(labels) + len(rows))
        axes.errorbar(
            rows["score"], places, xerr=rows["score_se"].fillna(0), fmt="o", capsize=3, color=COLOURS[position % 8]
        )
        labels += [f"{key} = {number(value)}" for value in rows[key]]
    axes.axvline(record.best["score"], color="#999", linewidth=1, linestyle=":")
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xlabel=f"best {record.score_name} with that setting", ylim=(len(labels) - 0.4, -0.6))
    axes.grid(axis="x")
    return figure


def recall_against_speed(record: Record) -> Figure | None:
    """At the chosen row's K, preprocessing and metric."""
    keys = [key for key in record.summary.keys if not key.startswith("backend")]
    rows = record.table[record.like_best(keys)]
    if (rows["index"].isna()).all():
        return None
    rows = rows[rows["index"] != "exact"] if (rows["index"] != "exact").any() else rows
    builds = [
        "backend",
        *(
            key
            for key in record.varied
            if key.startswith("backend.") and key.split(".")[1] not in ("effort", "target_recall")
        ),
    ]
    figure = _canvas(4.4)
    panels = figure.subplots(1, 2, sharex=True)
    speeds = {"in a batch": rows["qps"], "one at a time (median)": 1e3 / rows["latency_p50_ms"]}
    for axes, (use, speed) in zip(panels, speeds.items(), strict=True):
        points = pd.DataFrame({"recall": rows["recall"], "qps": speed})
        for position, (_, build) in enumerate(rows.groupby(builds, dropna=False, sort=False)):
            curve, style = points.loc[build.index].sort_values("recall"), "D" if build["index"].isna().all() else "o-"
            label = label_of(build.iloc[0], builds) if position < len(COLOURS) else None
            axes.plot(curve["recall"], curve["qps"], style, color=COLOURS[position % 8], label=label, markersize=5)
        front = points[pareto_front(points)].sort_values("recall")
        ring = {"markersize": 11, "markerfacecolor": "none", "color": "#333", "linewidth": 0.8}
        axes.plot(front["recall"], front["qps"], "o--", label="Pareto front", **ring)
        axes.set(yscale="log", xlabel=f"recall at K = {record.best['k']}", title=f"Queries per second, {use}")
        axes.set_ylim(speed.min() / 1.7, speed.max() * 1.7)
        _logarithmic(axes.yaxis, wide=speed.max() > 300 * speed.min())
        axes.xaxis.set_major_locator(MaxNLocator(5))
        axes.grid()
    add_legend(figure, 4, *panels[0].get_legend_handles_labels())
    return figure


def confusion(record: Record) -> Figure | None:
    if (matrix := record.summary.confusion) is None:
        return None
    labels, counts = [short(label) for label in matrix.labels], np.array(matrix.counts)
    sizes = {str(figures.label): figures.count for figures in record.summary.classes}
    shares = counts / np.maximum([[sizes[str(label)]] for label in matrix.labels], 1)
    figure = _canvas(min(8.0, 3.0 + 0.22 * len(labels) + 0.04 * max(map(len, labels))))
    figure.set_layout_engine("compressed")
    axes = figure.subplots()
    image = axes.imshow(shares, cmap="Blues", norm=matplotlib.colors.PowerNorm(0.5, 0, 1))
    for row, column in np.argwhere(counts >= 0.5) if len(labels) <= 15 else ():
        colour = "white" if shares[row, column] > 0.35 else "black"
        axes.text(
            column,
            row,
            f"{counts[row, column]:.0f}",
            ha="center",
            va="center",
            color=colour,
            fontsize=8,
            in_layout=False,
        )
    slanted: dict[str, Any] = (
        {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if max(map(len, labels)) > 2 else {}
    )
    axes.set_xticks(range(len(labels)), labels, **slanted)
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xlabel="predicted", ylabel="actual")
    figure.colorbar(image, label="share of the actual class", shrink=0.8)
    return figure


def residuals(record: Record) -> Figure | None:
    if (sample := record.summary.residuals) is None:
        return None
    actual, predicted = np.array([sample.actual, sample.predicted], float)
    figure = _canvas(4.0)
    left, right = figure.subplots(1, 2)
    dots = {"s": 12, "alpha": 0.5 if len(actual) < 800 else 0.25, "color": COLOURS[0], "linewidths": 0}
    left.scatter(predicted, actual, **dots)
    left.axline((actual[0], actual[0]), slope=1, color="#333", linewidth=1)
    left.set(xlabel="predicted", ylabel=f"actual {short(record.data.target)}")
    right.scatter(predicted, actual - predicted, **dots)
    right.axhline(0, color="#333", linewidth=1)
    right.set(xlabel="predicted", ylabel="actual − predicted")
    for axes in (left, right):  # amounts have long labels
        axes.xaxis.set_major_locator(MaxNLocator(5))
    return figure


def curves(record: Record) -> Figure | None:
    if not (classes := record.summary.curves):
        return None
    figure = _canvas(3.6)
    roc, precision, calibration = panels = figure.subplots(1, 3)
    for own, colour in zip(classes, COLOURS, strict=False):
        roc.plot(
            [0, *own.false_alarm_rate], [0, *own.recall], color=colour, label=f"{short(own.label)} against the rest"
        )
        precision.step([0, *own.recall], [own.precision[0], *own.precision], color=colour)
        precision.axhline(own.share, color=colour, linewidth=0.8, linestyle=":")
        calibration.plot(own.stated, own.observed, "o-", color=colour, markersize=4)
    roc.set(title="ROC", xlabel="false alarm rate", ylabel="recall")
    precision.set(title="Precision and recall", xlabel="recall", ylabel="precision")
    calibration.set(title="Calibration", xlabel="predicted probability", ylabel="observed share")
    for axes in panels:
        axes.set(xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        if axes is not precision:
            axes.plot([0, 1], [0, 1], color="#999", linewidth=0.8, linestyle=":")
    add_legend(figure, 3)
    return figure


def columns(record: Record) -> Figure | None:
    if len(weights := record.summary.column_weights) < 2:
        return None
    figure = _canvas(0.8 + 0.22 * len(weights))
    axes = figure.subplots()
    axes.barh(
        range(len(weights)), list(weights.values()), color=COLOURS[0], tick_label=[short(name, 40) for name in weights]
    )
    axes.set(xlabel="share of the distance between random rows", ylim=(len(weights) - 0.4, -0.6))
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{100 * value:.3g}%"))
    axes.grid(axis="x")
    return figure


def ranking(comparison: Comparison) -> Figure:
    settings, gaps = comparison.ranking.head(_SETTINGS), comparison.gaps.head(_SETTINGS)
    named = gaps.shape[1] <= len(COLOURS)
    figure, places = _canvas(1.4 + 0.32 * len(settings) + 0.3 * named), np.arange(len(settings))
    axes = figure.subplots()
    for position, (run, own) in enumerate(gaps.items()):
        colour, name = (COLOURS[position], short(run, 40)) if named else (COLOURS[0], None if position else "one run")
        axes.plot(own, places, "o", color=colour, alpha=0.75, markersize=6, label=name)
    axes.plot(settings["mean_gap"], places, "|", color="black", markersize=16, markeredgewidth=2, label="mean")
    axes.set_yticks(places, [short(label_of(row, comparison.keys), 60) for _, row in settings.iterrows()])
    axes.set(xlabel="gap to the best setting of the run; in order of mean rank", ylim=(len(settings) - 0.4, -0.6))
    axes.grid(axis="x")
    add_legend(figure, 4)
    return figure


def all_figures(record: Record) -> dict[str, bytes]:
    drawings: list[Any] = [recall_against_speed]
    if record.score:
        drawings += [score_by_k, effects, confusion, residuals, curves, columns]
    with styled():
        return {draw.__name__: as_png(figure) for draw in drawings if (figure := draw(record))}
