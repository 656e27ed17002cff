"""A picture of one prediction."""

import io
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from nearlab.errors import InputError
from nearlab.files import replacing
from nearlab.models import Explanation, Scene, make_scene
from nearlab.report.figures import COLOURS, add_legend, as_png, short, styled

_OTHER = "#b5b5b5"
_ANNOTATED = 15
_FORMATS = {".png": "png", ".svg": "svg", ".pdf": "pdf", ".jpg": "jpeg", ".jpeg": "jpeg"}


def _colouring(scene: Scene) -> tuple[dict[str, Any], Any, list[Any]]:
    """Matplotlib's colour settings, a map from targets to colour values, and the classes that have a colour."""
    if scene.classes is None:
        return {"cmap": "viridis", "vmin": scene.targets.min(), "vmax": scene.targets.max()}, np.asarray, []
    coloured = pd.unique(np.concatenate([scene.targets[scene.neighbors], scene.targets]))[: len(COLOURS)]
    slots = np.full(len(scene.classes), len(COLOURS))
    slots[coloured] = np.arange(len(coloured))
    palette = {"cmap": ListedColormap([*COLOURS, _OTHER]), "vmin": -0.5, "vmax": len(COLOURS) + 0.5}
    return palette, slots.__getitem__, scene.classes[coloured].tolist()


def _draw(axes: Any, scene: Scene, explanation: Explanation, close: bool) -> Any:
    """Returns the rows' dots, for a colour bar."""
    palette, shade, _ = _colouring(scene)
    near = scene.points[scene.neighbors]
    dots = axes.scatter(*scene.points.T, c=shade(scene.targets), s=16, alpha=0.6, linewidths=0, **palette)
    axes.scatter(*near.T, c=shade(scene.targets[scene.neighbors]), s=70 if close else 30, edgecolors="black", **palette)
    axes.scatter(*scene.query, marker="*", s=200, color="black", edgecolors="white", zorder=5)
    for point, row in zip(
        near[: _ANNOTATED * close], explanation.neighbors.get("id", explanation.neighbors["row"]), strict=False
    ):
        axes.plot(*np.transpose([scene.query, point]), color="#555", linewidth=0.6, zorder=1)
        axes.annotate(short(row, 16), point, (6, 6), textcoords="offset points", fontsize=9)
    if (field := scene.field) is not None:
        extent = field.x[0], field.x[-1], field.y[0], field.y[-1]
        axes.imshow(shade(field.predictions), extent=extent, origin="lower", aspect="auto", alpha=0.2, **palette)
        kth = [explanation.neighbors["distance"].max()]
        axes.contour(field.x, field.y, field.distances, kth, colors="black", linestyles="--", linewidths=1)
        axes.set(xlim=extent[:2], ylim=extent[2:])
    elif close:
        reach = 1.3 * np.abs(near - scene.query).max(axis=0)
        reach = np.where(reach > 0, reach, 1.0)
        axes.set(xlim=scene.query[0] + reach[0] * np.array([-1, 1]), ylim=scene.query[1] + reach[1] * np.array([-1, 1]))
    axes.locator_params("x", nbins=5)  # a close-up's labels have many digits
    axes.set(xlabel=short(scene.names[0], 50), ylabel=short(scene.names[1], 50), title="Close up" if close else "")
    return dots


def picture_format(path: Path) -> str:
    if path.suffix.lower() not in _FORMATS:
        raise InputError(f"Cannot write a picture to {str(path)!r}. Its name must end in one of {', '.join(_FORMATS)}.")
    return _FORMATS[path.suffix.lower()]


def picture_bytes(figure: Figure, file_format: str) -> bytes:
    with styled():
        if file_format == "png":
            return as_png(figure)
        buffer = io.BytesIO()
        figure.savefig(buffer, format=file_format, dpi=120)
        return buffer.getvalue()


def plot_explanation(explanation: Explanation, path: str | PathLike[str] | None = None) -> Figure:
    """Draw the query and its neighbours, and write a .png, .svg, .pdf or .jpg file if `path` names one.

    With two features the picture has the decision regions and the K-th distance; with more, it is a projection.
    """
    file_format = "png" if path is None else picture_format(Path(path))
    scene = make_scene(explanation)
    with styled():
        figure = Figure((11, 5.6), layout="constrained")
        overview, detail = figure.subplots(1, 2)
        dots = _draw(overview, scene, explanation, close=False)
        _draw(detail, scene if scene.field is None else make_scene(explanation, close=True), explanation, close=True)
        labels = [short(label) for label in _colouring(scene)[2]]
        if scene.classes is None:
            figure.colorbar(dots, ax=detail, label="target")
        elif len(np.unique(scene.targets)) > len(labels):
            labels.append("other classes")
        keys = [Line2D([], [], marker="o", linestyle="", color=colour) for colour in [*COLOURS, _OTHER][: len(labels)]]
        keys += [Line2D([], [], marker=mark, linestyle="", color="black", fillstyle="none") for mark in "o*"]
        keys += [Line2D([], [], color="black", linestyle="--")] * (scene.field is not None)
        labels += [f"neighbour, with its {'id' if 'id' in explanation.neighbors else 'row'}", "query", "K-th distance"]
        add_legend(figure, 6, keys, labels[: len(keys)])
        figure.suptitle(
            f"Predicted: {short(explanation.prediction_text, 50)} (K = {explanation.k})\n{scene.caveat}".strip()
        )
    if path is not None:
        with replacing(Path(path)) as file:
            file.write(picture_bytes(figure, file_format))
    return figure
